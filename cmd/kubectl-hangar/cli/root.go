// Package cli has the commands of kubectl hangar, a file for each. They only set what the API offers, and wait.
package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/cli-runtime/pkg/printers"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/hangar-capi/hangar/internal/dial"
	"github.com/hangar-capi/hangar/internal/version"
)

// The exit codes, beside 0.
const (
	exitFailed = 1
	exitUsage  = 2
	// exitUnhealthy is of a status that was read, and is bad.
	exitUnhealthy = 3
	// exitUnfinished is of work that was asked for, and goes on.
	exitUnfinished = 4
)

// An exitError ends the program with its code. Its message is empty if the output has said it all.
type exitError struct {
	code    int
	message string
}

func (e exitError) Error() string { return e.message }

func usageError(format string, args ...any) error {
	return exitError{exitUsage, fmt.Sprintf(format, args...)}
}

// An app is one run of the program.
type app struct {
	genericiooptions.IOStreams
	kubeFlags *genericclioptions.ConfigFlags
	// format is that of --output.
	format choice
	// network reaches object stores.
	network dial.Network
	// client is nil until connect has been called.
	client client.WithWatch
}

// Run runs one command line, and returns its exit code.
func Run(ctx context.Context, arguments []string, streams genericiooptions.IOStreams, network dial.Network) int {
	log.SetLogger(logr.Discard())
	a := &app{IOStreams: streams, kubeFlags: genericclioptions.NewConfigFlags(true), format: oneOf("", formatJSON, formatYAML), network: network}
	root := a.rootCommand()
	root.SetArgs(arguments)
	hasParsed := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		hasParsed = err == nil
		return err
	}

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	code := exitFailed
	if exit, ok := errors.AsType[exitError](err); ok {
		code = exit.code
	} else if !hasParsed {
		code = exitUsage
	}
	if err.Error() != "" {
		a.say("%s %s", paint(a.ErrOut, red, "error:"), printers.EscapeTerminal(err.Error()))
	}
	if code == exitUsage {
		a.say("See %s --help.", cmd.CommandPath())
	}
	return code
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:         "kubectl-hangar",
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl hangar"},
		Short:       "Operate Hangar's control planes",
		Long: `Operate Hangar's control planes. NAME is always that of a KamajiControlPlane.

Exit codes: 0 done, 1 failed or refused, 2 wrong usage, 3 a status that is not healthy,
4 the wait has ended and the work goes on.`,
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetIn(a.In)
	root.SetOut(a.Out)
	root.SetErr(a.ErrOut)
	root.SetVersionTemplate("{{.Version}}\n")
	root.CompletionOptions.DisableDefaultCmd = true // kubectl's own completion calls the plugin
	root.AddCommand(a.statusCommand(), a.kubeconfigCommand(), a.credentialCommand(), a.logsCommand(), a.backupCommand(), a.restoreCommand(),
		a.restartCommand(), a.sleepCommand(), a.wakeCommand(), a.rotateCommand(), a.retryCommand(), a.migrateCommand(), a.convertCommand(), a.drainCommand(), a.validateCommand())

	a.kubeFlags.AddFlags(root.PersistentFlags())
	root.PersistentFlags().VarP(&a.format, "output", "o", "Print the result as json or yaml.")
	completeFlag(root, "output", a.format.complete)
	completeFlag(root, "namespace", a.completeNamespaces)
	completeFlag(root, "context", a.completeContexts)
	return root
}
