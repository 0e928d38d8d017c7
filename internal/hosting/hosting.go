// Package hosting connects to the other clusters in which control planes run.
package hosting

import (
	"cmp"
	"context"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// Path is the field that asks for hosting.
var Path = field.NewPath("spec", "deployment", "externalClusterReference")

// kinds are all that either engine keeps or reads in a hosting cluster.
var kinds = []schema.GroupVersionKind{
	corev1.SchemeGroupVersion.WithKind("Secret"), corev1.SchemeGroupVersion.WithKind("Service"), corev1.SchemeGroupVersion.WithKind("Pod"),
	corev1.SchemeGroupVersion.WithKind("ConfigMap"),
	appsv1.SchemeGroupVersion.WithKind("Deployment"), policyv1.SchemeGroupVersion.WithKind("PodDisruptionBudget"),
	networkingv1.SchemeGroupVersion.WithKind("Ingress"), networkingv1.SchemeGroupVersion.WithKind("NetworkPolicy"),
	{Group: gatewayv1.GroupName, Version: "v1", Kind: "TLSRoute"}, {Group: gatewayv1.GroupName, Version: "v1", Kind: "Gateway"},
	{Group: "kamaji.clastix.io", Version: "v1alpha1", Kind: "TenantControlPlane"},
}

// Clusters keeps one connection for each hosted control plane. It is safe for concurrent use.
type Clusters struct {
	Host          kube.Host
	SecretWatcher *kube.SecretWatcher
	// Allow lets a control plane run in another cluster. AllowForeignSecret lets it take that cluster's kubeconfig from any namespace.
	Allow, AllowForeignSecret bool

	mutex sync.Mutex
	open  map[types.NamespacedName]connection
}

type connection struct {
	kube.Host
	digest string
	close  func()
}

// Check refuses what the feature gates do not allow.
func (c *Clusters) Check(id plane.Identity) field.ErrorList {
	switch ref := id.Hosting; {
	case ref != nil && !c.Allow:
		return field.ErrorList{field.Forbidden(Path, "needs the manager's feature gate ExternalClusterReference")}
	case ref != nil && cmp.Or(ref.KubeconfigSecretNamespace, id.Namespace) != id.Namespace && !c.AllowForeignSecret:
		return field.ErrorList{field.Forbidden(Path.Child("kubeconfigSecretNamespace"), "needs the manager's feature gate ExternalClusterReferenceCrossNamespace")}
	}
	return nil
}

// Open returns the hosting cluster of a control plane.
func (c *Clusters) Open(ctx context.Context, id plane.Identity) (kube.Host, error) {
	ref, dependent := id.Hosting, id.Key(id.Name)
	if ref == nil {
		return kube.Host{}, plane.Stall(v1alpha2.ReasonHostingUnusable, "The cluster runs in another one. Put %s back.", Path)
	}
	if problems := c.Check(id); len(problems) > 0 {
		return kube.Host{}, plane.InvalidSpec(problems)
	}
	key := types.NamespacedName{Namespace: cmp.Or(ref.KubeconfigSecretNamespace, id.Namespace), Name: ref.KubeconfigSecretName}
	secret, err := c.SecretWatcher.GetAndWatch(ctx, c.Host, dependent, key)
	if err != nil {
		return kube.Host{}, err
	}
	if secret == nil {
		return kube.Host{}, plane.Stall(v1alpha2.ReasonHostingUnusable, "Secret %s, with the hosting cluster's kubeconfig, does not exist.", key)
	}
	opened := connection{digest: kube.Digest(secret.Data[ref.KubeconfigSecretKey])}
	if last, ok := c.last(dependent); ok && last.digest == opened.digest {
		return last.Host, nil
	}
	opened.Host, opened.close, err = kube.Remote(secret.Data[ref.KubeconfigSecretKey], c.Host.Network, kinds...)
	if err != nil {
		return kube.Host{}, plane.Stall(v1alpha2.ReasonHostingUnusable, "Key %s of Secret %s cannot be used: %v.", ref.KubeconfigSecretKey, key, err)
	}
	c.Forget(dependent)
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.open == nil {
		c.open = map[types.NamespacedName]connection{}
	}
	c.open[dependent] = opened
	return opened.Host, nil
}

func (c *Clusters) last(key types.NamespacedName) (connection, bool) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	last, ok := c.open[key]
	return last, ok
}

// Forget closes a control plane's connection.
func (c *Clusters) Forget(key types.NamespacedName) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if last, ok := c.open[key]; ok {
		last.close()
		delete(c.open, key)
	}
}
