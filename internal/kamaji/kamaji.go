// Package kamaji is the engine that has an installed Kamaji run each control plane, as a TenantControlPlane.
package kamaji

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/engine"
	"github.com/hangar-capi/hangar/internal/hosting"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/readiness"
)

// RemoteFinalizer is the one that Kamaji's provider puts on a control plane in another cluster. Hangar uses the same, so either can take over.
const RemoteFinalizer = "ecr.kamaji.clastix.io/finalizer"

// Engine implements engine.Engine.
type Engine struct {
	Host          kube.Host
	Kinds         *kube.Kinds
	SecretWatcher *kube.SecretWatcher
	Hosting       *hosting.Clusters
}

// Finalizer implements engine.Engine. A TenantControlPlane in this cluster goes by its owner reference.
func (e *Engine) Finalizer(id plane.Identity) string {
	if id.Hosting != nil || id.Record.Remote {
		return RemoteFinalizer
	}
	return ""
}

// Expose implements engine.Engine. Kamaji makes the Service and the pods from one object, so this starts both.
func (e *Engine) Expose(ctx context.Context, p *plane.Plane) (plane.Offer, plane.Verdict) {
	h, err := e.home(ctx, p.Identity)
	if err != nil {
		return plane.Offer{}, plane.VerdictOf(err)
	}
	seen, err := h.sync(ctx, p)
	if seen == nil {
		return plane.Offer{}, plane.VerdictOf(err)
	}

	offer := plane.Offer{APIPort: p.APIPort, Shared: p.Routed.IsSet()}
	offer.Endpoint = cmp.Or(p.Routed, plane.Endpoint{Host: cmp.Or(p.Spec.Network.ServiceAddress, seen.endpoint().Host), Port: p.APIPort})
	verdict := plane.Succeed(v1alpha2.ReasonAllocated, "TenantControlPlane %s is reached at %s.", h.key, offer.Endpoint)
	if !offer.Endpoint.IsSet() {
		verdict = h.awaits("an address")
	}
	return offer, plane.VerdictOr(err, verdict)
}

// awaits is the verdict on something that Kamaji has yet to do. One in another cluster is not watched.
func (h home) awaits(what string) plane.Verdict {
	verdict := plane.Wait(v1alpha2.ReasonWaitingForKamaji, "Waiting for Kamaji to give TenantControlPlane %s %s. If it does not, read Kamaji's log.", h.key, what)
	if h.isRemote {
		verdict.State = plane.Retrying
	}
	return verdict
}

// Run implements engine.Engine: it follows Kamaji's status, and keeps the two Secrets that Cluster API reads.
func (e *Engine) Run(ctx context.Context, p *plane.Plane, _ plane.Reach, _ *readiness.Attempts) engine.State {
	state, admins, ca := e.look(ctx, p.Identity)
	if !state.Certificates.IsDone() {
		return state
	}
	key := "admin.conf"
	if p.Spec.Network.AdvertiseAddress != "" {
		key = "admin.svc" // Kamaji has written the advertised address into the other
	}
	secret := func(name string, data map[string][]byte) *corev1.Secret {
		return &corev1.Secret{ObjectMeta: p.Meta(name), Type: clusterv1.ClusterSecretType, Data: data}
	}
	h := e.Host
	h.TakeOver = true // Kamaji's provider may have made them
	_, err := kube.Apply(ctx, h, secret(p.KubeconfigSecret(), map[string][]byte{"value": admins.Data[cmp.Or(p.KubeconfigKey, key)]}))
	if err == nil && (p.Hosting != nil || ca.Name != p.CASecret()) { // with one name, Kamaji's own Secret serves
		_, err = kube.Apply(ctx, h, secret(p.CASecret(), map[string][]byte{corev1.TLSCertKey: ca.Data["ca.crt"], corev1.TLSPrivateKeyKey: ca.Data["ca.key"]}))
	}
	if state.Certificates = plane.VerdictOr(err, state.Certificates); err != nil && !p.Record.Served {
		state.Admin = nil // no worker could be bootstrapped
	}
	return state
}

// Observe implements engine.Engine.
func (e *Engine) Observe(ctx context.Context, id plane.Identity) engine.State {
	state, _, _ := e.look(ctx, id)
	return state
}

