package workload

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/hangar-capi/hangar/internal/args"
	"github.com/hangar-capi/hangar/internal/plane"
)

// An Entry is one key of a Secret or of a ConfigMap.
type Entry struct {
	Source
	Key string
}

// entriesOfFlag finds the entries that the file in one of the API server's extra flags may come from.
func entriesOfFlag(p *plane.Plane, flag string) []Entry {
	return entriesOf(args.Value(p.Spec.APIServer.ExtraArgs, flag), p.Spec.APIServer.ExtraVolumeMounts, p.Spec.Deployment.ExtraVolumes)
}

// entriesOf finds the entries that a container's file may come from. There is none if the file is in another kind of volume.
func entriesOf(file string, mounts []corev1.VolumeMount, volumes []corev1.Volume) (candidates []Entry) {
	mount, isMounted := mountOf(mounts, file)
	if file == "" || !isMounted {
		return nil
	}
	for _, part := range partsOf(volumeNamed(volumes, mount.Name)) {
		for _, item := range part.itemsAt(belowMount(file, mount)) {
			candidates = append(candidates, Entry{Source: part.Source, Key: item.Key})
		}
	}
	return candidates
}

// belowMount is a file's path in the volume that holds it.
func belowMount(file string, mount corev1.VolumeMount) string {
	below := strings.TrimPrefix(path.Clean(file), path.Clean(mount.MountPath))
	return strings.TrimPrefix(path.Join(mount.SubPath, below), "/")
}

// A volumePart is one Secret or ConfigMap in a volume.
type volumePart struct {
	Source
	// items place some of its keys. Without any, each key is a file of its name.
	items      []corev1.KeyToPath
	isOptional bool
}

func partsOf(volume corev1.Volume) (parts []volumePart) {
	add := func(source Source, items []corev1.KeyToPath, optional *bool) {
		parts = append(parts, volumePart{Source: source, items: items, isOptional: ptr.Deref(optional, false)})
	}
	if secret := volume.Secret; secret != nil {
		add(Source{Secret: secret.SecretName}, secret.Items, secret.Optional)
	}
	if configMap := volume.ConfigMap; configMap != nil {
		add(Source{ConfigMap: configMap.Name}, configMap.Items, configMap.Optional)
	}
	for _, projected := range ptr.Deref(volume.Projected, corev1.ProjectedVolumeSource{}).Sources {
		if secret := projected.Secret; secret != nil {
			add(Source{Secret: secret.Name}, secret.Items, secret.Optional)
		}
		if configMap := projected.ConfigMap; configMap != nil {
			add(Source{ConfigMap: configMap.Name}, configMap.Items, configMap.Optional)
		}
	}
	return parts
}

// itemsAt gives those that may lie at a path of the volume, or below it. For the empty path, it gives the items as they are.
// A part without items has the path as a key, if it has it at all.
func (p volumePart) itemsAt(inVolume string) []corev1.KeyToPath {
	switch {
	case inVolume == "":
		return p.items
	case len(p.items) == 0:
		return []corev1.KeyToPath{{Key: inVolume, Path: inVolume}}
	default:
		return slices.DeleteFunc(slices.Clone(p.items), func(item corev1.KeyToPath) bool { return !isWithin(item.Path, inVolume) })
	}
}
