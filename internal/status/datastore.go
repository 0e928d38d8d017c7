package status

import (
	"slices"
	"strings"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/internal/plane"
)

// OfDataStore gives a DataStore's status. A store goes on serving while a change to it is refused,
// and while its deletion awaits control planes.
func OfDataStore(store *hangarv1.DataStore, readyMembers int32, applied, serving plane.Verdict, awaited []string) hangarv1.DataStoreStatus {
	conditions := &Conditions{List: slices.Clone(store.Status.Conditions), Generation: store.Generation}
	conditions.Set(hangarv1.ReadyCondition, serving)
	setProgress(conditions, Report{Spec: applied, DataStore: serving})
	if len(awaited) > 0 {
		conditions.Flag(clusterv1.DeletingCondition, true, plane.ReasonInUse, "It goes on serving until these control planes have gone: "+strings.Join(awaited, ", ")+".")
	}
	return hangarv1.DataStoreStatus{Conditions: conditions.List, ObservedGeneration: store.Generation, ReadyMembers: readyMembers}
}
