// Package etcd drives an etcd that many tenants share.
package etcd

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

const (
	// requestTimeout bounds each operation of a Store.
	requestTimeout = 10 * time.Second
	// longestRedial replaces gRPC's two minutes, so that a store that is back is used at once.
	longestRedial = 2 * time.Second
)

// Dial makes a client. It connects on first use, and never gives up.
func Dial(network kube.Network, endpoints []string, credential pki.Credential) (*clientv3.Client, error) {
	tlsConfig, err := credential.TLS()
	if err != nil {
		return nil, err
	}
	redial := backoff.DefaultConfig
	redial.BaseDelay, redial.MaxDelay = 100*time.Millisecond, longestRedial
	client, err := clientv3.New(clientv3.Config{
		Endpoints:            endpoints,
		TLS:                  tlsConfig,
		Logger:               zap.NewNop(),
		DialKeepAliveTime:    30 * time.Second,
		DialKeepAliveTimeout: 5 * time.Second,
		DialOptions: []grpc.DialOption{
			grpc.WithNoProxy(),
			grpc.WithConnectParams(grpc.ConnectParams{Backoff: redial, MinConnectTimeout: 3 * time.Second}),
			grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
				return network.DialContext(ctx, "tcp", address)
			}),
		},
	})
	if err != nil {
		return nil, fmt.Errorf("making an etcd client: %w", err)
	}
	return client, nil
}

// attempt runs an operation that is safe to repeat, under a deadline. etcd turns down every request
// that is under way while any user or role changes, so that answer is never final.
func (s *Store) attempt(ctx context.Context, operation func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := operation(ctx)
	for errors.Is(err, rpctypes.ErrAuthOldRevision) && ctx.Err() == nil {
		err = operation(ctx)
	}
	if _, isVerdict := errors.AsType[plane.Verdict](err); err == nil || isVerdict {
		return err
	}
	return plane.Retry(plane.ReasonDataStoreUnreachable, "etcd at %s: %v", s.endpoints[0], err)
}

// ignoring drops the errors which say that the work is already done.
func ignoring(err error, harmless ...error) error {
	for _, candidate := range harmless {
		if errors.Is(err, candidate) {
			return nil
		}
	}
	return err
}
