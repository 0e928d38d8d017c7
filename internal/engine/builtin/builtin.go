// Package builtin is the engine that runs control planes itself.
package builtin

import (
	"cmp"
	"context"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/engine"
	"github.com/hangar-capi/hangar/internal/keyring"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/readiness"
	"github.com/hangar-capi/hangar/internal/tenant"
	"github.com/hangar-capi/hangar/internal/workload"
)

// Engine implements engine.Engine.
type Engine struct {
	Host    kube.Host
	Kinds   *kube.Kinds
	Keyring keyring.Keyring
	Stores  *catalog.Catalog
	// OwnImage is the manager's image, which holds trustd too.
	OwnImage string
	Now      func() time.Time
}

var _ engine.Keeper = (*Engine)(nil)

// Finalizer implements engine.Engine.
func (e *Engine) Finalizer(plane.Identity) string { return v1alpha2.Finalizer }

// Run implements engine.Engine. Keys and storage do not wait for the endpoint, so they are ready when it comes.
func (e *Engine) Run(ctx context.Context, p *plane.Plane, reach plane.Reach, attempts *readiness.Attempts) engine.State {
	state := e.Observe(ctx, p.Identity)
	keys, err := e.Keyring.Open(ctx, p, e.Now())
	if err != nil {
		state.Certificates = plane.Judge(err, plane.Verdict{})
		state.DataStore = plane.Skip(plane.ReasonEarlierStage, "The storage identity is kept with the keys.")
		return state
	}
	state.CA, state.NextCA, state.Storage = keys.CA.Pin(), keys.Next, keys.StorageID
	var talosToken string
	if bundle := keys.Talos; bundle != nil {
		talosToken, state.Talos = bundle.JoinToken, bundle.Record()
	}

	in := workload.Inputs{Reach: reach, OwnImage: e.OwnImage}
	err = attempts.Run(v1alpha2.DataStoreReadyCondition, "DataStore "+p.DataStore, func() (err error) {
		in.Storage, err = e.claim(ctx, p, keys, state.Pods == nil || state.Pods.Ready == 0)
		return err
	})
	state.DataStore = plane.Judge(err, plane.Succeed(plane.ReasonClaimed, "DataStore %s keeps the data under %s.", p.DataStore, in.Storage.Prefix))

	// Without the Service, its addresses and ports would drop out of the certificate and the add-ons.
	if !reach.Endpoint.IsSet() || reach.Offer.APIPort == 0 {
		state.Certificates = plane.Skip(plane.ReasonEarlierStage, "The certificates need the Service and the endpoint.")
		return state
	}
	if in.Files, err = e.issue(ctx, p, reach, keys, &state); err == nil {
		err = e.issueTalos(ctx, p, reach, keys.Talos)
	}
	state.Certificates = plane.Judge(err, plane.Succeed(plane.ReasonIssued, "The certificates and kubeconfigs are up to date."))

	if state.Certificates.IsDone() && state.DataStore.IsDone() {
		state.Expiry = slices.MinFunc([]time.Time{in.Files.Expiry(), in.Storage.Files.Expiry()}, time.Time.Compare)
		state.Workload = plane.Judge(cmp.Or(e.deploy(ctx, p, in, &state), e.Keyring.Retain(ctx, p.Identity)), plane.Succeed(plane.ReasonServing, ""))
	}
	// A full store explains a failed write, and the pods must keep running in it, so that objects can be deleted.
	if state.DataStore.State == plane.Done || state.DataStore.State == plane.Retrying {
		state.DataStore = e.Stores.WithSpace(ctx, p.DataStore, state.DataStore)
	}
	var backends []client.Object
	backends, state.FromPods = tenant.Backends(ctx, e.Host.Network, p, reach)
	state.Unwatched = tenant.DependsOnDNS(reach) || p.RunsTrustd() && plane.IsName(reach.Endpoint.Host)
	// The add-ons and the workers' configuration follow an upgrade, and never lead it.
	if pods := state.Pods; !p.Record.Served || pods != nil && len(pods.Versions) == 1 && pods.Versions[p.Version.Text] > 0 {
		state.Furnish = func(ctx context.Context, c *tenant.Client) error {
			contents, err := tenant.Render(p, reach, keys.CA.Bundle(), talosToken)
			if err != nil {
				return err
			}
			contents.Wanted = append(contents.Wanted, backends...)
			return c.Sync(ctx, contents)
		}
	}
	return state
}

func (e *Engine) deploy(ctx context.Context, p *plane.Plane, in workload.Inputs, state *engine.State) error {
	deployment, err := kube.Sync(ctx, e.Host, &appsv1.Deployment{ObjectMeta: p.Meta(p.Name)}, func(current *appsv1.Deployment) (*appsv1.Deployment, error) {
		return workload.Deployment(p, in, current)
	})
	if err != nil {
		return err
	}
	if state.Pods, err = e.pods(ctx, p.Identity, deployment); err != nil {
		return err
	}
	_, err = kube.Apply(ctx, e.Host, workload.Budget(p))
	return err
}

// Observe implements engine.Engine. What it cannot read, it leaves out.
func (e *Engine) Observe(ctx context.Context, id plane.Identity) (state engine.State) {
	state.Access = id.ServiceEndpoint()
	deployment, err := kube.Cached[appsv1.Deployment](ctx, e.Host, id.Key(id.Name))
	if err == nil {
		state.Pods, err = e.pods(ctx, id, deployment)
	}
	if err != nil {
		state.Workload = plane.Judge(err, plane.Verdict{})
	}
	if secret, err := kube.Cached[corev1.Secret](ctx, e.Host, id.Key(id.AdminSecret())); err == nil && secret != nil {
		state.Admin = superAdminIn(secret)
	}
	return state
}
