package kamaji

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/scale"
)

// render maps a control plane to Kamaji's spec. Kamaji puts the host of its own address into the certificate itself.
func render(p *plane.Plane, record plane.Record, kamajisHost string) spec {
	s, network := p.Spec, p.Spec.Network
	balancer := cmp.Or(network.LoadBalancerConfig, &v1alpha2.LoadBalancerConfig{})
	rendered := spec{
		DataStore: s.DataStoreName, DataStoreSchema: s.DataStoreSchema, DataStoreUsername: s.DataStoreUsername, DataStoreOverrides: s.DataStoreOverrides,
		Kubernetes: kubernetes{Version: p.Version.Text, Kubelet: s.Kubelet, AdmissionControllers: s.AdmissionControllers},
		ControlPlane: controlPlane{Deployment: renderDeployment(p), Service: service{
			ServiceType: network.ServiceType, AdditionalPorts: network.AdditionalServicePorts,
			AdditionalMetadata: v1alpha2.Metadata{Labels: network.ServiceLabels, Annotations: network.ServiceAnnotations},
		}},
		NetworkProfile: networkProfile{
			Address: network.ServiceAddress, AdvertiseAddress: network.AdvertiseAddress, Port: p.APIPort, CertSANs: certSANs(p, record, kamajisHost),
			ClusterDomain: p.Network.Domain, DNSServiceIPs: plane.Strings(p.Network.DNS),
			ServiceCIDRs:      plane.Strings(p.Network.Services),
			PodCIDRs:          plane.Strings(p.Network.Pods),
			LoadBalancerClass: balancer.LoadBalancerClass, LoadBalancerSourceRanges: balancer.LoadBalancerSourceRanges,
		},
		Addons: addons{Konnectivity: s.Addons.Konnectivity},
	}
	if addon := s.Addons.CoreDNS; addon != nil {
		rendered.Addons.CoreDNS = &addon.AddonImage
	}
	if addon := s.Addons.KubeProxy; addon != nil {
		rendered.Addons.KubeProxy = &addon.AddonImage
	}
	if wanted := network.Ingress; wanted != nil {
		// With its port, or Kamaji would send workers to the API port.
		rendered.ControlPlane.Ingress = &ingress{
			Hostname: p.Routed.String(), IngressClassName: wanted.ClassName,
			AdditionalMetadata: v1alpha2.Metadata{Labels: wanted.ExtraLabels, Annotations: wanted.ExtraAnnotations},
		}
	}
	if wanted := network.Gateway; wanted != nil {
		rendered.ControlPlane.Gateway = &gateway{
			Hostname: p.Routed.Host, ParentRefs: []parentRef{{Name: wanted.Name, Namespace: wanted.Namespace, SectionName: wanted.SectionName, Port: wanted.Port}},
			AdditionalMetadata: v1alpha2.Metadata{Labels: wanted.ExtraLabels, Annotations: wanted.ExtraAnnotations},
		}
	}
	return rendered
}

func certSANs(p *plane.Plane, record plane.Record, kamajisHost string) []string {
	names := slices.Clone(p.Spec.Network.CertSANs)
	// A takeover starts without a record. If the name came only with the record, it would count as a change, and restart the tenant.
	current := cmp.Or(record.Endpoint, p.Stated)
	for _, endpoint := range append([]plane.Endpoint{p.Routed, current}, record.Former...) {
		if host := endpoint.Host; host != "" && host != kamajisHost && host != p.Spec.Network.ServiceAddress && !slices.Contains(names, host) {
			names = append(names, host)
		}
	}
	return names
}

func renderDeployment(p *plane.Plane) deployment {
	s, wanted := p.Spec, p.Spec.Deployment
	api, manager, scheduler := s.APIServer, s.ControllerManager, s.Scheduler
	return deployment{
		Replicas:               scale.Decide(p, false, plane.Verdict{}).Count,
		RegistrySettings:       registrySettings{p.Images.Registry, api.ContainerImageName, manager.ContainerImageName, scheduler.ContainerImageName},
		ExtraArgs:              byComponent[[]string]{api.ExtraArgs, manager.ExtraArgs, scheduler.ExtraArgs, s.Kine.ExtraArgs},
		Resources:              byComponent[corev1.ResourceRequirements]{api.Resources, manager.Resources, scheduler.Resources, s.Kine.Resources},
		AdditionalVolumeMounts: byComponent[[]corev1.VolumeMount]{api.ExtraVolumeMounts, manager.ExtraVolumeMounts, scheduler.ExtraVolumeMounts, nil},
		Probes:                 probes{*cmp.Or(wanted.Probes, &v1alpha2.Probes{}), byComponent[*v1alpha2.Probes]{api.Probes, manager.Probes, scheduler.Probes, nil}},

		NodeSelector: wanted.NodeSelector, Affinity: wanted.Affinity, Tolerations: wanted.Tolerations, TopologySpreadConstraints: wanted.TopologySpreadConstraints,
		RuntimeClassName: wanted.RuntimeClassName, ServiceAccountName: wanted.ServiceAccountName, Strategy: wanted.Strategy,
		AdditionalMetadata: wanted.AdditionalMetadata, PodAdditionalMetadata: wanted.PodAdditionalMetadata,
		AdditionalInitContainers: wanted.ExtraInitContainers, AdditionalContainers: wanted.ExtraContainers, AdditionalVolumes: wanted.ExtraVolumes,
	}
}
