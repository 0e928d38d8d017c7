package datastore

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/internal/datastore/managed"
	"github.com/hangar-capi/hangar/internal/kube"
)

// Managers that share out the control planes may share a store. One of them tends it: the one that holds its Lease.
// That Lease also keeps the store's mark, since it lies outside the store, and is written often anyway.

// +kubebuilder:rbac:groups=coordination.k8s.io,resources=leases,verbs=get;create;patch

const (
	// leaseDuration outlasts the longest pass.
	leaseDuration = 3 * time.Minute
	// renewEvery spaces out the writes to the Lease, and to the mark.
	renewEvery = 10 * time.Second

	markAnnotation = "hangar.cluster.x-k8s.io/mark"
	markFormat     = 1
)

// A mark is the outside copy of a datastore.Mark.
type mark struct {
	Format int `json:"format"`
	// Store is the DataStore that it is of.
	Store types.UID `json:"dataStore"`
	Count int64     `json:"count"`
	At    time.Time `json:"at"`
	// Floor is the revision that an external store is being raised to, after it has gone back.
	Floor int64 `json:"floor,omitempty"`
}

// A tenure is this manager's hold on one store, for one pass.
type tenure struct {
	lease *coordinationv1.Lease
	// mark has no count if none has been noted.
	mark mark
}

// acquire takes or keeps the store's Lease. It returns nil if another manager holds it.
func (r *Reconciler) acquire(ctx context.Context, store *hangarv1.DataStore) (*tenure, error) {
	key := types.NamespacedName{Namespace: hangarv1.StorageNamespace, Name: store.Name + "-tending"}
	lease, err := kube.GetLive[coordinationv1.Lease](ctx, r.Host, key)
	if err != nil {
		return nil, err
	}
	if lease == nil {
		lease, err = r.createLease(ctx, store, key)
		if err != nil {
			return nil, err
		}
	}
	holder, age := ptr.Deref(lease.Spec.HolderIdentity, ""), r.ageOf(lease)
	if holder != "" && holder != r.Identity && age < leaseDuration {
		return nil, nil
	}
	held := &tenure{lease: lease}
	// One that cannot be read, or is of an earlier DataStore of that name, counts as none.
	if json.Unmarshal([]byte(lease.Annotations[markAnnotation]), &held.mark) != nil || held.mark.Format != markFormat || held.mark.Store != store.UID {
		held.mark = mark{Format: markFormat, Store: store.UID}
	}
	r.leases.Store(key, true)
	// While the store answers, each new mark renews it.
	if holder != r.Identity || age > leaseDuration/3 {
		return held, r.renew(ctx, held)
	}
	return held, nil
}

func (r *Reconciler) ageOf(lease *coordinationv1.Lease) time.Duration {
	return r.Now().Sub(ptr.Deref(lease.Spec.RenewTime, metav1.MicroTime{}).Time).Abs() // a clock that was wrong must not hold it for good
}

func (r *Reconciler) createLease(ctx context.Context, store *hangarv1.DataStore, key types.NamespacedName) (*coordinationv1.Lease, error) {
	if err := managed.EnsureNamespace(ctx, r.Host); err != nil {
		return nil, err
	}
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}
	if err := controllerutil.SetOwnerReference(store, lease, r.Host.Client.Scheme()); err != nil {
		return nil, err
	}
	return lease, kube.WriteError(r.Host.Client.Create(ctx, lease), lease)
}

// renew writes the Lease, with the tenure's mark. It fails if another manager has written it meanwhile.
func (r *Reconciler) renew(ctx context.Context, held *tenure) error {
	text, err := json.Marshal(held.mark)
	if err != nil {
		return fmt.Errorf("encoding the mark: %w", err)
	}
	changed := held.lease.DeepCopy()
	metav1.SetMetaDataAnnotation(&changed.ObjectMeta, markAnnotation, string(text))
	changed.Spec.HolderIdentity = &r.Identity
	changed.Spec.LeaseDurationSeconds = new(int32(leaseDuration.Seconds()))
	changed.Spec.RenewTime = new(metav1.NewMicroTime(r.Now()))
	if err := r.Host.Client.Patch(ctx, changed, client.MergeFromWithOptions(held.lease, client.MergeFromWithOptimisticLock{})); err != nil {
		return kube.WriteError(err, changed)
	}
	held.lease = changed
	return nil
}

// releaseOnStop hands the Leases back when the manager stops, so that another need not wait for them to run out.
func (r *Reconciler) releaseOnStop(ctx context.Context) error {
	<-ctx.Done()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	release := client.RawPatch(types.JSONPatchType, fmt.Appendf(nil,
		`[{"op": "test", "path": "/spec/holderIdentity", "value": %q}, {"op": "remove", "path": "/spec/holderIdentity"}]`, r.Identity))
	for key := range r.leases.Range {
		name, _ := key.(types.NamespacedName)
		lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name}}
		_ = r.Host.Client.Patch(ctx, lease, release) // it runs out otherwise
	}
	return nil
}
