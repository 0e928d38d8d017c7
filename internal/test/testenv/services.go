package testenv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// ErrNotInstalled is why a test that needs a server is skipped.
var ErrNotInstalled = errors.New("this needs PostgreSQL and MariaDB (make databases) and micromamba")

// The administrator of each database. It may make databases and logins, and is no superuser.
const (
	adminUser     = "hangar-admin"
	adminPassword = "a pass@word/with:signs"
	nobody        = 65534
)

// A Server is a real database, object store or identity provider that a test runs.
type Server struct {
	// Address has its host set by the caller.
	Address plane.Endpoint
	// Wrap comes before each command, to run it in a network namespace.
	Wrap []string
	// CA has signed its certificate.
	CA pki.Authority
	// Flags come after the usual ones.
	Flags []string
	// Rules are PostgreSQL's pg_hba.conf. The default demands TLS and a password.
	Rules string
	// CertifiedHost is the one in its certificate, if that is not its own.
	CertifiedHost string
	// MayNotKill keeps MariaDB's administrator from ending others' sessions, as hosted servers do.
	MayNotKill bool
	// HasSuperuser makes PostgreSQL's administrator one, as Kamaji needs.
	HasSuperuser bool

	*Process
	dir     string
	command []string
}

// Restart stops a database, runs a shell command beside its folder "data", and starts it again.
func (s *Server) Restart(ctx context.Context, meanwhile string) error {
	s.halt()
	if _, err := toolbox.Output(exec.CommandContext(ctx, "env", "-C", s.dir, "sh", "-c", meanwhile)); err != nil {
		return err
	}
	return s.run()
}

// Stop ends the server, and removes its data.
func (s *Server) Stop() error {
	s.halt()
	return os.RemoveAll(s.dir)
}

func (s *Server) halt() {
	if s.Process != nil {
		// PostgreSQL's children end only if it is asked to.
		_ = s.cmd.Process.Signal(syscall.SIGQUIT) // it may have ended by itself
		select {
		case <-s.ended:
		case <-time.After(2 * time.Second):
		}
		s.Process.Stop()
	}
}

// prepare makes the server's folder, with a certificate and those files. The databases refuse to run as root.
func (s *Server) prepare(more pki.Files) (err error) {
	s.dir, err = os.MkdirTemp("", "hangar-server-")
	if err != nil {
		return err
	}
	s.Address.Port = int32(FreePort())
	if s.CA.Trusted == nil {
		s.CA, err = pki.NewAuthority("server", time.Now())
		if err != nil {
			return err
		}
	}
	files, err := pki.Renew(nil, map[string]pki.Leaf{"server": {Issuer: s.CA, User: "server", Hosts: []string{cmp.Or(s.CertifiedHost, s.Address.Host)}}}, time.Now())
	if err != nil {
		return err
	}
	maps.Copy(files, more)
	files["ca.crt"] = s.CA.Bundle()
	err = WriteFiles(s.dir, files)
	if err != nil || os.Geteuid() != 0 {
		return err
	}
	for name := range files {
		err = errors.Join(err, os.Chown(s.path(name), nobody, nobody))
	}
	return errors.Join(err, os.Chown(s.dir, nobody, nobody))
}

func (s *Server) path(name string) string { return filepath.Join(s.dir, name) }

func (s *Server) unprivileged(command ...string) []string {
	command = append([]string{"env", "-C", s.dir}, command...)
	if os.Geteuid() == 0 {
		return append([]string{"setpriv", fmt.Sprint("--reuid=", nobody), fmt.Sprint("--regid=", nobody), "--clear-groups"}, command...)
	}
	return command
}

func (s *Server) setUp(ctx context.Context, command ...string) error {
	command = s.unprivileged(command...)
	_, err := toolbox.Output(exec.CommandContext(ctx, command[0], command[1:]...))
	return err
}

func (s *Server) start(command ...string) error {
	s.command = slices.Concat(s.Wrap, command, s.Flags)
	return s.run()
}

func (s *Server) run() (err error) {
	s.Process, err = Start(s.dir, s.command[0], s.command[1:]...)
	return err
}

func literal(content []byte) hangarv1.Value { return hangarv1.Value{Content: content} }

// StartDatabase starts a server that takes only TLS, and returns the spec of a DataStore for it. An etcd has authentication off.
func (s *Server) StartDatabase(ctx context.Context, driver hangarv1.Driver) (spec hangarv1.DataStoreSpec, err error) {
	start := map[hangarv1.Driver]func(context.Context) error{hangarv1.DriverEtcd: s.startEtcd, hangarv1.DriverPostgreSQL: s.startPostgreSQL, hangarv1.DriverMySQL: s.startMariaDB}
	if err := start[driver](ctx); err != nil {
		return spec, err
	}
	spec = hangarv1.DataStoreSpec{Driver: driver, Endpoints: []string{s.Address.String()}, TLSConfig: &hangarv1.TLSConfig{}, AllowedNamespaces: []string{"*"}}
	spec.TLSConfig.CertificateAuthority.Certificate = literal(s.CA.Bundle())
	if driver != hangarv1.DriverEtcd {
		spec.BasicAuth = &hangarv1.BasicAuth{Username: literal([]byte(adminUser)), Password: literal([]byte(adminPassword))}
		return spec, nil
	}
	root, err := pki.Leaf{Issuer: s.CA, User: "root"}.Issue(time.Now())
	spec.TLSConfig.CertificateAuthority.PrivateKey = new(literal(s.CA.Signer().Key))
	spec.TLSConfig.ClientCertificate = &hangarv1.ClientCertificate{Certificate: literal(root.Cert), PrivateKey: literal(root.Key)}
	return spec, err
}

