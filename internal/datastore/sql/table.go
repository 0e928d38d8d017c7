package sql

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"time"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/dial"
)

// scanTimeout allows for the whole table, and for whatever takes its rows.
const scanTimeout = 2 * time.Hour

// presentRows joins each key below a prefix to its newest row, unless that is a deletion.
const presentRows = ` FROM kine JOIN (SELECT MAX(id) AS id FROM kine WHERE name LIKE $1 GROUP BY name) AS newest ON newest.id = kine.id WHERE deleted = 0`

var likePatternSigns = strings.NewReplacer(`\`, `\\`, `%`, `\%`, `_`, `\_`)

// A Table is a datastore.Reader of what someone else's kine has written.
// No kine of Hangar's reads it, since that would write there, and may expect other columns or another order of names.
type Table struct {
	server *Store
	db     *sql.DB
	// moment is the transaction that holds the rows still.
	moment *sql.Tx
	prefix string
}

// OpenTable logs in at a database with the login in the access. The prefix ends in a slash. The table can be read until the context ends.
func OpenTable(ctx context.Context, network dial.Network, kind hangarv1.Driver, access datastore.Access, database, prefix string) (_ *Table, err error) {
	t := &Table{server: &Store{dialect: dialectOf(kind), network: network, access: access}, prefix: prefix}
	t.db, err = t.server.connect(access.User, access.Password, database, access.Credential)
	if err != nil {
		return nil, err
	}
	err = t.server.attempt(ctx, requestTimeout, t.db.PingContext)
	if err == nil {
		t.moment, err = t.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead, ReadOnly: true})
	}
	if err != nil {
		return nil, errors.Join(err, t.db.Close())
	}
	return t, nil
}

// Close ends the connection.
func (t *Table) Close() {
	_ = t.moment.Rollback() // it has written nothing
	_ = t.db.Close()
}

func (t *Table) pattern() string { return likePatternSigns.Replace(t.prefix) + "%" }

// Snapshot implements datastore.Reader. Each call gives the moment of the first.
func (t *Table) Snapshot(ctx context.Context) (revision, keys int64, err error) {
	query := t.server.dialect.bind("SELECT (SELECT COALESCE(MAX(id), 0) FROM kine), COUNT(*)" + presentRows)
	err = t.server.attempt(ctx, emptyTimeout, func(ctx context.Context) error {
		return t.moment.QueryRowContext(ctx, query, t.pattern()).Scan(&revision, &keys)
	})
	return revision, keys, err
}

// Scan implements datastore.Reader.
func (t *Table) Scan(ctx context.Context, _ int64, visit func(datastore.Record) error) error {
	var visitErr error
	err := t.server.attempt(ctx, scanTimeout, func(ctx context.Context) error {
		rows, err := t.moment.QueryContext(ctx, t.server.dialect.bind("SELECT name, value, lease"+presentRows), t.pattern())
		if err != nil {
			return err
		}
		defer func() { _ = rows.Close() }() // Err has told of any failure
		for visitErr == nil && rows.Next() {
			var record datastore.Record
			if err := rows.Scan(&record.Key, &record.Value, &record.TTL); err != nil {
				return err
			}
			record.Key = strings.TrimPrefix(record.Key, t.prefix)
			visitErr = visit(record)
		}
		return rows.Err()
	})
	if visitErr != nil {
		return visitErr
	}
	return err
}

// IsWrittenAfter implements datastore.Reader. It looks past the moment.
func (t *Table) IsWrittenAfter(ctx context.Context, revision int64) (bool, error) {
	var later int64
	err := t.server.attempt(ctx, requestTimeout, func(ctx context.Context) (err error) {
		later, err = count(ctx, t.db, t.server.dialect.bind("SELECT COUNT(*) FROM kine WHERE id > $1 AND name LIKE $2"), revision, t.pattern())
		return err
	})
	return later > 0, err
}
