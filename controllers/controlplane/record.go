package controlplane

import (
	"context"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterctlv1 "sigs.k8s.io/cluster-api/cmd/clusterctl/api/v1alpha3"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/gate"
	"github.com/hangar-capi/hangar/internal/kamaji"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/lifecycle"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/status"
)

// This file is the one reader and the one writer of a pass's record. What goes into it is decided by the package lifecycle,
// by infra.Decide for the endpoint, by gate.Advance, by hibernation.Decide, and by conversion.Next.

// loadRecord reads the record. For a control plane that has none it chooses the engine, or takes the copy on the keys.
func (s *pass) loadRecord(ctx context.Context) error {
	record, err := plane.ReadRecord(s.kcp.Annotations)
	if err != nil {
		return err
	}
	if s.cluster == nil {
		s.record = record
		return nil
	}
	// The record goes with a deleted control plane, but its Cluster remembers that workers may exist.
	isClusterInitialized := ptr.Deref(s.cluster.Status.Initialization.ControlPlaneInitialized, false)
	record.Served = record.Served || isClusterInitialized
	s.record = record
	// A control plane that is put back from before its conversion must not undo that.
	if record.Engine == v1alpha2.EngineKamaji && record.Storage != "" {
		if copied := s.Keyring.CachedRecordCopy(ctx, s.id); copied.Storage == record.Storage && copied.Conversion.HasSwitched() {
			s.record = copied
		}
	}
	if record.Engine != "" {
		return nil
	}

	facts, err := s.engineFacts(ctx, isClusterInitialized)
	if err != nil {
		return err
	}
	s.record, err = lifecycle.ChooseEngine(facts)
	if err != nil {
		s.SecretWatcher.Watch(s.id.Self(), s.id.Key(s.id.KeysSecret())) // it may be restored next
	}
	return err
}

func (s *pass) engineFacts(ctx context.Context, isClusterInitialized bool) (facts lifecycle.EngineFacts, err error) {
	onCluster := s.cluster.Spec.ControlPlaneEndpoint
	facts = lifecycle.EngineFacts{
		ID:                   s.id,
		Asked:                s.kcp.Spec.Engine,
		Default:              s.DefaultEngine,
		RotateCA:             s.kcp.Annotations[v1alpha2.RotateCAAnnotation],
		RotateKeys:           s.kcp.Annotations[v1alpha2.RotateKeysAnnotation],
		IsClusterInitialized: isClusterInitialized,
		WasInitialized:       s.kcp.Status.Initialized,
		ClusterEndpoint:      plane.Endpoint{Host: onCluster.Host, Port: onCluster.Port},
		IsKamajiHosted:       controllerutil.ContainsFinalizer(s.kcp, kamaji.RemoteFinalizer),
	}
	facts.TenantControlPlane, err = s.Kamaji.Find(ctx, s.id)
	if err != nil {
		return facts, err
	}
	facts.Copy, facts.HasKeys, err = s.Keyring.ReadRecordCopy(ctx, s.id)
	if err != nil {
		return facts, err
	}
	// kubectl replace drops that finalizer together with the record, and so does a deletion of the control plane alone.
	hasServed := isClusterInitialized || facts.WasInitialized
	if hasServed && s.id.Hosting != nil && !facts.IsKamajiHosted && !facts.HasKeys {
		facts.TenantControlPlane, err = s.Kamaji.FindInHostingCluster(ctx, s.id)
	}
	return facts, err
}

// recallConversion holds the store's fields if the last pass saw a conversion asked for, or taken back with the spec still naming Hangar's store.
// The record may have been lost together with the request.
func (s *pass) recallConversion() {
	stall := status.Find(s.kcp.Status.Conditions, v1alpha2.StalledCondition)
	isWithdrawn := stall.Reason == string(v1alpha2.ReasonConversionWithdrawn)
	if isWithdrawn || s.kcp.Status.Storage.Transfer != nil {
		s.record.Conversion.HoldsStoreFields = true
	}
}

