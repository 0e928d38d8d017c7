package status

import (
	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/internal/plane"
)

// OfAccessRequest gives an AccessRequest's status, from what it has been granted and its verdict.
func OfAccessRequest(request *hangarv1.AccessRequest, granted hangarv1.AccessRequestStatus, verdict plane.Verdict) hangarv1.AccessRequestStatus {
	conditions := &conditionList{list: request.Status.DeepCopy().Conditions, generation: request.Generation}
	conditions.set(hangarv1.IssuedCondition, trueIfDone(verdict))
	conditions.setProgress(verdict)
	granted.Conditions = conditions.list
	granted.ObservedGeneration = request.Generation
	return granted
}
