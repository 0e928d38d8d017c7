package controlplane

import (
	"context"
	"slices"

	"github.com/hangar-capi/hangar/internal/engine"
	"github.com/hangar-capi/hangar/internal/gate"
	"github.com/hangar-capi/hangar/internal/plane"
)

// holdUpgrade says why the cluster must stay at the version that has run, if it must.
func (s *pass) holdUpgrade(ctx context.Context, p *plane.Plane) error {
	if plane.CompareVersions(p.Version.Text, p.Record.Ran) <= 0 || p.Record.Ran == "" {
		return nil
	}
	machines, err := gate.MachinesOf(ctx, s.Host, p.Key(p.Cluster))
	if err != nil {
		return err
	}
	workers := map[string]string{}
	for _, machine := range machines {
		workers[machine.Name] = machine.Spec.Version
	}
	return p.Version.Outruns(p.Record.Ran, workers)
}

// rotationFacts looks at what the present stage of a CA rotation waits for.
func (s *pass) rotationFacts(ctx context.Context, state engine.State, furnished bool, tunnel plane.Verdict) plane.RotationFacts {
	rotation, pods := s.id.Record.Rotation, state.Pods
	facts := plane.RotationFacts{Next: state.NextCA}
	machines, err := gate.MachinesOf(ctx, s.Host, s.id.Key(s.id.Cluster))
	hasRolledOut := state.Workload.IsDone() && state.Rollout.Pending.IsDone() && !pods.RollingOut && pods.Leaving == 0 && pods.Available >= pods.Wanted
	facts.Spread = err == nil && furnished && hasRolledOut
	for _, machine := range machines {
		if !machine.CreationTimestamp.After(rotation.Signing) {
			facts.OldMachines = append(facts.OldMachines, machine.Name)
		}
	}
	slices.Sort(facts.OldMachines)
	if tunnel.State == plane.Retrying {
		facts.Tunnel = tunnel
	}
	return facts
}
