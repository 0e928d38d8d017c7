package sql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/quota"
)

// Only a tenant's own login enters its database. So it is measured, and held to its quota, in its control plane's pass.

// Measuring reads the whole table, so it is not done in every pass.
const (
	measureEvery          = 20 * time.Second
	measureUnboundedEvery = 4 * time.Minute
)

// A measurement is when a tenant was last measured, and against which quota.
type measurement struct {
	at          time.Time
	tenantQuota int64
}

// Standing implements datastore.Store. A server tells no capacity, so only the DataStore's tenantQuota bounds a tenant.
func (s *Store) Standing(ctx context.Context, tenant datastore.Tenant, tenantQuota int64, now time.Time) (quota.Standing, error) {
	was, err := s.StoredStanding(ctx, tenant)
	if err != nil || !s.isDue(tenant, tenantQuota, now) {
		return was, err
	}
	var standing quota.Standing
	err = s.asTenant(ctx, tenant.Login(), requestTimeout, func(ctx context.Context, db *sql.DB) error {
		use, err := s.measure(ctx, db, tenant)
		if err != nil {
			return err
		}
		standing = was.Next(use, quota.Store{TenantQuota: tenantQuota}.QuotaFor(use.Total()), now)
		standing.Limit, err = s.dialect.limitWrites(ctx, db, tenant, standing.Limit)
		return err
	})
	if err == nil && standing != was {
		err = s.SaveStanding(ctx, tenant, standing)
	}
	if err != nil {
		return was, err
	}
	s.measured.Store(tenant.Schema, measurement{at: now, tenantQuota: tenantQuota})
	return standing, nil
}

func (s *Store) isDue(tenant datastore.Tenant, tenantQuota int64, now time.Time) bool {
	stored, _ := s.measured.Load(tenant.Schema)
	last, _ := stored.(measurement)
	pause := measureEvery
	if tenantQuota == 0 {
		pause = measureUnboundedEvery
	}
	return last.tenantQuota != tenantQuota || now.Sub(last.at) >= pause
}

// measure adds up kine's rows. The size of the files would not do, since it does not fall when objects are deleted.
// It leaves out each row's copy of the value before, so that the same objects have the same size in every store.
func (s *Store) measure(ctx context.Context, db *sql.DB, tenant datastore.Tenant) (use quota.Usage, err error) {
	if revision, err := s.revision(ctx, db); revision == 0 {
		return use, err
	}
	rows, err := db.QueryContext(ctx, fmt.Sprintf(`SELECT id = newest_id AND deleted = 0, %s,
		SUM(OCTET_LENGTH(name) + COALESCE(OCTET_LENGTH(value), 0) + %d)
		FROM kine JOIN (SELECT name, MAX(id) AS newest_id FROM kine GROUP BY name) AS newest USING (name) GROUP BY 1, 2`, isVitalRow(tenant), datastore.KeyOverhead))
	if err != nil {
		return use, err
	}
	for rows.Next() && err == nil {
		var isLive, isVital bool
		var bytes int64
		err = rows.Scan(&isLive, &isVital, &bytes)
		if isLive {
			use.Of(isVital).Live = bytes
		} else {
			use.Of(isVital).History = bytes
		}
	}
	return use, errors.Join(err, rows.Err(), rows.Close())
}

// isVitalRow is the condition on a row of quota.VitalRanges. A schema holds no quote: see plane.Placement.IsWhole.
func isVitalRow(tenant datastore.Tenant) string {
	var conditions []string
	for _, start := range quota.VitalRanges {
		conditions = append(conditions, fmt.Sprintf("name LIKE '%s/%s%%'", tenant.Prefix(), start))
	}
	return "(" + strings.Join(conditions, " OR ") + ")"
}

// limitWrites has a constraint refuse new rows, but for deletions and kine's own.
func (postgreSQL) limitWrites(ctx context.Context, db *sql.DB, tenant datastore.Tenant, limit quota.Limit) (quota.Limit, error) {
	alwaysTaken := fmt.Sprintf("deleted = 1 OR name NOT LIKE '%s/%%'", tenant.Prefix())
	for _, constraint := range []struct {
		limit       quota.Limit
		name, check string
	}{
		{quota.ReadOnly, "hangar_over_quota", alwaysTaken + " OR " + isVitalRow(tenant)},
		{quota.Closed, "hangar_far_over_quota", alwaysTaken},
	} {
		found, err := count(ctx, db, "SELECT COUNT(*) FROM pg_catalog.pg_constraint WHERE conrelid = pg_catalog.to_regclass('kine') AND conname = $1", constraint.name)
		switch isWanted := constraint.limit == limit; {
		case err != nil:
		case isWanted && found == 0:
			err = run(ctx, db, fmt.Sprintf("ALTER TABLE kine ADD CONSTRAINT %s CHECK (%s) NOT VALID", constraint.name, constraint.check))
		case !isWanted && found > 0:
			err = run(ctx, db, "ALTER TABLE kine DROP CONSTRAINT "+constraint.name)
		}
		if err != nil {
			return limit, err
		}
	}
	return limit, nil
}

// limitWrites refuses none. MySQL checks a new constraint against the rows that exist, and a right that is taken away would stop the leaders too.
func (mySQL) limitWrites(_ context.Context, _ *sql.DB, _ datastore.Tenant, limit quota.Limit) (quota.Limit, error) {
	if limit.RefusesWrites() {
		return quota.NoNewObjects, nil
	}
	return limit, nil
}
