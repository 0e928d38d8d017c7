package tenant

import (
	"context"
	"fmt"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

const (
	availabilityPolicy = "hangar-keep-aggregated-apis-available"
	// podsAnnotation is on each aggregated API, and changes with the control plane's pods.
	podsAnnotation = "hangar.cluster.x-k8s.io/pods"
	// notBuiltIn selects the APIServices that the API server has not made for its own groups.
	notBuiltIn = "!kube-aggregator.kubernetes.io/automanaged"
)

var apiServiceKind = schema.GroupVersionKind{Group: "apiregistration.k8s.io", Version: "v1", Kind: "APIService"}

// keepAvailable stops an API server without agents from marking an aggregated API unavailable. A new one checks each as it starts,
// before any agent can have reached it. The mark is shared, so the pods that do have agents would then refuse that API's requests too.
func keepAvailable() []client.Object {
	const wasAvailable = `oldObject.status.conditions.exists(c, c.type == 'Available' && c.status == 'True')`
	const blamesTunnel = `object.status.conditions.exists(c, c.type == 'Available' && c.message.contains('No agent available'))`
	statusUpdates := admissionv1.RuleWithOperations{
		Operations: []admissionv1.OperationType{admissionv1.Update},
		Rule:       admissionv1.Rule{APIGroups: []string{apiServiceKind.Group}, APIVersions: []string{apiServiceKind.Version}, Resources: []string{"apiservices/status"}},
	}
	return []client.Object{
		&admissionv1.ValidatingAdmissionPolicy{ObjectMeta: named("", availabilityPolicy), Spec: admissionv1.ValidatingAdmissionPolicySpec{
			FailurePolicy:    new(admissionv1.Ignore), // an APIService without conditions is let through
			MatchConstraints: &admissionv1.MatchResources{ResourceRules: []admissionv1.NamedRuleWithOperations{{RuleWithOperations: statusUpdates}}},
			Validations: []admissionv1.Validation{{
				Expression: "!(" + wasAvailable + " && " + blamesTunnel + ")",
				Message:    "no agent of the tunnel has reached this API server yet, which says nothing of the aggregated API",
			}},
		}},
		&admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: named("", availabilityPolicy), Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
			PolicyName: availabilityPolicy, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
		}},
	}
}

// Rediscover has new API servers read the aggregated APIs' discovery again, now that they have agents.
// They do so when an APIService changes. Otherwise they would leave its group out for up to a minute, and kubectl top would fail.
func (c *Client) Rediscover(ctx context.Context, pods plane.Pods) error {
	h, err := c.Host()
	if err != nil {
		return err
	}
	aggregated, err := labels.Parse(notBuiltIn)
	if err != nil {
		return err
	}
	var services unstructured.UnstructuredList
	services.SetGroupVersionKind(apiServiceKind.GroupVersion().WithKind(apiServiceKind.Kind + "List"))
	if err := h.Client.List(ctx, &services, client.MatchingLabelsSelector{Selector: aggregated}); err != nil {
		return fmt.Errorf("listing aggregated APIs: %w", err)
	}
	for _, service := range services.Items {
		isNewerThanPods := service.GetCreationTimestamp().After(pods.NewestCreated)
		if isNewerThanPods || service.GetAnnotations()[podsAnnotation] == pods.Admitted {
			continue
		}
		changed := service.DeepCopy()
		changed.SetAnnotations(kube.Merge(service.GetAnnotations(), map[string]string{podsAnnotation: pods.Admitted}))
		if err := h.Client.Patch(ctx, changed, client.MergeFrom(&service)); err != nil {
			return fmt.Errorf("annotating APIService %s: %w", service.GetName(), err)
		}
	}
	return nil
}
