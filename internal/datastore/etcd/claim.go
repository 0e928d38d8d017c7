package etcd

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

const (
	// claimPrefix has no leading slash, so it lies outside every tenant's range.
	claimPrefix = "hangar/claims/"
	claimFormat = 1
	// compactionKey is read by API servers from 1.34 on, which log an error each second if they may not.
	compactionKey = "compact_rev_key"
)

// A claim is written before the login is made and deleted after the data is, so that a crash leaks neither.
type claim struct {
	Format int `json:"format"`
	// Holder is the hash of the tenant's key.
	Holder string     `json:"holder"`
	Owner  types.UID  `json:"owner"`
	Name   string     `json:"name"`
	User   string     `json:"user"`
	Stage  claimStage `json:"stage"`
	// Heir is set once the owner has been deleted without its Cluster.
	Heir datastore.Heir `json:"heir,omitzero"`
}

type claimStage string

const (
	reserved claimStage = "Reserved"
	granted  claimStage = "Granted"
	erasing  claimStage = "Erasing"
)

func dataPrefix(schema string) string { return "/" + schema + "/" }

// Claim implements datastore.Store.
func (s *Store) Claim(ctx context.Context, tenant datastore.Tenant, current pki.Files, now time.Time) (datastore.Connection, error) {
	if err := s.attempt(ctx, func(ctx context.Context) error { return s.claim(ctx, tenant) }); err != nil {
		return datastore.Connection{}, err
	}
	files, err := pki.Renew(current, map[string]pki.Leaf{datastore.ClientPair: {Issuer: s.issuer, User: tenant.User}}, now)
	if err != nil {
		return datastore.Connection{}, err
	}
	files[datastore.CAFile] = s.issuer.Bundle()
	return datastore.Connection{Endpoints: s.endpoints, Prefix: "/" + tenant.Schema, Files: files}, nil
}

func (s *Store) claim(ctx context.Context, tenant datastore.Tenant) error {
	have, revision, err := s.readClaim(ctx, tenant.Schema)
	if err != nil {
		return err
	}
	holder := sha256.Sum256(tenant.Key)
	want := claim{Format: claimFormat, Holder: hex.EncodeToString(holder[:]), Owner: tenant.Owner, Name: tenant.Name, User: tenant.User, Stage: granted}

	switch {
	case revision != 0 && (have.Holder != want.Holder || have.User != want.User):
		return plane.Stall(plane.ReasonStorageTaken, "The schema %s belongs to another control plane.", tenant.Schema)
	case tenant.HasData && have.Stage != granted:
		return plane.Stall(plane.ReasonDataMissing,
			"The store does not hold this cluster's data (schema %s). Hangar does not start it empty. Restore the store.", tenant.Schema)
	case have.Stage == erasing:
		return plane.Stall(plane.ReasonStorageTaken, "The schema %s is being erased, because its control plane was deleted.", tenant.Schema)
	case have == want:
		return nil
	case have.Stage == granted:
		_, err = s.writeClaim(ctx, tenant.Schema, want, revision)
		return err
	}

	s.logins.Lock()
	defer s.logins.Unlock()
	if revision == 0 {
		if revision, err = s.reserve(ctx, tenant, want); err != nil {
			return err
		}
	}
	if err := s.grant(ctx, tenant); err != nil {
		return err
	}
	_, err = s.writeClaim(ctx, tenant.Schema, want, revision)
	return err
}

// reserve takes a schema, unless someone who made no claim uses its names or its keys.
func (s *Store) reserve(ctx context.Context, tenant datastore.Tenant, want claim) (revision int64, err error) {
	_, userErr := s.client.UserGet(ctx, tenant.User)
	_, roleErr := s.client.RoleGet(ctx, tenant.Schema)
	keys, keysErr := s.client.Get(ctx, dataPrefix(tenant.Schema), clientv3.WithPrefix(), clientv3.WithCountOnly())
	if err := errors.Join(ignoring(userErr, rpctypes.ErrUserNotFound), ignoring(roleErr, rpctypes.ErrRoleNotFound), keysErr); err != nil {
		return 0, fmt.Errorf("checking that schema %s is free: %w", tenant.Schema, err)
	}
	if userErr == nil || roleErr == nil || keys.Count > 0 {
		return 0, plane.Stall(plane.ReasonStorageTaken,
			"The store already has the user %s, or a role or keys for the schema %s, and Hangar did not make them.", tenant.User, tenant.Schema)
	}
	want.Stage = reserved
	return s.writeClaim(ctx, tenant.Schema, want, 0)
}

func (s *Store) grant(ctx context.Context, tenant datastore.Tenant) error {
	if err := s.addLogin(ctx, tenant.User, tenant.Schema); err != nil {
		return err
	}
	prefix := dataPrefix(tenant.Schema)
	_, err := s.client.RoleGrantPermission(ctx, tenant.Schema, prefix, clientv3.GetPrefixRangeEnd(prefix), clientv3.PermissionType(clientv3.PermReadWrite))
	if err == nil {
		_, err = s.client.RoleGrantPermission(ctx, tenant.Schema, compactionKey, "", clientv3.PermissionType(clientv3.PermRead))
	}
	if err != nil {
		return fmt.Errorf("giving role %s its range: %w", tenant.Schema, err)
	}
	return nil
}

