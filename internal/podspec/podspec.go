// Package podspec holds the defaults that all of Hangar's pods share. It does no I/O.
package podspec

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// NonRootUser is the user, and the group, that distroless images call nonroot.
const NonRootUser = 65532

const (
	// StorePriorityClass is that of a managed etcd's members.
	StorePriorityClass = "hangar-datastore"
	// ManagerPriorityClass is installed with the manager, and is as high.
	ManagerPriorityClass = "hangar-manager"
)

// Confined is the security context of Hangar's own containers. It passes the restricted Pod Security level.
func Confined(capabilities ...corev1.Capability) *corev1.SecurityContext {
	return &corev1.SecurityContext{
		RunAsNonRoot:             new(true),
		RunAsUser:                new(int64(NonRootUser)),
		RunAsGroup:               new(int64(NonRootUser)),
		ReadOnlyRootFilesystem:   new(true),
		AllowPrivilegeEscalation: new(false),
		Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}, Add: capabilities},
		SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}
}

// HasResources says whether the user has given any.
func HasResources(theirs corev1.ResourceRequirements) bool {
	return len(theirs.Requests)+len(theirs.Limits)+len(theirs.Claims) > 0
}

// Resources returns the user's resources if there are any, else requests for that much.
func Resources(theirs corev1.ResourceRequirements, cpu, memory string) corev1.ResourceRequirements {
	if HasResources(theirs) {
		return theirs
	}
	return corev1.ResourceRequirements{Requests: corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory),
	}}
}

// PreferApart has the selected pods prefer different nodes, unless the user's affinity has an anti-affinity of its own.
func PreferApart(theirs *corev1.Affinity, selector map[string]string) *corev1.Affinity {
	affinity := cmp.Or(theirs.DeepCopy(), &corev1.Affinity{})
	if affinity.PodAntiAffinity == nil {
		affinity.PodAntiAffinity = &corev1.PodAntiAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{{
				Weight: 100,
				PodAffinityTerm: corev1.PodAffinityTerm{
					TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: selector},
				},
			}},
		}
	}
	return affinity
}

// Spread gives the selector to each constraint that has none.
func Spread(theirs []corev1.TopologySpreadConstraint, selector map[string]string) []corev1.TopologySpreadConstraint {
	constraints := slices.Clone(theirs)
	for i := range constraints {
		constraints[i].LabelSelector = cmp.Or(constraints[i].LabelSelector, &metav1.LabelSelector{MatchLabels: selector})
	}
	return constraints
}
