package kamaji

import (
	"cmp"
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/podspec"
)

// Check refuses what the Kamaji engine cannot serve. It does no I/O.
func (e *Engine) Check(p *plane.Plane, record plane.Record) field.ErrorList {
	problems := e.Hosting.Check(p.Identity)
	for path, isSet := range builtinOnly(p) {
		if isSet {
			problems = append(problems, field.Forbidden(path, "the Kamaji engine cannot serve it"))
		}
	}
	if !record.Served { // one that has served has shown that its addresses work
		problems = append(problems, checkAddresses(p)...)
	}
	return problems
}

// builtinOnly says, of each field that has no place in a TenantControlPlane, whether it is set.
func builtinOnly(p *plane.Plane) map[*field.Path]bool {
	spec, annotations := field.NewPath("spec"), field.NewPath("metadata", "annotations")
	addons := spec.Child("addons")
	coreDNS := cmp.Or(p.Spec.Addons.CoreDNS, &v1alpha2.CoreDNS{})
	kubeProxy := cmp.Or(p.Spec.Addons.KubeProxy, &v1alpha2.KubeProxy{})
	tunnel := cmp.Or(p.Spec.Addons.Konnectivity, &v1alpha2.Konnectivity{})
	return map[*field.Path]bool{
		annotations.Key(v1alpha2.RotateCAAnnotation):           p.RotateCA != "",
		annotations.Key(v1alpha2.RotateCertificatesAnnotation): p.RotateCertificates != "",

		spec.Child("dataStoreSelector"):                p.Spec.DataStoreSelector != nil,
		spec.Child("deletionPolicy"):                   p.Retain,
		spec.Child("rollout", "after"):                 !p.RolloutAfter.IsZero(),
		spec.Child("networkPolicy", "extraEgress"):     len(p.Spec.NetworkPolicy.ExtraEgress) > 0,
		spec.Child("backup"):                           p.Spec.Backup != nil,
		spec.Child("restore"):                          p.Restore != nil,
		spec.Child("deployment", "priorityClassName"):  p.Spec.Deployment.PriorityClassName != "",
		spec.Child("deployment", "podSecurityContext"): p.Spec.Deployment.PodSecurityContext != nil,

		addons.Child("talos"):                                   p.Spec.Addons.Talos != nil,
		addons.Child("coreDNS", "extraConfig"):                  coreDNS.ExtraConfig != "",
		addons.Child("coreDNS", "tolerations"):                  len(coreDNS.Tolerations) > 0,
		addons.Child("coreDNS", "nodeSelector"):                 len(coreDNS.NodeSelector) > 0,
		addons.Child("coreDNS", "resources"):                    podspec.HasResources(coreDNS.Resources),
		addons.Child("kubeProxy", "config"):                     kubeProxy.Config != nil,
		addons.Child("kubeProxy", "tolerations"):                len(kubeProxy.Tolerations) > 0,
		addons.Child("kubeProxy", "nodeSelector"):               len(kubeProxy.NodeSelector) > 0,
		addons.Child("kubeProxy", "resources"):                  podspec.HasResources(kubeProxy.Resources),
		addons.Child("konnectivity", "server", "waitForAgents"): tunnel.Server.WaitForAgents != nil,
		addons.Child("konnectivity", "agent", "nodeSelector"):   len(tunnel.Agent.NodeSelector) > 0,
		addons.Child("konnectivity", "agent", "resources"):      podspec.HasResources(tunnel.Agent.Resources),
	}
}

// checkAddresses refuses those that Kamaji would take, and then never serve at.
func checkAddresses(p *plane.Plane) (problems field.ErrorList) {
	network, path := p.Spec.Network, field.NewPath("spec", "network")
	if plane.IsName(network.ServiceAddress) {
		problems = append(problems, field.Invalid(path.Child("serviceAddress"), network.ServiceAddress,
			"must be an IP address, since Kamaji advertises it: put a name in spec.controlPlaneEndpoint.host"))
	}
	if network.Gateway != nil && p.Routed.Port != p.APIPort {
		problems = append(problems, field.Invalid(path.Child("gateway", "hostname"), network.Gateway.Hostname, fmt.Sprintf(
			"Kamaji sends workers to the API port, %d: end the hostname with that port, or set the Cluster's clusterNetwork.apiServerPort to %d", p.APIPort, p.Routed.Port)))
	}
	return problems
}
