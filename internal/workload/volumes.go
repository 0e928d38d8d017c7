package workload

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/hangar-capi/hangar/internal/plane"
)

// The pods' volumes. Those that Kamaji has too have Kamaji's names, because users' sidecars mount them.
const (
	pkiVolume               = "etc-kubernetes-pki"
	storageVolume           = "hangar-datastore"
	controllerManagerVolume = "controller-manager-kubeconfig"
	schedulerVolume         = "scheduler-kubeconfig"
	konnectivityVolume      = "konnectivity-server-kubeconfig"
	egressVolume            = "egress-selector-configuration"
	trustdVolume            = "hangar-trustd"
	tunnelVolume            = "konnectivity-uds"
)

// Where the volumes are mounted.
const (
	pkiDir        = "/etc/kubernetes/pki"
	storageDir    = "/etc/hangar/datastore"
	kubeconfigDir = "/etc/hangar/client"
	egressDir     = "/etc/hangar/egress"
	trustdDir     = "/etc/hangar/trustd"
	tunnelDir     = "/run/konnectivity"
	tunnelSocket  = tunnelDir + "/konnectivity-server.socket"
)

func pkiFile(name string) string { return pkiDir + "/" + name }

// volumes gives each program only the files that it needs.
func volumes(p *plane.Plane) []corev1.Volume {
	files := func(name string, entries ...string) corev1.Volume {
		source := &corev1.SecretVolumeSource{SecretName: p.FilesSecret()}
		for _, entry := range entries {
			source.Items = append(source.Items, corev1.KeyToPath{Key: entry, Path: entry})
		}
		return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{Secret: source}}
	}
	all := []corev1.Volume{
		files(pkiVolume),
		{Name: storageVolume, VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: p.DataStoreSecret()}}},
		files(controllerManagerVolume, controllerManagerConf, caFile, metricsPair+".crt", metricsPair+".key"),
		files(schedulerVolume, schedulerConf, caFile, metricsPair+".crt", metricsPair+".key"),
	}
	if p.Spec.Addons.Konnectivity != nil {
		all = append(all,
			files(konnectivityVolume, konnectivityConf, servingPair+".crt", servingPair+".key"),
			files(egressVolume, egressFile),
			corev1.Volume{Name: tunnelVolume, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}}})
	}
	if p.RunsTrustd() {
		all = append(all, corev1.Volume{Name: trustdVolume, VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: p.TrustdSecret()}}})
	}
	return append(all, p.Spec.Deployment.ExtraVolumes...)
}

func readOnly(volume, path string) corev1.VolumeMount {
	return corev1.VolumeMount{Name: volume, MountPath: path, ReadOnly: true}
}

func tunnelMount() corev1.VolumeMount {
	return corev1.VolumeMount{Name: tunnelVolume, MountPath: tunnelDir}
}