func (s *Server) startEtcd(ctx context.Context) error {
	program, err := toolbox.Etcd.Path(ctx)
	err = errors.Join(err, s.prepare(nil))
	if err != nil {
		return err
	}
	return s.start(append([]string{program}, etcdFlags(s.dir, s.Address.URL())...)...)
}

func (s *Server) startPostgreSQL(ctx context.Context) error {
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres") // the pattern is valid
	if len(found) == 0 {
		return ErrNotInstalled
	}
	postgres := found[len(found)-1]
	rights := "CREATEDB CREATEROLE"
	if s.HasSuperuser {
		rights = "SUPERUSER"
	}
	if err := s.prepare(pki.Files{
		"hba.conf": []byte(cmp.Or(s.Rules, "hostssl all all all scram-sha-256") + "\n"),
		"init.sql": fmt.Appendf(nil, "CREATE ROLE %q LOGIN %s PASSWORD '%s'\n", adminUser, rights, adminPassword),
	}); err != nil {
		return err
	}
	if err := s.setUp(ctx, "sh", "-c", `"${0%/*}/initdb" --no-sync --locale=C --encoding=UTF8 -D data && "$0" --single -D data postgres < init.sql`, postgres); err != nil {
		return err
	}
	return s.start(s.unprivileged(postgres, "-D", "data", "-h", s.Address.Host, "-p", fmt.Sprint(s.Address.Port), "-k", s.dir, "-F", "--hba_file="+s.path("hba.conf"),
		"--ssl=on", "--ssl_cert_file="+s.path("server.crt"), "--ssl_key_file="+s.path("server.key"), "--max_connections=200")...)
}

func (s *Server) startMariaDB(ctx context.Context) error {
	const program = "/usr/sbin/mariadbd"
	if _, err := os.Stat(program); err != nil {
		return ErrNotInstalled
	}
	rights := "SELECT, INSERT, UPDATE, DELETE, CREATE, DROP, ALTER, INDEX, CREATE USER, PROCESS"
	if !s.MayNotKill {
		rights += ", CONNECTION ADMIN"
	}
	if err := s.prepare(pki.Files{"init.sql": fmt.Appendf(nil, `CREATE USER IF NOT EXISTS '%s' IDENTIFIED BY '%s';
GRANT %s ON *.* TO '%[1]s' WITH GRANT OPTION;
`, adminUser, adminPassword, rights)}); err != nil {
		return err
	}
	data := "--datadir=" + s.path("data")
	// A server that starts deletes all temporary tables in its folder for those, and another that is using one then crashes.
	temporary := "--tmpdir=" + s.dir
	if err := s.setUp(ctx, "mariadb-install-db", "--no-defaults", data, temporary, "--skip-test-db"); err != nil {
		return err
	}
	return s.start(s.unprivileged(program, "--no-defaults", data, temporary, "--bind-address="+s.Address.Host, fmt.Sprint("--port=", s.Address.Port), "--socket="+s.path("socket"),
		"--skip-name-resolve", "--innodb-force-primary-key", "--innodb-flush-log-at-trx-commit=0", "--init-file="+s.path("init.sql"),
		"--require-secure-transport=ON", "--ssl-cert="+s.path("server.crt"), "--ssl-key="+s.path("server.key"))...)
}

// StartIdentityProvider starts an OpenID provider. Its issuer is its address, with a slash at the end.
func (s *Server) StartIdentityProvider(ctx context.Context) error {
	program, err := toolbox.IdentityProvider.Path(ctx)
	err = errors.Join(err, s.prepare(nil))
	if err != nil {
		return err
	}
	return s.start(program, s.Address.String(), s.path("server.crt"), s.path("server.key"))
}

// The one login of the object store.
const (
	S3Key    = "backup"
	S3Secret = "backup-secret"
)

// StartS3 starts SeaweedFS, which makes a bucket on its first use.
func (s *Server) StartS3(ctx context.Context) error {
	if _, err := exec.LookPath("micromamba"); err != nil {
		return ErrNotInstalled
	}
	program, err := toolbox.SeaweedFS(ctx)
	err = errors.Join(err, s.prepare(pki.Files{"s3.json": fmt.Appendf(nil,
		`{"identities": [{"name": "backup", "credentials": [{"accessKey": %q, "secretKey": %q}], "actions": ["Admin", "Read", "Write", "List"]}]}`, S3Key, S3Secret)}))
	if err != nil {
		return err
	}
	command := []string{"env", "-C", s.dir, "HOME=" + s.dir, program, "server", "-dir=" + s.dir, "-ip=" + s.Address.Host, "-ip.bind=" + s.Address.Host, "-master.telemetry=false",
		"-master.peers=none", "-master.volumeSizeLimitMB=1024", "-volume.max=100", "-volume.minFreeSpace=0", "-s3", "-s3.config=" + s.path("s3.json"), "-s3.port.iceberg=0", fmt.Sprint("-s3.port=", s.Address.Port)}
	for _, port := range []string{"master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc", "s3.port.grpc"} {
		command = append(command, fmt.Sprint("-", port, "=", FreePort()))
	}
	return s.start(command...)
}

// Destination is a folder in the object store, and the Secret that opens it and encrypts for it.
func (s *Server) Destination(namespace string) (hangarv1.Location, *corev1.Secret) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "backups"}, StringData: map[string]string{
		"AWS_ACCESS_KEY_ID": S3Key, "AWS_SECRET_ACCESS_KEY": S3Secret, "key": "a passphrase that only the tests use",
	}}
	return hangarv1.Location{URL: "s3://backups/fleet?endpoint=http://" + s.Address.String(), SecretName: secret.Name, EncryptionSecretName: secret.Name}, secret
}
