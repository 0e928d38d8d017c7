package conversion

import (
	"context"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kamaji"
	"github.com/hangar-capi/hangar/internal/keyring"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/lifecycle"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/status"
	"github.com/hangar-capi/hangar/internal/storage"
	"github.com/hangar-capi/hangar/internal/task"
)

// A Reconciler does the I/O of each stage. The control plane's pass saves each transition.
type Reconciler struct {
	Host    kube.Host
	Kamaji  *kamaji.Engine
	Storage *storage.Reconciler
	// Tasks runs the work that outlasts a pass.
	Tasks *task.Runner[Outcome]
	Now   func() time.Time
}

// An Outcome is the result of a task.
type Outcome struct {
	// measure is that of the checks, and halt the time without pods in which the copy was made.
	measure storage.Measure
	halt    kamaji.Halt
}

// Inputs are what one pass knows of a control plane that Kamaji runs.
type Inputs struct {
	ID     plane.Identity
	Object *v1alpha2.KamajiControlPlane
	Record plane.Record
	// Tenant is from the cache. It may be nil: see kamaji.Engine.CachedTenant.
	Tenant *kamaji.Tenant
	// Keys are those that mirror Kamaji's. They are empty until a backup or a conversion needs them, and unless KeysVerdict is Done.
	Keys        keyring.Keys
	KeysVerdict plane.Verdict

	// The rest is set only while a conversion is asked for.

	// Spec is the spec as the built-in engine takes it. It is nil if there are Problems, and may be if there is an Obstacle.
	Spec     *plane.Plane
	Problems field.ErrorList
	// Obstacle is unmet if the spec could not be checked or saved, no store could be chosen for it, or the record's copy is behind.
	Obstacle plane.Verdict
}

func (in Inputs) request() Request {
	request := Request{IsAsked: lifecycle.AsksConversion(in.Object.Spec.Engine, in.Record), Retry: in.Object.Annotations[v1alpha2.RetryAnnotation]}
	if in.Spec != nil {
		request.Store = in.Spec.DataStore
		request.Place = placeOf(in.Spec)
		request.IsBySelector = in.Spec.Spec.DataStoreSelector != nil
	}
	return request
}

// A step is the work on one state. It is a value, so a task may keep it after the pass has ended.
type step struct {
	*Reconciler
	Inputs
}

// Reconcile makes at most one transition. It returns the record to save, which starts the next pass, and what to report once that is saved.
// For a cluster that has nothing to do with a conversion, it makes no request.
func (r *Reconciler) Reconcile(ctx context.Context, in Inputs) (plane.Record, status.Conversion) {
	request, s := in.request(), step{Reconciler: r, Inputs: in}
	var facts Facts
	switch {
	case request.withdraws(in.Record.Conversion):
		facts.Verdict = underWay("The conversion is being called off.")
	case in.Record.Conversion.Stage == "":
		facts = s.workAtRest(ctx)
	default:
		facts = s.workOnStage(ctx)
	}
	next := Next(in.Record, request, facts)

	result := status.Conversion{Verdict: facts.Verdict, IsDown: next.Conversion.Stage == plane.CopyingData || next.Conversion.HasSwitched()}
	if facts.endsAttempt(in.Record.Conversion) {
		result.Verdict = failed(next.Conversion)
	}
	if request.IsAsked {
		result.Transfer = &v1alpha2.TransferStatus{
			Kind: v1alpha2.TransferConversion, Phase: phaseOf(next.Conversion, request, facts), DataStoreName: request.Store,
			Keys: facts.Keys, TotalKeys: facts.TotalKeys, Findings: facts.Findings.shown(),
		}
	}
	return next, result
}

func underWay(format string, args ...any) plane.Verdict {
	return plane.Retry(v1alpha2.ReasonConverting, format, args...)
}

func failed(state plane.ConversionRecord) plane.Verdict {
	return plane.Stall(v1alpha2.ReasonConversionFailed, "The conversion has failed, and Kamaji serves on. To try again, give the annotation %s a new value. The cause: %s",
		v1alpha2.RetryAnnotation, state.Failed.Message)
}

// workAtRest undoes what an attempt has left, and then makes the checks, if a conversion is asked for.
func (s step) workAtRest(ctx context.Context) Facts {
	request, state := s.request(), s.Record.Conversion
	hasLeftCopy := len(s.Record.Stores) > 0
	if hasLeftCopy || !request.IsAsked {
		s.Tasks.Stop(s.ID.Self()) // it must have ended before the pods come back
	}
	if s.Tenant != nil {
		if err := s.Kamaji.Resume(ctx, s.Tenant); err != nil {
			return Facts{Verdict: plane.VerdictOf(err)}
		}
	}
	switch {
	case hasLeftCopy:
		err := s.Storage.DropImports(ctx, s.ID, s.Record.Stores)
		return Facts{IsCopyErased: err == nil, Verdict: plane.VerdictOr(err, underWay("The copy of the last attempt has been erased."))}
	case !request.IsAsked:
		return s.compareStoreFields()
	case request.hasFailed(state):
		return Facts{Verdict: failed(state)}
	default:
		return s.check(ctx)
	}
}

