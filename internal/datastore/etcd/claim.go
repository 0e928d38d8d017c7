package etcd

import (
	"context"
	"errors"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

const (
	// claimPrefix has no leading slash, so it lies outside every tenant's range.
	claimPrefix = "hangar/claims/"
	// compactionKey holds the compacted revision. API servers from 1.34 on watch it, to drop the history that they cache.
	compactionKey = "compact_rev_key"
)

func dataPrefix(schema string) string { return "/" + schema + "/" }

// Connection implements datastore.Store.
func (s *Store) Connection(tenant datastore.Tenant, current pki.Files, now time.Time) (datastore.Connection, error) {
	files, err := s.access.Files(tenant.DerivedLogin(), current, now)
	return datastore.Connection{Endpoints: s.endpoints, Prefix: tenant.Prefix(), Files: files, Addresses: s.access.Endpoints}, err
}

// backend implements datastore.Backend. A tenant has a user, and a role that is named after its schema.
type backend struct{ *Store }

func (b backend) Attempt(ctx context.Context, operations func(context.Context) error) error {
	return b.attempt(ctx, operations)
}

func (b backend) Read(ctx context.Context, schema string) (datastore.Entry, error) {
	entries, err := b.entries(ctx, claimPrefix+schema)
	return append(entries, datastore.Entry{})[0], err
}

func (b backend) List(ctx context.Context) ([]datastore.Entry, error) {
	return b.entries(ctx, claimPrefix, clientv3.WithPrefix())
}

func (b backend) entries(ctx context.Context, key string, options ...clientv3.OpOption) (entries []datastore.Entry, err error) {
	reply, err := b.client.Get(ctx, key, options...)
	if err != nil {
		return nil, err
	}
	for _, found := range reply.Kvs {
		entries = append(entries, datastore.Entry{Schema: strings.TrimPrefix(string(found.Key), claimPrefix), Text: found.Value, Version: found.ModRevision})
	}
	return entries, nil
}

func (b backend) Write(ctx context.Context, entry datastore.Entry) (int64, error) {
	key := claimPrefix + entry.Schema
	reply, err := b.client.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(key), "=", entry.Version)).Then(clientv3.OpPut(key, string(entry.Text))).Commit()
	if errors.Is(err, rpctypes.ErrNoSpace) {
		return 0, datastore.ErrFull
	}
	if err != nil || !reply.Succeeded {
		return 0, err
	}
	return reply.Header.Revision, nil
}

func (b backend) CheckNames(tenant datastore.Tenant) error {
	// etcd grants the role named root everything, even where no such role exists.
	if tenant.Schema == RootUser {
		return plane.Stall(v1alpha2.ReasonInvalidSpec, "spec.dataStoreSchema must not be %s, which is etcd's name for its administrators.", RootUser)
	}
	return nil
}

// IsLost is never true: a place in etcd is a range of keys, which exists whenever its claim does. ProveData finds one that is empty.
func (b backend) IsLost(context.Context, datastore.Tenant) (bool, error) { return false, nil }

func (b backend) InUse(ctx context.Context, tenant datastore.Tenant) (bool, error) {
	_, roleErr := b.client.RoleGet(ctx, tenant.Schema)
	keys, keysErr := b.client.Get(ctx, dataPrefix(tenant.Schema), clientv3.WithPrefix(), clientv3.WithCountOnly())
	if err := errors.Join(ignoring(roleErr, rpctypes.ErrRoleNotFound), keysErr); err != nil {
		return false, err
	}
	return roleErr == nil || keys.Count > 0, nil
}

// IsOthersUser says whether a certificate for the tenant's user would log in here as someone else.
func (s *Store) IsOthersUser(ctx context.Context, tenant datastore.Tenant) (isOthers bool, err error) {
	own, err := s.UserOf(ctx, tenant)
	if err != nil || own == tenant.User {
		return false, err
	}
	err = s.attempt(ctx, func(ctx context.Context) error {
		_, err := s.client.UserGet(ctx, tenant.User)
		isOthers = err == nil
		return ignoring(err, rpctypes.ErrUserNotFound)
	})
	return isOthers, err
}

func (b backend) LoginOf(tenant datastore.Tenant) string { return tenant.DerivedLogin() }

func (b backend) Revoke(ctx context.Context, login string) error {
	_, err := b.client.UserDelete(ctx, login)
	return wrapUnless(err, rpctypes.ErrUserNotFound, "removing user "+login)
}

// Grant leaves the rights of a role that has some, since the guard may have narrowed them.
func (b backend) Grant(ctx context.Context, login datastore.Login) error {
	role := login.Schema
	if err := addLogin(ctx, b.client, login.DerivedLogin(), role, login.Fence == ""); err != nil {
		return err
	}
	have, err := b.rightsOf(ctx, role)
	if _, isGranted := have[dataPrefix(role)]; err == nil && !isGranted {
		err = b.grantRange(ctx, role, dataPrefix(role), authpb.READWRITE)
	}
	if _, isGranted := have[compactionKey]; err == nil && !isGranted {
		_, err = b.client.RoleGrantPermission(ctx, role, compactionKey, "", clientv3.PermissionType(clientv3.PermRead))
	}
	return err
}

func (b backend) IsRevisionShared() bool { return true }

func (b backend) OwnRevision(context.Context, datastore.Login) (int64, error) { return 0, nil }

// Pass raises nothing: that is up to the store's controller.
func (b backend) Pass(ctx context.Context, login datastore.Login, floor int64) error {
	revision, err := b.Revision(ctx, login.Tenant)
	if err == nil && revision < floor {
		return plane.Retry(v1alpha2.ReasonWentBack, "The store has gone back in time. The pods start again once its revision has been raised.")
	}
	return err
}

func (b backend) Erase(ctx context.Context, schema, _, login string) error {
	if err := b.Revoke(ctx, login); err != nil {
		return err
	}
	if _, err := b.client.RoleDelete(ctx, schema); ignoring(err, rpctypes.ErrRoleNotFound) != nil {
		return err
	}
	_, err := b.client.Txn(ctx).Then(clientv3.OpDelete(dataPrefix(schema), clientv3.WithPrefix()), clientv3.OpDelete(standingPrefix+schema), clientv3.OpDelete(claimPrefix+schema)).Commit()
	return err
}