func (e *Engine) look(ctx context.Context, id plane.Identity) (state engine.State, admins, ca *corev1.Secret) {
	unknown := func(err error) engine.State {
		cause := plane.VerdictOr(err, plane.Wait(v1alpha2.ReasonWaitingForKamaji, "There is no TenantControlPlane yet."))
		skipped := plane.Skip(cause.Reason, "%s", cause.Message)
		return engine.State{Certificates: skipped, DataStore: skipped, Workload: cause}
	}
	h, err := e.home(ctx, id)
	if err != nil {
		return unknown(err), nil, nil
	}
	object, err := h.read(ctx, id.Name, false)
	if object == nil {
		return unknown(err), nil, nil
	}
	seen, err := observe(object)
	if err != nil {
		return unknown(err), nil, nil
	}

	state = h.stateOf(seen, id)
	admins, adminErr := e.secret(ctx, h, id, seen.Status.Kubeconfig.Admin.SecretName)
	ca, caErr := e.secret(ctx, h, id, seen.Status.Certificates.CA.SecretName)
	if admins == nil || ca == nil {
		state.Certificates = plane.VerdictOr(cmp.Or(adminErr, caErr), h.awaits("its certificates"))
		return state, nil, nil
	}
	state.Certificates = plane.Succeed(v1alpha2.ReasonIssued, "Kamaji has issued the certificates and kubeconfigs.")
	if credential, err := pki.CredentialIn(admins.Data["super-admin.conf"]); err == nil {
		state.Admin = &credential
	}
	return state, admins, ca
}

func (h home) stateOf(seen *observed, id plane.Identity) engine.State {
	status, version := seen.Status.KubernetesResources.Deployment, seen.Status.KubernetesResources.Version
	pods := &plane.Pods{
		Wanted: seen.Spec.ControlPlane.Deployment.Replicas, Versions: map[string]int32{},
		Total: status.Replicas, Ready: status.ReadyReplicas, Available: status.AvailableReplicas, UpToDate: status.UpdatedReplicas,
		RollingOut: status.UpdatedReplicas < status.Replicas || seen.Status.ObservedGeneration < seen.Generation,
		Trouble:    h.awaits("its pods"),
	}
	for _, condition := range status.Conditions {
		if condition.Type == "Available" {
			pods.ReadySince = condition.LastTransitionTime.Time
		}
	}
	// Kamaji's version advances only when a rollout is complete, so it is the oldest that serves.
	if version.Version != "" && status.Replicas > 0 {
		pods.Versions[version.Version] = status.Replicas
	}
	state := engine.State{
		Pods: pods, Workload: plane.Succeed(v1alpha2.ReasonServing, ""), DataStore: h.awaits("its storage"), Unwatched: h.isRemote,
		Access:   plane.Identity{Namespace: h.key.Namespace, Name: h.key.Name, APIPort: cmp.Or(seen.Spec.NetworkProfile.Port, id.APIPort)}.ServiceEndpoint(),
		FromPods: plane.Skip(v1alpha2.ReasonUpToKamaji, "Kamaji's API servers write the backends of the kubernetes Service."),
	}
	if h.isRemote { // its Service is not reached from here
		state.Access = cmp.Or(id.Record.Endpoint, seen.endpoint())
	}
	if storage := seen.Status.Storage; storage.Setup.Schema != "" {
		state.DataStore = plane.Succeed(v1alpha2.ReasonClaimed, "Kamaji's DataStore %s keeps the data under %s.", storage.DataStoreName, storage.Setup.Schema)
	}
	return state
}

func (e *Engine) secret(ctx context.Context, h home, id plane.Identity, name string) (*corev1.Secret, error) {
	key := types.NamespacedName{Namespace: h.key.Namespace, Name: name}
	switch {
	case name == "":
		return nil, nil
	case h.isRemote:
		return kube.GetLive[corev1.Secret](ctx, h.Host, key)
	default:
		e.SecretWatcher.Watch(id.Key(id.Name), key)
		return e.SecretWatcher.Get(ctx, h.Host, id.Key(id.Name), key)
	}
}

// Release implements engine.Engine. Kamaji erases the data when its object goes.
func (e *Engine) Release(ctx context.Context, id plane.Identity) error {
	h, err := e.home(ctx, id)
	if err != nil {
		return err
	}
	return kube.WriteError(client.IgnoreNotFound(h.Client.Delete(ctx, h.blank())), h.blank())
}
