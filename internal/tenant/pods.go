package tenant

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// onEveryNode runs a pod on each Linux node, under the service account of the same name.
func onEveryNode(name string, pod corev1.PodSpec) *appsv1.DaemonSet {
	labels := map[string]string{"k8s-app": name}
	pod.ServiceAccountName, pod.PriorityClassName, pod.NodeSelector = name, "system-node-critical", linuxNodes()
	return &appsv1.DaemonSet{ObjectMeta: named(metav1.NamespaceSystem, name, labels), Spec: appsv1.DaemonSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: pod},
	}}
}

func linuxNodes() map[string]string { return map[string]string{corev1.LabelOSStable: "linux"} }

func configVolume(name string) corev1.Volume {
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{
		ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}},
	}}
}
