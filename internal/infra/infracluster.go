package infra

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/version"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/cluster-api/util/contract"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// An Object is what Hangar reads from an InfraCluster.
type Object struct {
	Kind     schema.GroupKind
	Name     string
	Endpoint plane.Endpoint
	// Provisioned is the provider's flag, and ManagedExternally says that the provider has been told to stand down.
	Provisioned, ManagedExternally bool
	// LoadBalancerRemedy is set while the provider's own load balancer is on.
	LoadBalancerRemedy string

	object *unstructured.Unstructured
	// flag is the path of Provisioned, which depends on the contract.
	flag []string
}

func (i *Object) String() string { return i.Kind.Kind + " " + i.Name }

type provisionedFlag struct {
	contract string
	path     []string
}

// provisionedFlags are, for each contract from the newest, where an InfraCluster says that it is provisioned.
var provisionedFlags = []provisionedFlag{
	{"v1beta2", []string{"status", "initialization", "provisioned"}},
	{"v1beta1", []string{"status", "ready"}},
}

func view(object *unstructured.Unstructured, flag []string) *Object {
	host, _, _ := unstructured.NestedString(object.Object, "spec", "controlPlaneEndpoint", "host")
	port, _, _ := unstructured.NestedInt64(object.Object, "spec", "controlPlaneEndpoint", "port")
	infra := &Object{
		Kind: object.GroupVersionKind().GroupKind(), Name: object.GetName(), object: object, flag: flag,
		Endpoint:          plane.Endpoint{Host: host, Port: int32(min(max(port, 0), 65535))},
		ManagedExternally: annotations.IsExternallyManaged(object),
	}
	infra.Provisioned, _, _ = unstructured.NestedBool(object.Object, flag...)
	infra.LoadBalancerRemedy = Providers[infra.Kind].remedy(object)
	return infra
}

// CRDName is the name that Cluster API's contract gives the CRD of a reference.
func CRDName(ref clusterv1.ContractVersionedObjectReference) string {
	return contract.CalculateCRDName(ref.APIGroup, ref.Kind)
}

// contractVersion is the API version that a CRD's labels offer for the newest contract, and that contract's flag.
// Cluster API's own look-up only reads an object. Hangar needs the version first, to watch the kind, and the contract too.
func contractVersion(labels map[string]string) (apiVersion string, flag []string) {
	for _, candidate := range provisionedFlags {
		if versions := labels[clusterv1.GroupVersion.Group+"/"+candidate.contract]; versions != "" {
			return slices.MaxFunc(strings.Split(versions, "_"), version.CompareKubeAwareVersionStrings), candidate.path
		}
	}
	return "", nil
}

// A Publisher reads and writes InfraClusters of any kind.
type Publisher struct {
	Host  kube.Host
	Kinds *kube.Kinds
	// ClustersOnly leaves every InfraCluster unread and unwritten.
	ClustersOnly bool

	// refusals holds a verdict for each attempt that was just turned down.
	refusals *cache.Expiring
}

// NewPublisher makes a Publisher.
func NewPublisher(host kube.Host, kinds *kube.Kinds, clustersOnly bool) *Publisher {
	return &Publisher{Host: host, Kinds: kinds, ClustersOnly: clustersOnly, refusals: cache.NewExpiring()}
}

// read returns a Cluster's InfraCluster, or nil if it names none.
func (r *Publisher) read(ctx context.Context, cluster *clusterv1.Cluster, fresh bool) (*Object, error) {
	ref := cluster.Spec.InfrastructureRef
	if !ref.IsDefined() || r.ClustersOnly {
		return nil, nil
	}
	crd, err := r.Kinds.CRD(ctx, CRDName(ref))
	if err != nil {
		return nil, err
	}
	if crd == nil {
		return nil, plane.Wait(v1alpha2.ReasonInfraKindUnknown, "The CRD %s is not installed. Install the provider of %s.", CRDName(ref), ref.Kind)
	}
	apiVersion, flag := contractVersion(crd.Labels)
	if apiVersion == "" {
		return nil, plane.Stall(v1alpha2.ReasonInfraKindUnknown,
			"The CRD %s has no label cluster.x-k8s.io/v1beta2 or cluster.x-k8s.io/v1beta1 to say which of its versions to use. Add one.", crd.Name)
	}

	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(schema.GroupVersionKind{Group: ref.APIGroup, Version: apiVersion, Kind: ref.Kind})
	synced, err := r.Kinds.Watch(ctx, object)
	if err != nil {
		return nil, err
	}
	reader := client.Reader(r.Host.Client)
	if fresh || !synced {
		reader = r.Host.Live
	}
	err = reader.Get(ctx, types.NamespacedName{Namespace: cluster.Namespace, Name: ref.Name}, object)
	switch {
	case apierrors.IsNotFound(err):
		return nil, plane.Wait(v1alpha2.ReasonWaitingForInfraCluster, "%s %s does not exist yet.", ref.Kind, ref.Name)
	case apierrors.IsForbidden(err):
		return nil, forbidden(ref)
	case err != nil:
		return nil, fmt.Errorf("reading %s %s: %w", ref.Kind, ref.Name, err)
	}
	return view(object, flag), nil
}

func forbidden(ref clusterv1.ContractVersionedObjectReference) plane.Verdict {
	return plane.Stall(v1alpha2.ReasonInfraForbidden,
		"Hangar may not use %s %s. Grant its service account get, list, watch and patch on %s and its status.", ref.Kind, ref.Name, CRDName(ref))
}

// Changed says whether an update to an InfraCluster touches anything that Hangar reads.
func Changed(before, after client.Object) bool {
	first, ok := before.(*unstructured.Unstructured)
	second, alsoOK := after.(*unstructured.Unstructured)
	if !ok || !alsoOK {
		return true
	}
	return slices.ContainsFunc(provisionedFlags, func(flag provisionedFlag) bool {
		was, is := view(first, flag.path), view(second, flag.path)
		return was.Endpoint != is.Endpoint || was.Provisioned != is.Provisioned ||
			was.ManagedExternally != is.ManagedExternally || was.LoadBalancerRemedy != is.LoadBalancerRemedy
	})
}
