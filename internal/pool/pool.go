// Package pool decides which DataStore a selector leads to, and the order in which a drain empties one. It does no I/O.
package pool

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/quota"
)

// Allows says whether a store is open to a namespace. Only the default one is open without saying so.
func Allows(store string, spec hangarv1.DataStoreSpec, namespace string) bool {
	if len(spec.AllowedNamespaces) == 0 {
		return store == hangarv1.DefaultDataStore
	}
	return slices.ContainsFunc(spec.AllowedNamespaces, func(entry string) bool {
		start, isPattern := strings.CutSuffix(entry, "*")
		if isPattern {
			return strings.HasPrefix(namespace, start)
		}
		return entry == namespace
	})
}

// A Candidate is a store that a tenant might go to.
type Candidate struct {
	Store hangarv1.DataStore
	// Tenants counts those that it has, and those on their way to it.
	Tenants int32
	// Obstacle is a reason against it that its object does not show. It follows the store's name in a sentence.
	Obstacle string
}

// A Want is what one control plane asks of its store.
type Want struct {
	Namespace string
	Selector  *metav1.LabelSelector
	// IsHosted is true if its pods run in another cluster.
	IsHosted bool
}

// Choose picks the matching store that leaves each of its tenants the most room, the new one included. If none fits, the verdict says why.
func Choose(candidates []Candidate, want Want) (string, error) {
	selector, err := metav1.LabelSelectorAsSelector(want.Selector)
	if err != nil {
		return "", plane.Stall(v1alpha2.ReasonInvalidSpec, "spec.dataStoreSelector: %v.", err)
	}
	var fitting []Candidate
	var objections []string
	for _, candidate := range candidates {
		if !selector.Matches(labels.Set(candidate.Store.Labels)) {
			continue
		}
		if objection := candidate.objection(want); objection != "" {
			objections = append(objections, candidate.Store.Name+" "+objection)
		} else {
			fitting = append(fitting, candidate)
		}
	}
	if len(fitting) > 0 {
		return slices.MinFunc(fitting, roomiestFirst).Store.Name, nil
	}
	if len(objections) == 0 {
		return "", plane.Retry(v1alpha2.ReasonNoDataStoreFits, "No DataStore has the labels that spec.dataStoreSelector asks for.")
	}
	slices.Sort(objections)
	return "", plane.Retry(v1alpha2.ReasonNoDataStoreFits, "No DataStore that spec.dataStoreSelector matches can take the cluster: %s.", strings.Join(objections, "; "))
}

func roomiestFirst(a, b Candidate) int {
	share := func(c Candidate) int64 { return c.room() / int64(c.Tenants+1) }
	return cmp.Or(cmp.Compare(share(b), share(a)), cmp.Compare(a.Store.Name, b.Store.Name))
}

// QuotaOfNewTenant is the one that a cluster would have there, as far as the store's status tells.
func (c Candidate) QuotaOfNewTenant() quota.Quota {
	shared := quota.Store{TenantQuota: bytesOf(c.Store.Spec.TenantQuota), InUse: bytesOf(c.Store.Status.Size), Tenants: int(c.Tenants)}
	if c.Store.Spec.Driver == hangarv1.DriverEtcd {
		shared.Capacity = c.capacity(shared.InUse)
	}
	return shared.QuotaFor(0)
}

// room is what is left of the part that the tenants share.
func (c Candidate) room() int64 {
	size := bytesOf(c.Store.Status.Size)
	return quota.Shared(c.capacity(size)) - size
}

// capacity is the one that the tenants' quotas follow from. A store without any counts as the largest etcd.
func (c Candidate) capacity(size int64) int64 {
	store := c.Store
	if told := bytesOf(store.Status.Quota); told > 0 {
		return told
	}
	if store.Spec.Driver != hangarv1.DriverEtcd || store.Spec.TenantQuota != nil {
		return quota.LargestCapacity
	}
	space := meta.FindStatusCondition(store.Status.Conditions, hangarv1.SpaceAvailableCondition)
	hasAlarm := space != nil && space.Reason == string(v1alpha2.ReasonSpaceAlarm)
	return quota.AssumedCapacity(size, hasAlarm)
}

func bytesOf(quantity *resource.Quantity) int64 {
	if quantity == nil {
		return 0
	}
	return quantity.Value()
}

// objection says why the store cannot take the tenant. It is empty if it can.
func (c Candidate) objection(want Want) string {
	store, spec := c.Store, c.Store.Spec
	switch {
	case !Allows(store.Name, spec, want.Namespace):
		return "does not list this namespace in spec.allowedNamespaces"
	case store.DeletionTimestamp != nil:
		return "is being deleted"
	case metav1.HasAnnotation(store.ObjectMeta, hangarv1.DrainAnnotation):
		return "has the annotation " + hangarv1.DrainAnnotation
	case spec.Unschedulable:
		return "is unschedulable"
	case want.IsHosted && spec.Managed != nil:
		return "is a managed etcd, which a hosting cluster cannot reach"
	case !meta.IsStatusConditionTrue(store.Status.Conditions, hangarv1.ReadyCondition):
		return "is not ready"
	case spec.MaxTenants > 0 && c.Tenants >= spec.MaxTenants:
		return fmt.Sprintf("has the %d tenants that its spec.maxTenants allows", spec.MaxTenants)
	case c.room() <= 0:
		return "has no room"
	default:
		return c.Obstacle
	}
}
