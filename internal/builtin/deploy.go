package builtin

import (
	"cmp"
	"context"

	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/hosting"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/readiness"
	"github.com/hangar-capi/hangar/internal/rollout"
	"github.com/hangar-capi/hangar/internal/scale"
	"github.com/hangar-capi/hangar/internal/status"
	"github.com/hangar-capi/hangar/internal/storage"
	"github.com/hangar-capi/hangar/internal/workload"
)

// DeployInputs are the results that Deploy needs.
type DeployInputs struct {
	Record   plane.Record
	Observed Observation
	Keys     Keys
	Exposure plane.Exposure
	Data     storage.Result
	Replicas scale.Replicas
	Claim    Claim
	Issued   Certificates
	// AuditWebhook is the verdict on its Secret.
	AuditWebhook plane.Verdict
	// Policy is the verdict on the NetworkPolicy.
	Policy plane.Verdict
	Quota  status.Quota
}

// Deployed is the result of Deploy.
type Deployed struct {
	status.Workload
	// Access is how Hangar reaches the API server.
	Access readiness.Access
	// IsApplied is true if the Deployment is now that of the spec. IsRefused is true if the spec gives one that cannot be used.
	IsApplied, IsRefused bool
	// HasPresentDefaults is true if the pods were seen to have Hangar's present defaults. Only then do the add-ons get theirs.
	HasPresentDefaults bool
}

// IsRolledOut says whether every pod has the spec, and the keys and issuers of this pass.
func (d Deployed) IsRolledOut() bool {
	return d.Verdict.IsDone() && d.RolloutPending.IsDone() && d.Pods.HaveRolledOut()
}

// Deploy applies the Deployment and its budget. It is the only writer of either, and takes the number of pods from the package scale.
func (e *Engine) Deploy(ctx context.Context, scope Scope, in DeployInputs) Deployed {
	unchanged := Deployed{Workload: in.Observed.Workload, Access: in.Observed.Access}
	unchanged.Access.Admin = cmp.Or(in.Issued.Admin, unchanged.Access.Admin)
	if in.Replicas.IsForcedDown {
		unchanged.Verdict = plane.VerdictOr(scaleTo(ctx, scope.Targets.Pods, in.Observed.Pods, in.Replicas.Count), in.Replicas.Why)
		return unchanged
	}
	// Without a look at the pods, the spec may be held at an older version than the Deployment has.
	if in.Observed.Pods == nil || !in.Claim.IsGranted || !in.Issued.Verdict.IsDone() {
		return unchanged
	}
	// A new version has to write as it starts, and no old pod should go for one that may fail.
	if in.Quota.RefusesWrites && in.Observed.Pods.Ready > 0 && in.Replicas.Count > 0 {
		return unchanged
	}
	// No first pod runs without its policy. Later ones have the last that could be written.
	if !in.Policy.IsDone() && !in.Observed.Pods.IsDeployed {
		unchanged.Verdict = in.Policy
		return unchanged
	}

	key, target := scope.Spec.Self(), scope.Targets.Pods
	decided, err := e.applyDeployment(ctx, scope, in)
	if err != nil {
		unchanged.Verdict = plane.VerdictOf(err)
		unchanged.IsRefused = unchanged.Verdict.State == plane.Stalled
		if unchanged.IsRefused {
			e.Rollouts.Leave(key) // it has started no rollout
		}
		return unchanged
	}
	deployment, pending := decided.deployment, decided.pending
	deployed := Deployed{Access: unchanged.Access, IsApplied: true}
	deployed.Mounts = decided.mounts
	deployed.Pods, err = podsOf(ctx, target, deployment)
	if err != nil {
		deployed.Verdict = plane.VerdictOf(err)
		return deployed
	}
	note, _ := rollout.NoteOf(deployment)
	deployed.HasPresentDefaults = !note.HasTurn && pending.State != plane.Waiting
	if deployed.HasPresentDefaults {
		e.Rollouts.Leave(key)
	}
	deployed.RolloutPending = pending
	deployed.RolloutFailure = e.followTurn(key, deployment, *deployed.Pods, scope.Now)
	_, err = kube.Apply(ctx, target.Host, workload.Budget(target.Localize(scope.Spec)))
	deployed.Verdict = plane.VerdictOr(err, plane.Succeed(v1alpha2.ReasonServing, ""))
	return deployed
}

