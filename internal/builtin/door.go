package builtin

import (
	"context"
	"time"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/doors"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/status"
	"github.com/hangar-capi/hangar/internal/waker"
	"github.com/hangar-capi/hangar/internal/workload"
)

// doorLife is that of the certificate with which the waker passes for an API server. Each pass gives it a new one.
const doorLife = time.Hour

// DoorInputs are the results that OpenDoor needs.
type DoorInputs struct {
	Sleep    plane.SleepRecord
	Keys     Keys
	Exposure plane.Exposure
	// Pods is nil if they could not be looked at.
	Pods *plane.Pods
}

// Door is the result of OpenDoor.
type Door struct {
	status.Door
	// LetsPodsStop is true if the record says sleep, and no pod has to stay until the waker can take its requests.
	LetsPodsStop bool
	// opening is nil unless the waker can take them.
	opening *doors.Opening
}

// IsCalled says whether a person has called in this sleep.
func (d Door) IsCalled() bool { return d.opening != nil && d.opening.IsCalled }

// OpenDoor has the waker ready for the cluster's requests from before its pods stop until one answers again. At other times it takes it off the path.
func (e *Engine) OpenDoor(ctx context.Context, scope Scope, in DoorInputs) Door {
	spec, door := scope.Spec, Door{LetsPodsStop: in.Sleep.IsAsleep()}
	if in.Pods == nil {
		return door
	}
	isOnPath := e.Doors.IsOnPath(ctx, spec.Identity)
	isWaking := isOnPath && !takeRequests(*in.Pods)
	isWanted := spec.Spec.Hibernation.WakeOnRequest && spec.Replicas > 0 && (in.Sleep.IsAsleep() || isWaking)
	if !isWanted {
		if isOnPath {
			door.Verdict = plane.VerdictOf(e.Doors.Close(ctx, spec.Identity))
		}
		return door
	}

	opening, err := e.askForDoor(ctx, spec, in)
	door.opening = opening
	door.Verdict = plane.VerdictOr(err, plane.Succeed(v1alpha2.ReasonServing, ""))
	door.RecheckAt = scope.Now.Add(doorLife / 3)
	if err != nil && in.Pods.Wanted > 0 {
		door.LetsPodsStop = false
	}
	return door
}

// LeadToDoor puts the waker on the path once the pods have been told to stop, in the seconds that they go on serving.
// It follows Deploy, which may have had to leave them running: beside them, the waker would refuse a share of the workers' requests.
func (e *Engine) LeadToDoor(ctx context.Context, scope Scope, door Door, pods *plane.Pods) Door {
	if door.opening == nil || pods == nil {
		return door
	}
	var err error
	switch isOnPath := e.Doors.IsOnPath(ctx, scope.Spec.Identity); {
	case pods.Wanted == 0, isOnPath && !takeRequests(*pods):
		err = e.Doors.Lead(ctx, door.opening)
	case isOnPath:
		err = e.Doors.Close(ctx, scope.Spec.Identity)
	}
	door.Verdict = plane.VerdictOr(err, door.Verdict)
	return door
}

// takeRequests says whether the Service leads to a pod that answers, and is to stay.
func takeRequests(pods plane.Pods) bool {
	return pods.Wanted > 0 && (pods.FirstPodAnswers || pods.Ready > 0 && !pods.RollingOut)
}

func (e *Engine) askForDoor(ctx context.Context, spec *plane.Plane, in DoorInputs) (*doors.Opening, error) {
	if !in.Keys.Verdict.IsDone() || !in.Exposure.IsComplete {
		return nil, plane.Wait(v1alpha2.ReasonEarlierStage, "The waker needs the keys, the Service and the endpoint.")
	}
	pair, err := pki.Leaf{Issuer: in.Keys.CA, User: waker.Command, Hosts: workload.ServingHosts(spec, in.Exposure)}.IssueFor(doorLife, time.Now())
	if err != nil {
		return nil, err
	}
	settings := waker.Settings{
		Certificate: pair.Cert, Key: pair.Key, ClientCA: in.Keys.CA.Bundle(), TokenKeys: in.Keys.TokenKey.Cert,
		HasOtherTokens: workload.TakesOthersTokens(spec), IgnoredUsers: spec.Spec.Hibernation.IgnoredUsers,
	}
	if in.Sleep.IsAsleep() {
		settings.SleepID = in.Sleep.Since.Format(time.RFC3339Nano)
	}
	return e.Doors.Open(ctx, spec.Identity, settings)
}
