package sql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/quota"
)

// This file has what reads or writes kine's table.

// Open implements datastore.Store.
func (s *Store) Open(ctx context.Context, tenant datastore.Login) (*datastore.Keyspace, error) {
	connection, err := s.connection(tenant, nil, time.Now())
	if err != nil {
		return nil, err
	}
	return s.bridge(ctx, connection)
}

// Delete implements datastore.Store. It adds the row that kine would, which takes far less time than starting one.
func (s *Store) Delete(ctx context.Context, tenant datastore.Tenant, keys []string) error {
	const newestRow = "SELECT COALESCE(MAX(id), 0) FROM kine WHERE name = $1"
	const addDeletion = `INSERT INTO kine (name, created, deleted, create_revision, prev_revision, lease, value, old_value)
		SELECT name, 0, 1, CASE WHEN created = 1 THEN id ELSE create_revision END, id, lease, value, value FROM kine WHERE id = $1 AND deleted = 0`
	return s.asTenant(ctx, tenant.Login(), requestTimeout, func(ctx context.Context, db *sql.DB) error {
		for _, key := range keys {
			id, err := count(ctx, db, s.dialect.bind(newestRow), tenant.Prefix()+"/"+key)
			if err != nil {
				return err
			}
			if _, err := db.ExecContext(ctx, s.dialect.bind(addDeletion), id); err != nil {
				return err
			}
		}
		return nil
	})
}

// Revision implements datastore.Store.
func (s *Store) Revision(ctx context.Context, tenant datastore.Tenant) (int64, error) {
	return s.revisionAs(ctx, tenant.Login())
}

func (s *Store) revisionAs(ctx context.Context, tenant datastore.Login) (revision int64, err error) {
	err = s.asTenant(ctx, tenant, requestTimeout, func(ctx context.Context, db *sql.DB) (err error) {
		revision, err = s.revision(ctx, db)
		return err
	})
	return revision, err
}

func (s *Store) revision(ctx context.Context, db *sql.DB) (int64, error) {
	_, _, tables := s.dialect.queries()
	found, err := count(ctx, db, tables)
	if found == 0 {
		return 0, err
	}
	return count(ctx, db, "SELECT COALESCE(MAX(id), 0) FROM kine")
}

// Ceiling implements datastore.Store.
func (s *Store) Ceiling(context.Context) (int64, error) { return math.MaxInt64 / 2, nil }

// Empty implements datastore.Store. It leaves one row, which tells kine that all before it is compacted.
// No kine may run meanwhile: one that does would fill the gap row by row.
func (s *Store) Empty(ctx context.Context, tenant datastore.Login, floor int64) error {
	revision, err := s.revisionAs(ctx, tenant)
	if err != nil {
		return err
	}
	if revision == 0 { // the table is kine's to make
		keys, err := s.Open(ctx, tenant)
		if err != nil {
			return err
		}
		keys.Close()
	}
	s.measured.Delete(tenant.Schema)
	err = s.asTenant(ctx, tenant, requestTimeout, func(ctx context.Context, db *sql.DB) error {
		_, err := s.dialect.limitWrites(ctx, db, tenant.Tenant, quota.None)
		return err
	})
	if err != nil {
		return err
	}
	return s.raise(ctx, tenant, max(floor, revision), "DELETE FROM kine")
}

// raise runs a statement that deletes at least kine's note of its compaction, and writes a new note past the floor.
func (s *Store) raise(ctx context.Context, tenant datastore.Login, floor int64, deletion string) error {
	id := floor + 1
	return s.asTenant(ctx, tenant, emptyTimeout, func(ctx context.Context, db *sql.DB) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }() // it does nothing after a commit
		if err := run(ctx, tx, append([]string{deletion, fmt.Sprintf(
			"INSERT INTO kine (id, name, created, deleted, create_revision, prev_revision, lease, value, old_value) VALUES (%d, 'compact_rev_key', 1, 0, 0, %[1]d, 0, '', '')", id),
		}, s.dialect.afterRaise()...)...); err != nil {
			return err
		}
		return tx.Commit()
	})
}

func (b backend) IsRevisionShared() bool { return false }

func (b backend) OwnRevision(ctx context.Context, tenant datastore.Login) (int64, error) {
	return b.revisionAs(ctx, tenant)
}

// Pass implements datastore.Backend. A tenant that has never started has no table, and no watcher.
func (b backend) Pass(ctx context.Context, tenant datastore.Login, floor int64) error {
	revision, err := b.revisionAs(ctx, tenant)
	if revision == 0 || revision >= floor {
		return err
	}
	return b.raise(ctx, tenant, floor, "DELETE FROM kine WHERE name = 'compact_rev_key'")
}

// LargestValue finds the tenant's largest value, if it has one of more than that many bytes.
func (s *Store) LargestValue(ctx context.Context, tenant datastore.Tenant, over int) (key string, size int, err error) {
	const query = `SELECT name, LENGTH(value) FROM kine AS found WHERE LENGTH(value) > $1 AND deleted = 0
		AND id = (SELECT MAX(id) FROM kine WHERE name = found.name) ORDER BY 2 DESC LIMIT 1`
	err = s.asTenant(ctx, tenant.Login(), emptyTimeout, func(ctx context.Context, db *sql.DB) error {
		err := db.QueryRowContext(ctx, s.dialect.bind(query), over).Scan(&key, &size)
		if errors.Is(err, sql.ErrNoRows) {
			return nil
		}
		return err
	})
	return strings.TrimPrefix(key, tenant.Prefix()+"/"), size, err
}
