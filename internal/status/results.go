// Package status turns the results of a pass into a status. It does no I/O.
package status

import (
	"slices"
	"time"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/scale"
)

// Results has one field for each step of a pass, in their order. No step writes another's, so none can hide what another has found.
// The verdict of a step that was not tried is Unknown.
type Results struct {
	// Annotations are the control plane's as the pass began. A later write of the record may bring newer ones, which no step has seen.
	Annotations map[string]string
	// Mirror is the outcome of copying Kamaji's keys, for backups and for a conversion.
	Mirror     plane.Verdict
	Conversion Conversion
	// Resolve says whether the present spec can be acted on. If it cannot, the other steps may have acted on the last good one.
	Resolve plane.Verdict
	// LastGood is the outcome of saving the spec as the last good one, or of reading that one.
	LastGood plane.Verdict
	// Upgrade says why an older version than the spec's runs, if one does.
	Upgrade plane.Verdict
	Expose  plane.Verdict
	Publish plane.Verdict
	Keys    plane.Verdict
	Storage Storage
	Door    Door
	Scale   scale.Replicas
	Claim   plane.Verdict
	Quota   Quota
	// AuditWebhook is the outcome of reading its Secret.
	AuditWebhook plane.Verdict
	Issue        Certificates
	// Policy is the outcome of writing the NetworkPolicy.
	Policy plane.Verdict
	Deploy Workload
	// Retire is the outcome of removing a login that has been replaced.
	Retire plane.Verdict
	// Rewrite is unmet while stored Secrets are being put under the present encryption key.
	Rewrite plane.Verdict
	// Retain is the outcome of keeping or removing the copies of the keys.
	Retain   plane.Verdict
	Sync     Sync
	Prove    Proof
	FromPods FromPods
	// Trust is the outcome of ridding the tenant of replaced keys.
	Trust  plane.Verdict
	Reload Reload
	// Rediscover is the outcome of pointing new API servers to the aggregated APIs. No condition shows it, since they find those within a minute.
	Rediscover plane.Verdict
	Sleep      Sleep
	Record     Recorded
	Backups    Backups
	// Release is the outcome of giving up the names that are no longer routed.
	Release plane.Verdict
	// Remediation is Waiting while health checks are held because most Nodes are lost.
	Remediation plane.Verdict
}

// Conversion is the result of bringing a cluster from Kamaji to the built-in engine.
type Conversion struct {
	// Verdict is Unknown if there is nothing to do.
	Verdict plane.Verdict
	// Transfer is nil unless one is asked for, or has yet to end.
	Transfer *v1alpha2.TransferStatus
	// IsDown is true while neither engine may serve.
	IsDown bool
}

// Storage is the result of bringing the data to where the spec wants it.
type Storage struct {
	// Verdict is Unknown if there is nothing to do.
	Verdict plane.Verdict
	// DataStoreName is the store in use. It is empty if that is not known, and the rest then says nothing.
	DataStoreName string
	// Restore is empty until spec.restore has been acted on. It is then Done, Stalled if the data is no longer from that backup, and otherwise the store cannot say.
	Restore plane.Verdict
	// SafetyBackup names the Backup of the data that the last restore replaced.
	SafetyBackup string
	// Transfer is nil if none is asked for.
	Transfer *v1alpha2.TransferStatus
}

// Door is the result of keeping the waker on the cluster's path, or off it.
type Door struct {
	// Verdict is Unknown if it is off, as it should be.
	Verdict plane.Verdict
	// RecheckAt is when the waker needs a new certificate. It is zero if it has none.
	RecheckAt time.Time
}

// Sleep is the result of deciding whether the cluster sleeps.
type Sleep struct {
	// Verdict is Done if it does, and otherwise says why not.
	Verdict plane.Verdict
	// RecheckAt is when that can change with no event. It is zero if it cannot.
	RecheckAt time.Time
}

// Quota is the result of asking the stores how much the cluster uses.
type Quota struct {
	// Verdict is Unknown if they have not said, and the rest then says nothing.
	Verdict plane.Verdict
	// Used and Allowed are bytes. Each is zero if it is not known.
	Used, Allowed int64
	// RefusesWrites is true if a store does.
	RefusesWrites bool
	// IsPolled is true if only a pass can find that the cluster has grown.
	IsPolled bool
}

