// Package etcd drives an etcd that many tenants share.
package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/connectivity"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/dial"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

const (
	// requestTimeout bounds each operation of a Store.
	requestTimeout = 5 * time.Second
	// longestRedial replaces gRPC's two minutes, so that a store that is back is used at once.
	longestRedial = 2 * time.Second
)

// Dial makes a client. It connects on first use, and never gives up.
func Dial(network dial.Network, endpoints []string, credential pki.Credential) (*clientv3.Client, error) {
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
		MaxCallRecvMsgSize:   datastore.LargestReply,
		MaxCallSendMsgSize:   datastore.LargestReply,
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
	limited, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	// etcd's client would wait out the deadline for a connection that has already failed.
	if s.client.ActiveConnection().GetState() == connectivity.TransientFailure {
		if err := s.handshake(limited); err != nil {
			return err
		}
	}
	err := operation(limited)
	for errors.Is(err, rpctypes.ErrAuthOldRevision) && limited.Err() == nil {
		err = operation(limited)
	}
	if _, isVerdict := errors.AsType[plane.Verdict](err); err == nil || isVerdict {
		return err
	}
	if limited.Err() == nil {
		return plane.Retry(v1alpha2.ReasonNotReady, "etcd at %s fails: %v.", s.access.Endpoints[0], err)
	}
	limited, cancel = context.WithTimeout(ctx, longestRedial)
	defer cancel()
	if err := s.handshake(limited); err != nil {
		return err
	}
	return plane.Retry(v1alpha2.ReasonTimedOut, "etcd at %s takes connections, but does not answer in time. It may have lost its quorum.", s.access.Endpoints[0])
}

// handshake finds out why there is no connection to any endpoint, which etcd's client does not tell.
func (s *Store) handshake(ctx context.Context) (first error) {
	for _, endpoint := range s.access.Endpoints {
		connection, err := s.network.DialContext(ctx, "tcp", endpoint.String())
		if err == nil {
			config := s.tls.Clone()
			config.ServerName = endpoint.Host
			secured := tls.Client(connection, config)
			err = secured.HandshakeContext(ctx)
			_ = secured.Close() // only the handshake was of interest
		}
		if err == nil {
			return nil
		}
		if first == nil {
			first = dial.Describe(endpoint, err)
		}
	}
	return first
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
