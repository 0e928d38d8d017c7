package workload

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/hangar-capi/hangar/internal/plane"
)

// The pods' volumes. Those that Kamaji has too have Kamaji's names, because users' sidecars mount them.
const (
	pkiVolume                  = "etc-kubernetes-pki"
	apiServerPKIVolume         = "hangar-apiserver-pki"
	controllerManagerPKIVolume = "hangar-controller-manager-pki"
	storageVolume              = "hangar-datastore"
	controllerManagerVolume    = "controller-manager-kubeconfig"
	schedulerVolume            = "scheduler-kubeconfig"
	konnectivityVolume         = "konnectivity-server-kubeconfig"
	egressVolume               = "egress-selector-configuration"
	trustdVolume               = "hangar-trustd"
	nodeProxyVolume            = "hangar-node-proxy"
	tokenVolume                = "hangar-service-account"
	tunnelVolume               = "konnectivity-uds"
	kineVolume                 = "kine-uds"
)

// Where the volumes are mounted.
const (
	pkiDir        = "/etc/kubernetes/pki"
	storageDir    = "/etc/hangar/datastore"
	kubeconfigDir = "/etc/hangar/client"
	egressDir     = "/etc/hangar/egress"
	trustdDir     = "/etc/hangar/trustd"
	nodeProxyDir  = "/etc/hangar/node-proxy"
	tunnelDir     = "/run/konnectivity"
	tunnelSocket  = tunnelDir + "/konnectivity-server.socket"
	kineDir       = "/uds"
	kineSocket    = "unix://" + kineDir + "/kine"
	// usualSchedulerConf is where kubeadm and Kamaji have the scheduler's kubeconfig.
	usualSchedulerConf = "/etc/kubernetes/scheduler.conf"
)

func pkiFile(name string) string { return pkiDir + "/" + name }

// volumes are the pod's. Each program gets only its own keys. pkiVolume has them all, and is there for the user's containers.
func volumes(p *plane.Plane, in Inputs) []corev1.Volume {
	files := func(name string, entries ...string) corev1.Volume {
		source := &corev1.SecretVolumeSource{SecretName: p.FilesSecret()}
		for _, entry := range entries {
			source.Items = append(source.Items, corev1.KeyToPath{Key: entry, Path: entry})
		}
		return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{Secret: source}}
	}
	all := []corev1.Volume{
		files(pkiVolume),
		files(apiServerPKIVolume, pkiFilesFor(p, apiServerFlags(p, in).With(p.Spec.APIServer.ExtraArgs))...),
		files(controllerManagerPKIVolume, pkiFilesFor(p, controllerManagerFlags(p).With(p.Spec.ControllerManager.ExtraArgs))...),
		{Name: storageVolume, VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: p.DataStoreSecret()}}},
		files(controllerManagerVolume, filesIn(p, controllerManagerVolume)...),
		files(schedulerVolume, filesIn(p, schedulerVolume)...),
	}
	if p.Spec.Addons.Konnectivity != nil {
		all = append(all,
			files(konnectivityVolume, filesIn(p, konnectivityVolume)...),
			files(egressVolume, filesIn(p, egressVolume)...),
			socketVolume(tunnelVolume))
	}
	if hasNodeProxy(p) {
		all = append(all, files(nodeProxyVolume, filesIn(p, nodeProxyVolume)...))
	}
	if p.RunsTrustd() {
		all = append(all, corev1.Volume{Name: trustdVolume, VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: p.TrustdSecret()}}})
	}
	for _, mount := range slices.Concat(outputMounts(p, plane.APIServerContainer), outputMounts(p, tunnelContainer)) {
		all = append(all, corev1.Volume{Name: mount.Name, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}})
	}
	if needsToken(p) {
		all = append(all, accountVolume())
	}
	// Kamaji has the CA under three more names. They are made only for a user who mounts one.
	for _, name := range []string{"etc-ca-certificates", "usr-share-ca-certificates", "usr-local-share-ca-certificates"} {
		if isMounted(p, name) && usersVolume(p, name).Name == "" {
			all = append(all, files(name, caFile))
		}
	}
	return append(all, p.Spec.Deployment.ExtraVolumes...)
}

func isMounted(p *plane.Plane, volume string) bool {
	mounts := slices.Concat(p.Spec.APIServer.ExtraVolumeMounts, p.Spec.ControllerManager.ExtraVolumeMounts, p.Spec.Scheduler.ExtraVolumeMounts)
	for _, container := range slices.Concat(p.Spec.Deployment.ExtraInitContainers, p.Spec.Deployment.ExtraContainers) {
		mounts = append(mounts, container.VolumeMounts...)
	}
	return slices.ContainsFunc(mounts, func(mount corev1.VolumeMount) bool { return mount.Name == volume })
}

// HasVolume says whether the pods have one of that name for the user to mount.
func HasVolume(p *plane.Plane, name string, isOnSQL bool) bool {
	if name == kineVolume {
		return isOnSQL
	}
	return volumeNamed(volumes(p, Inputs{}), name).Name != ""
}

func readOnly(volume, path string) corev1.VolumeMount {
	return corev1.VolumeMount{Name: volume, MountPath: path, ReadOnly: true}
}

func tunnelMount() corev1.VolumeMount {
	return corev1.VolumeMount{Name: tunnelVolume, MountPath: tunnelDir}
}

func kineMount() corev1.VolumeMount { return corev1.VolumeMount{Name: kineVolume, MountPath: kineDir} }

func socketVolume(name string) corev1.Volume {
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}}}
}

// FilesOf names the entries of the pods' Secret that a Deployment's API server mounts.
func FilesOf(deployment *appsv1.Deployment) []string {
	volume := volumeNamed(deployment.Spec.Template.Spec.Volumes, apiServerPKIVolume)
	return keysOf(ptr.Deref(volume.Secret, corev1.SecretVolumeSource{}).Items)
}
