// Package builtin is the engine that runs control planes itself.
package builtin

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/backup"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/engine"
	"github.com/hangar-capi/hangar/internal/hosting"
	"github.com/hangar-capi/hangar/internal/keyring"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/readiness"
	"github.com/hangar-capi/hangar/internal/rollout"
	"github.com/hangar-capi/hangar/internal/tenant"
	"github.com/hangar-capi/hangar/internal/workload"
)

// Engine implements engine.Engine.
type Engine struct {
	Host    kube.Host
	Hosting *hosting.Clusters
	Kinds   *kube.Kinds
	Keyring keyring.Keyring
	Stores  *catalog.Catalog
	Mover   *backup.Mover
	// Rollouts paces the rollouts that no spec asked for.
	Rollouts *rollout.Queue
	// OwnImage is the manager's image, which holds trustd too.
	OwnImage string
	Now      func() time.Time

	// proven is a digest of the login that each control plane was last shown to have.
	proven sync.Map
}

var _ engine.Keeper = (*Engine)(nil)

// A run is one pass over one control plane.
type run struct {
	*Engine
	p *plane.Plane
	// host is the cluster of the pods, and hosted is the control plane under the names that it has there.
	host   kube.Host
	hosted *plane.Plane
	// now is read once, so that all certificates that are due are renewed in one rollout.
	now   time.Time
	keys  keyring.Keys
	state engine.State
}

// Finalizer implements engine.Engine.
func (e *Engine) Finalizer(plane.Identity) string { return v1alpha2.Finalizer }

func (e *Engine) hostOf(ctx context.Context, id plane.Identity) (kube.Host, error) {
	if id.Record.Remote {
		return e.Hosting.Open(ctx, id)
	}
	return e.Host, nil
}

// Run implements engine.Engine. Keys and storage do not wait for the endpoint, so they are ready when it comes.
func (e *Engine) Run(ctx context.Context, p *plane.Plane, reach plane.Reach, attempts *readiness.Attempts) engine.State {
	r := &run{Engine: e, p: p, hosted: p.Hosted(), now: e.Now(), state: e.Observe(ctx, p.Identity)}
	state := &r.state
	if err := r.openKeys(ctx); err != nil {
		state.Certificates = plane.VerdictOf(err)
		state.DataStore = plane.Skip(v1alpha2.ReasonEarlierStage, "The storage identity is kept with the keys.")
		return *state
	}
	in := workload.Inputs{Reach: reach, OwnImage: e.OwnImage, Storage: r.store(ctx, attempts)}
	in.Placement = r.keys.Placement

	// Without the Service, its addresses and ports would drop out of the certificate and the add-ons.
	if !reach.Endpoint.IsSet() || reach.Offer.APIPort == 0 {
		state.Certificates = plane.Skip(v1alpha2.ReasonEarlierStage, "The certificates need the Service and the endpoint.")
		return *state
	}
	var err error
	if in.Files, err = r.issue(ctx, reach); err == nil {
		err = r.issueTalos(ctx, reach)
	}
	state.Certificates = plane.VerdictOr(err, plane.Succeed(v1alpha2.ReasonIssued, "The certificates and kubeconfigs are up to date."))
	if state.Certificates.IsDone() && state.DataStore.IsDone() {
		state.Expiry = slices.MinFunc([]time.Time{in.Files.Expiry(), cmp.Or(in.Storage.Files.Expiry(), in.Files.Expiry())}, time.Time.Compare)
		state.Workload = plane.VerdictOr(cmp.Or(r.deploy(ctx, in), e.Keyring.Retain(ctx, p.Identity)), plane.Succeed(v1alpha2.ReasonServing, ""))
	}
	// A full store explains a failed write, and the pods must keep running in it, so that objects can be deleted.
	if state.DataStore.State == plane.Done || state.DataStore.State == plane.Retrying {
		state.DataStore = e.Stores.WithSpace(ctx, r.keys.Placement.Store, state.DataStore)
	}
	r.furnish(ctx, reach)
	return *state
}

func (r *run) openKeys(ctx context.Context) (err error) {
	if r.host, err = r.hostOf(ctx, r.p.Identity); err != nil {
		return err
	}
	if err := r.Mover.Seed(ctx, r.p); err != nil {
		r.state.Transfer = plane.VerdictOf(err)
		return err
	}
	if r.keys, err = r.Keyring.Open(ctx, r.p, r.now); err != nil {
		return err
	}
	r.state.CA, r.state.NextCA, r.state.Storage = r.keys.CA.Pin(), r.keys.Next, r.keys.StorageID
	if r.keys.Talos != nil {
		r.state.Talos = r.keys.Talos.Record()
	}
	return nil
}

// furnish says what the tenant is to be given once it answers.
func (r *run) furnish(ctx context.Context, reach plane.Reach) {
	p, state := r.p, &r.state
	var talosToken string
	if r.keys.Talos != nil {
		talosToken = r.keys.Talos.JoinToken
	}
	var backends []client.Object
	backends, state.FromPods = tenant.Backends(ctx, r.Host.Network, p, reach)
	state.Unwatched = state.Unwatched || tenant.DependsOnDNS(reach) || p.RunsTrustd() && plane.IsName(reach.Endpoint.Host)
	// The add-ons and the workers' configuration follow an upgrade, and never lead it.
	if pods := state.Pods; !p.Record.Served || pods != nil && len(pods.Versions) == 1 && pods.Versions[p.Version.Text] > 0 {
		state.Furnish = func(ctx context.Context, c *tenant.Client) error {
			contents, err := tenant.Render(p, reach, r.keys.CA.Bundle(), talosToken)
			if err != nil {
				return err
			}
			contents.Wanted = append(contents.Wanted, backends...)
			contents.HoldsPods = !state.Rollout.IsThrough
			return c.Sync(ctx, contents)
		}
	}
}

// Observe implements engine.Engine. What it cannot read, it leaves out.
func (e *Engine) Observe(ctx context.Context, id plane.Identity) (state engine.State) {
	if state.Access = id.ServiceEndpoint(); id.Record.Remote { // that cluster's Services are not reached from here
		state.Access, state.Unwatched = id.Record.Endpoint, true
	}
	host, err := e.hostOf(ctx, id)
	if hosted := id.Hosted(); err == nil {
		var deployment *appsv1.Deployment
		if deployment, err = kube.GetCached[appsv1.Deployment](ctx, host, hosted.Key(hosted.Name)); err == nil {
			state.Pods, err = podsOf(ctx, host, hosted, deployment)
		}
		if err == nil && deployment != nil {
			state.Rollout.Failure = e.followTurn(id, deployment, *state.Pods)
		}
	}
	if err != nil {
		state.Workload = plane.VerdictOf(err)
	}
	if secret, err := kube.GetCached[corev1.Secret](ctx, e.Host, id.Key(id.AdminSecret())); err == nil && secret != nil {
		state.Admin = superAdminIn(secret)
	}
	return state
}
