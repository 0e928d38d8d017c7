// Command hangar is a Cluster API control plane provider that runs control planes as pods.
package main

import (
	"flag"
	"fmt"
	"os"
	"time"

	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"

	"github.com/hangar-capi/hangar/controllers"
	"github.com/hangar-capi/hangar/internal/kube"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "hangar:", err)
		os.Exit(1)
	}
}

func run() error {
	options := controllers.Options{Network: kube.SystemNetwork(), Now: time.Now}
	options.Flags(flag.CommandLine)
	var logging zap.Options
	logging.BindFlags(flag.CommandLine)
	flag.Parse()
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q", flag.Arg(0))
	}
	logger := zap.New(zap.UseFlagOptions(&logging))
	log.SetLogger(logger)
	klog.SetLogger(logger)

	cluster, err := config.GetConfig()
	if err != nil {
		return fmt.Errorf("finding the management cluster: %w", err)
	}
	ctx := signals.SetupSignalHandler()
	mgr, err := controllers.NewManager(ctx, cluster, options)
	if err != nil {
		return err
	}
	return mgr.Start(ctx)
}
