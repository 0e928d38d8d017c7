package accessrequest

import (
	"context"
	"fmt"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// Only the policy in config/rbac/access.yaml knows who has made a request. Without it, anyone could ask in anyone's name, and as admin.
// This file shows that a request has passed it: the policy is in force now, and has not been touched since before the request was made.

// +kubebuilder:rbac:groups=admissionregistration.k8s.io,resources=validatingadmissionpolicies;validatingadmissionpolicybindings,resourceNames=hangar-access-requests,verbs=get

const (
	// policyName is that of the policy, and of its binding.
	policyName = "hangar-access-requests"
	// spreadTime is how long a change to either may take to reach every API server.
	spreadTime = 5 * time.Second
)

// checkAdmitted stalls unless the request is known to have passed the policy.
func checkAdmitted(ctx context.Context, h kube.Host, request *hangarv1.AccessRequest) error {
	notInForce := func(why string) error {
		return plane.Stall(v1alpha2.ReasonPolicyNotInForce, "Nothing shows who has made this request, since the ValidatingAdmissionPolicy %s %s.", policyName, why)
	}
	// The trial comes first, so that a policy which is put in place during it is seen to be new.
	isRefused, err := refusesFalseName(ctx, h, request)
	if err != nil {
		return err
	}
	if !isRefused {
		return notInForce("is not in force. Have it and its binding installed, and make a new request")
	}
	key := client.ObjectKey{Name: policyName}
	policy, err := kube.GetLive[admissionv1.ValidatingAdmissionPolicy](ctx, h, key)
	if err != nil {
		return err
	}
	binding, err := kube.GetLive[admissionv1.ValidatingAdmissionPolicyBinding](ctx, h, key)
	if err != nil {
		return err
	}
	if policy == nil || binding == nil {
		return notInForce("or its binding has been deleted")
	}
	if mayHaveChangedSince(policy, request) || mayHaveChangedSince(binding, request) {
		return notInForce("or its binding was written after it, or just before. Make a new request")
	}
	return nil
}

// refusesFalseName asks, as a dry run, for the same as the request in a name that is no one's.
func refusesFalseName(ctx context.Context, h kube.Host, request *hangarv1.AccessRequest) (bool, error) {
	// It has the request's name and labels, so that a binding which leaves the one out leaves out the other.
	trial := &hangarv1.AccessRequest{ObjectMeta: metav1.ObjectMeta{Namespace: request.Namespace, Name: request.Name, Labels: request.Labels}, Spec: request.Spec}
	trial.Spec.User = "system:no-one"
	err := h.Client.Create(ctx, trial, client.DryRunAll)
	switch {
	case err == nil || apierrors.IsAlreadyExists(err):
		return false, nil
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), "'"+policyName+"' with binding '"+policyName+"'"):
		return true, nil
	default:
		return false, fmt.Errorf("trying the policy %s: %w", policyName, err)
	}
}

// mayHaveChangedSince goes by the times that the API server keeps of each write to an object. Those to its status do not count.
func mayHaveChangedSince(object client.Object, request *hangarv1.AccessRequest) bool {
	settled := request.CreationTimestamp.Add(-spreadTime)
	for _, write := range object.GetManagedFields() {
		if write.Subresource == "" && write.Time != nil && write.Time.After(settled) {
			return true
		}
	}
	return object.GetCreationTimestamp().After(settled)
}
