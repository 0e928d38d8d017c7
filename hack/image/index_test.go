package image_test

import (
	"io"
	"log"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	. "github.com/onsi/gomega"

	"github.com/hangar-capi/hangar/hack/image"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestOneTagHasAnImageForEachProcessor(t *testing.T) {
	g := NewWithT(t)
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	tag := must(name.NewTag(strings.TrimPrefix(server.URL, "http://") + "/hangar:v1"))
	dir, archive := filepath.Join(t.TempDir(), "layout"), filepath.Join(t.TempDir(), "image.tar")
	var specs []image.Spec
	for _, arch := range []string{"amd64", "arm64"} {
		specs = append(specs, image.Spec{Arch: arch, Files: map[string]image.File{"/program": {Content: []byte(arch)}}})
	}
	g.Expect(image.WriteIndex(dir, tag, specs)).To(Succeed())

	g.Expect(remote.WriteIndex(tag, must(image.ReadIndex(dir)))).To(Succeed())
	for _, spec := range specs {
		pulled := must(remote.Image(tag, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: spec.Arch})))
		g.Expect(pulled.Digest()).To(Equal(must(must(spec.Image()).Digest())))
	}

	t.Log("A reader of docker's archives gets the first.")
	g.Expect(image.Pack(dir, archive)).To(Succeed())
	loaded := must(tarball.ImageFromPath(archive, &tag))
	g.Expect(validate.Image(loaded)).To(Succeed())
	g.Expect(loaded.ConfigFile()).To(HaveField("Architecture", "amd64"))
}
