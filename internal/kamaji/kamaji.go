// Package kamaji has the steps with which an installed Kamaji runs a control plane, as a TenantControlPlane.
package kamaji

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/hosting"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/lifecycle"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/readiness"
	"github.com/hangar-capi/hangar/internal/status"
)

// RemoteFinalizer is the one that Kamaji's provider puts on a control plane in another cluster. Hangar uses the same, so either can take over.
const RemoteFinalizer = "ecr.kamaji.clastix.io/finalizer"

// An Engine has what the steps need. reconcileKamaji, in the controller, orders them.
type Engine struct {
	Host          kube.Host
	Kinds         *kube.Kinds
	SecretWatcher *kube.SecretWatcher
	Hosting       *hosting.Clusters
}

// Apply writes the TenantControlPlane, from which Kamaji makes both the Service and the pods, and reads the address.
func (e *Engine) Apply(ctx context.Context, p *plane.Plane, record plane.Record) (plane.Offer, plane.Verdict) {
	h, err := e.home(ctx, p.Identity, record)
	if err != nil {
		return plane.Offer{}, plane.VerdictOf(err)
	}
	seen, err := h.sync(ctx, p, record)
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

// FromPods is the verdict of ReachableFromPods, which Hangar has no part in here.
var FromPods = plane.Skip(v1alpha2.ReasonUpToKamaji, "Kamaji's API servers write the backends of the kubernetes Service.")

// Observation is what Kamaji's status and Secrets say.
type Observation struct {
	status.Workload
	Access                  readiness.Access
	Certificates, DataStore plane.Verdict

	// admins and ca are nil unless Certificates is Done.
	admins, ca *corev1.Secret
}

// Observe reads the TenantControlPlane and its Secrets, and changes nothing.
func (e *Engine) Observe(ctx context.Context, id plane.Identity, record plane.Record) Observation {
	h, err := e.home(ctx, id, record)
	if err != nil {
		return unobserved(err)
	}
	object, err := h.read(ctx, id.Name, false)
	if object == nil {
		return unobserved(err)
	}
	seen, err := observe(object)
	if err != nil {
		return unobserved(err)
	}

	result := Observation{DataStore: h.awaits("its storage")}
	result.Verdict = plane.Succeed(v1alpha2.ReasonServing, "")
	result.Pods = h.podsOf(seen)
	result.Access.Endpoint = plane.Identity{Namespace: h.key.Namespace, Name: h.key.Name, APIPort: cmp.Or(seen.Spec.NetworkProfile.Port, id.APIPort)}.ServiceEndpoint()
	if h.isRemote { // its Service is not reached from here
		result.Access.Endpoint = cmp.Or(record.Endpoint, seen.endpoint())
	}
	if stored := seen.Status.Storage; stored.Setup.Schema != "" {
		result.DataStore = plane.Succeed(v1alpha2.ReasonClaimed, "Kamaji's DataStore %s keeps the data under %s.", stored.DataStoreName, stored.Setup.Schema)
	}

	admins, adminErr := e.secret(ctx, h, id, seen.Status.Kubeconfig.Admin.SecretName)
	ca, caErr := e.secret(ctx, h, id, seen.Status.Certificates.CA.SecretName)
	if admins == nil || ca == nil {
		result.Certificates = plane.VerdictOr(errors.Join(adminErr, caErr), h.awaits("its certificates"))
		return result
	}
	result.Certificates = plane.Succeed(v1alpha2.ReasonIssued, "Kamaji has issued the certificates and kubeconfigs.")
	result.admins, result.ca = admins, ca
	if credential, err := pki.CredentialIn(admins.Data["super-admin.conf"]); err == nil {
		result.Access.Admin = &credential
	}
	return result
}

// unobserved is the observation of a TenantControlPlane that does not exist, or could not be read.
func unobserved(err error) Observation {
	cause := plane.VerdictOr(err, plane.Wait(v1alpha2.ReasonWaitingForKamaji, "There is no TenantControlPlane yet."))
	skipped := plane.Skip(cause.Reason, "%s", cause.Message)
	return Observation{Workload: status.Workload{Verdict: cause}, Certificates: skipped, DataStore: skipped}
}

func (h home) podsOf(seen *observed) *plane.Pods {
	counts, version := seen.Status.KubernetesResources.Deployment, seen.Status.KubernetesResources.Version.Version
	pods := &plane.Pods{
		Version:    seen.Spec.Kubernetes.Version,
		Wanted:     seen.Spec.ControlPlane.Deployment.Replicas,
		Total:      counts.Replicas,
		Ready:      counts.ReadyReplicas,
		Available:  counts.AvailableReplicas,
		UpToDate:   counts.UpdatedReplicas,
		RollingOut: counts.UpdatedReplicas < counts.Replicas || seen.Status.ObservedGeneration < seen.Generation,
		Versions:   map[string]int32{},
		Trouble:    h.awaits("its pods"),
	}
	for _, condition := range counts.Conditions {
		if condition.Type == "Available" {
			pods.ReadySince = condition.LastTransitionTime.Time
		}
	}
	// Kamaji's version advances only when a rollout is complete, so it is the oldest that serves.
	if version != "" && counts.Replicas > 0 {
		pods.Versions[version] = counts.Replicas
	}
	return pods
}

// CopySecrets keeps the two Secrets that Cluster API reads, as copies of Kamaji's. It returns the verdict on the certificates,
// and the access to prove readiness with. Before the cluster has served, that has no credential until the copies exist, since no worker could be bootstrapped.
func (e *Engine) CopySecrets(ctx context.Context, p *plane.Plane, record plane.Record, seen Observation) (plane.Verdict, readiness.Access) {
	if !seen.Certificates.IsDone() {
		return seen.Certificates, seen.Access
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
	_, err := kube.Apply(ctx, h, secret(p.KubeconfigSecret(), map[string][]byte{"value": seen.admins.Data[cmp.Or(p.KubeconfigKey, key)]}))
	isKamajisOwn := p.Hosting == nil && seen.ca.Name == p.CASecret()
	if err == nil && !isKamajisOwn {
		_, err = kube.Apply(ctx, h, secret(p.CASecret(), map[string][]byte{corev1.TLSCertKey: seen.ca.Data["ca.crt"], corev1.TLSPrivateKeyKey: seen.ca.Data["ca.key"]}))
	}
	if err != nil && !record.Served {
		seen.Access.Admin = nil
	}
	return plane.VerdictOr(err, seen.Certificates), seen.Access
}

func (e *Engine) secret(ctx context.Context, h home, id plane.Identity, name string) (*corev1.Secret, error) {
	key := types.NamespacedName{Namespace: h.key.Namespace, Name: name}
	switch {
	case name == "":
		return nil, nil
	case h.isRemote:
		return kube.GetLive[corev1.Secret](ctx, h.Host, key)
	default:
		e.SecretWatcher.Watch(id.Self(), key)
		return e.SecretWatcher.Get(ctx, h.Host, id.Self(), key)
	}
}

// Delete deals with a deleted control plane's TenantControlPlane. Kamaji erases the data when that goes.
// One in this cluster goes by its owner references, once the Cluster has gone too.
func (e *Engine) Delete(ctx context.Context, id plane.Identity, record plane.Record, disposal lifecycle.Disposal, clusterLivesOn bool) error {
	if disposal == lifecycle.Keep && !clusterLivesOn {
		return plane.Stall(v1alpha2.ReasonInvalidSpec, "spec.deletionPolicy is Retain, and Kamaji erases the data with its TenantControlPlane. Save the data, and then set the policy to Delete.")
	}
	isHosted := id.Hosting != nil || record.Remote
	if !isHosted || disposal == lifecycle.HandOver {
		return nil
	}
	h, err := e.home(ctx, id, record)
	if err != nil {
		return err
	}
	if disposal == lifecycle.Erase {
		return kube.WriteError(client.IgnoreNotFound(h.Client.Delete(ctx, h.blank())), h.blank())
	}
	leave := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata": {"labels": {%q: %q}}}`, leftForLabel, id.ClusterUID))
	return kube.WriteError(client.IgnoreNotFound(h.Client.Patch(ctx, h.blank(), leave)), h.blank())
}
