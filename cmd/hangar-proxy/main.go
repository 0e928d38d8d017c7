// Command hangar-proxy is the program of addons.nodeProxy. It is apart from the manager's so that it takes little memory.
//
//	hangar-proxy node      on a worker: wraps the connections of its pods
//	hangar-proxy address   beside that: keeps the proxy's address on the worker
//	hangar-proxy ready     the readiness probe of the first
//	hangar-proxy sidecar   beside an API server: unwraps them
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/hangar-capi/hangar/internal/nodeproxy"
)

// garbagePercent keeps memory close to what the open connections hold. Copying makes no garbage, so it costs little.
const garbagePercent = 25

var commands = map[string]func(ctx context.Context, flags *flag.FlagSet, arguments []string) error{
	"node": runNode, "address": runAddress, "ready": runReady, "sidecar": runSidecar,
}

func main() {
	debug.SetGCPercent(garbagePercent)
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	err := run(ctx, os.Args[1:])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "hangar-proxy:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, arguments []string) error {
	if len(arguments) == 0 || commands[arguments[0]] == nil {
		return errors.New("the first argument must be node, address, ready or sidecar")
	}
	name := arguments[0]
	return commands[name](ctx, flag.NewFlagSet("hangar-proxy "+name, flag.ExitOnError), arguments[1:])
}

// bindLimits adds the flags that both proxies have.
func bindLimits(flags *flag.FlagSet, limits *nodeproxy.Limits) {
	flags.IntVar(&limits.Connections, "max-connections", 20_000, "How many connections may be open on each route.")
	flags.DurationVar(&limits.Handshake, "handshake-timeout", 10*time.Second, "The time in which a connection must have been led on.")
	flags.DurationVar(&limits.Drain, "drain", 5*time.Second, "How long open connections to the API server go on after SIGTERM.")
	flags.DurationVar(&limits.TunnelDrain, "tunnel-drain", 5*time.Second, "The same for those of the tunnel.")
}
