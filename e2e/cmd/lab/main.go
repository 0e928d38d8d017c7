//go:build linux

// Command lab runs the demo, and commands inside a lab.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"

	"github.com/hangar-capi/hangar/e2e/cloud"
	"github.com/hangar-capi/hangar/e2e/lab"
)

const usage = `usage: lab [-lab NAME] [-node NAME] COMMAND
  demo             start a management cluster with Hangar, the Hetzner example and one worker, and try a rollout
  up               start a management cluster with Hangar
  run COMMAND...   run a command in a node; kubectl, kubectl hangar, clusterctl and helm are there
  down             remove the lab`

func main() {
	name := flag.String("lab", "demo", "which lab")
	node := flag.String("node", "management", "which node to run a command in")
	flag.Parse()
	log.SetLogger(zap.New())
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	l := lab.Lab{Name: *name, Progress: os.Stdout}
	err := run(ctx, l, l.Node(*node))
	stop()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && flag.Arg(0) == "run" {
		os.Exit(exit.ExitCode())
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, l lab.Lab, node lab.Node) error {
	// The name becomes part of paths that are deleted.
	if len(validation.IsDNS1123Label(l.Name)) > 0 {
		return fmt.Errorf("-lab must be lower-case letters, digits and dashes, not %q", l.Name)
	}
	switch flag.Arg(0) {
	case "demo":
		return inNewLab(ctx, l, demo)
	case "up":
		return inNewLab(ctx, l, startManagement)
	case "down":
		return l.Down()
	case "run":
		if !node.IsRunning() {
			return fmt.Errorf("lab %s has no running node %s", l.Name, node.Name)
		}
		cmd := node.Command(ctx, flag.Args()[1:]...)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
		return cmd.Run()

	// The lab starts these itself.
	case "node-start":
		return l.Node(flag.Arg(1)).Start()
	case "node-init":
		return l.Node(flag.Arg(1)).Init()
	case "cloud":
		if flag.Arg(1) == l.Second().Name {
			return cloud.Run(ctx, l, l.Second())
		}
		return cloud.Run(ctx, l, l.Management())
	}
	return errors.New(usage)
}

// inNewLab brings the lab up, and does the work in it. After a failure or an interrupt, only the logs are left.
func inNewLab(ctx context.Context, l lab.Lab, work func(context.Context, lab.Lab) error) error {
	if err := l.Up(ctx); err != nil {
		return err
	}
	if err := work(ctx, l); err != nil {
		return errors.Join(err, l.KeepLogs(), l.Down())
	}
	return nil
}

func startManagement(ctx context.Context, l lab.Lab) error {
	if err := l.Management().Start(ctx); err != nil {
		return err
	}
	return l.Management().InstallProviders(ctx)
}
