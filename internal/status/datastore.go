package status

import (
	"slices"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/internal/plane"
)

// OfDataStore gives a DataStore's status. A store goes on serving while a change to it is refused.
func OfDataStore(store *hangarv1.DataStore, readyMembers int32, applied, serving plane.Verdict) hangarv1.DataStoreStatus {
	conditions := &Conditions{List: slices.Clone(store.Status.Conditions), Generation: store.Generation}
	conditions.Set(hangarv1.ReadyCondition, serving)
	setProgress(conditions, Report{Spec: applied, DataStore: serving})
	return hangarv1.DataStoreStatus{Conditions: conditions.List, ObservedGeneration: store.Generation, ReadyMembers: readyMembers}
}
