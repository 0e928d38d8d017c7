package status

import (
	"cmp"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

// sizeSteps is how finely the status gives a store's size, so that it is not written with every change.
const sizeSteps = 20

// A StoreReport is all that one pass found of a DataStore.
type StoreReport struct {
	// A store goes on Serving while a change to it is not Applied, and while a member is Healing.
	Applied, Serving, Healing plane.Verdict
	ReadyMembers              int32
	Expiry                    time.Time
	// Access is empty, and Tenants and Usage are nil, if the store could not be asked.
	Access  string
	Tenants *int32
	Usage   *StoreUsage
	// Awaited are the control planes that hold up its deletion.
	Awaited []string
}

// StoreUsage is how full a store is.
type StoreUsage struct {
	Size, Quota    int64
	IsTight, Alarm bool
}

func (u StoreUsage) verdict(isManaged bool) plane.Verdict {
	const remedy = "Delete objects in the fullest tenant, or raise spec.managed.size."
	switch {
	case !isManaged && u.Alarm:
		return plane.Stall(v1alpha2.ReasonSpaceAlarm, "etcd is full, and refuses writes. Compact and defragment it, then end its alarm.")
	case !isManaged && u.IsTight:
		return plane.Stall(v1alpha2.ReasonQuotaNear, "etcd has used more than 80%% of its quota. Compact and defragment it.")
	case u.Alarm:
		return plane.Stall(v1alpha2.ReasonSpaceAlarm, "etcd is full, and refuses writes. %s Writes then resume by themselves.", remedy)
	case u.IsTight:
		return plane.Stall(v1alpha2.ReasonQuotaNear, "etcd has used more than 80%% of its quota. %s", remedy)
	default:
		return plane.Succeed(v1alpha2.ReasonServing, "")
	}
}

// OfDataStore gives a DataStore's status.
func OfDataStore(store *hangarv1.DataStore, r StoreReport) hangarv1.DataStoreStatus {
	status := *store.Status.DeepCopy()
	conditions, progress := &Conditions{List: status.Conditions, Generation: store.Generation}, Report{Spec: r.Applied, DataStore: r.Serving, Upkeep: r.Healing}
	conditions.Set(hangarv1.ReadyCondition, r.Serving)
	if usage := r.Usage; usage != nil {
		const mebibyte = 1 << 20
		step := max(usage.Quota/sizeSteps/mebibyte, 1) * mebibyte
		status.Size = resource.NewQuantity((usage.Size+step-1)/step*step, resource.BinarySI)
		status.Quota = resource.NewQuantity(usage.Quota/mebibyte*mebibyte, resource.BinarySI)
		progress.Join = usage.verdict(store.Spec.Managed != nil)
		conditions.Set(hangarv1.SpaceAvailableCondition, progress.Join)
	}
	status.Access, status.Tenants = cmp.Or(r.Access, status.Access), ptr.Deref(r.Tenants, status.Tenants)
	if !r.Expiry.IsZero() {
		status.CertificatesExpireAt = new(metav1.NewTime(r.Expiry))
	}
	setProgress(conditions, progress)
	if len(r.Awaited) > 0 {
		conditions.Flag(clusterv1.DeletingCondition, true, v1alpha2.ReasonInUse, "It goes on serving until these control planes have gone: "+strings.Join(r.Awaited, ", ")+".")
	}
	status.Conditions, status.ObservedGeneration, status.ReadyMembers = conditions.List, store.Generation, r.ReadyMembers
	return status
}
