package infra

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/version"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/contract"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// An Object is what Hangar reads from an InfraCluster.
type Object struct {
	Kind     schema.GroupKind
	Name     string
	Endpoint plane.Endpoint
	// LoadBalancerRemedy is set while the provider's own load balancer is on.
	LoadBalancerRemedy string

	object *unstructured.Unstructured
}

func (i *Object) String() string { return i.Kind.Kind + " " + i.Name }

func view(object *unstructured.Unstructured) *Object {
	host, _, _ := unstructured.NestedString(object.Object, "spec", "controlPlaneEndpoint", "host")
	port, _, _ := unstructured.NestedInt64(object.Object, "spec", "controlPlaneEndpoint", "port")
	infra := &Object{
		Kind: object.GroupVersionKind().GroupKind(), Name: object.GetName(), object: object,
		Endpoint: plane.Endpoint{Host: host, Port: int32(min(max(port, 0), 65535))},
	}
	if balancer := providers[infra.Kind].loadBalancer; balancer != nil && balancer.isOn(object.Object) {
		infra.LoadBalancerRemedy = balancer.remedy
	}
	return infra
}

// CRD is an empty object for reading and watching the metadata of CRDs.
func CRD() *metav1.PartialObjectMetadata {
	crd := &metav1.PartialObjectMetadata{}
	crd.SetGroupVersionKind(apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition"))
	return crd
}

// CRDName is the name that Cluster API's contract gives the CRD of a reference.
func CRDName(ref clusterv1.ContractVersionedObjectReference) string {
	return contract.CalculateCRDName(ref.APIGroup, ref.Kind)
}

// contractVersion is the API version that a CRD's labels offer for the newest contract.
func contractVersion(labels map[string]string) string {
	for _, contract := range []string{"v1beta2", "v1beta1"} {
		if versions := labels[clusterv1.GroupVersion.Group+"/"+contract]; versions != "" {
			return slices.MaxFunc(strings.Split(versions, "_"), version.CompareKubeAwareVersionStrings)
		}
	}
	return ""
}

// A Publisher reads and writes InfraClusters of any kind, and watches each kind from its first use.
type Publisher struct {
	Host  kube.Host
	Cache cache.Cache
	// Watch is called once for each kind's informer.
	Watch func(cache.Informer) error

	mutex   sync.Mutex
	watched map[cache.Informer]bool
}

// read returns a Cluster's InfraCluster, or nil if it names none.
func (r *Publisher) read(ctx context.Context, cluster *clusterv1.Cluster, fresh bool) (*Object, error) {
	ref := cluster.Spec.InfrastructureRef
	if !ref.IsDefined() {
		return nil, nil
	}
	crd := CRD()
	if err := r.Cache.Get(ctx, types.NamespacedName{Name: CRDName(ref)}, crd); apierrors.IsNotFound(err) {
		return nil, plane.Wait(plane.ReasonInfraKindUnknown, "The CRD %s is not installed. Install the provider of %s.", CRDName(ref), ref.Kind)
	} else if err != nil {
		return nil, fmt.Errorf("reading CRD %s: %w", CRDName(ref), err)
	}
	apiVersion := contractVersion(crd.Labels)
	if apiVersion == "" {
		return nil, plane.Stall(plane.ReasonInfraKindUnknown,
			"The CRD %s has no label cluster.x-k8s.io/v1beta2 or cluster.x-k8s.io/v1beta1 to say which of its versions to use. Add one.", crd.Name)
	}

	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(schema.GroupVersionKind{Group: ref.APIGroup, Version: apiVersion, Kind: ref.Kind})
	synced, err := r.watch(ctx, object)
	if err != nil {
		return nil, err
	}
	reader := client.Reader(r.Cache)
	if fresh || !synced {
		reader = r.Host.Live
	}
	switch err := reader.Get(ctx, types.NamespacedName{Namespace: cluster.Namespace, Name: ref.Name}, object); {
	case apierrors.IsNotFound(err):
		return nil, plane.Wait(plane.ReasonWaitingForInfraCluster, "%s %s does not exist yet.", ref.Kind, ref.Name)
	case apierrors.IsForbidden(err):
		return nil, forbidden(ref)
	case err != nil:
		return nil, fmt.Errorf("reading %s %s: %w", ref.Kind, ref.Name, err)
	}
	return view(object), nil
}

// watch never waits for the informer, which would not sync while a permission is missing.
func (r *Publisher) watch(ctx context.Context, object *unstructured.Unstructured) (synced bool, err error) {
	informer, err := r.Cache.GetInformer(ctx, object, cache.BlockUntilSynced(false))
	if err != nil {
		return false, fmt.Errorf("watching %s: %w", object.GetKind(), err)
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if !r.watched[informer] {
		if err := r.Watch(informer); err != nil {
			return false, fmt.Errorf("watching %s: %w", object.GetKind(), err)
		}
		if r.watched == nil {
			r.watched = map[cache.Informer]bool{}
		}
		r.watched[informer] = true
	}
	return informer.HasSynced(), nil
}

func forbidden(ref clusterv1.ContractVersionedObjectReference) plane.Verdict {
	return plane.Stall(plane.ReasonInfraForbidden,
		"Hangar may not use %s %s. Grant its service account get, list, watch and patch on %s.", ref.Kind, ref.Name, CRDName(ref))
}

// Changed says whether an update to an InfraCluster touches anything that Hangar reads.
func Changed(before, after client.Object) bool {
	first, ok := before.(*unstructured.Unstructured)
	second, alsoOK := after.(*unstructured.Unstructured)
	if !ok || !alsoOK {
		return true
	}
	was, is := view(first), view(second)
	was.object, is.object = nil, nil
	return *was != *is
}
