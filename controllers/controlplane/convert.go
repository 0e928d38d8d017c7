package controlplane

import (
	"cmp"
	"context"

	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/backup"
	"github.com/hangar-capi/hangar/internal/conversion"
	"github.com/hangar-capi/hangar/internal/kamaji"
	"github.com/hangar-capi/hangar/internal/keyring"
	"github.com/hangar-capi/hangar/internal/lifecycle"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/status"
)

// +kubebuilder:rbac:groups=kamaji.clastix.io,resources=tenantcontrolplanes,verbs=delete
// +kubebuilder:rbac:groups=kamaji.clastix.io,resources=datastores,verbs=get
// +kubebuilder:rbac:groups=apps,resources=deployments,verbs=delete
// +kubebuilder:rbac:groups=batch,resources=cronjobs,verbs=list
// +kubebuilder:rbac:groups="",resources=resourcequotas,verbs=list

// convert comes before either engine's steps, and takes a conversion one transition further. It also returns the verdict on the copy of Kamaji's keys.
func (s *pass) convert(ctx context.Context) (plane.Verdict, status.Conversion) {
	switch {
	case s.record.Engine == v1alpha2.EngineKamaji:
		return s.convertFromKamaji(ctx)
	case s.record.Conversion.Stage == plane.SwitchingEngine:
		return plane.Verdict{}, s.finishConversion(ctx)
	default:
		return plane.Verdict{}, status.Conversion{}
	}
}

func (s *pass) convertFromKamaji(ctx context.Context) (plane.Verdict, status.Conversion) {
	s.recallConversion()
	unchanged := status.Conversion{Transfer: s.kcp.Status.Storage.Transfer, IsDown: s.record.Conversion.Stage == plane.CopyingData}
	tenant, err := s.Kamaji.CachedTenant(ctx, s.id, s.record)
	if err != nil {
		unchanged.Verdict = plane.VerdictOf(err)
		return plane.Verdict{}, unchanged
	}
	in := conversion.Inputs{ID: s.id, Tenant: tenant}
	in.Keys, in.KeysVerdict = s.mirrorKeys(ctx, tenant)
	copied := s.saveRecordCopy(ctx)
	if lifecycle.AsksConversion(s.kcp.Spec.Engine, s.record) {
		in.Spec, in.Problems, in.Obstacle = s.resolveForConversion(ctx)
	}
	// No stage may get ahead of the copy, which stands in for a record that is lost. The way back to Kamaji does not wait for it.
	if copied.State == plane.Retrying {
		in.Obstacle = copied
	}
	in.Object, in.Record = s.kcp, s.record

	next, result := s.Conversions.Reconcile(ctx, in)
	if stage := next.Conversion.Stage; stage != s.record.Conversion.Stage {
		log.FromContext(ctx).Info("The conversion comes to another stage", "formerStage", s.record.Conversion.Stage, "stage", stage)
	}
	if err := s.saveRecord(ctx, next); err != nil {
		unchanged.Verdict = plane.VerdictOf(err)
		return in.KeysVerdict, unchanged
	}
	return in.KeysVerdict, result
}

// mirrorKeys keeps Hangar's copy of Kamaji's keys, from the first time that a backup or a conversion needs it. The tenant may be nil.
func (s *pass) mirrorKeys(ctx context.Context, tenant *kamaji.Tenant) (keyring.Keys, plane.Verdict) {
	history, _ := backup.ReadHistory(ctx, s.Host, s.id.Self(), s.record.Storage) // the cache does not fail
	isBackedUp := s.kcp.Spec.Backup != nil || !history.IsEmpty
	isNeeded := s.record.Storage != "" || isBackedUp || s.record.Conversion.Stage != ""
	if !isNeeded || tenant == nil || !s.record.Served || s.record.Remote {
		return keyring.Keys{}, plane.Verdict{}
	}
	theirs, err := s.Kamaji.Keys(ctx, s.id, tenant)
	if err != nil {
		return keyring.Keys{}, plane.VerdictOf(err)
	}
	keys, err := s.Keyring.Mirror(ctx, s.id, s.record, theirs)
	if err != nil {
		return keyring.Keys{}, plane.VerdictOf(err)
	}
	record := s.record
	record.CA = keys.CA.Pin()
	record.Storage = keys.StorageID
	record.Ran = cmp.Or(record.Ran, tenant.Version())
	return keys, plane.VerdictOr(s.saveRecord(ctx, record), plane.Succeed(v1alpha2.ReasonIssued, ""))
}

// resolveForConversion gives the spec as the built-in engine will take it, with its store. Otherwise it gives its problems, or what else is in the way.
func (s *pass) resolveForConversion(ctx context.Context) (*plane.Plane, field.ErrorList, plane.Verdict) {
	spec, problems, err := s.checkSpec(ctx)
	if spec == nil || err != nil {
		return nil, problems, plane.VerdictOf(err)
	}
	spec, choice := s.chooseStore(ctx, spec)
	if spec.DataStore == "" {
		_, noFit := s.pickStore(ctx, spec)
		choice = plane.VerdictOr(noFit, plane.Retry(v1alpha2.ReasonConverting, "A DataStore is being chosen."))
	}
	// Cluster API's two Secrets stay up to date however long a conversion is refused.
	var secrets plane.Verdict
	if observed := s.Kamaji.Observe(ctx, s.id, s.record); observed.Certificates.IsDone() {
		secrets, _ = s.Kamaji.CopySecrets(ctx, spec, s.record, observed)
	}
	// If the engine is set back just after the switch, the built-in one starts from this last good spec.
	saved := s.saveSpec(ctx, resolvedSpec{Plane: spec})
	if obstacle := firstUnmet(choice, plane.VerdictOf(s.checkNames(ctx, spec)), secrets, saved); obstacle.IsUnmet() {
		return nil, nil, obstacle
	}
	return spec, nil, plane.Verdict{}
}

// finishConversion takes over Kamaji's objects, after the record has changed the engine.
func (s *pass) finishConversion(ctx context.Context) status.Conversion {
	// From here on, a lost record must not bring Kamaji back.
	if copied := s.saveRecordCopy(ctx); copied.State == plane.Retrying {
		return status.Conversion{Verdict: copied, Transfer: s.kcp.Status.Storage.Transfer, IsDown: true}
	}
	next, result := s.Conversions.Finish(ctx, s.id, s.record)
	result.Verdict = plane.VerdictOr(s.saveRecord(ctx, next), result.Verdict)
	return result
}

// observeConversion reports on a cluster that neither engine's steps may act on.
func (s *pass) observeConversion(ctx context.Context, converted status.Conversion) status.Results {
	if !converted.IsDown {
		return s.observeOnly(ctx, converted.Verdict)
	}
	// Kamaji is paused, so its status still counts the pods that have gone.
	results := status.Blocked(converted.Verdict, s.record)
	results.Prove.APIServer = converted.Verdict
	results.Deploy.Pods = &plane.Pods{}
	results.Backups = s.checkBackups(ctx)
	return results
}
