package tenant

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/podspec"
)

// onEveryNode runs a pod on each node that it selects, under the service account of the same name.
func onEveryNode(name string, pod corev1.PodSpec) *appsv1.DaemonSet {
	labels := map[string]string{"k8s-app": name}
	pod.ServiceAccountName, pod.PriorityClassName = name, "system-node-critical"
	return &appsv1.DaemonSet{ObjectMeta: named(metav1.NamespaceSystem, name, labels), Spec: appsv1.DaemonSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: pod},
	}}
}

// placed gives an add-on's pod, which has one container, the user's settings in place of its defaults.
func placed(pod corev1.PodSpec, theirs v1alpha2.AddonPods) corev1.PodSpec {
	pod.NodeSelector = kube.Merge(map[string]string{corev1.LabelOSStable: "linux"}, theirs.NodeSelector)
	if len(theirs.Tolerations) > 0 {
		pod.Tolerations = theirs.Tolerations
	}
	if podspec.HasResources(theirs.Resources) {
		pod.Containers[0].Resources = theirs.Resources
	}
	return pod
}

func configVolume(name string) corev1.Volume {
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{
		ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}},
	}}
}
