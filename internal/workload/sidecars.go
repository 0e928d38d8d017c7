package workload

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/hangar-capi/hangar/internal/plane"
)

const (
	// accountDir is where a client's in-cluster configuration looks for its token.
	accountDir = "/var/run/secrets/kubernetes.io/serviceaccount"
	// lingerSeconds is how long a user's sidecar outlives the signal to stop. The API server has ended by then.
	lingerSeconds = 15
)

// usersInitContainers are the extraInitContainers as they go into the pod.
func usersInitContainers(p *plane.Plane) (containers []corev1.Container) {
	for _, theirs := range p.Spec.Deployment.ExtraInitContainers {
		containers = append(containers, withToken(p, theirs))
	}
	return containers
}

// usersContainers are the extraContainers as they go into the pod. Each lingers, since the API server may call it to the last.
func usersContainers(p *plane.Plane) (containers []corev1.Container) {
	for _, theirs := range p.Spec.Deployment.ExtraContainers {
		container := withToken(p, theirs)
		container.Lifecycle = cmp.Or(container.Lifecycle, &corev1.Lifecycle{})
		container.Lifecycle.PreStop = cmp.Or(container.Lifecycle.PreStop, &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: lingerSeconds}})
		containers = append(containers, container)
	}
	return containers
}

// needsToken says whether the user has named a service account, and has a container to use it.
func needsToken(p *plane.Plane) bool {
	wanted := p.Spec.Deployment
	return wanted.ServiceAccountName != "" && len(wanted.ExtraInitContainers)+len(wanted.ExtraContainers) > 0
}

// withToken returns a copy of a user's container that has the service account's token. Kubernetes would give it to every container or to none.
func withToken(p *plane.Plane, theirs corev1.Container) corev1.Container {
	container := *theirs.DeepCopy()
	hasOwnToken := slices.ContainsFunc(container.VolumeMounts, func(mount corev1.VolumeMount) bool { return isWithin(mount.MountPath, accountDir) })
	if needsToken(p) && !hasOwnToken {
		container.VolumeMounts = append(container.VolumeMounts, readOnly(tokenVolume, accountDir))
	}
	return container
}

// accountVolume holds the three files that Kubernetes mounts for a service account.
func accountVolume() corev1.Volume {
	token := &corev1.ServiceAccountTokenProjection{Path: "token"}
	ca := &corev1.ConfigMapProjection{
		LocalObjectReference: corev1.LocalObjectReference{Name: "kube-root-ca.crt"},
		Items:                []corev1.KeyToPath{{Key: "ca.crt", Path: "ca.crt"}},
	}
	namespace := &corev1.DownwardAPIProjection{Items: []corev1.DownwardAPIVolumeFile{{
		Path: "namespace", FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: "metadata.namespace"},
	}}}
	return corev1.Volume{Name: tokenVolume, VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{
		Sources: []corev1.VolumeProjection{{ServiceAccountToken: token}, {ConfigMap: ca}, {DownwardAPI: namespace}},
	}}}
}
