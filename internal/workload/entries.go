package workload

import (
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/hangar-capi/hangar/internal/args"
	"github.com/hangar-capi/hangar/internal/plane"
)

// An Entry is one key of a Secret or of a ConfigMap.
type Entry struct {
	// One of the two names is set.
	Secret, ConfigMap string
	Key               string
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
	switch volume := volumeNamed(volumes, mount.Name); {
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
