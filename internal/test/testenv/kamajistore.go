package testenv

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/kamaji"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
)

// InstallKamajisCRDs installs the real ones, or skips the test.
func (e *Environment) InstallKamajisCRDs(t *testing.T) {
	t.Helper()
	for _, file := range []string{"kamaji.clastix.io_tenantcontrolplanes.yaml", "kamaji.clastix.io_datastores.yaml"} {
		path, present := toolbox.Shared("reference/crds/" + file)
		if !present {
			t.Skip("Kamaji's real CRDs are not beside this checkout, in ../shared/reference/crds.")
		}
		crds, err := fixtures.ReadCRDs(path)
		if err == nil {
			err = fixtures.InstallCRDs(t.Context(), e.Client, crds...)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
}

// A KamajiStore is a real database, with Kamaji's DataStore for it.
type KamajiStore struct {
	*Server
	Name   string
	Driver hangarv1.Driver
	// Hangars is a DataStore of Hangar's for the same database, not yet created.
	Hangars *hangarv1.DataStore
	// Root is nil unless it is an etcd.
	Root *clientv3.Client
}

// KamajiStore starts the server.
func (s *Site) KamajiStore(server *Server, driver hangarv1.Driver) *KamajiStore {
	s.T.Helper()
	store := &KamajiStore{Server: server, Driver: driver, Hangars: s.Database(server, driver)}
	store.Name = "kamajis-" + store.Hangars.Name
	if driver == hangarv1.DriverEtcd {
		store.Root = RootOf(s, server)
		s.Expect(etcd.EnableAuth(s.T.Context(), store.Root)).To(gomega.Succeed())
	}
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(kamaji.Kind.GroupVersion().WithKind("DataStore"))
	object.SetName(store.Name)
	value := map[string]any{"content": "dW51c2Vk"} // Hangar must do without the administrator's login
	pair := map[string]any{"certificate": value, "privateKey": value}
	object.Object["spec"] = map[string]any{
		"driver": string(driver), "endpoints": []any{server.Address.String()}, "tlsConfig": map[string]any{"certificateAuthority": pair, "clientCertificate": pair},
	}
	s.Create(object)
	return store
}

// grant makes a place and a login of that name, as Kamaji does. It returns the entries of the tenant's two Secrets for them.
func (k *KamajiStore) grant(s *Site, name string) (config, certificate pki.Files) {
	s.T.Helper()
	ctx, password := s.T.Context(), rand.Text()
	config = pki.Files{"DB_CONNECTION_STRING": []byte(k.Address.String()), "DB_SCHEMA": []byte(name), "DB_USER": []byte(name), "DB_PASSWORD": []byte(password)}
	certificate = pki.Files{"ca.crt": k.CA.Bundle()}
	switch k.Driver {
	case hangarv1.DriverEtcd:
		client, err := pki.Leaf{Issuer: k.CA, User: name}.Issue(time.Now())
		certificate.SetPair("server", client)
		_, userErr := k.Root.UserAddWithOptions(ctx, name, "", &clientv3.UserAddOptions{NoPassword: true})
		_, roleErr := k.Root.RoleAdd(ctx, name)
		_, rightErr := k.Root.RoleGrantPermission(ctx, name, "/"+name+"/", "/"+name+"0", clientv3.PermissionType(clientv3.PermReadWrite))
		_, grantErr := k.Root.UserGrantRole(ctx, name, name)
		s.Expect(errors.Join(err, userErr, roleErr, rightErr, grantErr)).To(gomega.Succeed())
	case hangarv1.DriverPostgreSQL:
		config["endpoint"] = []byte(k.postgresURL(name, password, name))
		k.asAdmin(ctx, s, fmt.Sprintf(`CREATE ROLE %q LOGIN PASSWORD '%s'`, name, password), fmt.Sprintf("GRANT %q TO CURRENT_USER", name), fmt.Sprintf("CREATE DATABASE %q OWNER %[1]q", name))
	case hangarv1.DriverMySQL:
		config["endpoint"] = []byte("mysql://" + k.mySQLAddress(name, password, name))
		k.asAdmin(ctx, s, "CREATE DATABASE `"+name+"`", fmt.Sprintf("CREATE USER `%s` IDENTIFIED BY '%s'", name, password),
			fmt.Sprintf("GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER, INDEX ON `%s`.* TO `%[1]s`", name))
	}
	return config, certificate
}

func (k *KamajiStore) postgresURL(user, password, database string) string {
	return (&url.URL{Scheme: "postgres", User: url.UserPassword(user, password), Host: k.Address.String(), Path: database, RawQuery: "sslmode=require"}).String()
}

func (k *KamajiStore) mySQLAddress(user, password, database string) string {
	config := mysql.NewConfig()
	config.Net, config.Addr, config.User, config.Passwd, config.DBName, config.TLSConfig = "tcp", k.Address.String(), user, password, database, "skip-verify"
	return config.FormatDSN()
}

func (k *KamajiStore) asAdmin(ctx context.Context, s *Site, statements ...string) {
	s.T.Helper()
	driver, address := "pgx", k.postgresURL(adminUser, adminPassword, "postgres")
	if k.Driver == hangarv1.DriverMySQL {
		driver, address = "mysql", k.mySQLAddress(adminUser, adminPassword, "")
	}
	db, err := sql.Open(driver, address)
	s.Expect(err).NotTo(gomega.HaveOccurred())
	s.Eventually(func() error { return db.PingContext(ctx) }).Should(gomega.Succeed())
	for _, statement := range statements {
		_, err := db.ExecContext(ctx, statement)
		s.Expect(err).NotTo(gomega.HaveOccurred())
	}
	s.Expect(db.Close()).To(gomega.Succeed())
}
