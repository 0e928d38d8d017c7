package plane

import (
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
)

func checkNames(id Identity) (problems field.ErrorList) {
	if len(validation.IsDNS1035Label(id.Name)) > 0 {
		problems = append(problems, field.Invalid(field.NewPath("metadata", "name"), id.Name,
			"names a Service, so it must start with a letter, and hold at most 63 lower-case letters, digits and dashes"))
	}
	if id.Namespace == hangarv1.StorageNamespace {
		problems = append(problems, field.Forbidden(field.NewPath("metadata", "namespace"), "holds the keys of every managed DataStore"))
	}
	return problems
}

func checkExposure(p *Plane, endpoint v1alpha2.APIEndpoint, path *field.Path) (problems field.ErrorList) {
	if err := CheckHost(endpoint.Host); endpoint.Host != "" && err != nil {
		problems = append(problems, field.Invalid(path.Child("controlPlaneEndpoint", "host"), endpoint.Host, err.Error()))
	}
	if tunnel := p.Spec.Addons.Konnectivity; tunnel != nil && tunnel.Server.Port == p.APIPort {
		problems = append(problems, field.Invalid(path.Child("addons", "konnectivity", "server", "port"), tunnel.Server.Port, "is the API server's port"))
	}

	network, path := p.Spec.Network, path.Child("network")
	for i, name := range network.CertSANs {
		if err := CheckHost(strings.TrimPrefix(name, "*.")); err != nil {
			problems = append(problems, field.Invalid(path.Child("certSANs").Index(i), name, err.Error()))
		}
	}
	if err := CheckHost(network.ServiceAddress); network.ServiceAddress != "" && err != nil {
		problems = append(problems, field.Invalid(path.Child("serviceAddress"), network.ServiceAddress, err.Error()))
	}
	if ip, err := netip.ParseAddr(network.AdvertiseAddress); network.AdvertiseAddress != "" && (err != nil || ip.Zone() != "" || !ip.IsGlobalUnicast()) {
		problems = append(problems, field.Invalid(path.Child("advertiseAddress"), network.AdvertiseAddress, "must be an IP address that other machines can reach"))
	}
	for i, block := range orZero(network.LoadBalancerConfig).LoadBalancerSourceRanges {
		if _, err := netip.ParsePrefix(strings.TrimSpace(block)); err != nil {
			problems = append(problems, field.Invalid(path.Child("loadBalancerConfig", "loadBalancerSourceRanges").Index(i), block, "must be a range, such as 192.0.2.0/24"))
		}
	}
	problems = append(problems, checkLoadBalancerIP(network, path.Child("loadBalancerConfig", "loadBalancerIP"))...)
	ownPorts := []string{APIPortName, TunnelPortName}
	if p.NodeProxy.IsOn() {
		ownPorts = append(ownPorts, NodeProxyPortName, NodeProxyTunnelPortName)
	}
	for i, port := range network.AdditionalServicePorts {
		if slices.Contains(ownPorts, port.Name) || port.Port == p.APIPort {
			problems = append(problems, field.Invalid(path.Child("additionalServicePorts").Index(i), port.Name, "has the name or the number of one of Hangar's ports"))
		}
	}
	ingress, gateway := orZero(network.Ingress), orZero(network.Gateway)
	return slices.Concat(problems,
		checkMetadata(p.Identity, network.ServiceLabels, network.ServiceAnnotations, path.Child("serviceLabels"), path.Child("serviceAnnotations")),
		checkMetadata(p.Identity, ingress.ExtraLabels, ingress.ExtraAnnotations, path.Child("ingress", "extraLabels"), path.Child("ingress", "extraAnnotations")),
		checkMetadata(p.Identity, gateway.ExtraLabels, gateway.ExtraAnnotations, path.Child("gateway", "extraLabels"), path.Child("gateway", "extraAnnotations")))
}

func checkLoadBalancerIP(network v1alpha2.Network, path *field.Path) field.ErrorList {
	wanted := orZero(network.LoadBalancerConfig).LoadBalancerIP
	ip, err := netip.ParseAddr(wanted)
	switch {
	case wanted == "":
		return nil
	case err != nil || ip.Zone() != "":
		return field.ErrorList{field.Invalid(path, wanted, "must be an IP address")}
	case network.ServiceType != corev1.ServiceTypeLoadBalancer:
		return field.ErrorList{field.Forbidden(path, "needs serviceType LoadBalancer")}
	}
	return nil
}

func checkBootstrap(p *Plane, path *field.Path) (problems field.ErrorList) {
	for i, pods := range orZero(p.Spec.RemediationGate).Pods {
		problems = append(problems, metavalidation.ValidateLabelSelector(&pods.Selector, metavalidation.LabelSelectorValidationOptions{},
			path.Child("remediationGate", "pods").Index(i).Child("selector"))...)
	}
	if p.Spec.Addons.Talos != nil && (p.Routed.IsSet() || p.Spec.Network.ServiceType == corev1.ServiceTypeNodePort) {
		problems = append(problems, field.Forbidden(path.Child("addons", "talos"),
			"needs port 50001 on the endpoint's own address, which serviceType NodePort, an ingress and a gateway cannot give"))
	}
	return problems
}

func checkPodMetadata(p *Plane, path *field.Path) field.ErrorList {
	check := func(name string, metadata v1alpha2.Metadata) field.ErrorList {
		return checkMetadata(p.Identity, metadata.Labels, metadata.Annotations, path.Child(name, "labels"), path.Child(name, "annotations"))
	}
	return append(check("additionalMetadata", p.Spec.Deployment.AdditionalMetadata), check("podAdditionalMetadata", p.Spec.Deployment.PodAdditionalMetadata)...)
}

// checkMetadata checks labels and annotations that the user wants on one of the control plane's objects.
func checkMetadata(id Identity, labels, annotations map[string]string, labelPath, annotationPath *field.Path) field.ErrorList {
	problems := append(metavalidation.ValidateLabels(labels, labelPath), apivalidation.ValidateAnnotations(annotations, annotationPath)...)
	for key, ours := range id.Labels() {
		if theirs, ok := labels[key]; ok && theirs != ours {
			problems = append(problems, field.Forbidden(labelPath.Key(key), "Hangar sets this label"))
		}
	}
	return problems
}
