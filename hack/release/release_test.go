package release_test

import (
	"archive/tar"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	. "github.com/onsi/gomega"

	"github.com/hangar-capi/hangar/hack/release"
	"github.com/hangar-capi/hangar/hack/toolbox"
)

func TestPushedImageIsTheOneThatTheManifestsName(t *testing.T) {
	g := NewWithT(t)
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	source, err := toolbox.RepositoryRoot()
	g.Expect(err).NotTo(HaveOccurred())
	r := release.Default(source)
	r.Dir, r.Image = t.TempDir(), strings.TrimPrefix(server.URL, "http://")+"/team/hangar:test"

	g.Expect(r.Build(t.Context())).To(Succeed())
	g.Expect(r.Push(t.Context())).To(Succeed())

	g.Expect(os.ReadFile(r.Components())).To(ContainSubstring("image: " + r.Image))
	g.Expect(os.ReadFile(filepath.Join(r.Dir, "clusterctl.yaml"))).To(ContainSubstring(r.Components()))
	g.Expect(filepath.Join(r.Repository(), "metadata.yaml")).To(BeARegularFile())
	g.Expect(filepath.Join(r.Repository(), "cluster-template-hetzner.yaml")).To(BeARegularFile())

	image, err := crane.Pull(r.Image)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(image.ConfigFile()).To(HaveField("Config.User", "65532:65532"))
	sizes := map[string]int64{}
	for files := tar.NewReader(mutate.Extract(image)); ; {
		header, err := files.Next()
		if err != nil {
			g.Expect(err).To(MatchError(io.EOF))
			break
		}
		sizes[header.Name] = header.Size
	}
	g.Expect(sizes["hangar"]).To(BeNumerically(">", 1<<20))
	g.Expect(sizes["etc/ssl/certs/ca-certificates.crt"]).To(BeNumerically(">", 100<<10))
}
