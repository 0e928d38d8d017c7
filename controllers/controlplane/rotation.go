package controlplane

import (
	"context"
	"time"

	"github.com/hangar-capi/hangar/internal/builtin"
	"github.com/hangar-capi/hangar/internal/gate"
	"github.com/hangar-capi/hangar/internal/lifecycle"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/status"
)

// This file gathers what the present stage of each rotation waits for. plane.Rotation decides.

// stageWork has the verdicts of the steps that do a stage's work.
type stageWork struct {
	// isRolledOut is true once every pod has the stage, and isSynced once the tenant's own objects have.
	isRolledOut, isSynced bool
	// holdup is what keeps the pods from it, if anything does but time.
	holdup plane.Verdict

	retired, rewritten, retained, synced, trusted, tunnel plane.Verdict
}

// tunnelObstacle is unmet while the API server should reach a kubelet, and does not.
func (w stageWork) tunnelObstacle() plane.Verdict {
	if w.tunnel.State != plane.Retrying {
		return plane.Verdict{}
	}
	return plane.Retry(w.tunnel.Reason, "Waiting for the API server to reach a kubelet again. %s", w.tunnel.Message)
}

func firstUnmet(verdicts ...plane.Verdict) plane.Verdict {
	unmet, _ := status.First(verdicts, plane.Waiting, plane.Retrying, plane.Stalled)
	return unmet
}

func (s *pass) caRotationFacts(session session, keys builtin.Keys, work stageWork) plane.RotationFacts {
	if !work.isRolledOut || !work.isSynced {
		return plane.RotationFacts{Obstacle: firstUnmet(work.holdup, work.synced)}
	}
	facts := plane.RotationFacts{IsRolledOut: true, Next: keys.NextCA, Obstacle: firstUnmet(work.retained, work.trusted)}
	stage := s.record.Rotation.Stage
	if stage.ReplacesWorkers() {
		var err error
		facts.OldWorkers, err = s.workersNotAfter(session, s.record.Rotation.Since)
		facts.Obstacle = firstUnmet(plane.VerdictOf(err), facts.Obstacle)
	}
	if stage != plane.TrustingBoth {
		facts.Obstacle = firstUnmet(facts.Obstacle, work.tunnelObstacle())
	}
	return facts
}

// workersNotAfter asks the tenant too, if that has answered, since a Node may have no Machine, and a move makes every Machine anew.
func (s *pass) workersNotAfter(session session, moment time.Time) ([]string, error) {
	machines, err := gate.MachinesOf(session.ctx, s.Host, s.id.Key(s.id.Cluster))
	var nodes []string
	if err == nil && session.client != nil {
		nodes, err = session.client.NodesNotAfter(session.ctx, moment)
	}
	return lifecycle.WorkersNotAfter(machines, nodes, moment), err
}

func (s *pass) keyRotationFacts(ctx context.Context, scope builtin.Scope, keys builtin.Keys, work stageWork) plane.RotationFacts {
	stage := s.record.KeyRotation.Stage
	if stage == "" || !work.isRolledOut {
		return plane.RotationFacts{Obstacle: work.holdup}
	}
	published := s.Builtin.AwaitPublishedKey(ctx, scope, s.record, keys)
	facts := plane.RotationFacts{
		IsRolledOut: true, Next: keys.Unfinished.Next, Grace: scope.Spec.TokenGrace,
		Obstacle: firstUnmet(work.retained, work.retired, work.rewritten, published),
	}
	// Only the end waits for what lies in the tenant, so that no webhook there, and no fault of the tunnel, keeps a leaked key alive.
	if stage == plane.DroppingOld {
		facts.Obstacle = firstUnmet(facts.Obstacle, work.synced, work.trusted, work.tunnelObstacle())
	}
	return facts
}
