package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/kube"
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
	client    *clientv3.Client
	network   kube.Network
	address   plane.Endpoint
	endpoints []string
	tls       *tls.Config
	// issuer signs the tenants' client certificates.
	issuer pki.Authority

	// logins makes changes to users and roles take turns, since each one fails the others that are under way.
	logins sync.Mutex
	// defragmenting is true from one member's defragmentation until no other needs it.
	defragmenting atomic.Bool
}

// Open prepares a store. The issuer must be an authority that etcd trusts.
func Open(network kube.Network, address plane.Endpoint, issuer pki.Authority, root pki.Pair) (*Store, error) {
	credential := pki.Credential{CA: issuer.Bundle(), Client: root}
	s := &Store{network: network, address: address, endpoints: []string{address.URL()}, issuer: issuer}
	var err error
	if s.tls, err = credential.TLS(); err != nil {
		return nil, err
	}
	s.tls.ServerName, s.tls.NextProtos = address.Host, []string{"h2"}
	s.client, err = Dial(network, s.endpoints, credential)
	return s, err
}

// Close ends the connection.
func (s *Store) Close() error { return s.client.Close() }

// Secure turns authentication on, and returns once the store has shown that it has a quorum and keeps tenants apart.
func (s *Store) Secure(ctx context.Context) error {
	return s.attempt(ctx, func(ctx context.Context) error {
		auth, err := s.client.AuthStatus(ctx)
		if err != nil {
			return fmt.Errorf("asking whether authentication is on: %w", err)
		}
		status, err := s.client.Status(ctx, s.endpoints[0])
		if err != nil {
			return fmt.Errorf("asking for its version: %w", err)
		}
		if !Isolates(status.Version) {
			return Unsafe(status.Version)
		}
		if auth.Enabled {
			return nil
		}
		if err := s.addLogin(ctx, RootUser, RootUser); err != nil {
			return err
		}
		if _, err := s.client.AuthEnable(ctx); err != nil {
			return fmt.Errorf("turning authentication on: %w", err)
		}
		return nil
	})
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
	return plane.Stall(plane.ReasonDataStoreUnsafe,
		"etcd %s lets one tenant reach another's data. Use 3.5.33, 3.6.14, 3.7.1, or a later patch of one of them.", release)
}

// addLogin makes a user that has the role, and no password: it logs in by its certificate's common name.
func (s *Store) addLogin(ctx context.Context, user, role string) error {
	if _, err := s.client.RoleAdd(ctx, role); ignoring(err, rpctypes.ErrRoleAlreadyExist) != nil {
		return fmt.Errorf("adding role %s: %w", role, err)
	}
	_, err := s.client.UserAddWithOptions(ctx, user, "", &clientv3.UserAddOptions{NoPassword: true})
	if ignoring(err, rpctypes.ErrUserAlreadyExist) != nil {
		return fmt.Errorf("adding user %s: %w", user, err)
	}
	if _, err := s.client.UserGrantRole(ctx, user, role); err != nil {
		return fmt.Errorf("granting role %s: %w", role, err)
	}
	return nil
}

// Prove implements datastore.Store. It leaves no key behind.
func (s *Store) Prove(ctx context.Context, connection datastore.Connection) (err error) {
	client, err := Dial(s.network, connection.Endpoints, connection.Credential())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, ignoring(client.Close(), context.Canceled)) }()

	key := connection.Prefix + "/hangar-proof"
	return s.attempt(ctx, func(ctx context.Context) error {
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
	})
}
