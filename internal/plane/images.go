package plane

import (
	"cmp"
	_ "crypto/sha256" // a digest is accepted only if its hash is linked in
	"strings"

	"github.com/distribution/reference"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/hangar-capi/hangar/api/v1alpha2"
)

const kubernetesRegistry = "registry.k8s.io"

// addonTags lists published tags only: a tag worked out from the version may not exist.
// A row stays when OldestMinor rises, for the clusters that still run that version.
var addonTags = map[uint]struct{ coreDNS, konnectivity string }{
	31: {"v1.11.3", "v0.31.4"},
	32: {"v1.11.3", "v0.32.1"},
	33: {"v1.12.0", "v0.33.1"},
	34: {"v1.12.1", "v0.34.0"},
	35: {"v1.13.1", "v0.35.0"},
	36: {"v1.14.2", "v0.36.0"},
}

// Images are the images of one control plane and its add-ons.
type Images struct {
	// Registry is where the three programs of the control plane come from.
	Registry string

	APIServer, ControllerManager, Scheduler string
	KubeProxy, CoreDNS                      string
	KonnectivityServer, KonnectivityAgent   string
	Kine                                    string
}

// A Mirror is a registry, with an optional path, that stands in for the registry of every default image.
type Mirror string

// Registry returns the mirror if there is one, else the usual registry.
func (m Mirror) Registry(usual string) string {
	return cmp.Or(strings.TrimSuffix(string(m), "/"), usual)
}

// EtcdImage is the default image of a managed etcd. The release that kubeadm pins does not keep tenants apart.
func (m Mirror) EtcdImage() string { return m.Registry("gcr.io") + "/etcd-development/etcd:v3.6.15" }

// KineVersion is the release of kine that Hangar runs. Earlier ones can acknowledge a create that they never wrote.
const KineVersion = "v0.17.8"

// KineImage is the image that stands in front of an SQL datastore.
func (m Mirror) KineImage() string { return m.Registry("ghcr.io") + "/k3s-io/kine:" + KineVersion }

// DefaultImages are the images of a control plane whose spec names none.
func DefaultImages(version Version) Images { return resolveImages(v1alpha2.Settings{}, version, "") }

func resolveImages(spec v1alpha2.Settings, version Version, mirror Mirror) Images {
	usual := mirror.Registry(kubernetesRegistry)
	registry := strings.TrimSuffix(spec.Registry, "/")
	if registry == "" || registry == kubernetesRegistry {
		registry = usual
	}
	component := func(c v1alpha2.Component, name string) string {
		return registry + "/" + cmp.Or(c.ContainerImageName, name) + ":" + version.Tag()
	}
	addon := func(image v1alpha2.AddonImage, repository, name, tag string) string {
		return cmp.Or(strings.TrimSuffix(image.ImageRepository, "/"), repository) + "/" + name + ":" + cmp.Or(image.ImageTag, tag)
	}
	tags, isListed := addonTags[version.Minor]
	if !isListed { // only a cluster that already runs such a version gets here
		tags = addonTags[min(max(version.Minor, OldestMinor), NewestMinor)]
	}
	tunnel := func(program v1alpha2.KonnectivityProgram, name string) string {
		return cmp.Or(program.Image, usual+"/kas-network-proxy/"+name) + ":" + cmp.Or(program.Version, tags.konnectivity)
	}
	konnectivity := orZero(spec.Addons.Konnectivity)
	return Images{
		Registry:           registry,
		Kine:               mirror.KineImage(),
		APIServer:          component(spec.APIServer, "kube-apiserver"),
		ControllerManager:  component(spec.ControllerManager, "kube-controller-manager"),
		Scheduler:          component(spec.Scheduler, "kube-scheduler"),
		KubeProxy:          addon(orZero(spec.Addons.KubeProxy).AddonImage, usual, "kube-proxy", version.Tag()),
		CoreDNS:            addon(orZero(spec.Addons.CoreDNS).AddonImage, usual+"/coredns", "coredns", tags.coreDNS),
		KonnectivityServer: tunnel(konnectivity.Server.KonnectivityProgram, "proxy-server"),
		KonnectivityAgent:  tunnel(konnectivity.Agent.KonnectivityProgram, "proxy-agent"),
	}
}

// IsRepository says whether the text can stand before an image's tag, or before the rest of its path. It asks the kubelet's own parser.
func IsRepository(text string) bool {
	_, err := reference.WithName(strings.TrimSuffix(text, "/") + "/image")
	return err == nil
}

// isTag says whether the text is an image's tag, with or without a digest.
func isTag(text string) bool {
	_, err := reference.Parse("image:" + text)
	return err == nil && !strings.Contains(text, "/")
}

func checkImages(spec v1alpha2.Settings, path *field.Path) (problems field.ErrorList) {
	repository := func(path *field.Path, value string) {
		if value != "" && !IsRepository(value) {
			problems = append(problems, field.Invalid(path, value, "must be an image's registry or path, with no scheme and no tag"))
		}
	}
	tag := func(path *field.Path, value string) {
		if value != "" && !isTag(value) {
			problems = append(problems, field.Invalid(path, value, "must be an image's tag, or tag@digest"))
		}
	}
	repository(path.Child("registry"), spec.Registry)
	repository(path.Child("apiServer", "containerImageName"), spec.APIServer.ContainerImageName)
	repository(path.Child("controllerManager", "containerImageName"), spec.ControllerManager.ContainerImageName)
	repository(path.Child("scheduler", "containerImageName"), spec.Scheduler.ContainerImageName)

	addons := path.Child("addons")
	coreDNS, kubeProxy, tunnel := orZero(spec.Addons.CoreDNS), orZero(spec.Addons.KubeProxy), orZero(spec.Addons.Konnectivity)
	repository(addons.Child("coreDNS", "imageRepository"), coreDNS.ImageRepository)
	tag(addons.Child("coreDNS", "imageTag"), coreDNS.ImageTag)
	repository(addons.Child("kubeProxy", "imageRepository"), kubeProxy.ImageRepository)
	tag(addons.Child("kubeProxy", "imageTag"), kubeProxy.ImageTag)
	repository(addons.Child("konnectivity", "server", "image"), tunnel.Server.Image)
	tag(addons.Child("konnectivity", "server", "version"), tunnel.Server.Version)
	repository(addons.Child("konnectivity", "agent", "image"), tunnel.Agent.Image)
	tag(addons.Child("konnectivity", "agent", "version"), tunnel.Agent.Version)
	return problems
}

func orZero[T any](pointer *T) (value T) {
	if pointer != nil {
		value = *pointer
	}
	return value
}