// Certificates is the result of issuing them.
type Certificates struct {
	Verdict plane.Verdict
	// Expiry is when the first of them ends. It is zero if that is not known.
	Expiry time.Time
}

// Workload is the result of applying the Deployment, or of only looking at it.
type Workload struct {
	Verdict plane.Verdict
	// Pods is nil if they could not be looked at.
	Pods *plane.Pods
	// Fallback is the outcome of noting a spec as accepted, or of going on from that one after a later spec was refused.
	Fallback plane.Verdict
	// Mounts is Stalled while a Secret or a ConfigMap is missing that new pods would need.
	Mounts plane.Verdict
	// RolloutPending is Waiting while a newer pod template is held back for its turn, and Done otherwise.
	RolloutPending plane.Verdict
	// RolloutFailure is Stalled while a rollout that no spec asked for is stuck.
	RolloutFailure plane.Verdict
}

// Sync is the result of writing the objects inside the tenant.
type Sync struct {
	Verdict plane.Verdict
	// PullSecrets is the outcome of reading those of the node proxy.
	PullSecrets plane.Verdict
	// DependsOnDNS is true if what was written can go stale with no event.
	DependsOnDNS bool
	// IsDeferred is true if an object has been left for a later pass.
	IsDeferred bool
}

// Proof is the result of the real requests to the tenant.
type Proof struct {
	APIServer, Join plane.Verdict
	// Reachable is about the published endpoint. It counts towards other conditions only if IsEndpointRequired or HasLostEndpoint.
	Reachable          plane.Verdict
	IsEndpointRequired bool
	// HasLostEndpoint is true if the cluster has served, and its endpoint has stopped answering.
	HasLostEndpoint bool
	// Tunnel counts towards no other condition, since it needs workers.
	Tunnel plane.Verdict
	// GatePods is the verdict on the remediation gate's pods.
	GatePods plane.Verdict
	Attempts v1alpha2.ReadinessStatus
}

// IsAvailable says whether the API server has just answered, workers could join, and the endpoint has not been lost.
func (p Proof) IsAvailable() bool {
	return p.APIServer.IsDone() && p.Join.IsDone() && !p.HasLostEndpoint
}

// FromPods is the result of showing that the tenant's pods have a way to the API server.
type FromPods struct {
	Verdict plane.Verdict
	// IsPolled is true while node proxies are being added or replaced, of which no event tells.
	IsPolled bool
}

// Reload is the result of asking the API servers about spec.authentication.
type Reload struct {
	// Verdict is unmet while one has an earlier file.
	Verdict plane.Verdict
	// RecheckAt is when they can tell. It is zero if they have.
	RecheckAt time.Time
}

// Recorded is the result of writing down what the pass has found.
type Recorded struct {
	Verdict plane.Verdict
	// Copy is the outcome of copying it to the keys.
	Copy plane.Verdict
	// Saved is the record as it is stored.
	Saved plane.Record
	// Rotation is that of the CA, and KeyRotation that of the other keys.
	Rotation, KeyRotation plane.Verdict
	// RecheckAt is when a grace period ends. It is zero if none runs.
	RecheckAt time.Time
	// Gate is nil if there is none. It counts towards no other condition: a tool that waits for the control plane may be what installs its pods.
	Gate *plane.Verdict
}

// Backups is the result of looking at the scheduled Backups.
type Backups struct {
	Verdict plane.Verdict
	// RecheckAt is when the verdict can change with no event. It is zero if there is no schedule.
	RecheckAt time.Time
	// Last is the newest complete one. It says nothing unless the verdict does.
	Last *v1alpha2.LastBackup
}

// Blocked gives the results of a pass that could try no step.
func Blocked(why plane.Verdict, record plane.Record) Results {
	skipped := plane.Skip(why.Reason, "%s", why.Message)
	return Results{
		Resolve: why,
		Expose:  skipped,
		Publish: skipped,
		Claim:   skipped,
		Issue:   Certificates{Verdict: skipped},
		Prove:   Proof{APIServer: skipped, Join: skipped},
		Record:  Recorded{Saved: record},
	}
}

