//go:build e2e && linux

package e2e_test

import (
	"context"
	"fmt"
	"net"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/e2e/lab"
	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/dial"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
)

// A product is what the benchmark needs to know of Hangar, or of its peer.
type product struct {
	name, managerNamespace string
	// manifest takes a name, a version and a node selector. Its last object is the one to delete.
	manifest string
	// watched is the kind that says when a control plane is ready.
	watched                        *unstructured.Unstructured
	isReady                        func(*unstructured.Unstructured) bool
	kubeconfigSuffix, kubeconfigIn string
	install                        func(context.Context)
}

var hangar = product{
	name: "Hangar", managerNamespace: "hangar-system", kubeconfigSuffix: "-kubeconfig", kubeconfigIn: "value", install: func(context.Context) {},
	watched: fixtures.Object(v1alpha2.GroupVersion.String(), v1alpha2.Kind, "", ""),
	isReady: func(object *unstructured.Unstructured) bool {
		initialized, _, _ := unstructured.NestedBool(object.Object, "status", "initialization", "controlPlaneInitialized")
		return initialized
	},
	manifest: `
apiVersion: ` + fixtures.HetznerVersion + `
kind: HetznerCluster
metadata: {name: %[1]s}
spec: {controlPlaneLoadBalancer: {enabled: false}, controlPlaneRegions: [], sshKeys: {}, hetznerSecretRef: {name: hetzner, key: {hcloudToken: hcloud}}}
---
apiVersion: ` + v1alpha2.GroupVersion.String() + `
kind: KamajiControlPlane
metadata: {name: %[1]s}
spec: {version: %[2]s, replicas: 1, addons: {coreDNS: {}, kubeProxy: {}, konnectivity: {}}, deployment: {nodeSelector: %[3]s}}
---
apiVersion: ` + clusterv1.GroupVersion.String() + `
kind: Cluster
metadata: {name: %[1]s}
spec:
  controlPlaneRef: {apiGroup: controlplane.cluster.x-k8s.io, kind: KamajiControlPlane, name: %[1]s}
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: HetznerCluster, name: %[1]s}
`,
}

// The peer starts from a TenantControlPlane, so it is spared Cluster API.
var kamaji = product{
	name: "Kamaji", managerNamespace: "kamaji-system", kubeconfigSuffix: "-admin-kubeconfig", kubeconfigIn: "admin.conf", install: installPeer,
	watched: fixtures.Object("kamaji.clastix.io/v1alpha1", "TenantControlPlane", "", ""),
	isReady: func(object *unstructured.Unstructured) bool {
		status, _, _ := unstructured.NestedString(object.Object, "status", "kubernetesResources", "version", "status")
		return status == "Ready"
	},
	manifest: `
apiVersion: kamaji.clastix.io/v1alpha1
kind: TenantControlPlane
metadata: {name: %[1]s}
spec:
  dataStore: default
  controlPlane: {deployment: {replicas: 1, nodeSelector: %[3]s, registrySettings: {registry: "` + lab.NodeRegistry + `"}}, service: {serviceType: LoadBalancer}}
  kubernetes: {version: %[2]s, kubelet: {}}
  networkProfile: {port: 6443}
  addons: {coreDNS: {}, kubeProxy: {}, konnectivity: {server: {port: 8132, image: "` + lab.NodeRegistry + `/kas-network-proxy/proxy-server", version: v0.34.0}}}
`,
}

func (p product) objects(namespace, name string, schedulable bool) []*unstructured.Unstructured {
	selector := map[bool]string{true: "{}", false: "{nowhere: at-all}"}[schedulable]
	objects := must(fixtures.Parse(fmt.Appendf(nil, p.manifest, name, toolbox.KubernetesVersion, selector)))
	for _, object := range objects {
		object.SetNamespace(namespace)
	}
	return objects
}

type fromNode struct{ dial.Network }

func (fromNode) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return management.Dial(ctx, network, address)
}

// loneEtcd starts one member, outside the cluster, that never waits for its disk.
func loneEtcd(ctx context.Context) hangarv1.DataStoreSpec {
	spec, _ := loneEtcdWithRoot(ctx)
	return spec
}

func loneEtcdWithRoot(ctx context.Context) (hangarv1.DataStoreSpec, *clientv3.Client) {
	server := outside()
	spec := must(server.StartDatabase(ctx, hangarv1.DriverEtcd))
	root := must(pki.Leaf{Issuer: server.CA, User: etcd.RootUser}.Issue(time.Now()))
	store := must(etcd.Dial(fromNode{}, []string{server.Address.URL()}, pki.Credential{CA: server.CA.Bundle(), Client: root}))
	Expect(etcd.EnableAuth(ctx, store)).To(Succeed())
	DeferCleanup(store.Close)
	return spec, store
}

func installPeer(ctx context.Context) {
	installKamaji(ctx, toolbox.KubernetesVersion)
	createKamajisStore(ctx, "default", loneEtcd(ctx))
}
