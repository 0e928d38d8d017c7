// Package isolation keeps a control plane's pods off their node, and out of the management network. It does no I/O.
package isolation

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	security "k8s.io/pod-security-admission/api"
	"k8s.io/pod-security-admission/policy"

	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/podspec"
)

// PrivilegedLabels are those of a namespace whose control planes may have what CheckBaseline refuses.
var PrivilegedLabels = map[string]string{security.EnforceLevelLabel: string(security.LevelPrivileged)}

var podSecurity = func() policy.Evaluator {
	evaluator, err := policy.NewEvaluator(policy.DefaultChecks(), nil)
	utilruntime.Must(err)
	return evaluator
}()

// CheckBaseline refuses what fails Pod Security's baseline level. The manager makes the pods with its own rights,
// and a namespace has no level by default, so nothing else would.
func CheckBaseline(p *plane.Plane) (problems field.ErrorList) {
	// With a kubeconfig from its own namespace, a control plane gets no pod that its author could not make.
	if ref := p.Hosting; ref != nil && cmp.Or(ref.KubeconfigSecretNamespace, p.Namespace) == p.Namespace {
		return nil
	}
	remedy := fmt.Sprintf("an administrator can allow that with the label %s=%s on the namespace", security.EnforceLevelLabel, security.LevelPrivileged)
	baseline := security.LevelVersion{Level: security.LevelBaseline, Version: security.LatestVersion()}
	for _, part := range usersParts(p) {
		result := policy.AggregateCheckResults(podSecurity.EvaluatePod(baseline, &part.meta, &part.spec))
		if !result.Allowed {
			problems = append(problems, field.Forbidden(part.path, fmt.Sprintf("fails Pod Security's baseline with %s: %s", result.ForbiddenDetail(), remedy)))
		}
	}
	class := p.Spec.Deployment.PriorityClassName
	isHangarsOwn := class == podspec.StorePriorityClass || class == podspec.ManagerPriorityClass
	if strings.HasPrefix(class, "system-") || isHangarsOwn {
		problems = append(problems, field.Forbidden(field.NewPath("spec", "deployment", "priorityClassName"), "would put these pods before every other tenant's: "+remedy))
	}
	return problems
}

// A part is one field of the spec, as a pod that holds nothing else. So a refusal can name the field.
type part struct {
	path *field.Path
	meta metav1.ObjectMeta
	spec corev1.PodSpec
}

// usersParts are all that a spec can put into the pods, of what Pod Security looks at.
func usersParts(p *plane.Plane) []part {
	wanted, path := p.Spec.Deployment, field.NewPath("spec", "deployment")
	parts := []part{
		{path: path.Child("podSecurityContext"), spec: corev1.PodSpec{SecurityContext: wanted.PodSecurityContext}},
		{path: path.Child("podAdditionalMetadata", "annotations"), meta: metav1.ObjectMeta{Annotations: wanted.PodAdditionalMetadata.Annotations}},
	}
	for i, container := range wanted.ExtraInitContainers {
		parts = append(parts, containerPart(path.Child("extraInitContainers").Index(i), container))
	}
	for i, container := range wanted.ExtraContainers {
		parts = append(parts, containerPart(path.Child("extraContainers").Index(i), container))
	}
	for i, volume := range wanted.ExtraVolumes {
		parts = append(parts, part{path: path.Child("extraVolumes").Index(i), spec: corev1.PodSpec{Volumes: []corev1.Volume{volume}}})
	}
	if tunnel := p.Spec.Addons.Konnectivity; tunnel != nil {
		server := corev1.Container{Name: "konnectivity-server", SecurityContext: tunnel.Server.SecurityContext}
		parts = append(parts, containerPart(field.NewPath("spec", "addons", "konnectivity", "server", "securityContext"), server))
	}
	return parts
}

func containerPart(path *field.Path, container corev1.Container) part {
	return part{path: path, spec: corev1.PodSpec{Containers: []corev1.Container{container}}}
}

// IsPrivileged says whether a namespace has the PrivilegedLabels.
func IsPrivileged(namespace metav1.Object) bool {
	return labels.SelectorFromSet(PrivilegedLabels).Matches(labels.Set(namespace.GetLabels()))
}
