package controlplane

import (
	"cmp"
	"context"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/backup"
	"github.com/hangar-capi/hangar/internal/builtin"
	"github.com/hangar-capi/hangar/internal/lastgood"
	"github.com/hangar-capi/hangar/internal/lifecycle"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/scale"
	"github.com/hangar-capi/hangar/internal/schedule"
	"github.com/hangar-capi/hangar/internal/status"
	"github.com/hangar-capi/hangar/internal/storage"
)

// reconcileBuiltin is the pass of a control plane that Hangar runs itself. A step that waits holds up only what needs its result.
func (s *pass) reconcileBuiltin(ctx context.Context, resolved resolvedSpec) status.Results {
	engine := s.Builtin
	targets, err := engine.Hosting.Targets(ctx, resolved.Plane.Identity, s.record)
	if err != nil {
		return s.observeOnly(ctx, plane.Worst(resolved.Verdict, plane.VerdictOf(err)))
	}
	savedSpec := s.saveSpec(ctx, resolved)
	if savedSpec.State == plane.Retrying { // a later typo would bring back an older spec than was acted on
		return s.observeOnly(ctx, savedSpec)
	}
	observed := engine.Observe(ctx, targets, s.record, s.Now())
	spec, upgrade := s.holdUpgrade(ctx, resolved.Plane, observed.Pods)
	scope := builtin.Scope{Spec: spec, IsRestoreWithdrawn: resolved.IsRestoreWithdrawn, Choice: resolved.Choice, Targets: targets, Now: s.Now()}

	offer, exposed := engine.Expose(ctx, scope, s.record, resolved.Names.Names)
	isPrepared := engine.PrepareTalos(ctx, scope, s.record)
	published := s.publish(ctx, spec, offer, exposed, isPrepared)
	keys := engine.OpenKeys(ctx, scope, s.record)
	data := engine.PlaceData(ctx, scope, s.record, keys, observed.Pods)
	door := engine.OpenDoor(ctx, scope, builtin.DoorInputs{Sleep: s.record.Sleep, Keys: keys, Exposure: published.Exposure, Pods: observed.Pods})
	claim := engine.ClaimStorage(ctx, scope, builtin.ClaimInputs{
		Keys: keys, Data: data, Replicas: scale.Decide(spec, door.LetsPodsStop, data.Hold), Pods: observed.Pods, HasServed: s.record.Served, Attempts: s.resumeAttempts(),
	})
	data = engine.ConfirmRestore(ctx, scope, keys, data, claim)
	used := engine.CheckQuota(ctx, scope, claim)
	replicas := scale.Decide(spec, door.LetsPodsStop, cmp.Or(data.Hold, claim.Hold))
	webhook := engine.ReadAuditWebhook(ctx, scope)
	issued := engine.IssueCertificates(ctx, scope, builtin.IssueInputs{Keys: keys, Exposure: published.Exposure, Claim: claim, AuditWebhook: webhook, Pods: observed.Pods})
	policy := engine.ApplyNetworkPolicy(ctx, scope, observed.Pods, claim)
	deployed := s.deploy(ctx, scope, builtin.DeployInputs{
		Record: s.record, Observed: observed, Keys: keys, Exposure: published.Exposure, Data: data, Replicas: replicas, Claim: claim,
		Issued: issued, AuditWebhook: webhook.Verdict, Policy: policy, Quota: used,
	})
	door = engine.LeadToDoor(ctx, scope, door, deployed.Pods)
	engine.Seed(ctx, scope, data, claim, deployed)
	retired := engine.RetireFormerLogins(ctx, claim, deployed)
	rewritten := engine.RewriteSecrets(ctx, scope, builtin.RewriteInputs{Record: s.record, Keys: keys, Claim: claim, Pods: observed.Pods})
	retained := engine.RetainKeys(ctx, spec.Identity, s.record, claim.IsGranted)
	session := s.connect(ctx, deployed.Access, deployed.Workload, replicas, claim.Attempts)
	defer session.close()
	synced := engine.SyncTenant(session.ctx, scope, s.record, builtin.SyncInputs{
		Keys: keys, Exposure: published.Exposure, Deployed: deployed, Quota: used.Verdict, Client: session.client,
	})
	proof := s.prove(session, published.IsOnCluster, synced.Verdict)
	if used.RefusesWrites { // a worker could not even get its certificate
		proof.Join = used.Verdict
	}
	fromPods := engine.ProveFromPods(session.ctx, scope, s.record, builtin.FromPodsInputs{Deployed: deployed, Synced: synced, Reachable: proof.Reachable, Client: session.client})
	trusted := engine.SyncTrust(session.ctx, s.record, session.client, keys, deployed)
	reloaded := engine.ProveAuthentication(session.ctx, scope, session.client, issued, deployed)
	rediscovered := engine.RediscoverAPIs(session.ctx, session.client, deployed, proof.Tunnel)
	sleep := s.decideSleep(ctx, scope, session, door, data.Transfer, observed.Pods)
	found := builtinFindings(spec, keys, data, deployed, synced, proof)
	found.Sleep = &sleep.Record
	found.Routing = &fromPods.Routing
	work := stageWork{
		isRolledOut: found.RolledOut != nil, isSynced: synced.IsComplete,
		holdup:  firstUnmet(keys.Verdict, claim.Verdict, replicas.Why, used.Verdict, deployed.Verdict, deployed.Mounts, proof.APIServer),
		retired: retired, rewritten: rewritten, retained: retained, synced: synced.Verdict, trusted: trusted, tunnel: proof.Tunnel,
	}
	found.Rotation = s.caRotationFacts(session, keys, work)
	found.KeyRotation = s.keyRotationFacts(ctx, scope, keys, work)
	recorded := s.saveFindings(ctx, found, proof)
	recorded.RecheckAt = s.record.KeyRotation.GraceEnd(spec.TokenGrace)

	return status.Results{
		Resolve: resolved.Verdict, LastGood: savedSpec, Upgrade: upgrade, Expose: published.Allocated, Publish: published.Verdict,
		Keys: keys.Verdict, Storage: data.Storage, Door: door.Door, Scale: replicas, Claim: claim.Verdict, Quota: used, AuditWebhook: webhook.Verdict, Issue: issued.Certificates,
		Policy: policy, Deploy: deployed.Workload, Retire: retired, Rewrite: rewritten, Retain: retained, Sync: synced.Sync, Prove: proof, FromPods: fromPods.FromPods,
		Trust: trusted, Reload: reloaded, Rediscover: rediscovered, Sleep: status.Sleep{Verdict: sleep.Verdict, RecheckAt: sleep.RecheckAt}, Record: recorded, Backups: s.checkBackups(ctx),
	}
}

