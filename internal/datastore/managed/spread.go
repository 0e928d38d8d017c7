package managed

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// The members must have a node each only once they have had that. Before, a local volume may tie two of them to one node,
// and after a restart the rule would leave one of them pending. The fillers always have it, so new volumes are made apart.

// withSpread adds the rule that keeps the members on different nodes wherever there are several, unless the user has one for nodes.
func (e Etcd) withSpread(constraints []corev1.TopologySpreadConstraint) []corev1.TopologySpreadConstraint {
	if slices.ContainsFunc(constraints, func(theirs corev1.TopologySpreadConstraint) bool { return theirs.TopologyKey == corev1.LabelHostname }) {
		return constraints
	}
	return append(slices.Clone(constraints), corev1.TopologySpreadConstraint{
		TopologyKey: corev1.LabelHostname, MaxSkew: 1, WhenUnsatisfiable: corev1.DoNotSchedule,
		NodeTaintsPolicy: new(corev1.NodeInclusionPolicyHonor),
		LabelSelector:    &metav1.LabelSelector{MatchLabels: e.labels()},
	})
}

// apart says whether each of the pods has a node of its own. It is Unknown until all three have one.
func apart(pods []corev1.Pod) plane.Verdict {
	if len(pods) != Members || slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.Spec.NodeName == "" }) {
		return plane.Verdict{}
	}
	byNode := map[string]string{}
	for _, pod := range pods {
		node := pod.Spec.NodeName
		if other, isShared := byNode[node]; isShared {
			return plane.Wait(v1alpha2.ReasonSharingNode, "The members %s and %s share the node %s, so its loss would stop the store. "+
				"Once there is another node, and all three are ready, delete the claim and the pod of one of them.", other, pod.Name, node)
		}
		byNode[node] = pod.Name
	}
	return plane.Succeed(v1alpha2.ReasonOnOwnNodes, "")
}

// noteSpread writes down whether the pods have a node each, once all have a node. A member that was replaced while a node was away may share one again.
func (e Etcd) noteSpread(ctx context.Context, h kube.Host, keys Keys, pods []corev1.Pod) (Keys, error) {
	verdict := apart(pods)
	switch {
	case verdict.IsDone() && !keys.IsSpread:
		return e.changeKeys(ctx, h, keys, pki.Files{spreadEntry: []byte("true")})
	case verdict.IsUnmet() && keys.IsSpread:
		return e.changeKeys(ctx, h, keys, pki.Files{spreadEntry: []byte("false")})
	default:
		return keys, nil
	}
}