// saveFindings writes down what the pass has found. That comes before the status, since workers start on the status.
func (s *pass) saveFindings(ctx context.Context, found lifecycle.Findings, proof status.Proof) status.Recorded {
	found.IsAvailable = proof.IsAvailable()
	if proof.Reachable.IsDone() {
		found.Reached = s.reachedNote()
	}
	found.Age = s.Now().Sub(s.kcp.CreationTimestamp.Time)
	record, rotations := lifecycle.AfterPass(s.record, found, s.Now())
	if stage := record.Rotation.Stage; stage != s.record.Rotation.Stage {
		log.FromContext(ctx).Info("The CA's rotation has come to another stage", "formerStage", s.record.Rotation.Stage, "stage", stage)
	}
	if stage := record.KeyRotation.Stage; stage != s.record.KeyRotation.Stage {
		log.FromContext(ctx).Info("The keys' rotation has come to another stage", "formerStage", s.record.KeyRotation.Stage, "stage", stage)
	}
	if cause := record.Sleep.Cause; cause != s.record.Sleep.Cause {
		log.FromContext(ctx).Info("The cluster's sleep has changed", "isAsleep", record.Sleep.IsAsleep(), "cause", cause)
	}
	recorded := s.saveWithGate(ctx, record, proof)
	if !recorded.Verdict.IsUnmet() {
		recorded.Rotation = rotations.CA
		recorded.KeyRotation = rotations.Keys
	}
	return recorded
}

// saveWithGate advances the remediation gate in the record, and saves that.
func (s *pass) saveWithGate(ctx context.Context, record plane.Record, proof status.Proof) status.Recorded {
	var verdict *plane.Verdict
	record.Gate, verdict = gate.Advance(s.kcp.Spec.RemediationGate, record, proof.GatePods, s.Now())
	isInitializing := record.Served && !s.record.Served
	if isInitializing && verdict != nil {
		// Initialization starts the health checks' clocks, so Machines that exist are held first. A failure does not delay it.
		if _, err := gate.SyncMachines(ctx, s.Host, s.id.Key(s.id.Cluster), gate.Of(s.kcp, record, s.Now()), s.Now()); err != nil {
			log.FromContext(ctx).Error(err, "Cannot hold every Machine before initialization")
		}
	}
	if err := s.saveRecord(ctx, record); err != nil {
		return status.Recorded{Verdict: plane.VerdictOf(err), Saved: s.record}
	}
	copied := s.saveRecordCopy(ctx)
	return status.Recorded{Saved: s.record, Copy: copied, Gate: verdict}
}

// saveRecord writes the record to the control plane. It makes no request if that has it.
func (s *pass) saveRecord(ctx context.Context, record plane.Record) error {
	return s.write(ctx, record, plane.Endpoint(s.kcp.Spec.ControlPlaneEndpoint))
}

// saveRecordAndEndpoint also puts the record's endpoint into the spec. It is one write, so a later difference between them is the user's edit.
func (s *pass) saveRecordAndEndpoint(ctx context.Context, record plane.Record) error {
	return s.write(ctx, record, record.Endpoint)
}

func (s *pass) write(ctx context.Context, record plane.Record, endpoint plane.Endpoint) error {
	encoded, err := record.Encode()
	if err != nil {
		return err
	}
	whyNotMove := lifecycle.WhyNotMove(record, s.kcp.Spec.Settings, s.Builtin.AreExternal(ctx, record.Stores))
	written, err := s.patch(ctx, s.kcp, func(kcp *v1alpha2.KamajiControlPlane) {
		metav1.SetMetaDataAnnotation(&kcp.ObjectMeta, v1alpha2.RecordAnnotation, encoded)
		kcp.Spec.ControlPlaneEndpoint = v1alpha2.APIEndpoint(endpoint)
		setFinalizers(kcp, record)
		blocked, isBlocked := kcp.Annotations[clusterctlv1.BlockMoveAnnotation]
		switch {
		case isBlocked && !lifecycle.IsOwnMoveBlock(blocked): // a user's own block stays
		case whyNotMove != "":
			kcp.Annotations[clusterctlv1.BlockMoveAnnotation] = whyNotMove
		default:
			delete(kcp.Annotations, clusterctlv1.BlockMoveAnnotation)
		}
	})
	if err != nil {
		return err
	}
	s.kcp, s.record = written, record
	return nil
}

