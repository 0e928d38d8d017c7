package sql

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/dial"
	"github.com/hangar-capi/hangar/internal/plane"
)

// The server's codes for what is wrong with a role.
const (
	duplicateObject = "42710"
	undefinedObject = "42704"
	ownsObjects     = "2BP01"
)

type postgreSQL struct{}

func (postgreSQL) quote(name string) string { return pgx.Identifier{name}.Sanitize() }

func (postgreSQL) connector(network dial.Network, l login) (driver.Connector, error) {
	config, err := pgx.ParseConfig("host=unused user=unused password=unused sslmode=disable")
	if err != nil {
		return nil, err
	}
	config.Host, config.Port, config.TLSConfig, config.ConnectTimeout = l.address.Host, uint16(l.address.Port), l.tls, connectTimeout
	config.User, config.Password, config.Database = l.user, l.password, cmp.Or(l.database, "postgres")
	config.DialFunc, config.MaxProtocolMessageBodyLen = network.DialContext, datastore.LargestReply
	config.LookupFunc = func(_ context.Context, host string) ([]string, error) { return []string{host}, nil }
	if l.isTLSOptional {
		config.Fallbacks = []*pgconn.FallbackConfig{{Host: config.Host, Port: config.Port}}
	}
	return stdlib.GetConnector(*config), nil
}

func (postgreSQL) kineEndpoint(l login, access datastore.Access) string {
	mode := "verify-full"
	if access.IsPlainText {
		mode = "disable"
	} else if access.VerifiesCAOnly {
		mode = "verify-ca"
	}
	address := url.URL{Scheme: "postgres", User: url.UserPassword(l.user, l.password), Host: l.address.String(), Path: l.database, RawQuery: "sslmode=" + mode}
	return address.String()
}

func (postgreSQL) checkNames(tenant datastore.Tenant) error {
	switch {
	case tenant.Schema != strings.ToLower(tenant.Schema):
		return plane.Stall(v1alpha2.ReasonInvalidSpec, "spec.dataStoreSchema must be in lower case for PostgreSQL, since kine opens it so.")
	case strings.HasPrefix(tenant.User, "pg_") || tenant.User == "public" || tenant.User == "none":
		return plane.Stall(v1alpha2.ReasonInvalidSpec, "spec.dataStoreUsername is a name that PostgreSQL reserves.")
	}
	return nil
}

func (postgreSQL) bind(statement string) string { return statement }

func (postgreSQL) queries() (databases, logins, tables string) {
	return "SELECT COUNT(*) FROM pg_catalog.pg_database WHERE datname = $1",
		"SELECT COUNT(*) FROM pg_catalog.pg_roles WHERE rolname = $1",
		"SELECT COUNT(pg_catalog.to_regclass('kine'))"
}

// makeDatabase opens the database only after it has taken away everyone's right to connect.
func (p postgreSQL) makeDatabase(ctx context.Context, admin *sql.DB, name, owner string, exists bool) error {
	database, role := p.quote(name), "DEFAULT"
	if owner != "" {
		role = p.quote(owner)
	}
	statements := []string{
		fmt.Sprintf("CREATE DATABASE %s OWNER %s TEMPLATE template0 ALLOW_CONNECTIONS false", database, role),
		fmt.Sprintf("REVOKE ALL ON DATABASE %s FROM PUBLIC", database),
		fmt.Sprintf("ALTER DATABASE %s ALLOW_CONNECTIONS true", database),
	}
	if exists {
		statements = statements[1:]
	}
	return run(ctx, admin, statements...)
}

// setLogin makes the administrator a member of the role, which one who is no superuser needs for all the rest.
func (p postgreSQL) setLogin(ctx context.Context, admin *sql.DB, user, password string, exists bool) error {
	verb := "CREATE"
	if exists {
		verb = "ALTER"
	}
	if err := run(ctx, admin, fmt.Sprintf("%s ROLE %s LOGIN PASSWORD '%s'", verb, p.quote(user), password), fmt.Sprintf("GRANT %s TO CURRENT_USER", p.quote(user))); err != nil {
		return err
	}
	return p.endSessions(ctx, admin, user)
}

func (p postgreSQL) limitLogin(user string, connections int32) string {
	return fmt.Sprintf("ALTER ROLE %s CONNECTION LIMIT %d", p.quote(user), connections)
}

// endSessions returns once they have gone, and with them any write that was under way.
func (postgreSQL) endSessions(ctx context.Context, admin *sql.DB, user string) error {
	return untilNone(ctx, func() (int64, error) {
		return count(ctx, admin, "SELECT COUNT(pg_catalog.pg_terminate_backend(pid)) FROM pg_catalog.pg_stat_activity WHERE usename = $1", user)
	})
}

// openTo leaves the database the user's. A later login acts as that role, so that all tables have one owner.
func (p postgreSQL) openTo(ctx context.Context, admin *sql.DB, tenant datastore.Tenant, hasDatabase bool) error {
	if tenant.SQLLogin() != tenant.User {
		owner, login := p.quote(tenant.User), p.quote(tenant.SQLLogin())
		if err := ignoring(run(ctx, admin, "CREATE ROLE "+owner+" NOLOGIN"), duplicateObject); err != nil {
			return err
		}
		if err := run(ctx, admin, "GRANT "+owner+" TO CURRENT_USER", "GRANT "+owner+" TO "+login, "ALTER ROLE "+login+" SET role = "+owner); err != nil {
			return err
		}
	}
	return p.makeDatabase(ctx, admin, tenant.Schema, tenant.User, hasDatabase)
}

// revoke leaves a role that owns something, as the user does its database.
func (p postgreSQL) revoke(ctx context.Context, admin *sql.DB, login string) error {
	if err := run(ctx, admin, "ALTER ROLE "+p.quote(login)+" NOLOGIN PASSWORD NULL"); err != nil {
		return ignoring(err, undefinedObject)
	}
	if err := p.endSessions(ctx, admin, login); err != nil {
		return err
	}
	return ignoring(run(ctx, admin, "DROP ROLE "+p.quote(login)), ownsObjects)
}

func (p postgreSQL) erase(ctx context.Context, admin *sql.DB, schema, user, login string) error {
	return run(ctx, admin, "DROP DATABASE IF EXISTS "+p.quote(schema), "DROP ROLE IF EXISTS "+p.quote(login), "DROP ROLE IF EXISTS "+p.quote(user))
}

// ignoring drops the server's error of that code.
func ignoring(err error, code string) error {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == code {
		return nil
	}
	return err
}

func (postgreSQL) afterRaise() []string {
	return []string{"SELECT setval(pg_get_serial_sequence('kine', 'id'), (SELECT MAX(id) FROM kine))"}
}

func (postgreSQL) refusal(err error) (string, bool) {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refusal.Message, true
	}
	return "", false
}