// scaleTo changes the number of pods, and leaves the rest of the Deployment as it is.
func scaleTo(ctx context.Context, target hosting.Target, pods *plane.Pods, count int32) error {
	if pods == nil || !pods.IsDeployed || pods.Wanted == count {
		return nil
	}
	log.FromContext(ctx).Info("Scaling the pods for the sake of the data", "replicas", count)
	return kube.Scale(ctx, target.Host, &appsv1.Deployment{ObjectMeta: target.ID.Meta(target.ID.Name)}, count)
}

// A decision is what becomes of the Deployment.
type decision struct {
	deployment *appsv1.Deployment
	// pending and mounts are the verdicts of status.Workload's RolloutPending and Mounts.
	pending, mounts plane.Verdict
}

// applyDeployment writes the Deployment if it differs. A pod template that the user did not ask for is held back until its turn.
func (e *Engine) applyDeployment(ctx context.Context, scope Scope, results DeployInputs) (decision, error) {
	target := scope.Targets.Pods
	if err := e.checkFiles(ctx, scope, results); err != nil {
		return decision{}, err
	}
	// First from the caches. Anything that would be written is decided again on what the API server has.
	current, err := kube.GetCached[appsv1.Deployment](ctx, target.Host, target.ID.Self())
	if err != nil {
		return decision{}, err
	}
	decided, err := e.decideDeployment(ctx, scope, results, cmp.Or(current, &appsv1.Deployment{}), e.watchSource)
	if err != nil {
		return decision{}, err
	}
	if current != nil && kube.IsUpToDate(target.Host, current, decided.deployment) {
		decided.deployment = current
		return decided, nil
	}
	current, err = kube.GetLive[appsv1.Deployment](ctx, target.Host, target.ID.Self())
	if err != nil {
		return decision{}, err
	}
	current = cmp.Or(current, &appsv1.Deployment{})
	decided, err = e.decideDeployment(ctx, scope, results, current, readSource)
	if err != nil {
		return decision{}, err
	}
	decided.deployment, err = kube.ApplyOver(ctx, target.Host, current, decided.deployment)
	return decided, err
}

// checkFiles fails unless the pods could serve with the user's files.
func (e *Engine) checkFiles(ctx context.Context, scope Scope, results DeployInputs) error {
	if workload.HasAuditWebhook(scope.Spec) && results.Issued.PodFiles[workload.AuditWebhookEntry] == nil {
		return results.AuditWebhook // only a Secret that cannot be used leaves them without a copy
	}
	if err := e.checkAnonymousPaths(ctx, scope); err != nil {
		return err
	}
	return e.checkEncryption(ctx, scope, results)
}

// decideDeployment gives the Deployment to write over the current one, which is blank if there is none.
// It may take a turn. One that is asked for twice is granted once.
func (e *Engine) decideDeployment(ctx context.Context, scope Scope, results DeployInputs, current *appsv1.Deployment, read sourceReader) (decision, error) {
	key, target := scope.Spec.Self(), scope.Targets.Pods
	pods, err := podsOf(ctx, target, current)
	if err != nil {
		return decision{}, err
	}
	users, err := readMounted(ctx, scope, read, results.Issued.PodFiles, results.Keys.ClaimKey)
	if err != nil {
		return decision{}, err
	}
	if users.missing.IsUnmet() {
		users.digest = current.Spec.Template.Annotations[workload.MountedAnnotation]
		pods.Trouble = cmp.Or(pods.Trouble, users.missing) // so it takes no turn, whose failure would halt the others
	}
	in := workload.Inputs{
		Exposure:       results.Exposure,
		Replicas:       results.Replicas.Count,
		Files:          results.Issued.PodFiles,
		Storage:        results.Claim.Connection,
		Placement:      *results.Data.Placement,
		Issuers:        results.Record.Issuers,
		AreKeysRotated: results.Record.KeyRotation.WasAsked(),
		HasNewTokenKey: results.Keys.Unfinished.Stage != "" || results.Keys.HasRotatedTokenKey(),
		Mounted:        users.digest,
		OwnImage:       e.OwnImage,
	}
	change, err := propose(target.Localize(scope.Spec), in, current, *pods, scope.Now)
	if err != nil {
		return decision{}, err
	}
	// The rollout may have ended since the start of this pass, and the write removes the note of its turn.
	if change.hasFinishedTurn {
		e.Rollouts.Finished(key, rollout.Images(current.Spec.Template.Spec))
	}
	pending, isHeld := e.askQueue(key, change, in.Placement.StoresInUse())
	render := change.made
	if isHeld {
		render = change.held
	}
	wanted, err := render()
	return decision{deployment: wanted, pending: pending, mounts: users.missing}, err
}
