package workload

import (
	"bytes"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/internal/args"
	"github.com/hangar-capi/hangar/internal/plane"
)

// anonymousPaths are called without credentials: the first two by the kubelet's probes, and the last by a worker that joins.
var anonymousPaths = []string{"/livez", "/readyz", "/api/v1/namespaces/kube-public/configmaps/cluster-info"}

// An Entry is one key of a Secret or of a ConfigMap.
type Entry struct {
	// One of the two names is set.
	Secret, ConfigMap string
	Key               string
}

// AuthenticationConfig finds the entries that the file named by --authentication-config may come from.
// There is none if the flag is not set, or if the file is in another kind of volume.
func AuthenticationConfig(p *plane.Plane) (candidates []Entry) {
	file := args.Value(p.Spec.APIServer.ExtraArgs, "authentication-config")
	mount, isMounted := mountOf(p.Spec.APIServer.ExtraVolumeMounts, file)
	if file == "" || !isMounted {
		return nil
	}
	belowMount := strings.TrimPrefix(path.Clean(file), path.Clean(mount.MountPath))
	inVolume := strings.TrimPrefix(path.Join(mount.SubPath, belowMount), "/")
	add := func(entry Entry, items []corev1.KeyToPath) {
		if len(items) == 0 {
			items = []corev1.KeyToPath{{Key: inVolume, Path: inVolume}}
		}
		for _, item := range items {
			if path.Clean(item.Path) == inVolume {
				entry.Key = item.Key
				candidates = append(candidates, entry)
			}
		}
	}
	switch volume := usersVolume(p, mount.Name); {
	case volume.Secret != nil:
		add(Entry{Secret: volume.Secret.SecretName}, volume.Secret.Items)
	case volume.ConfigMap != nil:
		add(Entry{ConfigMap: volume.ConfigMap.Name}, volume.ConfigMap.Items)
	case volume.Projected != nil:
		for _, source := range volume.Projected.Sources {
			if source.Secret != nil {
				add(Entry{Secret: source.Secret.Name}, source.Secret.Items)
			}
			if source.ConfigMap != nil {
				add(Entry{ConfigMap: source.ConfigMap.Name}, source.ConfigMap.Items)
			}
		}
	}
	return candidates
}

// ClosedPaths are those that Hangar needs, and that an AuthenticationConfiguration closes to anonymous callers.
// A file that cannot be read closes none: the API server exits on it, and says why.
func ClosedPaths(file []byte) (closed []string) {
	var config apiserverv1.AuthenticationConfiguration
	if yaml.Unmarshal(bytes.TrimPrefix(file, []byte("\ufeff")), &config) != nil || config.Anonymous == nil {
		return nil
	}
	conditions := config.Anonymous.Conditions
	for _, needed := range anonymousPaths {
		isListed := len(conditions) == 0 || slices.Contains(conditions, apiserverv1.AnonymousAuthCondition{Path: needed})
		if !config.Anonymous.Enabled || !isListed {
			closed = append(closed, needed)
		}
	}
	return closed
}
