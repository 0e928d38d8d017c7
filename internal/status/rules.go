package status

import (
	"cmp"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

type spec = v1alpha2.KamajiControlPlaneSpec

// controlPlaneConditions names the one function that decides each condition of a control plane, in the order of its status.
// While a control plane is paused or being deleted there is no pass, and Paused or Deleting gives its status.
var controlPlaneConditions = []struct {
	condition string
	decide    func(spec, Results) value
}{
	{v1alpha2.EndpointAllocatedCondition, endpointAllocated},
	{v1alpha2.EndpointPublishedCondition, endpointPublished},
	{v1alpha2.CertificatesAvailableCondition, certificatesAvailable},
	{v1alpha2.DataStoreReadyCondition, dataStoreReady},
	{v1alpha2.APIServerReadyCondition, apiServerReady},
	{v1alpha2.WorkersCanJoinCondition, workersCanJoin},
	{v1alpha2.WithinQuotaCondition, withinQuota},
	{v1alpha2.RotatingCACondition, rotatingCA},
	{v1alpha2.RotatingKeysCondition, rotatingKeys},
	{v1alpha2.BackedUpCondition, backedUp},
	{v1alpha2.RestoredCondition, restored},
	{v1alpha2.HibernatingCondition, hibernating},
	{v1alpha2.RemediationGateOpenCondition, remediationGateOpen},
	{v1alpha2.RemediationHeldCondition, remediationHeld},
	{v1alpha2.EndpointReachableCondition, endpointReachable},
	{v1alpha2.ReachableFromPodsCondition, reachableFromPods},
	{v1alpha2.TunnelReadyCondition, tunnelReady},
	{clusterv1.AvailableCondition, available},
	{clusterv1.RollingOutCondition, rollingOut},
	{clusterv1.ScalingUpCondition, scalingUp},
	{clusterv1.ScalingDownCondition, scalingDown},
	{v1alpha2.RolloutPendingCondition, rolloutPending},
	{v1alpha2.StalledCondition, stalled},
	{v1alpha2.ReconcilingCondition, reconciling},
	{clusterv1.PausedCondition, func(spec, Results) value { return isFalse(clusterv1.NotPausedReason, "") }},
	{clusterv1.DeletingCondition, func(spec, Results) value { return isFalse(clusterv1.NotDeletingReason, "") }},
}

func endpointAllocated(_ spec, r Results) value { return trueIfDone(r.Expose) }

func endpointPublished(_ spec, r Results) value { return trueIfDone(r.Publish) }

func certificatesAvailable(_ spec, r Results) value {
	if r.Keys.IsUnmet() {
		return trueIfDone(r.Keys)
	}
	return trueIfDone(r.Issue.Verdict)
}

func dataStoreReady(_ spec, r Results) value { return trueIfDone(r.Claim) }

func apiServerReady(_ spec, r Results) value { return trueIfDone(r.Prove.APIServer) }

func workersCanJoin(_ spec, r Results) value { return trueIfDone(r.Prove.Join) }

func withinQuota(_ spec, r Results) value {
	if r.Record.Saved.Engine == v1alpha2.EngineKamaji {
		return absent
	}
	return trueIfDone(cmp.Or(r.Quota.Verdict, notYet("The DataStore has to answer first.")))
}

func rotatingCA(_ spec, r Results) value { return trueUntilDone(r.Record.Rotation) }

func rotatingKeys(_ spec, r Results) value {
	verdict := r.Record.KeyRotation
	if verdict.IsDone() && r.Record.Saved.Encryption == plane.OwnEncryption {
		verdict.Message = "The keys in your own --encryption-provider-config are yours to rotate."
	}
	return trueUntilDone(verdict)
}

func backedUp(_ spec, r Results) value {
	return trueIfDone(cmp.Or(r.Backups.Verdict, r.Resolve, notYet("")))
}

func restored(s spec, r Results) value {
	switch {
	case s.Restore == nil:
		return absent
	case r.Storage.Restore.State == plane.Retrying: // the store has not said whether the restore stands
		return trueIfDone(plane.Skip(r.Storage.Restore.Reason, "%s", r.Storage.Restore.Message))
	case r.Storage.Restore != plane.Verdict{}:
		return trueIfDone(r.Storage.Restore)
	default:
		return trueIfDone(cmp.Or(r.Storage.Verdict, notYet("The spec and the keys have to be in order first.")))
	}
}

func hibernating(s spec, r Results) value {
	sleep, verdict := r.Record.Saved.Sleep, r.Sleep.Verdict
	hasPods := r.Deploy.Pods == nil || r.Deploy.Pods.Wanted > 0
	isDecided := verdict.State != plane.Unknown && !r.Record.Verdict.IsUnmet()
	keepsPods := plane.Worst(r.Keys, r.Claim, r.Issue.Verdict, r.Deploy.Verdict)
	switch {
	case !s.Hibernation.IsSet() && !sleep.IsAsleep() && !sleep.IsByAnnotation():
		return absent
	case !isDecided:
		return unchanged
	case sleep.IsAsleep() && hasPods && r.Door.Verdict.IsUnmet():
		return trueIfDone(r.Door.Verdict)
	case sleep.IsAsleep() && hasPods && keepsPods.IsUnmet():
		return trueIfDone(plane.Wait(v1alpha2.ReasonEarlierStage, "It is to sleep, and its pods stay until Hangar could start them again. %s", keepsPods.Message))
	case sleep.IsAsleep() && hasPods:
		return unchanged // a later pass stops them
	case sleep.IsAsleep() && r.Door.Verdict.IsUnmet():
		return isTrue(verdict.Reason, "It sleeps, and no request can wake it now. "+r.Door.Verdict.Message)
	default:
		return trueIfDone(verdict)
	}
}

func remediationGateOpen(s spec, r Results) value {
	switch {
	case r.Record.Gate != nil:
		return trueIfDone(*r.Record.Gate)
	case s.RemediationGate == nil:
		return absent
	default:
		return unchanged
	}
}

func remediationHeld(_ spec, r Results) value {
	if r.Remediation.IsUnmet() {
		return trueUntilDone(r.Remediation)
	}
	return absent
}

func endpointReachable(_ spec, r Results) value {
	return trueIfDone(cmp.Or(r.Prove.Reachable, notYet("The API server has to answer first.")))
}

func reachableFromPods(_ spec, r Results) value {
	return trueIfDone(cmp.Or(r.FromPods.Verdict, notYet("This needs the endpoint.")))
}

func tunnelReady(s spec, r Results) value {
	if s.Addons.Konnectivity == nil {
		return absent
	}
	return trueIfDone(cmp.Or(r.Prove.Tunnel, notYet("The cluster has to serve first.")))
}

func available(_ spec, r Results) value {
	if r.Prove.IsAvailable() {
		return isTrue(clusterv1.AvailableReason, "The API server answers, and workers can join.")
	}
	cause, isFound := First(r.Required(), plane.Waiting, plane.Retrying, plane.Stalled)
	switch {
	case r.Prove.HasLostEndpoint:
		return trueIfDone(r.Prove.Reachable)
	case isFound && !r.isAsleep():
		return trueIfDone(cause)
	case r.Prove.APIServer.IsDone():
		return trueIfDone(r.Prove.Join)
	default:
		return trueIfDone(r.Prove.APIServer)
	}
}

func rollingOut(_ spec, r Results) value {
	switch pods := r.Deploy.Pods; {
	case pods == nil:
		return unchanged
	case pods.UpToDate < pods.Total:
		return isTrue(clusterv1.RollingOutReason, "")
	default:
		return isFalse(clusterv1.NotRollingOutReason, "")
	}
}

func scalingUp(_ spec, r Results) value {
	switch pods := r.Deploy.Pods; {
	case pods == nil:
		return unchanged
	case pods.Total < pods.Wanted:
		return isTrue(clusterv1.ScalingUpReason, "")
	default:
		return isFalse(clusterv1.NotScalingUpReason, "")
	}
}

func scalingDown(_ spec, r Results) value {
	switch pods := r.Deploy.Pods; {
	case pods == nil:
		return unchanged
	case pods.UpToDate > pods.Wanted:
		return isTrue(clusterv1.ScalingDownReason, r.Scale.Why.Message)
	default:
		return isFalse(clusterv1.NotScalingDownReason, "")
	}
}

func rolloutPending(_ spec, r Results) value { return trueUntilDone(r.Deploy.RolloutPending) }

func stalled(_ spec, r Results) value { return stalledBy(r.Required()) }

func reconciling(_ spec, r Results) value {
	awaited, _ := r.Awaited()
	return reconcilingFor(r.Required(), awaited)
}

func notYet(message string) plane.Verdict {
	return plane.Skip(v1alpha2.ReasonEarlierStage, "%s", message)
}
