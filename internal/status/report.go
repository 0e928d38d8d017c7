// Package status turns the verdicts of a pass into a control plane's status. It does no I/O.
package status

import (
	"cmp"
	"slices"
	"time"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

// A Report is all that one pass found.
type Report struct {
	// Spec says whether the spec could be acted on.
	Spec plane.Verdict

	Allocated, Published, Certificates, DataStore, APIServer, Join plane.Verdict

	// Upkeep is the outcome of work that the cluster can serve without, such as a rollout. Nothing failed if it is Unknown.
	Upkeep plane.Verdict
	// Rollout counts towards the other conditions only if it has failed. Pods that wait for their turn serve as before.
	Rollout plane.Rollout
	// Transfer is that of a migration or a restore. IsRestored is true once spec.restore has been acted on.
	Transfer   plane.Verdict
	IsRestored bool
	// DataStoreName is empty if it is not known where the data is.
	DataStoreName string
	// Backup is the zero verdict if there is no schedule, or if it was not looked at.
	Backup     plane.Verdict
	NextBackup time.Duration
	// These three have conditions of their own. Reachable counts towards the others only if it is required,
	// and the rest never: a tool that waits for the control plane may be what installs the gate's pods.
	Reachable, FromPods plane.Verdict
	// Tunnel is the zero verdict if it was not tried. It counts towards no other condition, since it needs workers.
	Tunnel plane.Verdict
	// Rotation is Unknown if the CA was never asked to rotate, or could not be looked at.
	Rotation plane.Verdict
	Expiry   time.Time
	// Gate is nil if there is none.
	Gate     *plane.Verdict
	Policy   plane.Policy
	Attempts v1alpha2.ReadinessStatus
	// Unwatched asks for the next pass sooner.
	Unwatched bool
	// Pods is nil if they could not be looked at.
	Pods   *plane.Pods
	Record plane.Record
}

// Blocked is the report of a pass that could try no stage.
func Blocked(why plane.Verdict) Report {
	skipped := plane.Skip(why.Reason, "%s", why.Message)
	return Report{Spec: why, Allocated: skipped, Published: skipped, Certificates: skipped, DataStore: skipped, APIServer: skipped, Join: skipped}
}

type stage struct {
	condition string
	plane.Verdict
}

func (r Report) stages() []stage {
	return []stage{
		{v1alpha2.EndpointAllocatedCondition, r.Allocated},
		{v1alpha2.EndpointPublishedCondition, r.Published},
		{v1alpha2.CertificatesAvailableCondition, r.Certificates},
		{v1alpha2.DataStoreReadyCondition, r.DataStore},
		{v1alpha2.APIServerReadyCondition, r.APIServer},
		{v1alpha2.WorkersCanJoinCondition, r.Join},
	}
}

// First returns the earliest verdict that is in one of those states.
func (r Report) First(states ...plane.State) (plane.Verdict, bool) {
	var required plane.Verdict
	if r.Policy.RequireEndpoint {
		required = r.Reachable
	}
	for _, verdict := range []plane.Verdict{r.Spec, r.Allocated, r.Published, r.Certificates, r.DataStore, r.APIServer, required, r.Join, r.Transfer, r.Upkeep, r.Rollout.Failure} {
		if slices.Contains(states, verdict.State) {
			return verdict, true
		}
	}
	return plane.Verdict{}, false
}

// Awaited is what keeps the control plane from being settled, short of a stall.
func (r Report) Awaited() (plane.Verdict, bool) {
	if r.APIServer.Reason == v1alpha2.ReasonSleeping && r.Record.Served {
		r.APIServer = plane.Verdict{} // asleep is what was asked for
	}
	waiting, found := r.First(plane.Waiting, plane.Retrying)
	if pods := r.Pods; !found && pods != nil && (pods.RollingOut || pods.Total != pods.Wanted || pods.Available < pods.Wanted) {
		waiting = plane.Wait(v1alpha2.ReasonPodsStarting, "Waiting for all pods to be up to date and available.")
		if pods.AwaitingAgents != "" {
			waiting = plane.Wait(v1alpha2.ReasonWaitingForAgents, "Pod %s takes traffic once the tunnel's agents have reached it.", pods.AwaitingAgents)
		}
		return cmp.Or(pods.Trouble, waiting), true
	}
	return waiting, found
}

// GotNoAnswer says whether a request of the pass waited in vain.
func (r Report) GotNoAnswer() bool {
	return slices.ContainsFunc([]plane.Verdict{r.Allocated, r.DataStore, r.APIServer, r.Join, r.Reachable, r.Upkeep}, func(v plane.Verdict) bool {
		return v.State >= plane.Retrying && v.Reason != v1alpha2.ReasonWaitingForSigner && v.Reason != v1alpha2.ReasonMigrating && v.Reason != v1alpha2.ReasonRestoring
	})
}

// Available says whether the API server has just answered, and workers could join.
func (r Report) Available() bool { return r.APIServer.IsDone() && r.Join.IsDone() }
