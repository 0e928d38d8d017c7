package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/dial"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// RootUser is etcd's administrator, and the name of its role.
const RootUser = "root"

// firstIsolating is, for each minor version, the first patch in which a user can neither
// reach past its range by a nested transaction or a watch, nor compact.
var firstIsolating = map[uint]uint{5: 33, 6: 14, 7: 1}

// A Store is an administrator's connection to an etcd.
type Store struct {
	*datastore.Ledger

	client    *clientv3.Client
	network   dial.Network
	access    datastore.Access
	endpoints []string
	tls       *tls.Config
	// isManaged lets Hangar turn authentication on. In another's etcd, that would lock out whoever else uses it.
	isManaged bool
	// defragmenting is true from one member's defragmentation until no other needs it.
	defragmenting atomic.Bool
	// history and probe are used by one pass of the DataStore's controller at a time.
	history history
	probe   probe
	// peersCheckedAt is when the peer ports were last found closed to tenants. It is used likewise.
	peersCheckedAt time.Time
	guard          guard
}

// Open prepares a store.
func Open(network dial.Network, access datastore.Access, owners datastore.Owners, isManaged bool) (s *Store, err error) {
	s = &Store{network: network, access: access, isManaged: isManaged}
	s.Ledger = datastore.NewLedger(backend{s}, owners)
	for _, endpoint := range access.Endpoints {
		s.endpoints = append(s.endpoints, endpoint.URL())
	}
	s.tls, err = access.Credential.TLS()
	if err != nil {
		return nil, err
	}
	s.tls.NextProtos = []string{"h2"}
	s.client, err = Dial(network, s.endpoints, access.Credential)
	return s, err
}

// Endpoints are the URLs that an API server is given.
func (s *Store) Endpoints() []string { return s.endpoints }

// Addresses are those of the endpoints.
func (s *Store) Addresses() []plane.Endpoint { return s.access.Endpoints }

// Trusts says whether the authority is among the store's.
func (s *Store) Trusts(ca pki.Authority) bool {
	return slices.ContainsFunc(s.access.Issuer.Trusted, ca.Trusted[0].Equal)
}

// Close ends the connection.
func (s *Store) Close() error { return s.client.Close() }

// Secure implements datastore.Store. It turns a managed etcd's authentication on.
func (s *Store) Secure(ctx context.Context) error {
	if err := s.secureClients(ctx); err != nil || s.isManaged {
		return err
	}
	return s.checkPeerPorts(ctx)
}

func (s *Store) secureClients(ctx context.Context) error {
	return s.attempt(ctx, func(ctx context.Context) error {
		auth, err := s.client.AuthStatus(ctx)
		if err != nil {
			return fmt.Errorf("asking whether authentication is on: %w", err)
		}
		if err := s.checkReleases(ctx); err != nil {
			return err
		}
		switch {
		case auth.Enabled:
			_, err = s.client.UserGet(ctx, RootUser)
			if errors.Is(err, rpctypes.ErrPermissionDenied) || errors.Is(err, rpctypes.ErrUserEmpty) {
				return plane.Stall(v1alpha2.ReasonDataStoreRefuses, "etcd must run with --client-cert-auth, and the common name of spec.tlsConfig.clientCertificate must be a user with the role root.")
			}
			return err
		case !s.isManaged:
			return plane.Stall(v1alpha2.ReasonDataStoreUnsafe, "etcd has authentication off, so any tenant could read and change all others' data. Run etcdctl auth enable.")
		}
		return EnableAuth(ctx, s.client)
	})
}

// EnableAuth makes the root user, and turns authentication on.
func EnableAuth(ctx context.Context, auth clientv3.Auth) error {
	if err := addLogin(ctx, auth, RootUser, RootUser, true); err != nil {
		return err
	}
	if _, err := auth.AuthEnable(ctx); err != nil {
		return fmt.Errorf("turning authentication on: %w", err)
	}
	return nil
}

// checkReleases asks every endpoint. One that is down does not take the store down, and is asked again next time.
func (s *Store) checkReleases(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout/2)
	defer cancel()
	releases, failures := make([]string, len(s.endpoints)), make([]error, len(s.endpoints))
	var asked sync.WaitGroup
	for i, endpoint := range s.endpoints {
		asked.Go(func() {
			var status *clientv3.StatusResponse
			status, failures[i] = s.status(ctx, endpoint)
			if failures[i] == nil {
				releases[i] = status.Version
			}
		})
	}
	asked.Wait()
	for i, release := range releases {
		if failures[i] == nil && !Isolates(release) {
			return Unsafe(release)
		}
	}
	if !slices.Contains(failures, nil) {
		return fmt.Errorf("asking for its version: %w", failures[0])
	}
	return nil
}

