package controlplane

import (
	"context"
	"time"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/gate"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/readiness"
	"github.com/hangar-capi/hangar/internal/scale"
	"github.com/hangar-capi/hangar/internal/status"
	"github.com/hangar-capi/hangar/internal/tenant"
)

const (
	// tenantTimeout bounds all of a pass's requests to its tenant together.
	tenantTimeout = 20 * time.Second
	// An endpoint that nothing waits for gets less time to answer, since the rest of the pass waits for that.
	requiredTimeout, optionalTimeout = 5 * time.Second, 2 * time.Second
)

// A session is one pass's connection to its tenant, through the in-cluster Service. It is the result of connect.
type session struct {
	// ctx ends when the tenant has had its time.
	ctx    context.Context
	cancel context.CancelFunc
	// client is nil unless the API server has answered.
	client    *tenant.Client
	apiServer plane.Verdict
	attempts  readiness.Attempts
}

func (s session) close() {
	s.cancel()
	if s.client != nil {
		s.client.Close()
	}
}

// connect asks the API server whether it is ready, if a pod can be expected to answer.
func (s *pass) connect(ctx context.Context, access readiness.Access, workload status.Workload, replicas scale.Replicas, attempts readiness.Attempts) session {
	opened := session{attempts: attempts}
	opened.ctx, opened.cancel = context.WithTimeout(ctx, tenantTimeout)
	if why, isPointless := readiness.WhyNotAsk(access, workload, replicas); isPointless {
		opened.apiServer = why
		return opened
	}
	s.turn.Yield()
	c, err := tenant.Connect(s.Host.Network, access.Endpoint, *access.Admin)
	if err != nil {
		opened.apiServer = plane.VerdictOf(err)
		return opened
	}

	opened.attempts = attempts.WithPodsReadySince(workload.Pods.ReadySince)
	check := readiness.Check{Condition: v1alpha2.APIServerReadyCondition, Address: c.Endpoint.String()}
	err = opened.attempts.GivenUp(check)
	if err == nil {
		err = readiness.APIServer(opened.ctx, c)
		opened.attempts, err = opened.attempts.Count(check, err, s.Now())
	}
	opened.apiServer = plane.VerdictOr(err, plane.Succeed(v1alpha2.ReasonAnswering, "The API server answers at %s.", c.Endpoint))
	if err != nil {
		c.Close()
		return opened
	}
	opened.client = c
	return opened
}

// prove makes a real request for each further claim of readiness. synced is the verdict on the tenant's objects, if Hangar writes those.
func (s *pass) prove(session session, isOnCluster bool, synced plane.Verdict) status.Proof {
	ctx, c, attempts := session.ctx, session.client, session.attempts
	hasServed, isRequired := s.record.Served, s.id.Policy.RequireEndpoint
	proof := status.Proof{APIServer: session.apiServer, IsEndpointRequired: isRequired}
	if c != nil && isRequired {
		attempts, proof.Reachable = s.proveRequiredEndpoint(ctx, c, attempts)
	}
	whyNot, mustWait := readiness.WhyNotJoin(readiness.JoinFacts{
		HasAnswered: c != nil, HasServed: hasServed, IsOnCluster: isOnCluster, IsEndpointMissing: isRequired && !proof.Reachable.IsDone(),
	})
	if mustWait {
		proof.Join = whyNot
	} else {
		attempts, proof.Join = s.proveJoin(ctx, c, attempts, synced)
	}
	proof.Attempts = attempts.Status(s.kcp.Generation)

	// The rest matters only once workers may exist.
	mayHaveWorkers := hasServed || proof.Join.IsDone()
	if c == nil || !mayHaveWorkers {
		return proof
	}
	if wanted := s.kcp.Spec.RemediationGate; wanted != nil && s.record.Gate.Opened.IsZero() {
		proof.GatePods = gate.Look(ctx, c, wanted.Pods)
	}
	if !isRequired {
		proof.Reachable = s.proveOptionalEndpoint(ctx, c)
	}
	proof.HasLostEndpoint = hasServed && proof.Reachable.IsUnmet() && (isRequired || s.followsEndpoint())
	if hasServed && s.kcp.Spec.Addons.Konnectivity != nil {
		proof.Tunnel = readiness.Tunnel(ctx, c)
	}
	return proof
}

// proveJoin tries what a joining worker would.
func (s *pass) proveJoin(ctx context.Context, c *tenant.Client, attempts readiness.Attempts, synced plane.Verdict) (readiness.Attempts, plane.Verdict) {
	check := readiness.Check{Condition: v1alpha2.WorkersCanJoinCondition, Address: c.Endpoint.String()}
	if err := attempts.GivenUp(check); err != nil {
		return attempts, plane.VerdictOf(err)
	}
	var err error
	switch {
	case s.record.Served:
		// What joining needs was there before. A tenant's webhook that refuses an add-on does not take that away.
		err = readiness.LaterJoin(ctx, c)
	case synced.IsUnmet():
		err = synced
	default:
		err = readiness.FirstJoin(ctx, c, s.Now())
	}
	attempts, err = attempts.Count(check, err, s.Now())
	return attempts, plane.VerdictOr(err, plane.Succeed(v1alpha2.ReasonJoinProven, "A worker can find the cluster and read its configuration."))
}

var noEndpoint = plane.Skip(v1alpha2.ReasonEarlierStage, "There is no endpoint.")

func answersAt(endpoint plane.Endpoint) plane.Verdict {
	return plane.Succeed(v1alpha2.ReasonAnswering, "%s answers as this cluster.", endpoint)
}

// proveRequiredEndpoint asks the published endpoint, and counts the attempt.
func (s *pass) proveRequiredEndpoint(ctx context.Context, c *tenant.Client, attempts readiness.Attempts) (readiness.Attempts, plane.Verdict) {
	endpoint := s.record.Endpoint
	if !endpoint.IsSet() {
		return attempts, noEndpoint
	}
	check := readiness.Check{Condition: v1alpha2.EndpointReachableCondition, Address: endpoint.String()}
	err := attempts.GivenUp(check)
	if err == nil {
		err = readiness.Endpoint(ctx, c, endpoint, requiredTimeout)
		attempts, err = attempts.Count(check, err, s.Now())
	}
	return attempts, plane.VerdictOr(err, answersAt(endpoint))
}

// proveOptionalEndpoint asks it, and counts nothing: workers may well reach an address that the manager cannot.
func (s *pass) proveOptionalEndpoint(ctx context.Context, c *tenant.Client) plane.Verdict {
	endpoint := s.record.Endpoint
	if !endpoint.IsSet() {
		return noEndpoint
	}
	err := readiness.Endpoint(ctx, c, endpoint, optionalTimeout)
	if err != nil && s.followsEndpoint() { // one lost packet must not make the cluster unavailable
		err = readiness.Endpoint(ctx, c, endpoint, requiredTimeout)
	}
	return plane.VerdictOr(err, answersAt(endpoint))
}

// followsEndpoint says whether Available depends on the endpoint, which it does once that has answered this manager.
func (s *pass) followsEndpoint() bool {
	return s.id.Policy.FollowsEndpoint && s.record.Reached == s.reachedNote()
}

// reachedNote is the record's note of an endpoint that has answered. A move gives another UID, since the new manager may never reach it.
func (s *pass) reachedNote() string {
	return kube.Digest([]byte(s.id.UID), []byte(s.record.Endpoint.String()))
}
