// Command hangar is a Cluster API control plane provider that runs control planes as pods.
package main

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"os"
	"time"

	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"

	"github.com/hangar-capi/hangar/controllers"
	"github.com/hangar-capi/hangar/internal/datastore/snapshot"
	"github.com/hangar-capi/hangar/internal/datastore/trimmer"
	"github.com/hangar-capi/hangar/internal/dial"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/talos/trustd"
	"github.com/hangar-capi/hangar/internal/version"
	"github.com/hangar-capi/hangar/internal/waker"
)

func main() {
	if err := run(signals.SetupSignalHandler()); err != nil {
		fmt.Fprintln(os.Stderr, "hangar:", err)
		os.Exit(1)
	}
}

// run is the manager, unless the first argument names one of the programs that run in pods.
func run(ctx context.Context) error {
	if len(os.Args) < 2 {
		return runManager(ctx)
	}
	switch arguments := os.Args[2:]; os.Args[1] {
	case "trustd":
		return runTrustd(ctx, arguments)
	case waker.Command:
		return runWaker(ctx, arguments)
	case snapshot.KeepCommand:
		return snapshot.RunKeeper(ctx, dial.System(), arguments)
	case snapshot.FillCommand:
		return snapshot.RunFill(ctx, dial.System(), arguments)
	case trimmer.Command:
		return trimmer.Run(ctx, arguments)
	case snapshot.IdleCommand:
		<-ctx.Done()
		return nil
	default:
		return runManager(ctx)
	}
}

// runTrustd is the sidecar that signs Talos workers' certificates.
func runTrustd(ctx context.Context, arguments []string) error {
	flags := flag.NewFlagSet("hangar trustd", flag.ExitOnError)
	dir := flags.String("dir", "", "The folder with the OS CA, the token and the serving certificate.")
	if err := flags.Parse(arguments); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", fmt.Sprint(":", plane.TrustdPort))
	if err != nil {
		return err
	}
	return trustd.Serve(ctx, listener, os.DirFS(*dir), slog.Default())
}

// runWaker stands in for the API servers of sleeping clusters.
func runWaker(ctx context.Context, arguments []string) error {
	// A waker that is being replaced serves on until the manager has led each Service to the next.
	const handOver = 15 * time.Second
	flags := flag.NewFlagSet("hangar waker", flag.ExitOnError)
	dir := flags.String("dir", "", "The folder with the certificates of the control port.")
	if err := flags.Parse(arguments); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", fmt.Sprint(":", waker.ControlPort))
	if err != nil {
		return err
	}
	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	context.AfterFunc(ctx, func() { time.AfterFunc(handOver, stop) })
	return waker.Serve(serving, listener, "", os.DirFS(*dir), slog.Default())
}

func runManager(ctx context.Context) error {
	options := controllers.Options{OwnNamespace: os.Getenv("POD_NAMESPACE"), Network: dial.System(), Now: time.Now}
	options.Flags(flag.CommandLine)
	var logging zap.Options
	logging.BindFlags(flag.CommandLine)
	flag.Func("v", "Log at this verbosity. It is Cluster API's name for --zap-log-level.", func(level string) error {
		if level == "0" {
			level = "info"
		}
		return flag.Set("zap-log-level", level)
	})
	printsVersion := flag.Bool("version", false, "Print the version, and exit.")
	flag.Parse()
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q", flag.Arg(0))
	}
	if *printsVersion {
		fmt.Println(version.String())
		return nil
	}
	logger := zap.New(zap.UseFlagOptions(&logging))
	log.SetLogger(logger)
	klog.SetLogger(logger)
	logger.Info("Starting Hangar", "version", version.String())

	cluster, err := config.GetConfig()
	if err != nil {
		return fmt.Errorf("finding the management cluster: %w", err)
	}
	mgr, err := controllers.NewManager(ctx, cluster, options)
	if err != nil {
		return err
	}
	return mgr.Start(ctx)
}
