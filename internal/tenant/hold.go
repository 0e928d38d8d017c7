package tenant

import (
	"encoding/json"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// askedAnnotation is a digest of the user's settings that an add-on's pods were made from.
const askedAnnotation = "hangar.cluster.x-k8s.io/asked"

// templateOf returns the pod template of a workload, and nil for any other object.
func templateOf(object client.Object) *corev1.PodTemplateSpec {
	switch workload := object.(type) {
	case *appsv1.Deployment:
		return &workload.Spec.Template
	case *appsv1.DaemonSet:
		return &workload.Spec.Template
	default:
		return nil
	}
}

// noteAsked puts askedAnnotation on each workload.
func (c *Contents) noteAsked(p *plane.Plane, in Inputs) error {
	var router plane.Endpoint
	if p.NodeProxy.IsOn() {
		router = p.Routed
	}
	settings, err := json.Marshal(struct {
		Addons         v1alpha2.Addons
		Version, Pods  string
		Inside, Tunnel plane.Endpoint
		TokenKey       string         `json:",omitempty"`
		Router         plane.Endpoint `json:",omitzero"`
	}{p.Spec.Addons, p.Version.Text, p.Network.Pods.String(), in.Exposure.Nodes, in.Exposure.Tunnel, in.TokenKey, router})
	if err != nil {
		return fmt.Errorf("encoding the add-ons' settings: %w", err)
	}
	for _, object := range c.Wanted {
		if templateOf(object) != nil {
			object.SetAnnotations(map[string]string{askedAnnotation: kube.Digest(settings)})
		}
	}
	return nil
}

// keepTemplate gives a workload the pod template that it has now, unless it is new or the user has asked for another.
func keepTemplate(want, current client.Object) client.Object {
	askedBefore, isNoted := current.GetAnnotations()[askedAnnotation]
	isAsked := isNoted && askedBefore != want.GetAnnotations()[askedAnnotation]
	if templateOf(want) == nil || !isHangars(current) || isAsked {
		return want
	}
	kept, _ := want.DeepCopyObject().(client.Object)
	*templateOf(kept) = *templateOf(current)
	return kept
}
