package etcd

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/quota"
)

// This file has where a tenant's standing is kept, and the rights that follow from it.

const (
	// standingPrefix is apart from the claims, so that the guard's writes never meet those of a pass.
	standingPrefix = "hangar/standings/"
	standingFormat = 1
)

type storedStanding struct {
	Format int `json:"format"`
	quota.Standing
}

// Standing implements datastore.Store. It only reads what the guard has found, which may run in another manager.
func (s *Store) Standing(ctx context.Context, tenant datastore.Tenant, _ int64, _ time.Time) (quota.Standing, error) {
	return s.readStanding(ctx, tenant.Schema)
}

// readStanding gives an empty one if there is none that this Hangar can read. The guard then makes a new one.
func (s *Store) readStanding(ctx context.Context, schema string) (standing quota.Standing, err error) {
	err = s.attempt(ctx, func(ctx context.Context) error {
		reply, err := s.client.Get(ctx, standingPrefix+schema)
		if err != nil {
			return fmt.Errorf("reading the standing of schema %s: %w", schema, err)
		}
		var stored storedStanding
		if len(reply.Kvs) > 0 && json.Unmarshal(reply.Kvs[0].Value, &stored) == nil && stored.Format == standingFormat {
			standing = stored.Standing
		}
		return nil
	})
	return standing, err
}

// writeStanding reports false if the store is full. It writes nothing for a place that has been erased.
func (s *Store) writeStanding(ctx context.Context, schema string, standing quota.Standing) (isWritten bool, err error) {
	text, err := json.Marshal(storedStanding{Format: standingFormat, Standing: standing})
	if err != nil {
		return false, fmt.Errorf("encoding a standing: %w", err)
	}
	isClaimed := clientv3.Compare(clientv3.Version(claimPrefix+schema), ">", 0)
	err = s.attempt(ctx, func(ctx context.Context) error {
		_, err := s.client.Txn(ctx).If(isClaimed).Then(clientv3.OpPut(standingPrefix+schema, string(text))).Commit()
		isWritten = err == nil
		return ignoring(err, rpctypes.ErrNoSpace)
	})
	return isWritten, err
}

// setRights gives a tenant's role the rights of that limit. It makes as few changes as it can, since each has every tenant's requests retried.
func (s *Store) setRights(ctx context.Context, schema string, limit quota.Limit) error {
	prefix := dataPrefix(schema)
	return s.attempt(ctx, func(ctx context.Context) error {
		have, err := s.rightsOf(ctx, schema)
		if err != nil {
			return ignoring(err, rpctypes.ErrRoleNotFound)
		}
		right := authpb.READWRITE
		if limit.RefusesWrites() {
			right = authpb.READ
		}
		// The vital ranges are granted one step early, so that stopping a tenant takes a single change.
		keepsVital := limit == quota.NoNewObjects || limit == quota.ReadOnly
		if keepsVital {
			err = s.setVitalRights(ctx, schema, have, true)
		}
		if err == nil && have[prefix] != right {
			err = s.grantRange(ctx, schema, prefix, right)
		}
		if err == nil && !keepsVital {
			err = s.setVitalRights(ctx, schema, have, false)
		}
		return err
	})
}

func (s *Store) setVitalRights(ctx context.Context, schema string, have map[string]authpb.Permission_Type, areWanted bool) (err error) {
	for _, vital := range quota.VitalRanges {
		start := dataPrefix(schema) + vital
		_, isGranted := have[start]
		if areWanted && !isGranted {
			err = s.grantRange(ctx, schema, start, authpb.READWRITE)
		} else if !areWanted && isGranted {
			_, err = s.client.RoleRevokePermission(ctx, schema, start, clientv3.GetPrefixRangeEnd(start))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// rightsOf gives a role's rights, by the start of their range.
func (s *Store) rightsOf(ctx context.Context, role string) (map[string]authpb.Permission_Type, error) {
	reply, err := s.client.RoleGet(ctx, role)
	if err != nil {
		return nil, fmt.Errorf("reading role %s: %w", role, err)
	}
	rights := map[string]authpb.Permission_Type{}
	for _, permission := range reply.Perm {
		rights[string(permission.Key)] = permission.PermType
	}
	return rights, nil
}

// grantRange replaces the role's right on the keys with that start.
func (s *Store) grantRange(ctx context.Context, role, start string, right authpb.Permission_Type) error {
	if _, err := s.client.RoleGrantPermission(ctx, role, start, clientv3.GetPrefixRangeEnd(start), clientv3.PermissionType(right)); err != nil {
		return fmt.Errorf("giving role %s its right on %s: %w", role, start, err)
	}
	return nil
}
