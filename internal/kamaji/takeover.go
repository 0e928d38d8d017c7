package kamaji

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

// neverDefaulted are the parts of a TenantControlPlane that Kamaji leaves empty. Whatever the control plane lacks there has been taken out of it.
var neverDefaulted = []string{
	"spec.networkProfile.address", "spec.networkProfile.advertiseAddress", "spec.networkProfile.loadBalancerSourceRanges",
	"spec.addons.coreDNS", "spec.addons.kubeProxy", "spec.addons.konnectivity",
	"spec.controlPlane.ingress", "spec.controlPlane.gateway", "spec.controlPlane.service.additionalPorts",
	"spec.controlPlane.deployment.extraArgs.apiServer", "spec.controlPlane.deployment.extraArgs.controllerManager", "spec.controlPlane.deployment.extraArgs.scheduler",
	"spec.controlPlane.deployment.nodeSelector", "spec.controlPlane.deployment.affinity", "spec.controlPlane.deployment.tolerations",
	"spec.controlPlane.deployment.additionalContainers", "spec.controlPlane.deployment.additionalInitContainers", "spec.controlPlane.deployment.additionalVolumes",
}

// checkTakeover stalls if the TenantControlPlane is not what the control plane asks for. That may be a change which Kamaji's provider
// had yet to pass on, or an edit by hand, and only a person knows which should win.
func (h home) checkTakeover(object *unstructured.Unstructured, wanted spec, p *plane.Plane) error {
	running, err := observe(object)
	if err != nil {
		return err
	}
	asked, askedErr := runtime.DefaultUnstructuredConverter.ToUnstructured(new(asProviderWrites(wanted, running.Spec, p)))
	has, hasErr := runtime.DefaultUnstructuredConverter.ToUnstructured(&running.Spec)
	if err := errors.Join(askedErr, hasErr); err != nil {
		return fmt.Errorf("comparing TenantControlPlanes: %w", err)
	}
	paths := differences("spec", asked, has)
	if len(paths) == 0 {
		return nil
	}
	slices.Sort(paths)
	return plane.Stall(v1alpha2.ReasonTakeoverDiffers, "TenantControlPlane %s differs from what this control plane asks for, in %s. It serves on, and takes no change until the two agree: edit either.",
		h.key, strings.Join(paths, ", "))
}

// asProviderWrites takes out of the wanted spec what Hangar writes and Kamaji's provider does not, although they mean the same.
func asProviderWrites(wanted, running spec, p *plane.Plane) spec {
	network, theirs := &wanted.NetworkProfile, running.NetworkProfile
	if len(theirs.DNSServiceIPs) == 0 && len(p.Spec.Network.DNSServiceIPs) == 0 {
		network.DNSServiceIPs = nil
	}
	// It may have written the ranges into older fields.
	if len(theirs.ServiceCIDRs) == 0 && len(theirs.PodCIDRs) == 0 {
		network.ServiceCIDRs, network.PodCIDRs = nil, nil
	}
	// Each adds names of its own to the user's.
	if sets.New(theirs.CertSANs...).HasAll(p.Spec.Network.CertSANs...) {
		network.CertSANs = nil
	}
	if routed := running.ControlPlane.Ingress; routed != nil && wanted.ControlPlane.Ingress != nil && routed.Hostname == p.Spec.Network.Ingress.Hostname {
		wanted.ControlPlane.Ingress = new(*wanted.ControlPlane.Ingress)
		wanted.ControlPlane.Ingress.Hostname = routed.Hostname
	}
	if routed := running.ControlPlane.Gateway; routed != nil && wanted.ControlPlane.Gateway != nil && routed.Hostname == p.Spec.Network.Gateway.Hostname {
		wanted.ControlPlane.Gateway = new(*wanted.ControlPlane.Gateway)
		wanted.ControlPlane.Gateway.Hostname = routed.Hostname
	}
	// It drops the probes unless every block of them is set.
	if running.ControlPlane.Deployment.Probes == (probes{}) {
		wanted.ControlPlane.Deployment.Probes = probes{}
	}
	return wanted
}

// differences gives the paths at which the object lacks what is asked. What it has besides counts only where Kamaji cannot have added it.
func differences(path string, asked, has any) (paths []string) {
	if isUnset(asked) {
		if !isUnset(has) && slices.Contains(neverDefaulted, path) {
			return []string{path}
		}
		return nil
	}
	switch asked := asked.(type) {
	case map[string]any:
		hasFields, isThere := has.(map[string]any)
		if !isThere && slices.Contains(neverDefaulted, path) {
			return []string{path}
		}
		for name := range sets.KeySet(asked).Union(sets.KeySet(hasFields)) {
			paths = append(paths, differences(path+"."+name, asked[name], hasFields[name])...)
		}
	case []any:
		hasItems, _ := has.([]any)
		if len(hasItems) != len(asked) {
			return []string{path}
		}
		for i := range asked {
			paths = append(paths, differences(fmt.Sprintf("%s[%d]", path, i), asked[i], hasItems[i])...)
		}
	default:
		if asked != has {
			return []string{path}
		}
	}
	return paths
}

func isUnset(value any) bool {
	items, isList := value.([]any)
	return value == nil || (isList && len(items) == 0)
}
