package controlplane

import (
	"context"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/builtin"
	"github.com/hangar-capi/hangar/internal/gate"
	"github.com/hangar-capi/hangar/internal/hibernation"
	"github.com/hangar-capi/hangar/internal/plane"
)

// This file gathers what sleeping and waking depend on. The package hibernation decides, the record keeps it, and the next pass acts.

// decideSleep gives the sleep that the record is to have.
func (s *pass) decideSleep(ctx context.Context, scope builtin.Scope, session session, door builtin.Door, transfer *v1alpha2.TransferStatus, pods *plane.Pods) hibernation.Decision {
	machines, _ := gate.MachinesOf(ctx, s.Host, s.id.Key(s.id.Cluster)) // the cache does not fail
	facts := hibernation.Facts{IsCalled: door.IsCalled(), HasWorkers: len(machines) > 0}
	facts.Work = hibernation.WorkOf(hibernation.WorkFacts{
		Version: scope.Spec.Version, Record: s.record, Pods: pods, Transfer: transfer, Machines: machines, IsClusterDeleted: s.cluster.DeletionTimestamp != nil,
	})
	facts = s.withQuiet(scope, session, facts)
	if !facts.Quiet.IsKnown() {
		s.Builtin.EndQuiet(scope)
	}
	decision := hibernation.Decide(scope.Spec, s.record.Sleep, facts, scope.Now)
	decision.RecheckAt = plane.Earliest(decision.RecheckAt, facts.Quiet.NextSampleAt(hibernation.QuietPeriod(scope.Spec)), door.RecheckAt)
	return decision
}

// withQuiet adds what only the tenant can tell, if the decision depends on it.
func (s *pass) withQuiet(scope builtin.Scope, session session, facts hibernation.Facts) hibernation.Facts {
	isWaitingForQuiet := func() bool {
		mayIdle := scope.Spec.Spec.Hibernation.IdleSeconds > 0 && !facts.HasWorkers
		return facts.Work == "" && (mayIdle || s.record.Sleep.AwaitsQuiet())
	}
	if session.client == nil || !isWaitingForQuiet() {
		return facts
	}
	var err error
	if !facts.HasWorkers {
		facts.HasWorkers, err = session.client.HasNodes(session.ctx)
	}
	if err == nil && isWaitingForQuiet() {
		facts.Quiet, err = s.Builtin.MeasureQuiet(session.ctx, scope, facts.HasWorkers)
	}
	facts.Unknown = plane.VerdictOf(err)
	return facts
}
