// Package sql drives a PostgreSQL or MySQL server on which each tenant has a database and a login.
// The administrator never enters a tenant's database, where the tenant could have left code for it to run.
package sql

import (
	"cmp"
	"context"
	"crypto/tls"
	"database/sql"
	"database/sql/driver"
	"encoding/hex"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/dial"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/quota"
)

const (
	// ownDatabase holds the claims.
	ownDatabase = "hangar"
	// kineHealthKey is written by kine itself.
	kineHealthKey = "/registry/health"
	// requestTimeout allows for making or dropping a database, which waits for the disk.
	requestTimeout = 20 * time.Second
	connectTimeout = 5 * time.Second
	emptyTimeout   = 10 * time.Minute
	// defaultConnectionLimit allows for three replicas in a rollout, and a backup beside them.
	defaultConnectionLimit = 70
)

// A dialect is what differs between the servers. Names reach it only after plane.CheckStorage, and are quoted all the same.
type dialect interface {
	// connector opens that database, or with no name the server.
	connector(network dial.Network, l login) (driver.Connector, error)
	// kineEndpoint is the login as kine takes it. Of its TLS, only the access counts.
	kineEndpoint(l login, access datastore.Access) string
	checkNames(tenant datastore.Tenant) error
	// bind rewrites a statement's $1, $2 and so on, which come in that order.
	bind(statement string) string
	// queries count the databases and the logins of a name, and the tables named kine in the present database.
	queries() (databases, logins, tables string)
	// makeDatabase makes one that only its owner may open. Without an owner, it is the administrator's.
	makeDatabase(ctx context.Context, admin *sql.DB, name, owner string, exists bool) error
	// setLogin makes or changes a login, and ends its sessions.
	setLogin(ctx context.Context, admin *sql.DB, user, password string, exists bool) error
	// openTo makes the tenant's database, and lets its login in.
	openTo(ctx context.Context, admin *sql.DB, tenant datastore.Tenant, hasDatabase bool) error
	// revoke locks a login out, if it exists, and ends its sessions.
	revoke(ctx context.Context, admin *sql.DB, login string) error
	// limitLogin is the statement that bounds a login's connections. It ends none.
	limitLogin(user string, connections int32) string
	// limitWrites has the tenant's database refuse what the limit says, as far as it can. It returns the limit that then holds.
	limitWrites(ctx context.Context, db *sql.DB, tenant datastore.Tenant, limit quota.Limit) (quota.Limit, error)
	// erase removes a database, and what is left of its user and its login, which has been revoked.
	erase(ctx context.Context, admin *sql.DB, schema, user, login string) error
	// afterRaise follows a row that was written with an id of its own.
	afterRaise() []string
	// refusal is the server's own message, if the error is one.
	refusal(err error) (string, bool)
}

func dialectOf(kind hangarv1.Driver) dialect {
	if kind == hangarv1.DriverPostgreSQL {
		return postgreSQL{}
	}
	return mySQL{}
}

type login struct {
	address plane.Endpoint
	// tls is nil for plain text.
	tls                      *tls.Config
	isTLSOptional            bool
	user, password, database string
}

// A Bridge opens a database through kine.
type Bridge func(context.Context, datastore.Connection) (*datastore.Keyspace, error)

// A Store is an administrator's connection to an SQL server.
type Store struct {
	*datastore.Ledger
	// IsEtcdsUser says whether the tenant's certificate would log in as someone else at an etcd with the same CA. It is nil if no certificates are issued.
	IsEtcdsUser func(context.Context, datastore.Tenant) (bool, error)

	dialect dialect
	network dial.Network
	access  datastore.Access
	bridge  Bridge
	// admin is for the server, and claims for Hangar's own database.
	admin, claims *sql.DB

	connectionLimit int32
	// areLoginsLimited is true once the logins that were there before have been given the limit.
	areLoginsLimited atomic.Bool
	// checksPasswords is true once the server has turned a wrong password down. It is not tried again, since servers count such tries.
	checksPasswords atomic.Bool
	// measured has the last measurement of each schema.
	measured sync.Map
}

// Open prepares a store. It connects on first use. A connection limit of zero means the default.
func Open(network dial.Network, kind hangarv1.Driver, access datastore.Access, owners datastore.Owners, connectionLimit int32, bridge Bridge) (s *Store, err error) {
	s = &Store{dialect: dialectOf(kind), network: network, access: access, bridge: bridge, connectionLimit: cmp.Or(connectionLimit, defaultConnectionLimit)}
	s.Ledger = datastore.NewLedger(backend{s}, owners)
	s.admin, err = s.connect(access.User, access.Password, "", access.Credential)
	if err != nil {
		return nil, err
	}
	s.claims, err = s.connect(access.User, access.Password, ownDatabase, access.Credential)
	return s, err
}

func (s *Store) connect(user, password, database string, credential pki.Credential) (_ *sql.DB, err error) {
	l := login{address: s.access.Endpoints[0], user: user, password: password, database: database, isTLSOptional: s.access.IsTLSOptional}
	l.tls, err = s.tlsFor(credential)
	if err != nil {
		return nil, err
	}
	connector, err := s.dialect.connector(s.network, l)
	if err != nil {
		return nil, err
	}
	db := sql.OpenDB(connector)
	db.SetMaxOpenConns(4)
	db.SetConnMaxIdleTime(time.Minute)
	return db, nil
}

// Close implements datastore.Store.
func (s *Store) Close() error { return errors.Join(s.admin.Close(), s.claims.Close()) }

// Secure implements datastore.Store.
func (s *Store) Secure(ctx context.Context) error {
	if err := s.ensureClaims(ctx); err != nil {
		return s.withAdviceOnTLS(err)
	}
	if s.checksPasswords.Load() {
		return nil
	}
	err := s.refusesWrongPassword(ctx, s.access.User, ownDatabase)
	s.checksPasswords.Store(err == nil)
	return err
}