// Required are the verdicts that Stalled and Reconciling sum up. The earliest cause comes first, since that is the one to mend.
func (r Results) Required() []plane.Verdict {
	var endpoint plane.Verdict
	if r.Prove.IsEndpointRequired || r.Prove.HasLostEndpoint {
		endpoint = r.Prove.Reachable
	}
	// In a rotation, the pods read every Secret meanwhile. Otherwise the data has gone back in time, and they may not.
	var rewrite plane.Verdict
	if r.Record.Saved.KeyRotation.Stage == "" {
		rewrite = r.Rewrite
	}
	return []plane.Verdict{
		r.Resolve, r.Expose, r.Publish, r.Keys, r.Issue.Verdict, r.Claim, rewrite, r.Prove.APIServer, endpoint, r.Prove.Join,
		// The cluster can be available without the rest.
		r.Conversion.Verdict, r.Mirror, r.Storage.Verdict, r.Storage.Restore, r.Door.Verdict, r.Quota.Verdict, r.Record.Verdict, r.Upgrade, r.Sync.Verdict, r.Policy, r.Deploy.Verdict, r.Deploy.Fallback, r.Deploy.Mounts,
		r.AuditWebhook, r.Sync.PullSecrets, r.Trust, r.Reload.Verdict, r.Retire, r.Release, r.Retain, r.LastGood, r.Record.Copy, r.Deploy.RolloutFailure,
	}
}

// Optional are the verdicts that have a condition of their own, and may stay unmet for long in a sound cluster.
func (r Results) Optional() []plane.Verdict {
	return []plane.Verdict{r.Record.KeyRotation, r.Record.Rotation, r.Prove.Tunnel, r.Prove.Reachable, r.FromPods.Verdict, r.Backups.Verdict, r.Sleep.Verdict}
}

// First returns the earliest of the verdicts that is in one of those states.
func First(verdicts []plane.Verdict, states ...plane.State) (plane.Verdict, bool) {
	for _, verdict := range verdicts {
		if slices.Contains(states, verdict.State) {
			return verdict, true
		}
	}
	return plane.Verdict{}, false
}

// isAsleep says whether the API server is down only because the user wants that.
func (r Results) isAsleep() bool { return r.Scale.IsAsleep && r.Prove.APIServer == r.Scale.Why }

// Awaited is what keeps the control plane from being settled, short of a stall.
func (r Results) Awaited() (plane.Verdict, bool) {
	if r.isAsleep() && r.Record.Saved.Served {
		r.Prove.APIServer = plane.Verdict{}
	}
	if waiting, isFound := First(r.Required(), plane.Waiting, plane.Retrying); isFound {
		return waiting, true
	}
	pods := r.Deploy.Pods
	switch {
	case pods == nil:
		return plane.Verdict{}, false
	case !pods.RollingOut && pods.Total == pods.Wanted && pods.Available >= pods.Wanted:
		return plane.Verdict{}, false
	case pods.Trouble.State != plane.Unknown:
		return pods.Trouble, true
	case pods.AwaitingAgents != "":
		return plane.Wait(v1alpha2.ReasonWaitingForAgents, "Pod %s takes traffic once the tunnel's agents have reached it.", pods.AwaitingAgents), true
	default:
		return plane.Wait(v1alpha2.ReasonPodsStarting, "Waiting for all pods to be up to date and available."), true
	}
}

// Unexpected joins the errors that no step had a verdict for. It is nil if there was none.
func (r Results) Unexpected() error {
	return plane.Unexpected(slices.Concat(r.Required(), r.Optional(), []plane.Verdict{r.Rediscover})...)
}

// GotNoAnswer says whether a request of the pass waited in vain.
func (r Results) GotNoAnswer() bool {
	underWay := []v1alpha2.Reason{v1alpha2.ReasonWaitingForSigner, v1alpha2.ReasonMigrating, v1alpha2.ReasonRestoring, v1alpha2.ReasonConverting}
	requests := []plane.Verdict{r.Expose, r.Claim, r.Deploy.Verdict, r.Sync.Verdict, r.Prove.APIServer, r.Prove.Join, r.Prove.Reachable}
	return slices.ContainsFunc(requests, func(verdict plane.Verdict) bool {
		return verdict.State >= plane.Retrying && !slices.Contains(underWay, verdict.Reason)
	})
}
