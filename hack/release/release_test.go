package release_test

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"errors"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	. "github.com/onsi/gomega"

	"github.com/hangar-capi/hangar/hack/release"
	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/plane"
)

func TestOneVersionAndOneImageReachEveryFile(t *testing.T) {
	g := NewWithT(t)
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	r := release.Of(checkout, "v0.2.7").WithImage(strings.TrimPrefix(server.URL, "http://") + "/team/hangar")
	r.Dir = t.TempDir()
	g.Expect(r.Image).To(HaveSuffix("/team/hangar:v0.2.7"))

	g.Expect(r.Build(t.Context())).To(Succeed())
	g.Expect(r.Push(t.Context())).To(Succeed())

	g.Expect(os.ReadFile(r.Components())).To(ContainSubstring("image: " + r.Image))
	g.Expect(os.ReadFile(filepath.Join(r.Dir, "clusterctl.yaml"))).To(ContainSubstring(r.Components()))
	g.Expect(filepath.Join(r.Repository(), "metadata.yaml")).To(BeARegularFile())
	g.Expect(filepath.Join(r.Repository(), "cluster-template-hetzner.yaml")).To(BeARegularFile())
	g.Expect(filepath.Base(r.Repository())).To(Equal("v0.2.7"))
	g.Expect(os.ReadFile(r.Components())).To(ContainSubstring("name: hangar-metrics"))
	g.Expect(os.ReadFile(r.ForOperator())).To(ContainSubstring("  version: v0.2.7\n"))
	g.Expect(helm(t, "show", "all", r.Chart())).To(And(ContainSubstring("\nversion: 0.2.7\n"), ContainSubstring("appVersion: v0.2.7\n"), ContainSubstring("image: "+r.Image)))

	image, err := crane.Pull(r.Image)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(image.ConfigFile()).To(HaveField("Config.User", "65532:65532"))
	files, program := filesOf(image), filepath.Join(t.TempDir(), "hangar")
	g.Expect(os.WriteFile(program, files["hangar"], 0o755)).To(Succeed())
	if release.ThisPlatform == (release.Platform{OS: "linux", Arch: r.Archs[0]}) {
		g.Expect(toolbox.Output(exec.Command(program, "--version"))).To(Equal("v0.2.7\n"))
	}
	g.Expect(len(files["hangar"])).To(BeNumerically(">", 1<<20))
	g.Expect(len(files["hangar-proxy"])).To(And(BeNumerically(">", 1<<20), BeNumerically("<", 16<<20)), "it links nothing of Kubernetes")
	g.Expect(len(files["etc/ssl/certs/ca-certificates.crt"])).To(BeNumerically(">", 100<<10))
}

// This one compiles all of Hangar a second time.
func TestLongEachProcessorPullsItsOwnPrograms(t *testing.T) {
	g := NewWithT(t)
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	r := release.Of(checkout, "v0.2.7").WithImage(strings.TrimPrefix(server.URL, "http://") + "/hangar")
	r.Dir, r.Archs = t.TempDir(), []string{"amd64", "arm64"}
	g.Expect(r.Build(t.Context())).To(Succeed())
	g.Expect(r.Push(t.Context())).To(Succeed())

	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		files := filesOf(must(crane.Pull(r.Image, crane.WithPlatform(&v1.Platform{OS: "linux", Architecture: arch}))))
		for _, program := range []string{"hangar", "hangar-proxy"} {
			g.Expect(must(elf.NewFile(bytes.NewReader(files[program]))).Machine).To(Equal(machine), program)
		}
	}
}

func filesOf(image v1.Image) map[string][]byte {
	contents := map[string][]byte{}
	for files := tar.NewReader(mutate.Extract(image)); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return contents
		}
		contents[must(header, err).Name] = must(io.ReadAll(files))
	}
}

func TestTheVersionComesFromTheGitTag(t *testing.T) {
	g, dir := NewWithT(t), t.TempDir()
	after := func(script string) string {
		cmd := exec.Command("sh", "-ec", `commit() { git add .; git -c user.name=test -c user.email=test@example.com commit --quiet --allow-empty --message=test; }; `+script)
		cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir}
		must(toolbox.Output(cmd))
		return must(release.VersionOf(dir))
	}
	var versions []string
	for _, step := range [][2]string{
		{`git init --quiet; printf 'releaseSeries:\n- {major: 0, minor: 2}\n' > metadata.yaml; commit`, `v0.2.0-dev.1.g\w{7}`},
		{"git tag v0.2.0-rc.1", "v0.2.0-rc.1"},
		{"commit", `v0.2.0-rc.1.dev.2.g\w{7}`},
		{"git tag v0.2.0; git tag very-good", "v0.2.0"},
		{"echo '# a change' >> metadata.yaml", `v0.2.1-dev.2.g\w{7}.dirty`},
		{"commit", `v0.2.1-dev.3.g\w{7}`},
		{"echo '- {major: 0, minor: 3}' >> metadata.yaml; commit", `v0.3.0-dev.4.g\w{7}`},
	} {
		versions = append(versions, after(step[0]))
		g.Expect(versions[len(versions)-1]).To(MatchRegexp("^"+step[1]+"$"), step[0])
	}
	g.Expect(slices.IsSortedFunc(versions, plane.CompareVersions)).To(BeTrue(), "each is an upgrade of the one before")

	g.Expect(release.Of(dir, "v0.4.0").Build(t.Context())).To(MatchError(ContainSubstring("no release series for v0.4.0")))
	g.Expect(release.Of(dir, "0.3.0").Build(t.Context())).To(MatchError(ContainSubstring("must be like v1.2.3")))
}