// ensureClaims makes the database for the claims.
func (s *Store) ensureClaims(ctx context.Context) error {
	return s.attempt(ctx, requestTimeout, func(ctx context.Context) error {
		_, err := count(ctx, s.claims, "SELECT COUNT(*) FROM claims")
		if err == nil {
			return nil
		}
		exists, _, err := s.exists(ctx, ownDatabase, "")
		if err == nil {
			err = s.dialect.makeDatabase(ctx, s.admin, ownDatabase, "", exists)
		}
		if err != nil {
			return err
		}
		return run(ctx, s.claims, "CREATE TABLE IF NOT EXISTS claims (name VARCHAR(63) PRIMARY KEY, claim TEXT NOT NULL, version BIGINT NOT NULL)")
	})
}

// LimitLogins gives the connection limit to the logins that were made under another, or none. It does so once.
func (s *Store) LimitLogins(ctx context.Context) error {
	if s.areLoginsLimited.Load() {
		return nil
	}
	err := s.EachLogin(ctx, func(ctx context.Context, user string) error {
		return run(ctx, s.admin, s.dialect.limitLogin(user, s.connectionLimit))
	})
	s.areLoginsLimited.Store(err == nil)
	return err
}

// Connection implements datastore.Store.
func (s *Store) Connection(tenant datastore.Tenant, current pki.Files, now time.Time) (datastore.Connection, error) {
	return s.connection(tenant.Login(), current, now)
}

func (s *Store) connection(tenant datastore.Login, current pki.Files, now time.Time) (datastore.Connection, error) {
	files, err := s.access.Files(tenant.SQLLogin(), current, now)
	if err != nil {
		return datastore.Connection{}, err
	}
	l := login{address: s.access.Endpoints[0], user: tenant.SQLLogin(), password: password(tenant), database: tenant.Schema}
	files[datastore.KineFile] = []byte(s.dialect.kineEndpoint(l, s.access))
	return datastore.Connection{Prefix: tenant.Prefix(), Files: files, Addresses: s.access.Endpoints}, nil
}

// password is another for each fence. Its start satisfies the usual rules on passwords.
func password(tenant datastore.Login) string {
	return "Hg-1" + hex.EncodeToString(tenant.Derive("SQL login " + tenant.Fence)[:24])
}

// asTenant runs operations in the tenant's database, with the tenant's own login.
func (s *Store) asTenant(ctx context.Context, tenant datastore.Login, limit time.Duration, operations func(context.Context, *sql.DB) error) error {
	connection, err := s.connection(tenant, nil, time.Now())
	if err != nil {
		return err
	}
	db, err := s.connect(tenant.SQLLogin(), password(tenant), tenant.Schema, connection.Credential())
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }() // every statement has returned
	return s.attempt(ctx, limit, func(ctx context.Context) error { return operations(ctx, db) })
}

// ProveLogin implements datastore.Store. It leaves no table behind.
func (s *Store) ProveLogin(ctx context.Context, tenant datastore.Tenant, _ datastore.Connection) error {
	if err := s.asTenant(ctx, tenant.Login(), requestTimeout, writeAndRead); err != nil {
		return err
	}
	// A server's rules can differ between its administrator and the others.
	return s.refusesWrongPassword(ctx, tenant.SQLLogin(), tenant.Schema)
}

// ProveData implements datastore.Store.
func (s *Store) ProveData(ctx context.Context, tenant datastore.Tenant, _ datastore.Connection) error {
	return s.asTenant(ctx, tenant.Login(), requestTimeout, func(ctx context.Context, db *sql.DB) error {
		if err := s.checkData(ctx, db, tenant); err != nil {
			return err
		}
		return writeAndRead(ctx, db)
	})
}

func writeAndRead(ctx context.Context, db *sql.DB) error {
	// A proof that was cut short has left its table. Some hosted servers refuse one without a primary key.
	if err := run(ctx, db, "DROP TABLE IF EXISTS hangar_proof", "CREATE TABLE hangar_proof (written INTEGER PRIMARY KEY)", "INSERT INTO hangar_proof VALUES (1)"); err != nil {
		return err
	}
	rows, err := count(ctx, db, "SELECT COUNT(*) FROM hangar_proof")
	if err != nil || rows == 0 {
		return errors.Join(errors.New("a row written with the tenant's login could not be read back"), err)
	}
	return run(ctx, db, "DROP TABLE hangar_proof")
}

// checkData looks for a key of the tenant's. The table shows nothing, since any kine makes it anew.
func (s *Store) checkData(ctx context.Context, db *sql.DB, tenant datastore.Tenant) error {
	found, err := s.revision(ctx, db)
	if found > 0 {
		found, err = count(ctx, db, s.dialect.bind("SELECT COUNT(*) FROM (SELECT 1 FROM kine WHERE name > $1 AND name < $2 AND name <> $3 LIMIT 1) AS one"),
			tenant.Prefix()+"/", tenant.Prefix()+"0", kineHealthKey)
	}
	if err == nil && found == 0 {
		return datastore.Missing(tenant)
	}
	return err
}

func (s *Store) attempt(ctx context.Context, limit time.Duration, operations func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := operations(ctx)
	if _, isVerdict := errors.AsType[plane.Verdict](err); err == nil || isVerdict {
		return err
	}
	if message, isRefusal := s.dialect.refusal(err); isRefusal {
		return plane.Retry(v1alpha2.ReasonDataStoreRefuses, "The database at %s says: %s", s.access.Endpoints[0], message)
	}
	return dial.Describe(s.access.Endpoints[0], err)
}
