package release

import (
	"compress/gzip"
	"context"
	"encoding/pem"
	"fmt"
	"os"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"golang.org/x/crypto/x509roots/fallback/bundle"

	"github.com/hangar-capi/hangar/hack/image"
	"github.com/hangar-capi/hangar/internal/plane"
)

// imageConfig is how the image is run. The Dockerfile has to repeat it, and a test compares the two.
var imageConfig = v1.Config{Entrypoint: []string{"/hangar"}, User: "65532:65532"}

func (r Release) tag() (name.Tag, error) {
	tag, err := name.NewTag(r.Image)
	if err != nil {
		return tag, fmt.Errorf("IMAGE must be a name with a tag: %w", err)
	}
	return tag, nil
}

func (r Release) writeImage(ctx context.Context, tag name.Tag) error {
	var specs []image.Spec
	for _, arch := range r.Archs {
		spec, err := r.imageSpec(ctx, arch)
		if err != nil {
			return err
		}
		specs = append(specs, spec)
	}
	if err := image.WriteIndex(r.layout(), tag, specs); err != nil {
		return err
	}
	return image.Pack(r.layout(), r.Archive())
}

// WriteLayer stores the files of the first processor's image as a tar archive, from which the Dockerfile makes the same image.
func (r Release) WriteLayer(ctx context.Context, file string) error {
	spec, err := r.imageSpec(ctx, r.Archs[0])
	if err != nil {
		return err
	}
	layer, err := spec.Layer()
	if err != nil {
		return err
	}
	return os.WriteFile(file, layer, 0o644)
}

// imageSpec builds the programs, and is the one recipe of the image.
func (r Release) imageSpec(ctx context.Context, arch string) (image.Spec, error) {
	files := map[string]image.File{"/etc/ssl/certs/ca-certificates.crt": {Content: publicRoots()}}
	for target, main := range map[string]string{"/hangar": ".", plane.NodeProxyProgram: "./cmd/hangar-proxy"} {
		content, err := r.compile(ctx, main, Platform{OS: "linux", Arch: arch})
		if err != nil {
			return image.Spec{}, err
		}
		files[target] = image.File{Content: content, Executable: true}
	}
	return image.Spec{
		Arch: arch, Compression: gzip.BestSpeed, Files: files,
		Config: v1.Config{Entrypoint: imageConfig.Entrypoint, User: imageConfig.User, Labels: map[string]string{
			"org.opencontainers.image.title": "hangar", "org.opencontainers.image.version": r.Version, "org.opencontainers.image.licenses": "Apache-2.0",
		}},
	}, nil
}

// publicRoots are Mozilla's, and not the build machine's, which may trust a company's proxy.
func publicRoots() (roots []byte) {
	for root := range bundle.Roots() {
		if root.Constraint == nil { // a PEM file cannot carry a constraint
			roots = append(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return roots
}

// Push publishes the image that Build wrote, for all its processors, with the credentials of docker login.
func (r Release) Push(ctx context.Context) error {
	tag, err := r.tag()
	if err != nil {
		return err
	}
	built, err := image.ReadIndex(r.layout())
	if err != nil {
		return fmt.Errorf("reading %s: %w", r.layout(), err)
	}
	if err := remote.WriteIndex(tag, built, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return fmt.Errorf("pushing %s: %w", r.Image, err)
	}
	return nil
}