// saveRecordCopy brings the copy on the keys' Secret up to date. A cluster that Kamaji runs has one only once its keys are mirrored.
func (s *pass) saveRecordCopy(ctx context.Context) plane.Verdict {
	if s.record.Engine != v1alpha2.EngineBuiltin && s.record.Storage == "" {
		return plane.Verdict{}
	}
	return plane.VerdictOf(s.Keyring.SaveRecordCopy(ctx, s.id, s.record))
}

// holdDeletionIfRetained adds the finalizer to a control plane that asks for Retain. Kamaji cannot keep data, and would erase it with the Cluster.
func (s *pass) holdDeletionIfRetained(ctx context.Context) plane.Verdict {
	if !s.id.Retain {
		return plane.Verdict{}
	}
	written, err := s.patch(ctx, s.kcp, func(kcp *v1alpha2.KamajiControlPlane) { controllerutil.AddFinalizer(kcp, kamaji.RemoteFinalizer) })
	if err == nil {
		s.kcp = written
	}
	return plane.VerdictOf(err)
}

// setFinalizers has a deleted control plane held until its data has been dealt with.
// A TenantControlPlane in this cluster needs none, since it goes by its owner reference, unless a conversion has begun.
func setFinalizers(kcp *v1alpha2.KamajiControlPlane, record plane.Record) {
	switch {
	case record.Engine == v1alpha2.EngineBuiltin:
		controllerutil.AddFinalizer(kcp, v1alpha2.Finalizer)
		controllerutil.RemoveFinalizer(kcp, kamaji.RemoteFinalizer)
	case record.Remote:
		controllerutil.AddFinalizer(kcp, kamaji.RemoteFinalizer)
	case len(record.Stores) > 0: // a conversion's copy may be there
		controllerutil.AddFinalizer(kcp, v1alpha2.Finalizer)
	default:
		controllerutil.RemoveFinalizer(kcp, v1alpha2.Finalizer)
	}
}

// patch changes the control plane under an optimistic lock, and returns it as it then stands. If someone else wrote first,
// it tries once more, provided that they changed neither the spec nor the record that the change was decided on.
func (r *Reconciler) patch(ctx context.Context, kcp *v1alpha2.KamajiControlPlane, change func(*v1alpha2.KamajiControlPlane)) (*v1alpha2.KamajiControlPlane, error) {
	written, err := r.patchOnce(ctx, kcp, change)
	if !apierrors.IsConflict(err) {
		return written, err
	}
	editedMeanwhile := plane.Retry(v1alpha2.ReasonRequestFailed, "The control plane was edited meanwhile.")
	live, err := kube.GetLive[v1alpha2.KamajiControlPlane](ctx, r.Host, client.ObjectKeyFromObject(kcp))
	if live == nil {
		return nil, plane.VerdictOr(err, editedMeanwhile)
	}
	hasSameSpec := live.UID == kcp.UID && live.Generation == kcp.Generation
	hasSameRecord := live.Annotations[v1alpha2.RecordAnnotation] == kcp.Annotations[v1alpha2.RecordAnnotation]
	if !hasSameSpec || !hasSameRecord {
		return nil, editedMeanwhile
	}
	return r.patchOnce(ctx, live, change)
}

func (r *Reconciler) patchOnce(ctx context.Context, base *v1alpha2.KamajiControlPlane, change func(*v1alpha2.KamajiControlPlane)) (*v1alpha2.KamajiControlPlane, error) {
	changed := base.DeepCopy()
	change(changed)
	if equality.Semantic.DeepEqual(changed, base) {
		return base, nil
	}
	if err := r.Host.Client.Patch(ctx, changed, client.MergeFromWithOptions(base, client.MergeFromWithOptimisticLock{})); err != nil {
		return nil, kube.WriteError(err, changed)
	}
	r.written.Note(changed)
	return changed, nil
}
