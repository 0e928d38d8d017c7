package bucket_test

import (
	"crypto/md5"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/hangar-capi/hangar/internal/bucket"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

func TestParseRefusesWhatIsNoCloudStore(t *testing.T) {
	for _, text := range []string{
		"", "file:///etc", "mem://bucket", "s3://", "s3://key:hidden@bucket/path", "s3://bucket?profile=hidden", "gs://bucket?private_key_path=/hidden",
		"s3://bucket?endpoint=file:///hidden", "s3://bucket?endpoint=https://key:hidden@store.example", "s3://bucket?use_path_style=hidden",
	} {
		NewWithT(t).Expect(bucket.Parse(text)).Error().To(MatchError(Not(ContainSubstring("hidden"))), text)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("s3://bucket/a/../b c/?endpoint=https://store.example:9000&region=r#again")
	f.Add("azblob://container")
	f.Fuzz(func(t *testing.T, text string) {
		if url, err := bucket.Parse(text); err == nil {
			if again, err := bucket.Parse(url.String()); err != nil || again.String() != url.String() || again.Path != url.Path {
				t.Fatalf("%q is spelled %q, which reads as %q, %v", text, url, again, err)
			}
		}
	})
}

// The clouds are stood in for by a server that takes any upload, and notes who signed it.
func TestEachCloudGetsTheTenantsCredentialAlone(t *testing.T) {
	g := NewWithT(t)
	var mutex sync.Mutex
	var uploads []string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if strings.Contains(string(body), "content") {
			mutex.Lock()
			defer mutex.Unlock()
			uploads = append(uploads, r.Header.Get("Authorization"))
		}
		if w.Header().Set("Content-Type", "application/json"); r.Header.Get("x-ms-version") != "" {
			w.WriteHeader(http.StatusCreated)
		}
		_, _ = io.WriteString(w, `{"access_token": "tenants-token", "token_type": "Bearer"}`)
	}))
	defer server.Close()
	network := &testenv.Loopback{}
	network.Route(server.Listener.Addr().String(), server.Listener.Addr().(*net.TCPAddr).Port)
	// Were any library to look for the machine's identity, it would find these, or the stand-in.
	t.Setenv("GCE_METADATA_HOST", server.Listener.Addr().String())
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_ACCESS_KEY_ID", "managers")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "managers")

	credentials := credentialsFor(g, server.URL)
	for _, scheme := range []string{"s3", "gs", "azblob"} {
		url, err := bucket.Parse(scheme + "://bucket/file?endpoint=" + server.URL)
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(bucket.Open(t.Context(), network, url, bucket.Credentials{"credentials.json": []byte(`{"type": "external_account"}`)})).Error().To(HaveOccurred())
		opened, err := bucket.Open(t.Context(), network, url, credentials)
		g.Expect(err).NotTo(HaveOccurred())
		for _, outcome := range []error{errors.New("given up"), nil} {
			err := opened.Upload(t.Context(), url.Path, func(to io.Writer) error {
				_, err := io.WriteString(to, "content")
				return errors.Join(err, outcome)
			})
			g.Expect(errors.Is(err, outcome)).To(BeTrue(), "%s: %v", scheme, err)
		}
		opened.Close()
	}
	g.Expect(uploads).To(And(HaveLen(3), HaveEach(ContainSubstring("tenants"))))
}

func TestOnlyAMissingFileIsSaidNotToExist(t *testing.T) {
	g := NewWithT(t)
	var status atomic.Int32
	var checksums []string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/token":
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, `{"access_token": "token", "token_type": "Bearer"}`)
		case r.Method == http.MethodPut:
			checksums = append(checksums, r.Header.Get("Content-Md5"))
		default:
			w.WriteHeader(int(status.Load()))
		}
	}))
	defer server.Close()
	network := &testenv.Loopback{}
	network.Route(server.Listener.Addr().String(), server.Listener.Addr().(*net.TCPAddr).Port)
	t.Setenv("GCE_METADATA_HOST", server.Listener.Addr().String())
	credentials := credentialsFor(g, server.URL+"/token")

	for _, scheme := range []string{"s3", "gs", "azblob"} {
		url, err := bucket.Parse(scheme + "://bucket/file?endpoint=" + server.URL)
		g.Expect(err).NotTo(HaveOccurred())
		opened, err := bucket.Open(t.Context(), network, url, credentials)
		g.Expect(err).NotTo(HaveOccurred())
		status.Store(http.StatusNotFound)
		g.Expect(opened.Size(t.Context(), url.Path)).To(BeNumerically("<", 0), scheme)
		for refusal, advice := range map[int32]string{http.StatusForbidden: "credentials", http.StatusMovedPermanently: "region"} {
			status.Store(refusal)
			_, err := opened.Size(t.Context(), url.Path)
			g.Expect(bucket.Advice(err)).To(ContainSubstring(advice), "%s answers %d: %v", scheme, refusal, err)
		}
		if scheme == "s3" {
			g.Expect(opened.Upload(t.Context(), url.Path, func(to io.Writer) error { _, err := io.WriteString(to, "content"); return err })).To(Succeed())
			sum := md5.Sum([]byte("content"))
			g.Expect(checksums).To(ConsistOf(base64.StdEncoding.EncodeToString(sum[:])), "Object Lock takes no upload without one")
		}
		opened.Close()
	}
}

// credentialsFor has a login for each cloud.
func credentialsFor(g *WithT, tokenURL string) bucket.Credentials {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	g.Expect(err).NotTo(HaveOccurred())
	account, err := json.Marshal(map[string]string{
		"type": "service_account", "client_email": "tenant@example.com", "token_uri": tokenURL,
		"private_key": string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})),
	})
	g.Expect(err).NotTo(HaveOccurred())
	return bucket.Credentials{
		"AWS_ACCESS_KEY_ID": []byte("tenants"), "AWS_SECRET_ACCESS_KEY": []byte("secret"), "credentials.json": account,
		"AZURE_STORAGE_ACCOUNT": []byte("tenants"), "AZURE_STORAGE_KEY": []byte("c2VjcmV0"),
	}
}
