package main

import (
	"context"
	"flag"
	"log/slog"
	"time"

	"github.com/hangar-capi/hangar/internal/nodeproxy"
)

func runNode(ctx context.Context, flags *flag.FlagSet, arguments []string) error {
	node := nodeproxy.Node{Metrics: nodeproxy.NewMetrics()}
	bindLimits(flags, &node.Limits)
	flags.StringVar(&node.Router, "router", "", "The shared address, as host:port.")
	flags.StringVar(&node.CAFile, "ca", "", "The file with the cluster's CA.")
	flags.StringVar(&node.API.Address, "api-address", "", "Where the kubernetes Service leads.")
	flags.StringVar(&node.API.Name, "api-name", "", "The name under which the router gets those connections.")
	flags.StringVar(&node.Tunnel.Address, "tunnel-address", "", "Where the tunnel's agents dial.")
	flags.StringVar(&node.Tunnel.Name, "tunnel-name", "", "The name under which the router gets those. Without one, no tunnel is carried.")
	metricsAddress := flags.String("metrics-address", "", "Where to serve /metrics.")
	status := bindStatusFile(flags)
	if err := flags.Parse(arguments); err != nil {
		return err
	}

	node.Report = status.write
	status.write(errStarting) // the file outlives a restart of the container
	go serveNodesMetrics(ctx, node.Metrics, *metricsAddress)
	node.Serve(ctx)
	return nil
}

// serveNodesMetrics keeps trying, since the address may not be on the worker yet. The pods' connections do not wait for it.
func serveNodesMetrics(ctx context.Context, metrics *nodeproxy.Metrics, address string) {
	const retryInterval = 5 * time.Second
	for ctx.Err() == nil {
		listener, err := nodeproxy.ListenShared(ctx, address)
		if err == nil {
			err = metrics.Serve(ctx, listener)
		}
		if err != nil {
			slog.Warn("Cannot serve the metrics yet", "cause", err)
			time.Sleep(retryInterval)
		}
	}
}
