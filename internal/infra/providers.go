package infra

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/api/v1alpha2"
)

const (
	provision   = v1alpha2.StrategyPatchAndProvision
	clusterOnly = v1alpha2.StrategyClusterOnly

	preset = "Write the endpoint into it at creation, and have the Service take that address."
	// allocates is for a provider that takes an address of its own if it finds the host empty.
	allocates = "It takes an idle address unless you write the endpoint into it at creation. Set `spec.network.serviceAddress` to the same host, and have the Service take it."
	locked    = "Its webhook locks the endpoint once it is set."
)

var managedBy = []Setting{annotated(clusterv1.ManagedByAnnotation)}

// Providers has a row for each kind that Hangar knows. make generate turns it into docs/providers.md.
var Providers = map[schema.GroupKind]Provider{
	kind("AWSCluster"): {Off: []Setting{is("spec.controlPlaneLoadBalancer.loadBalancerType", "disabled")}, StandsDown: true,
		Note: locked + " Give no port in advance, since that locks it too."},
	kind("AzureCluster"): {strategy: clusterOnly, NoSwitch: true,
		Note: "Leave `spec.controlPlaneEnabled` on: with it off, the provider crashes and the object never turns ready."},
	kind("ByoCluster"): {},
	kind("CloudStackCluster"): {NoSwitch: true, PatchWhenProvisioned: true, // an earlier patch breaks a NAT network for good
		Note: locked + " See the [CloudStack guide](cloudstack.md)."},
	kind("DevCluster"):    {strategy: provision, Off: managedBy, KeepsHost: true, Note: "The in-memory backend cannot be used."},
	kind("DockerCluster"): {strategy: provision, Off: managedBy, KeepsHost: true},
	kind("GCPCluster"): {strategy: provision, Off: managedBy,
		Note: "With the annotation, the network must exist, and each Machine needs a failure domain."},
	kind("HarvesterCluster"): {strategy: clusterOnly, NoSwitch: true,
		Note: "With no control plane Machine, the provider ignores `spec.updateCloudProviderConfig`: give the cloud controller its kubeconfig yourself."},
	// The default of true applies only inside a block that is present.
	kind("HetznerCluster"): {Off: []Setting{isOrAbsent("spec.controlPlaneLoadBalancer.enabled", false)}, StandsDown: true,
		Note: "It needs an annotation too: see the [Hetzner guide](hetzner.md)."},
	kind("IBMPowerVSCluster"): {StandsDown: true, Note: "Releases up to v0.14 have no `spec.topology`, and go by the annotation alone.",
		Off: []Setting{notAnnotatedTrue("powervs.cluster.x-k8s.io/create-infra"), isOrAbsent("spec.topology", "VirtualIP")}},
	kind("IBMVPCCluster"): {strategy: clusterOnly, NoSwitch: true,
		Note: "The provider insists on a load balancer of its own. No working recipe is known."},
	kind("IonosCloudCluster"): {Off: []Setting{absent("spec.loadBalancerProviderRef")}},
	kind("KubevirtCluster"):   {strategy: provision, Off: managedBy, KeepsHost: true},
	kind("LXCCluster"):        {Off: []Setting{present("spec.loadBalancer.external")}},
	kind("LinodeCluster"):     {Off: []Setting{is("spec.network.loadBalancerType", "external")}, NoSwitch: true, Note: allocates},
	kind("Metal3Cluster"):     {Note: preset},
	kind("MetalStackCluster"): {NoSwitch: true, Note: allocates},
	kind("NutanixCluster"):    {Note: "Do not use `PatchAndProvision`: the provider skips work if it finds itself ready."},
	kind("OCICluster"):        {Off: []Setting{annotated("cluster.x-k8s.io/skip-apiserver-lb-management")}, StandsDown: true},
	kind("ONECluster"):        {Off: []Setting{absent("spec.virtualRouter")}},
	kind("OpenStackCluster"): {StandsDown: true, Note: locked, Off: []Setting{
		is("spec.apiServer.enableFloatingIP", false).in("v1beta2"), isOrAbsent("spec.apiServer.managedLoadBalancer.enabled", false).in("v1beta2"),
		is("spec.disableAPIServerFloatingIP", true).in("v1beta1"), isOrAbsent("spec.apiServerLoadBalancer.enabled", false).in("v1beta1"),
	}},
	kind("OscCluster"):        {Off: []Setting{lists("spec.network.disable", "loadbalancer")}},
	kind("PacketCluster"):     {strategy: provision, Off: managedBy},
	kind("ProxmoxCluster"):    {Note: "Set `spec.externalManagedControlPlane: true`, or its webhook demands an endpoint."},
	kind("RemoteCluster"):     {},
	kind("ScalewayCluster"):   {NoSwitch: true, Note: "Its load balancer is always made, and stays idle."},
	kind("TinkerbellCluster"): {},
	kind("VSphereCluster"):    {},
	{Group: "vmware.infrastructure.cluster.x-k8s.io", Kind: "VSphereCluster"}: {NoSwitch: true, Note: allocates},
}

func kind(name string) schema.GroupKind {
	return schema.GroupKind{Group: "infrastructure.cluster.x-k8s.io", Kind: name}
}
