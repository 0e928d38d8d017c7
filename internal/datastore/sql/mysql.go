package sql

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/dial"
	"github.com/hangar-capi/hangar/internal/plane"
)

const (
	longestMySQLUser = 32

	// The server's answers to KILL.
	noSuchSession = 1094
	mayNotKill    = 1095
)

var placeholder = regexp.MustCompile(`\$\d`)

type mySQL struct{}

func (mySQL) quote(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

func (m mySQL) account(user string) string { return m.quote(user) + "@`%`" }

func (mySQL) config(l login) *mysql.Config {
	config := mysql.NewConfig()
	config.Net, config.Addr, config.User, config.Passwd, config.DBName = "tcp", l.address.String(), l.user, l.password, l.database
	return config
}

func (m mySQL) connector(network dial.Network, l login) (driver.Connector, error) {
	config := m.config(l)
	config.TLS, config.DialFunc, config.Timeout, config.Logger = l.tls, network.DialContext, connectTimeout, &mysql.NopLogger{}
	config.AllowFallbackToPlaintext = l.isTLSOptional
	return mysql.NewConnector(config)
}

// kineEndpoint names TLS only for the public CAs: kine turns it on by itself when it is given a CA.
func (m mySQL) kineEndpoint(l login, access datastore.Access) string {
	config := m.config(l)
	if !access.IsPlainText && len(access.Credential.CA) == 0 {
		config.TLSConfig = "true"
	}
	return "mysql://" + config.FormatDSN()
}

func (mySQL) checkNames(tenant datastore.Tenant) error {
	switch schema := strings.ToLower(tenant.Schema); {
	case len(tenant.User) > longestMySQLUser:
		return plane.Stall(v1alpha2.ReasonInvalidSpec, "spec.dataStoreUsername may have at most %d characters for MySQL.", longestMySQLUser)
	case schema == "test" || strings.HasPrefix(schema, "test_"):
		return plane.Stall(v1alpha2.ReasonInvalidSpec, "spec.dataStoreSchema must not be test or start with test_, since MariaDB opens those to every login.")
	}
	return nil
}

func (mySQL) bind(statement string) string {
	return placeholder.ReplaceAllLiteralString(statement, "?")
}

func (mySQL) queries() (databases, logins, tables string) {
	return "SELECT COUNT(*) FROM information_schema.schemata WHERE schema_name = ?",
		"SELECT COUNT(*) FROM mysql.user WHERE user = ?",
		"SELECT COUNT(*) FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = 'kine'"
}

func (m mySQL) makeDatabase(ctx context.Context, admin *sql.DB, name, owner string, _ bool) error {
	err := run(ctx, admin, "CREATE DATABASE IF NOT EXISTS "+m.quote(name))
	if err != nil || owner == "" {
		return err
	}
	// In a grant, an underscore stands for any character, so a_b would open a-b too. Where grants take no patterns, it is plain.
	var variable, isLiteral string
	err = admin.QueryRowContext(ctx, "SHOW GLOBAL VARIABLES LIKE 'partial_revokes'").Scan(&variable, &isLiteral)
	if err != nil && !errors.Is(err, sql.ErrNoRows) {
		return err
	}
	if isLiteral != "ON" {
		name = strings.ReplaceAll(name, "_", `\_`)
	}
	return run(ctx, admin, fmt.Sprintf("GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, DROP, ALTER, INDEX ON %s.* TO %s", m.quote(name), m.account(owner)))
}

func (m mySQL) setLogin(ctx context.Context, admin *sql.DB, user, password string, exists bool) error {
	verb := "CREATE"
	if exists {
		verb = "ALTER"
	}
	if err := run(ctx, admin, fmt.Sprintf("%s USER %s IDENTIFIED BY '%s'", verb, m.account(user), password)); err != nil {
		return err
	}
	return m.endSessions(ctx, admin, user)
}

func (m mySQL) limitLogin(user string, connections int32) string {
	return fmt.Sprintf("ALTER USER %s WITH MAX_USER_CONNECTIONS %d", m.account(user), connections)
}

// endSessions returns once they have gone, and with them any write that was under way.
// Hosted servers may not let the administrator end one. It is then waited for: the tenant's pods are on their way out.
func (mySQL) endSessions(ctx context.Context, admin *sql.DB, user string) error {
	return untilNone(ctx, func() (int64, error) {
		session, err := count(ctx, admin, "SELECT COALESCE(MAX(id), 0) FROM information_schema.processlist WHERE BINARY user = ?", user)
		if err == nil && session != 0 {
			err = run(ctx, admin, fmt.Sprint("KILL CONNECTION ", session))
		}
		if refusal, ok := errors.AsType[*mysql.MySQLError](err); ok && (refusal.Number == noSuchSession || refusal.Number == mayNotKill) {
			err = nil
		}
		return session, err
	})
}

// openTo gives the login rights of its own, since a database has no owner.
func (m mySQL) openTo(ctx context.Context, admin *sql.DB, tenant datastore.Tenant, hasDatabase bool) error {
	return m.makeDatabase(ctx, admin, tenant.Schema, tenant.SQLLogin(), hasDatabase)
}

func (m mySQL) revoke(ctx context.Context, admin *sql.DB, login string) error {
	if err := run(ctx, admin, "DROP USER IF EXISTS "+m.account(login)); err != nil {
		return err
	}
	return m.endSessions(ctx, admin, login)
}

func (m mySQL) erase(ctx context.Context, admin *sql.DB, schema, _, _ string) error {
	return run(ctx, admin, "DROP DATABASE IF EXISTS "+m.quote(schema))
}

// afterRaise has nothing to do: the counter follows the highest id that was written.
func (mySQL) afterRaise() []string { return nil }

func (mySQL) refusal(err error) (string, bool) {
	if refusal, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return refusal.Message, true
	}
	return "", false
}
