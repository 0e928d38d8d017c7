// Package engine is the seam between a control plane and whatever runs it. Publishing and readiness stay outside.
package engine

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/readiness"
	"github.com/hangar-capi/hangar/internal/tenant"
)

// An Engine runs control planes.
type Engine interface {
	// Check refuses what the engine cannot serve.
	Check(p *plane.Plane) field.ErrorList
	// Finalizer is what holds a deleted control plane until Release has run. It is empty if nothing needs releasing.
	Finalizer(id plane.Identity) string
	// Expose asks for an address, and reports it.
	Expose(ctx context.Context, p *plane.Plane) (plane.Offer, plane.Verdict)
	// Run does all that it can so far. The endpoint may still be unset.
	Run(ctx context.Context, p *plane.Plane, reach plane.Reach, attempts *readiness.Attempts) State
	// Observe looks without changing anything, for a control plane whose spec cannot be acted on.
	Observe(ctx context.Context, id plane.Identity) State
	// Release erases the control plane's data.
	Release(ctx context.Context, id plane.Identity) error
}

// A Keeper is an Engine that holds the keys and the data itself.
type Keeper interface {
	// Prepare makes the keys that must exist before the InfraCluster is given the endpoint.
	Prepare(ctx context.Context, p *plane.Plane) error
	// Movable says whether a move would find the data, which is in those stores.
	Movable(ctx context.Context, id plane.Identity, stores []string) bool
	// Leave keeps the data of a deleted control plane for as long as its Cluster lives.
	Leave(ctx context.Context, id plane.Identity) error
}

// State is how a control plane stands.
type State struct {
	Certificates, DataStore plane.Verdict
	// Workload is the outcome of applying the pods' Deployment. It is Unknown if that was not tried.
	Workload plane.Verdict
	// Transfer is that of a migration or a restore. It is Unknown if there is none.
	Transfer plane.Verdict
	// Placement is nil if it is not known.
	Placement *plane.Placement
	// Pods is nil if they could not be looked at.
	Pods    *plane.Pods
	Rollout plane.Rollout

	// CA, Storage and Talos identify the keys in use, for the record.
	CA, Storage string
	// NextCA is the pin of the CA that a rotation is bringing in.
	NextCA string
	// Expiry is zero if it is not known.
	Expiry time.Time
	Talos  plane.TalosRecord
	// Access is where Hangar itself reaches the API server.
	Access plane.Endpoint
	// Admin may do anything in the tenant. It is nil until it has been issued.
	Admin *pki.Credential
	// Furnish, if set, is to be called once the API server answers. Workers cannot join until it has succeeded.
	Furnish func(ctx context.Context, c *tenant.Client) error

	// FromPods says whether the tenant's pods have a way to the API server.
	FromPods plane.Verdict
	// Unwatched is true if the state can change with no event, as with DNS or another cluster.
	Unwatched bool
}