// Release implements datastore.Store.
func (s *Store) Release(ctx context.Context, owner types.UID) error {
	return s.eachClaim(ctx, func(ctx context.Context, schema string, held claim, revision int64) error {
		if held.Owner != owner {
			return nil
		}
		return s.erase(ctx, schema, held, revision)
	})
}

// Leave implements datastore.Store.
func (s *Store) Leave(ctx context.Context, owner types.UID, heir datastore.Heir) error {
	return s.eachClaim(ctx, func(ctx context.Context, schema string, held claim, revision int64) (err error) {
		if held.Owner == owner && held.Heir != heir {
			held.Heir = heir
			_, err = s.writeClaim(ctx, schema, held, revision)
		}
		return err
	})
}

// Left implements datastore.Store.
func (s *Store) Left(ctx context.Context) (map[types.UID]datastore.Heir, error) {
	left := map[types.UID]datastore.Heir{}
	return left, s.eachClaim(ctx, func(_ context.Context, _ string, held claim, _ int64) error {
		if held.Heir.Cluster != "" {
			left[held.Owner] = held.Heir
		}
		return nil
	})
}

// eachClaim passes over the claims that it cannot read, which this Hangar did not write.
func (s *Store) eachClaim(ctx context.Context, visit func(ctx context.Context, schema string, held claim, revision int64) error) error {
	return s.attempt(ctx, func(ctx context.Context) error {
		claims, err := s.client.Get(ctx, claimPrefix, clientv3.WithPrefix())
		if err != nil {
			return fmt.Errorf("listing claims: %w", err)
		}
		for _, entry := range claims.Kvs {
			if held, err := parseClaim(entry.Value); err == nil {
				if err := visit(ctx, strings.TrimPrefix(string(entry.Key), claimPrefix), held, entry.ModRevision); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// erase takes the login first, so that an API server which is still running cannot write again.
func (s *Store) erase(ctx context.Context, schema string, held claim, revision int64) error {
	s.logins.Lock()
	defer s.logins.Unlock()
	held.Stage = erasing
	if _, err := s.writeClaim(ctx, schema, held, revision); err != nil {
		return err
	}
	if _, err := s.client.UserDelete(ctx, held.User); ignoring(err, rpctypes.ErrUserNotFound) != nil {
		return fmt.Errorf("deleting user %s: %w", held.User, err)
	}
	if _, err := s.client.RoleDelete(ctx, schema); ignoring(err, rpctypes.ErrRoleNotFound) != nil {
		return fmt.Errorf("deleting role %s: %w", schema, err)
	}
	_, err := s.client.Txn(ctx).Then(clientv3.OpDelete(dataPrefix(schema), clientv3.WithPrefix()), clientv3.OpDelete(claimPrefix+schema)).Commit()
	if err != nil {
		return fmt.Errorf("erasing schema %s: %w", schema, err)
	}
	return nil
}

// readClaim returns a revision of zero if there is no claim.
func (s *Store) readClaim(ctx context.Context, schema string) (claim, int64, error) {
	reply, err := s.client.Get(ctx, claimPrefix+schema)
	if err != nil {
		return claim{}, 0, fmt.Errorf("reading the claim on schema %s: %w", schema, err)
	}
	if len(reply.Kvs) == 0 {
		return claim{}, 0, nil
	}
	held, err := parseClaim(reply.Kvs[0].Value)
	if err != nil {
		return claim{}, 0, plane.Stall(plane.ReasonStorageTaken, "The claim on the schema %s cannot be read: %v.", schema, err)
	}
	return held, reply.Kvs[0].ModRevision, nil
}

func parseClaim(value []byte) (held claim, err error) {
	if err := json.Unmarshal(value, &held); err != nil {
		return claim{}, err
	}
	if held.Format != claimFormat {
		return claim{}, fmt.Errorf("it has format %d, and this Hangar reads format %d", held.Format, claimFormat)
	}
	return held, nil
}

// writeClaim succeeds only if the claim is still at that revision.
func (s *Store) writeClaim(ctx context.Context, schema string, value claim, revision int64) (int64, error) {
	encoded, err := json.Marshal(value)
	if err != nil {
		return 0, err
	}
	key := claimPrefix + schema
	reply, err := s.client.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(key), "=", revision)).Then(clientv3.OpPut(key, string(encoded))).Commit()
	if err != nil {
		return 0, fmt.Errorf("writing the claim on schema %s: %w", schema, err)
	}
	if !reply.Succeeded {
		return 0, fmt.Errorf("the claim on schema %s changed meanwhile", schema)
	}
	return reply.Header.Revision, nil
}