// compareStoreFields is the work after a conversion has been taken back: the spec may still name Hangar's store.
func (s step) compareStoreFields() Facts {
	if !s.Record.Conversion.HoldsStoreFields || s.Tenant == nil {
		return Facts{StoreFieldsAgree: s.Tenant == nil && !s.Record.Served}
	}
	others := s.Tenant.OtherStoreFields(s.Object.Spec.Settings)
	if len(others) == 0 {
		return Facts{StoreFieldsAgree: true}
	}
	return Facts{Verdict: plane.Stall(v1alpha2.ReasonConversionWithdrawn,
		"The conversion has been taken back, and Kamaji serves on. These would have it move the data, so they are not passed on until you put them back: %s.", strings.Join(others, ", "))}
}

// survey is Check for the present spec. If that does not let the work go on, the facts have an unmet verdict.
func (s step) survey(ctx context.Context) (Survey, Facts) {
	if len(s.Problems) > 0 {
		findings := FindingsOf(s.Problems)
		return Survey{}, Facts{Findings: findings, Verdict: findings.verdict()}
	}
	if s.Obstacle.IsUnmet() {
		return Survey{}, Facts{Verdict: s.Obstacle}
	}
	survey, err := Check(ctx, s.Host.Live, s.Spec, s.Record)
	facts := Facts{Findings: survey.Findings, Verdict: plane.VerdictOf(err)}
	if survey.Findings.Refuse() {
		facts.Verdict = survey.Findings.verdict()
	}
	return survey, facts
}

// check is the work before the first stage. It reads all of the data while Kamaji serves, and asks the target about it.
func (s step) check(ctx context.Context) Facts {
	survey, facts := s.survey(ctx)
	if facts.Verdict.IsUnmet() {
		return facts
	}
	if survey.Tenant == nil {
		return s.switchToRestore(ctx)
	}
	measuring := s.Tasks.Run(s.ID.Self(), task.Task[Outcome]{
		Name: "measure Kamaji's data", ID: fmt.Sprint("measure", s.Object.Generation, s.Spec.Retry, survey.Tenant.Storage()), Retries: true,
		Work: s.reading(survey.Tenant, func(ctx context.Context, data kamaji.Data, progress *task.Progress) (outcome Outcome, err error) {
			outcome.measure, err = storage.MeasureData(ctx, data, progress)
			return outcome, err
		}),
	})
	if !measuring.HasSucceeded() {
		facts.Verdict = underWay("Kamaji serves. Its data is being measured, or other conversions come first.")
		if measuring.Err != nil {
			facts.Verdict = plane.VerdictOf(measuring.Err)
			facts.Verdict.Message = "Kamaji serves, and Hangar cannot read its data. " + facts.Verdict.Message
		}
		return facts
	}

	objection := s.importOf(survey.Tenant).Check(ctx, measuring.Result.measure)
	facts.HasSucceeded = objection == nil
	facts.Verdict = polled(objection, underWay("The checks have passed."))
	if facts.Verdict.State == plane.Stalled {
		facts.Findings = facts.Findings.with(objection)
		facts.Verdict = facts.Findings.verdict()
	}
	return facts
}

// polled is VerdictOr for a store. No watch tells a control plane of one that it has no place in yet.
func polled(err error, success plane.Verdict) plane.Verdict {
	verdict := plane.VerdictOr(err, success)
	if verdict.State == plane.Waiting {
		verdict.State = plane.Retrying
	}
	return verdict
}

func (s step) importOf(tenant *kamaji.Tenant) storage.Import {
	return storage.Import{Reconciler: s.Storage, Spec: s.Spec, Keys: s.Keys, Prefix: tenant.Prefix()}
}

// reading is the work of a task that reads the tenant's data.
func (s step) reading(tenant *kamaji.Tenant, work func(context.Context, kamaji.Data, *task.Progress) (Outcome, error)) func(context.Context, *task.Progress) (Outcome, error) {
	return func(ctx context.Context, progress *task.Progress) (Outcome, error) {
		data, err := tenant.OpenData(ctx, s.Host)
		if err != nil {
			return Outcome{}, err
		}
		defer data.Close()
		return work(ctx, data, progress)
	}
}
