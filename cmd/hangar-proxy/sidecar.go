package main

import (
	"context"
	"crypto/tls"
	"flag"
	"fmt"
	"net"

	"golang.org/x/sync/errgroup"

	"github.com/hangar-capi/hangar/internal/nodeproxy"
)

func runSidecar(ctx context.Context, flags *flag.FlagSet, arguments []string) error {
	sidecar := nodeproxy.Sidecar{Metrics: nodeproxy.NewMetrics()}
	bindLimits(flags, &sidecar.Limits)
	certFile := flags.String("cert", "", "The file with the outer session's certificate.")
	keyFile := flags.String("key", "", "The file with its key.")
	apiAddress := flags.String("api-address", "", "Where the router brings the pods' connections.")
	apiPort := flags.Uint("api-port", 0, "The API server's port on the loopback interface.")
	tunnelAddress := flags.String("tunnel-address", "", "Where the router brings the agents' connections.")
	tunnelPort := flags.Uint("tunnel-port", 0, "The port of the tunnel's server on the loopback interface.")
	metricsAddress := flags.String("metrics-address", "", "Where to serve /metrics.")
	if err := flags.Parse(arguments); err != nil {
		return err
	}

	var err error
	sidecar.Certificate, err = tls.LoadX509KeyPair(*certFile, *keyFile)
	if err != nil {
		return fmt.Errorf("reading the certificate: %w", err)
	}
	sidecar.API, err = openInlet(ctx, *apiAddress, *apiPort)
	if err != nil {
		return err
	}
	sidecar.Tunnel, err = openInlet(ctx, *tunnelAddress, *tunnelPort)
	if err != nil {
		return err
	}
	scrapes, err := new(net.ListenConfig).Listen(ctx, "tcp", *metricsAddress)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return sidecar.Metrics.Serve(ctx, scrapes) })
	sidecar.Serve(ctx)
	return group.Wait()
}

func openInlet(ctx context.Context, address string, port uint) (nodeproxy.Inlet, error) {
	config := net.ListenConfig{KeepAliveConfig: nodeproxy.KeepAlive}
	listener, err := config.Listen(ctx, "tcp", address)
	return nodeproxy.Inlet{Listener: listener, Port: uint16(port)}, err
}
