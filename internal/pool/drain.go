package pool

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

// A drain is in its DataStore's status, which names one tenant and its target at a time. That tenant's own pass does the migration.
// A tenant that is no longer named takes its migration back, so no two are ever under way.

// longestWhy bounds what the status says of each tenant that stays.
const longestWhy = 500

// A Drain is what one pass knows of a store that is being emptied.
type Drain struct {
	Store string
	// Value is that of the annotation, and Was the status so far.
	Value string
	Was   hangarv1.DrainStatus
	// Tenants have a claim in the store. Each is its control plane by its namespace/name, or nil if that does not exist.
	Tenants map[string]*v1alpha2.KamajiControlPlane
	// Mover is the control plane that Was names, whether or not it still has a claim.
	Mover *v1alpha2.KamajiControlPlane
	// Candidates are all stores.
	Candidates []Candidate
}

// wantOf is what a control plane asks of its store.
func wantOf(kcp *v1alpha2.KamajiControlPlane) Want {
	return Want{Namespace: kcp.Namespace, Selector: kcp.Spec.DataStoreSelector, IsHosted: kcp.Spec.Deployment.ExternalClusterReference != nil}
}

// Advance gives the drain's next status, and the verdict on it.
func (d Drain) Advance() (hangarv1.DrainStatus, plane.Verdict) {
	next := hangarv1.DrainStatus{Value: d.Value}
	failures := map[string]string{}
	for _, staying := range d.Was.Staying {
		if staying.HasFailed && d.Was.Value == d.Value {
			failures[staying.Name] = staying.Why
		}
	}
	if failure := d.moversFailure(); failure != "" {
		failures[d.Was.Moving] = failure
	} else if d.isMoverUnderWay() {
		next.Moving, next.To = d.Was.Moving, d.Was.To
		next.Left++
	}

	for _, name := range slices.Sorted(maps.Keys(d.Tenants)) {
		if name == next.Moving {
			continue
		}
		outlook := d.outlookFor(d.Tenants[name])
		if why := cmp.Or(failures[name], outlook.obstacle); why != "" {
			next.Staying = append(next.Staying, hangarv1.StayingTenant{Name: name, Why: plane.Shorten(why, longestWhy), HasFailed: failures[name] != ""})
			continue
		}
		next.Left++
		if next.Moving == "" && !outlook.isBusy {
			next.Moving, next.To = name, outlook.target
		}
	}
	return next, verdictOn(next)
}

// moversFailure says why the migration that was under way cannot go on, if it cannot.
func (d Drain) moversFailure() string {
	if d.Mover == nil {
		return ""
	}
	transfer := d.Mover.Status.Storage.Transfer
	stalled := meta.FindStatusCondition(d.Mover.Status.Conditions, v1alpha2.StalledCondition)
	if transfer == nil || transfer.DataStoreName != d.Was.To || stalled == nil || stalled.Status != metav1.ConditionTrue {
		return ""
	}
	if transfer.Phase != v1alpha2.TransferFailed && transfer.Phase != v1alpha2.TransferPending {
		return ""
	}
	return "Its migration to " + d.Was.To + " did not succeed. " + stalled.Message
}

// isMoverUnderWay is true until the mover serves from its new store. One that does not holds the drain up, so that it costs no second cluster its API.
// A new value of the annotation passes over a mover that is only waited for.
func (d Drain) isMoverUnderWay() bool {
	kcp := d.Mover
	if kcp == nil || whyNotMovable(kcp) != "" {
		return false
	}
	transfer := kcp.Status.Storage.Transfer
	hasBegun := transfer != nil && transfer.Phase != v1alpha2.TransferPending
	if d.Was.Value != d.Value && !hasBegun {
		return false
	}
	hasArrived := kcp.Status.DataStoreName != d.Store && transfer == nil
	return !hasArrived || !isWell(kcp)
}

// An outlook is what a drain can do with one tenant. It has one of its fields.
type outlook struct {
	// target is the store that it can move to.
	target string
	// obstacle says why it stays.
	obstacle string
	// isBusy is true while its own transfer or deletion has to be waited for.
	isBusy bool
}

func (d Drain) outlookFor(kcp *v1alpha2.KamajiControlPlane) outlook {
	if kcp == nil {
		return outlook{obstacle: "Its data is retained, or its control plane is in another management cluster."}
	}
	isLeaving := kcp.Status.DataStoreName != d.Store && kcp.Spec.DataStoreSelector != nil
	if isLeaving || kcp.DeletionTimestamp != nil {
		return outlook{isBusy: true}
	}
	if why := whyNotMovable(kcp); why != "" {
		return outlook{obstacle: why}
	}
	if kcp.Status.Storage.Transfer != nil {
		return outlook{isBusy: true}
	}
	if !isWell(kcp) {
		return outlook{obstacle: "It is not available."}
	}
	target, err := Choose(d.Candidates, wantOf(kcp))
	if err != nil {
		return outlook{obstacle: err.Error()}
	}
	return outlook{target: target}
}

func whyNotMovable(kcp *v1alpha2.KamajiControlPlane) string {
	switch {
	case kcp.Spec.DataStoreSelector == nil:
		return "It has no spec.dataStoreSelector, so only a change of its spec moves it."
	case meta.IsStatusConditionTrue(kcp.Status.Conditions, clusterv1.PausedCondition):
		return "It is paused."
	case kcp.DeletionTimestamp != nil:
		return "It is being deleted."
	default:
		return ""
	}
}

// isWell says whether a control plane serves, or sleeps.
func isWell(kcp *v1alpha2.KamajiControlPlane) bool {
	isAsleep := kcp.Status.Initialized && (ptr.Deref(kcp.Spec.Replicas, 1) == 0 || meta.IsStatusConditionTrue(kcp.Status.Conditions, v1alpha2.HibernatingCondition))
	return kcp.Status.Ready || isAsleep
}

func verdictOn(status hangarv1.DrainStatus) plane.Verdict {
	switch {
	case status.Moving != "":
		return plane.Retry(v1alpha2.ReasonDraining, "%s is moving to DataStore %s, and its own status says how far it has come. Tenants left: %d.", status.Moving, status.To, status.Left)
	case status.Left > 0:
		return plane.Retry(v1alpha2.ReasonDraining, "Waiting for tenants whose own transfer or deletion is under way: %d.", status.Left)
	case len(status.Staying) > 0:
		var names []string
		for _, staying := range status.Staying {
			names = append(names, staying.Name)
		}
		return plane.Stall(v1alpha2.ReasonTenantsStay, "These tenants cannot be moved, and status.drain.staying says why: %s.", strings.Join(names, ", "))
	default:
		return plane.Succeed(v1alpha2.ReasonDrained, "The store has no tenants.")
	}
}