// status uses the open connection where it can. A new one to a Service may be led to a member that has just gone.
func (s *Store) status(ctx context.Context, endpoint string) (*clientv3.StatusResponse, error) {
	if slices.Equal(s.endpoints, []string{endpoint}) {
		return clientv3.NewMaintenanceFromMaintenanceClient(clientv3.RetryMaintenanceClient(s.client, s.client.ActiveConnection()), s.client).Status(ctx, endpoint)
	}
	return s.client.Status(ctx, endpoint)
}

// Isolates says whether that release of etcd keeps its users apart.
func Isolates(release string) bool {
	parsed, err := version.ParseSemantic(release)
	if err != nil {
		return false
	}
	if patch, listed := firstIsolating[parsed.Minor()]; listed && parsed.Major() == 3 {
		return parsed.AtLeast(version.MajorMinor(3, parsed.Minor()).WithPatch(patch))
	}
	return parsed.AtLeast(version.MajorMinor(3, 8))
}

// Unsafe is the verdict on a release that does not.
func Unsafe(release string) plane.Verdict {
	return plane.Stall(v1alpha2.ReasonDataStoreUnsafe,
		"etcd %s lets one tenant reach another's data. Use 3.5.33, 3.6.14, 3.7.1, or a later patch of one of them.", release)
}

// addLogin makes a role, and a user with no password: it logs in by its certificate's common name.
func addLogin(ctx context.Context, auth clientv3.Auth, user, role string, hasRole bool) error {
	if _, err := auth.RoleAdd(ctx, role); ignoring(err, rpctypes.ErrRoleAlreadyExist) != nil {
		return fmt.Errorf("adding role %s: %w", role, err)
	}
	_, err := auth.UserAddWithOptions(ctx, user, "", &clientv3.UserAddOptions{NoPassword: true})
	if ignoring(err, rpctypes.ErrUserAlreadyExist) != nil {
		return fmt.Errorf("adding user %s: %w", user, err)
	}
	if hasRole {
		_, err = auth.UserGrantRole(ctx, user, role)
	} else {
		_, err = auth.UserRevokeRole(ctx, user, role)
	}
	if ignoring(err, rpctypes.ErrRoleNotGranted) != nil {
		return fmt.Errorf("setting the role of user %s: %w", user, err)
	}
	return nil
}

// proofKey is written and deleted again, under the tenant's prefix.
const proofKey = "/hangar-proof"

// ProveLogin implements datastore.Store. It leaves no key behind.
func (s *Store) ProveLogin(ctx context.Context, _ datastore.Tenant, connection datastore.Connection) error {
	return s.asTenant(ctx, connection, func(ctx context.Context, client *clientv3.Client) error {
		return writeAndRead(ctx, client, connection.Prefix+proofKey)
	})
}

// ProveData implements datastore.Store.
func (s *Store) ProveData(ctx context.Context, tenant datastore.Tenant, connection datastore.Connection) error {
	key := connection.Prefix + proofKey
	return s.asTenant(ctx, connection, func(ctx context.Context, client *clientv3.Client) error {
		found, err := client.Get(ctx, connection.Prefix+"/", clientv3.WithPrefix(), clientv3.WithKeysOnly(), clientv3.WithLimit(2))
		if err != nil {
			return fmt.Errorf("reading with the tenant's login: %w", err)
		}
		if !slices.ContainsFunc(found.Kvs, func(entry *mvccpb.KeyValue) bool { return string(entry.Key) != key }) {
			return datastore.Missing(tenant)
		}
		// A tenant in a full store, or over its quota, has to start, so that objects can be deleted.
		return ignoring(writeAndRead(ctx, client, key), rpctypes.ErrNoSpace, rpctypes.ErrPermissionDenied)
	})
}

// asTenant runs operations with the tenant's own login.
func (s *Store) asTenant(ctx context.Context, connection datastore.Connection, operations func(context.Context, *clientv3.Client) error) error {
	client, err := Dial(s.network, connection.Endpoints, connection.Credential())
	if err != nil {
		return err
	}
	defer func() { _ = client.Close() }() // every call has returned
	return s.attempt(ctx, func(ctx context.Context) error { return operations(ctx, client) })
}

func writeAndRead(ctx context.Context, client *clientv3.Client, key string) error {
	if _, err := client.Put(ctx, key, "written"); err != nil {
		return fmt.Errorf("writing with the tenant's login: %w", err)
	}
	reply, err := client.Txn(ctx).Then(clientv3.OpGet(key), clientv3.OpDelete(key)).Commit()
	if err != nil {
		return fmt.Errorf("reading with the tenant's login: %w", err)
	}
	if reply.Responses[0].GetResponseRange().GetCount() != 1 {
		return errors.New("a key written with the tenant's login could not be read back")
	}
	return nil
}
