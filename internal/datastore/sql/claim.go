package sql

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/hangar-capi/hangar/internal/datastore"
)

// backend implements datastore.Backend.
type backend struct{ *Store }

func (b backend) Attempt(ctx context.Context, operations func(context.Context) error) error {
	return b.attempt(ctx, requestTimeout, operations)
}

func (b backend) Read(ctx context.Context, schema string) (datastore.Entry, error) {
	entries, err := b.entries(ctx, " WHERE name = $1", schema)
	return append(entries, datastore.Entry{})[0], err
}

func (b backend) List(ctx context.Context) ([]datastore.Entry, error) { return b.entries(ctx, "") }

func (b backend) entries(ctx context.Context, where string, arguments ...any) (entries []datastore.Entry, err error) {
	rows, err := b.claims.QueryContext(ctx, b.dialect.bind("SELECT name, claim, version FROM claims"+where), arguments...)
	if err != nil {
		return nil, err
	}
	for rows.Next() && err == nil {
		var entry datastore.Entry
		err = rows.Scan(&entry.Schema, &entry.Text, &entry.Version)
		entries = append(entries, entry)
	}
	return entries, errors.Join(err, rows.Err(), rows.Close())
}

func (b backend) Write(ctx context.Context, entry datastore.Entry) (int64, error) {
	statement := "UPDATE claims SET claim = $1, version = version + 1 WHERE name = $2 AND version = $3"
	if entry.Version == 0 {
		statement = "INSERT INTO claims (claim, name, version) VALUES ($1, $2, $3 + 1)"
	}
	result, err := b.claims.ExecContext(ctx, b.dialect.bind(statement), string(entry.Text), entry.Schema, entry.Version)
	if err != nil {
		return 0, err
	}
	changed, err := result.RowsAffected()
	return changed * (entry.Version + 1), err
}

func (b backend) CheckNames(tenant datastore.Tenant) error { return b.dialect.checkNames(tenant) }

func (b backend) IsLost(ctx context.Context, tenant datastore.Tenant) (bool, error) {
	hasDatabase := false
	err := b.Attempt(ctx, func(ctx context.Context) (err error) {
		hasDatabase, _, err = b.exists(ctx, tenant.Schema, "")
		return err
	})
	return err == nil && !hasDatabase, err
}

func (b backend) InUse(ctx context.Context, tenant datastore.Tenant) (bool, error) {
	hasDatabase, hasLogin, err := b.exists(ctx, tenant.Schema, tenant.User)
	if isTaken := hasDatabase || hasLogin; isTaken || err != nil || b.IsEtcdsUser == nil {
		return isTaken, err
	}
	return b.IsEtcdsUser(ctx, tenant)
}

func (b backend) LoginOf(tenant datastore.Tenant) string { return tenant.SQLLogin() }

func (b backend) Revoke(ctx context.Context, login string) error {
	return b.dialect.revoke(ctx, b.admin, login)
}

func (b backend) Grant(ctx context.Context, tenant datastore.Login) error {
	login := tenant.SQLLogin()
	hasDatabase, hasLogin, err := b.exists(ctx, tenant.Schema, login)
	if err != nil {
		return err
	}
	if err := b.dialect.setLogin(ctx, b.admin, login, password(tenant), hasLogin); err != nil {
		return err
	}
	if err := run(ctx, b.admin, b.dialect.limitLogin(login, b.connectionLimit)); err != nil {
		return err
	}
	return b.dialect.openTo(ctx, b.admin, tenant.Tenant, hasDatabase)
}

func (b backend) Erase(ctx context.Context, schema, user, login string) error {
	b.measured.Delete(schema)
	if err := b.Revoke(ctx, login); err != nil {
		return err
	}
	if err := b.dialect.erase(ctx, b.admin, schema, user, login); err != nil {
		return err
	}
	_, err := b.claims.ExecContext(ctx, b.dialect.bind("DELETE FROM claims WHERE name = $1"), schema)
	return err
}

// exists does not look for a login without a name.
func (s *Store) exists(ctx context.Context, database, user string) (hasDatabase, hasLogin bool, err error) {
	databases, logins, _ := s.dialect.queries()
	found, err := count(ctx, s.admin, databases, database)
	hasDatabase = found > 0
	if err != nil || user == "" {
		return hasDatabase, false, err
	}
	found, err = count(ctx, s.admin, logins, user)
	return hasDatabase, found > 0, err
}

func count(ctx context.Context, db *sql.DB, query string, arguments ...any) (number int64, err error) {
	err = db.QueryRowContext(ctx, query, arguments...).Scan(&number)
	return number, err
}

type executor interface {
	ExecContext(ctx context.Context, statement string, arguments ...any) (sql.Result, error)
}

// run does not say which statement failed, since one holds a password.
func run(ctx context.Context, db executor, statements ...string) error {
	for _, statement := range statements {
		if _, err := db.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// untilNone repeats an attempt to end sessions until it finds none.
func untilNone(ctx context.Context, end func() (found int64, err error)) error {
	return wait.PollUntilContextCancel(ctx, 20*time.Millisecond, true, func(context.Context) (bool, error) {
		found, err := end()
		return found == 0, err
	})
}
