package workload

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

// isWithin says whether a path is that folder, or lies in it.
func isWithin(name, dir string) bool {
	return strings.HasPrefix(path.Clean(name)+"/", strings.TrimSuffix(path.Clean(dir), "/")+"/")
}

// mountOf finds the innermost mount that holds a file.
func mountOf(mounts []corev1.VolumeMount, file string) (innermost corev1.VolumeMount, isFound bool) {
	for _, mount := range mounts {
		if isWithin(file, mount.MountPath) && (!isFound || isWithin(mount.MountPath, innermost.MountPath)) {
			innermost, isFound = mount, true
		}
	}
	return innermost, isFound
}

// usersVolume is the one of that name in extraVolumes. It is empty if there is none.
func usersVolume(p *plane.Plane, name string) corev1.Volume {
	return volumeNamed(p.Spec.Deployment.ExtraVolumes, name)
}

func volumeNamed(volumes []corev1.Volume, name string) corev1.Volume {
	for _, volume := range volumes {
		if volume.Name == name {
			return volume
		}
	}
	return corev1.Volume{}
}

// holdsObjects says whether the kubelet fills a volume from objects, and so mounts it read-only.
func holdsObjects(volume corev1.Volume) bool {
	return volume.Secret != nil || volume.ConfigMap != nil || volume.Projected != nil || volume.DownwardAPI != nil
}

// isSingleFile says whether a mount is of one file, and not of a folder.
func isSingleFile(p *plane.Plane, mount corev1.VolumeMount) bool {
	volume := usersVolume(p, mount.Name)
	if host := volume.HostPath; host != nil {
		return slices.Contains([]corev1.HostPathType{corev1.HostPathFile, corev1.HostPathFileOrCreate}, ptr.Deref(host.Type, ""))
	}
	return holdsObjects(volume) && mount.SubPath != ""
}

// checkNestedFiles refuses a file that is mounted into the folder of Hangar's certificates. No container could start with it.
func checkNestedFiles(p *plane.Plane) (problems field.ErrorList) {
	for name, component := range map[string]v1alpha2.Component{"apiServer": p.Spec.APIServer, "controllerManager": p.Spec.ControllerManager} {
		for i, mount := range component.ExtraVolumeMounts {
			if isWithin(mount.MountPath, pkiDir) && isSingleFile(p, mount) {
				problems = append(problems, field.Invalid(field.NewPath("spec", name, "extraVolumeMounts").Index(i).Child("mountPath"), mount.MountPath,
					"a single file cannot be mounted into "+pkiDir+", which is read-only: mount it elsewhere, or mount a folder there"))
			}
		}
	}
	return problems
}
