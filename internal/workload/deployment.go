// Package workload renders a control plane's Deployment, its budget and the files that its pods mount. It does no I/O.
package workload

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

const (
	// VersionAnnotation tells which version of Kubernetes a pod runs.
	VersionAnnotation = "hangar.cluster.x-k8s.io/version"
	// inputsAnnotation replaces the pods when a file that they read only once changes.
	inputsAnnotation = "hangar.cluster.x-k8s.io/inputs"
)

// Inputs are the results of earlier steps that the pods depend on. All are known before the first pod is made.
type Inputs struct {
	Reach   plane.Reach
	Files   pki.Files
	Storage datastore.Connection
}

// Deployment renders the control plane's pods.
func Deployment(p *plane.Plane, in Inputs) *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: p.Meta(p.Name), Spec: appsv1.DeploymentSpec{
		Replicas:             &p.Replicas,
		Selector:             &metav1.LabelSelector{MatchLabels: p.Selector()},
		RevisionHistoryLimit: new(int32(2)),
		// A program that dies on a bad flag looks ready for a moment. The old pods stay until the new ones have lasted.
		MinReadySeconds: 5,
		Strategy: appsv1.DeploymentStrategy{
			Type:          appsv1.RollingUpdateDeploymentStrategyType,
			RollingUpdate: &appsv1.RollingUpdateDeployment{MaxSurge: new(intstr.FromString("100%")), MaxUnavailable: new(intstr.FromInt32(0))},
		},
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{
				Labels:      p.Labels(),
				Annotations: map[string]string{VersionAnnotation: p.Version.Text, inputsAnnotation: restartDigest(p, in)},
			},
			Spec: podSpec(p, in),
		},
	}}
}

func podSpec(p *plane.Plane, in Inputs) corev1.PodSpec {
	wanted := p.Spec.Deployment
	pod := corev1.PodSpec{
		InitContainers:                []corev1.Container{apiServer(p, in.Storage)},
		Containers:                    []corev1.Container{controllerManager(p), scheduler(p)},
		Volumes:                       volumes(p),
		AutomountServiceAccountToken:  new(false),
		EnableServiceLinks:            new(false),
		TerminationGracePeriodSeconds: new(int64(60)),
		NodeSelector:                  wanted.NodeSelector,
		Affinity:                      kube.PreferApart(wanted.Affinity, p.Selector()),
		Tolerations:                   wanted.Tolerations,
		TopologySpreadConstraints:     kube.Spread(wanted.TopologySpreadConstraints, p.Selector()),
	}
	if p.Spec.Addons.Konnectivity != nil {
		pod.Containers = append(pod.Containers, konnectivityServer(p))
	}
	if wanted.RuntimeClassName != "" {
		pod.RuntimeClassName = &wanted.RuntimeClassName
	}
	return pod
}

// Budget lets a drain take one pod at a time. A pod that is not ready never blocks one.
func Budget(p *plane.Plane) *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{ObjectMeta: p.Meta(p.Name), Spec: policyv1.PodDisruptionBudgetSpec{
		Selector:                   &metav1.LabelSelector{MatchLabels: p.Selector()},
		MaxUnavailable:             new(intstr.FromInt32(1)),
		UnhealthyPodEvictionPolicy: new(policyv1.AlwaysAllow),
	}}
}
