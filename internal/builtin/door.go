package builtin

import (
	"context"
	"time"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/status"
	"github.com/hangar-capi/hangar/internal/waker"
	"github.com/hangar-capi/hangar/internal/workload"
)

// doorLife is that of the certificate with which the waker passes for an API server. Each pass gives it a new one.
const doorLife = time.Hour

// DoorInputs are the results that KeepDoor needs.
type DoorInputs struct {
	Sleep    plane.SleepRecord
	Keys     Keys
	Exposure plane.Exposure
	// Pods is nil if they could not be looked at.
	Pods *plane.Pods
}

// Door is the result of KeepDoor.
type Door struct {
	status.Door
	// LetsPodsStop is true if the record says sleep, and no pod has to stay until the waker can take its requests.
	LetsPodsStop bool
	// IsCalled is true if a person has called in this sleep.
	IsCalled bool
}

// KeepDoor has the waker on the cluster's path from before its pods stop until one answers again, and at no other time.
func (e *Engine) KeepDoor(ctx context.Context, scope Scope, in DoorInputs) Door {
	spec, door := scope.Spec, Door{LetsPodsStop: in.Sleep.IsAsleep()}
	if in.Pods == nil {
		return door
	}
	isOpen := e.Doors.IsOpen(ctx, spec.Identity)
	answers := in.Pods.Wanted > 0 && (in.Pods.ServesEarly || in.Pods.Ready > 0 && !in.Pods.RollingOut)
	isWaking := isOpen && !answers
	isWanted := spec.Spec.Hibernation.WakeOnRequest && spec.Replicas > 0 && (in.Sleep.IsAsleep() || isWaking)
	if !isWanted {
		if isOpen {
			door.Verdict = plane.VerdictOf(e.Doors.Close(ctx, spec.Identity))
		}
		return door
	}

	door.IsCalled, door.Verdict = e.openDoor(ctx, spec, in)
	door.RecheckAt = scope.Now.Add(doorLife / 3)
	if !door.Verdict.IsDone() && in.Pods.Wanted > 0 {
		door.LetsPodsStop = false
	}
	return door
}

func (e *Engine) openDoor(ctx context.Context, spec *plane.Plane, in DoorInputs) (isCalled bool, _ plane.Verdict) {
	if !in.Keys.Verdict.IsDone() || !in.Exposure.IsComplete {
		return false, plane.Wait(v1alpha2.ReasonEarlierStage, "The waker needs the keys, the Service and the endpoint.")
	}
	pair, err := pki.Leaf{Issuer: in.Keys.CA, User: waker.Command, Hosts: workload.ServingHosts(spec, in.Exposure)}.IssueFor(doorLife, time.Now())
	if err != nil {
		return false, plane.VerdictOf(err)
	}
	settings := waker.Settings{
		Certificate: pair.Cert, Key: pair.Key, ClientCA: in.Keys.CA.Bundle(), TokenKeys: in.Keys.TokenKey.Cert,
		HasOtherTokens: workload.TakesOthersTokens(spec), IgnoredUsers: spec.Spec.Hibernation.IgnoredUsers,
	}
	if in.Sleep.IsAsleep() {
		settings.SleepID = in.Sleep.Since.Format(time.RFC3339Nano)
	}
	isCalled, err = e.Doors.Open(ctx, spec.Identity, settings)
	return isCalled, plane.VerdictOr(err, plane.Succeed(v1alpha2.ReasonServing, ""))
}
