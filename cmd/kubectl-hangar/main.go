// Command kubectl-hangar is the kubectl plugin that operates Hangar's control planes.
package main

import (
	"context"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // the ways to log in that kubectl has

	"github.com/hangar-capi/hangar/cmd/kubectl-hangar/cli"
)

// completer is the program that kubectl runs to complete a plugin's arguments. It is a link to this one.
const completer = "kubectl_complete-hangar"

func main() {
	arguments := os.Args[1:]
	if filepath.Base(os.Args[0]) == completer {
		arguments = append([]string{cobra.ShellCompRequestCmd}, arguments...)
	}
	// Unlike the manager, this acts for the person who runs it, and may reach an object store through a forwarded port.
	network := struct {
		*net.Dialer
		*net.Resolver
	}{&net.Dialer{}, net.DefaultResolver}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	code := cli.Run(ctx, arguments, genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr}, network)
	stop()
	os.Exit(code)
}