// deploy applies the Deployment. If the spec gives one that is refused, the pods go on from the last spec that was accepted:
// otherwise they would not come back after a transfer, nor take up renewed certificates. The refusal stays the verdict.
func (s *pass) deploy(ctx context.Context, scope builtin.Scope, in builtin.DeployInputs) builtin.Deployed {
	deployed := s.Builtin.Deploy(ctx, scope, in)
	if deployed.IsApplied {
		deployed.Fallback = plane.VerdictOf(lastgood.NoteDeployed(ctx, s.Host, s.id))
	}
	if !deployed.IsRefused {
		return deployed
	}
	accepted, err := s.lastDeployedSpec(ctx, *in.Observed.Pods)
	if accepted == nil {
		deployed.Fallback = plane.VerdictOf(err)
		return deployed
	}
	scope.Spec = accepted
	fallback := s.Builtin.Deploy(ctx, scope, in)
	fallback.Fallback = fallback.Verdict
	fallback.Verdict = deployed.Verdict
	return fallback
}

// builtinFindings gathers what the record may have to keep of the steps' results.
func builtinFindings(spec *plane.Plane, keys builtin.Keys, data storage.Result, deployed builtin.Deployed, synced builtin.Synced, proof status.Proof) lifecycle.Findings {
	found := lifecycle.Findings{Pods: deployed.Pods, Restored: data.Restored}
	if data.Placement != nil {
		found.Stores = data.Placement.StoresWith(spec.WantedStores)
	}
	if data.HasData {
		found.StoreWithData = data.DataStoreName
	}
	if synced.IsComplete {
		found.Keys = keys.Pins()
	}
	if deployed.IsRolledOut() && proof.APIServer.IsDone() {
		found.RolledOut = keys.RolledOut(spec)
	}
	return found
}

// checkBackups says how the schedule stands. The backupschedule controller makes the Backups.
func (s *pass) checkBackups(ctx context.Context) status.Backups {
	coverage, err := lastgood.BackupCoverage(ctx, s.Host, s.kcp)
	if err != nil {
		return status.Backups{Verdict: plane.VerdictOf(err)}
	}
	history, err := backup.ReadHistory(ctx, s.Host, s.id.Self(), s.record.Storage)
	if err != nil {
		return status.Backups{Verdict: plane.VerdictOf(err)}
	}
	backups := status.Backups{Last: history.Last}
	switch {
	case coverage == nil && s.record.Engine == v1alpha2.EngineKamaji:
		backups.Verdict = plane.Wait(v1alpha2.ReasonNoSchedule, "No schedule backs this cluster up. Set spec.backup.schedule.")
	case coverage == nil:
		backups.Verdict = plane.Wait(v1alpha2.ReasonNoSchedule, "No schedule backs this cluster up. Set spec.backup.schedule, or its DataStore's spec.backup.")
	case s.record.Storage == "":
		backups.Verdict = plane.Skip(v1alpha2.ReasonEarlierStage, "The cluster has to serve first.")
	default:
		times, _ := schedule.Parse(coverage.Schedule) // a Coverage has been checked
		backups.Verdict, backups.RecheckAt = history.Verdict(times, s.Now())
	}
	return backups
}
