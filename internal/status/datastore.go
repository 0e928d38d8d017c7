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

const (
	kibibyte = 1 << 10
	mebibyte = 1 << 20
)

// StoreResults has the result of each step of a DataStore's pass.
type StoreResults struct {
	// Apply, ReadyMembers and Expiry are those of a managed etcd.
	Apply        plane.Verdict
	ReadyMembers int32
	Expiry       time.Time
	// Serve says whether the store takes tenants. It may do so while a change is not applied, and while a member is replaced.
	Serve plane.Verdict
	// Heal is about a member that is stuck, or is being replaced.
	Heal plane.Verdict
	// Request says why an annotation that asks for a rebuild is not acted on, and Backup why spec.backup is not.
	Request, Backup plane.Verdict
	// Apart and Snapshots are those of a managed etcd. Neither counts towards another condition.
	Apart     plane.Verdict
	Snapshots StoreSnapshots
	// RaisedAt is set if the revision has just been raised.
	RaisedAt time.Time
	// Measure is empty if the store could not be asked.
	Measure StoreFigures
	// Drain is empty if the store could not be asked.
	Drain StoreDrain
	// Users are the control planes that hold up its deletion.
	Users []string
}

// StoreSnapshots are those of a managed etcd.
type StoreSnapshots struct {
	Verdict plane.Verdict
	// Names say nothing unless HasAnswered.
	Names       []string
	HasAnswered bool
}

// StoreFigures are what a store has told of itself. Each is empty if it has not.
type StoreFigures struct {
	// Access is the digest of what an external store's tenants are given, once that has been checked.
	Access  string
	Tenants *int32
	Usage   *StoreUsage
	// OverQuota says nothing unless HasCounted.
	OverQuota  []string
	HasCounted bool
}

// StoreDrain is how far a drain has come.
type StoreDrain struct {
	Verdict plane.Verdict
	Status  *hangarv1.DrainStatus
}

// StoreUsage is how full a store is.
type StoreUsage struct {
	Size, Quota    int64
	IsTight, Alarm bool
}

func (u StoreUsage) spaceAvailable(isManaged bool) plane.Verdict {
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
func OfDataStore(store *hangarv1.DataStore, r StoreResults) hangarv1.DataStoreStatus {
	status := *store.Status.DeepCopy()
	status.ObservedGeneration = store.Generation
	status.ReadyMembers = r.ReadyMembers
	status.Access = cmp.Or(r.Measure.Access, status.Access)
	status.Tenants = ptr.Deref(r.Measure.Tenants, status.Tenants)
	if !r.Expiry.IsZero() {
		status.CertificatesExpireAt = new(metav1.NewTime(r.Expiry))
	}
	if !r.RaisedAt.IsZero() {
		status.RevisionRaisedAt = new(metav1.NewTime(r.RaisedAt))
	}
	if r.Measure.HasCounted {
		status.OverQuota = r.Measure.OverQuota
	}
	if r.Snapshots.HasAnswered {
		status.Snapshots = r.Snapshots.Names
	}

	conditions := &conditionList{list: status.Conditions, generation: store.Generation}
	conditions.set(hangarv1.ReadyCondition, trueIfDone(r.Serve))
	if r.Snapshots.Verdict.State != plane.Unknown {
		conditions.set(hangarv1.SnapshottedCondition, trueIfDone(r.Snapshots.Verdict))
	}
	if r.Apart.State != plane.Unknown {
		conditions.set(hangarv1.MembersApartCondition, trueIfDone(r.Apart))
	}
	if !metav1.HasAnnotation(store.ObjectMeta, hangarv1.DrainAnnotation) {
		status.Drain = nil
		conditions.set(hangarv1.DrainedCondition, absent)
	} else if r.Drain.Status != nil {
		status.Drain = r.Drain.Status
		conditions.set(hangarv1.DrainedCondition, trueIfDone(r.Drain.Verdict))
	}
	var space plane.Verdict
	if usage := r.Measure.Usage; usage != nil {
		status.Size = shownSize(status.Size, usage.Size)
		status.Quota = resource.NewQuantity(usage.Quota/mebibyte*mebibyte, resource.BinarySI)
		space = usage.spaceAvailable(store.Spec.Managed != nil)
		conditions.set(hangarv1.SpaceAvailableCondition, trueIfDone(space))
	}
	conditions.setProgress(r.Request, r.Apply, r.Serve, space, r.Heal, r.Backup)
	if len(r.Users) > 0 {
		conditions.set(clusterv1.DeletingCondition, isTrue(v1alpha2.ReasonInUse, "It goes on serving until these control planes have gone: "+strings.Join(r.Users, ", ")+"."))
	}
	status.Conditions = conditions.list
	return status
}

// shownSize is the size for the status. The one that it has stays while it is nearly right, so that a busy store costs no write in each pass.
func shownSize(shown *resource.Quantity, size int64) *resource.Quantity {
	tolerance := max(size/20, 64*kibibyte)
	if shown != nil && max(shown.Value()-size, size-shown.Value()) <= tolerance {
		return shown
	}
	unit := int64(kibibyte)
	if size >= 20*mebibyte {
		unit = mebibyte
	}
	return resource.NewQuantity((size+unit-1)/unit*unit, resource.BinarySI)
}
