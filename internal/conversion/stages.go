package conversion

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/atrest"
	"github.com/hangar-capi/hangar/internal/kamaji"
	"github.com/hangar-capi/hangar/internal/keyring"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/task"
)

// This file has the work of Preparing and of Copying. Each is tried once, since each try may take the API down.

// workOnStage makes the checks again in each pass, so that what changes meanwhile ends the attempt.
func (s step) workOnStage(ctx context.Context) Facts {
	survey, facts := s.survey(ctx)
	if !facts.Verdict.IsUnmet() && survey.Tenant == nil {
		facts.Verdict = plane.Stall(v1alpha2.ReasonDataMissing, "The TenantControlPlane has gone.")
	}
	if !facts.Verdict.IsUnmet() && !s.KeysVerdict.IsDone() {
		facts.Verdict = cmp.Or(s.KeysVerdict, underWay("Waiting for the keys."))
	}
	if facts.Verdict.IsUnmet() {
		facts.Verdict.Message = cmp.Or(facts.Findings.refusals(), facts.Verdict.Message)
		return s.obstructed(facts, facts.Verdict)
	}
	var err error
	s.Keys, err = s.place(ctx)
	if err != nil {
		return s.obstructed(facts, plane.VerdictOf(err))
	}
	if s.Record.Conversion.Stage == plane.PreparingTarget {
		return s.prepare(survey.Tenant, facts)
	}
	return s.copy(ctx, survey.Tenant, facts)
}

// obstructed is the outcome of a pass that could not get on. Only a failed call is worth waiting for: Kamaji is paused, so nothing else would mend itself.
func (s step) obstructed(facts Facts, why plane.Verdict) Facts {
	facts.Verdict = why
	facts.HasFailed = why.State != plane.Retrying
	facts.ObstructedAt = s.Now()
	return facts
}

// place writes the target into the keys, where the built-in engine will look for it. It returns them as the API server has them.
func (s step) place(ctx context.Context) (keyring.Keys, error) {
	ring := s.Storage.Keyring
	keys, err := ring.ReadLive(ctx, s.ID)
	if err != nil {
		return keyring.Keys{}, err
	}
	wanted := s.Spec.WantedPlacement(keys.StorageID)
	if !equality.Semantic.DeepEqual(keys.Placement, wanted) {
		keys, err = ring.SavePlacement(ctx, keys, wanted)
	}
	return keys.Keys, err
}

// run runs the stage's task. It starts over if its keys or its source are replaced.
func (s step) run(tenant *kamaji.Tenant, work func(context.Context, *task.Progress) (Outcome, error)) task.Status[Outcome] {
	stage := s.Record.Conversion.Stage
	return s.Tasks.Run(s.ID.Self(), task.Task[Outcome]{
		Name:      "conversion: " + string(stage),
		ID:        fmt.Sprint(stage, atrest.KeyName(s.Keys.Encryption[0]), tenant.Storage()),
		KeepsTurn: stage == plane.PreparingTarget, // so that none has to queue once its API is down
		Work:      work,
	})
}

func (f Facts) after(running task.Status[Outcome], progress plane.Verdict) Facts {
	f.HasSucceeded = running.HasSucceeded()
	f.HasFailed = running.HasEnded && running.Err != nil
	f.Verdict = plane.VerdictOr(running.Err, progress)
	return f
}

func (s step) prepare(tenant *kamaji.Tenant, facts Facts) Facts {
	preparing := s.run(tenant, s.reading(tenant, func(ctx context.Context, data kamaji.Data, _ *task.Progress) (Outcome, error) {
		if err := s.checkUnswitched(ctx); err != nil {
			return Outcome{}, err
		}
		return Outcome{}, s.importOf(tenant).Prepare(ctx, data)
	}))
	if preparing.HasSucceeded() {
		return facts.after(preparing, stopping)
	}
	return facts.after(preparing, underWay("Kamaji serves. DataStore %s is being prepared, or other conversions come first. The API will then be down for the whole copy.", s.Spec.DataStore))
}

var stopping = underWay("The API is down. Waiting for Kamaji's pods to stop.")

func (s step) copy(ctx context.Context, tenant *kamaji.Tenant, facts Facts) Facts {
	copying := s.run(tenant, func(ctx context.Context, progress *task.Progress) (Outcome, error) {
		if err := s.checkUnswitched(ctx); err != nil {
			return Outcome{}, err
		}
		halt, err := s.Kamaji.Stop(ctx, tenant)
		if err != nil {
			return Outcome{}, err
		}
		return s.reading(tenant, func(ctx context.Context, data kamaji.Data, progress *task.Progress) (Outcome, error) {
			return Outcome{halt: halt}, s.importOf(tenant).Copy(ctx, data, progress)
		})(ctx, progress)
	})
	progress := stopping
	if copying.Total > 0 {
		progress = underWay("The API is down. Keys copied to DataStore %s: %d.", s.Spec.DataStore, copying.Done)
	}
	facts = facts.after(copying, progress)
	facts.Keys, facts.TotalKeys = copying.Done, copying.Total
	if !facts.HasSucceeded {
		return facts
	}

	var err error
	facts.Inheritance, err = s.inherit(ctx, tenant, copying.Result.halt)
	if err != nil {
		return s.obstructed(facts, plane.VerdictOf(err))
	}
	facts.Verdict = switching
	return facts
}

// checkUnswitched reads the record past the cache. A task that began on an outdated one could empty the place that the built-in engine is about to serve from.
func (s step) checkUnswitched(ctx context.Context) error {
	kcp, err := kube.GetLive[v1alpha2.KamajiControlPlane](ctx, s.Host, s.ID.Self())
	if kcp == nil {
		return cmp.Or(err, errors.New("the control plane has gone"))
	}
	record, err := plane.ReadRecord(kcp.Annotations)
	if err == nil && record.Engine == v1alpha2.EngineBuiltin {
		return errors.New("the built-in engine has the cluster already")
	}
	return err
}
