package kamaji

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hangar-capi/hangar/internal/plane"
)

// This file finds what a TenantControlPlane has that its control plane does not say. A takeover can leave that alone. A conversion would lose it.

// kamajisDefaults are what Kamaji fills in, by path. The built-in engine does the same, or a conversion notes the difference.
var kamajisDefaults = map[string]any{
	"spec.addons.konnectivity.agent.hostNetwork":                           false,
	"spec.addons.konnectivity.agent.image":                                 "registry.k8s.io/kas-network-proxy/proxy-agent",
	"spec.addons.konnectivity.agent.replicas":                              int64(0),
	"spec.addons.konnectivity.agent.tolerations":                           []any{map[string]any{"key": "CriticalAddonsOnly", "operator": "Exists"}},
	"spec.addons.konnectivity.server.image":                                "registry.k8s.io/kas-network-proxy/proxy-server",
	"spec.controlPlane.deployment.registrySettings.apiServerImage":         "kube-apiserver",
	"spec.controlPlane.deployment.registrySettings.controllerManagerImage": "kube-controller-manager",
	"spec.controlPlane.deployment.registrySettings.schedulerImage":         "kube-scheduler",
	"spec.controlPlane.deployment.serviceAccountName":                      "default",
	"spec.controlPlane.deployment.strategy.type":                           "RollingUpdate",
	"spec.controlPlane.deployment.strategy.rollingUpdate.maxSurge":         "100%",
	"spec.controlPlane.deployment.strategy.rollingUpdate.maxUnavailable":   int64(0),
	"spec.controlPlane.service.allocateLoadBalancerNodePorts":              true,
	"spec.networkProfile.allowAddressAsExternalIP":                         false,
	"spec.writePermissions.blockCreation":                                  false,
	"spec.writePermissions.blockDeletion":                                  false,
	"spec.writePermissions.blockUpdate":                                    false,
	"spec.kubernetes.admissionControllers": asList(strings.Fields(`CertificateApproval CertificateSigning CertificateSubjectRestriction DefaultIngressClass
		DefaultStorageClass DefaultTolerationSeconds LimitRanger MutatingAdmissionWebhook NamespaceLifecycle PersistentVolumeClaimResize Priority ResourceQuota
		RuntimeClass ServiceAccount StorageObjectInUseProtection TaintNodesByCondition ValidatingAdmissionWebhook`)),
}

// carriedOtherwise are the paths that are not compared: the data is copied from where it is, and the names are taken from the certificate.
var carriedOtherwise = []string{"spec.dataStore", "spec.dataStoreSchema", "spec.dataStoreUsername", "spec.dataStoreOverrides", "spec.networkProfile.certSANs"}

func asList(texts []string) (items []any) {
	for _, text := range texts {
		items = append(items, text)
	}
	return items
}

// Differences are the paths at which a TenantControlPlane is not what the control plane's spec comes to.
type Differences struct {
	// Edited were changed on the TenantControlPlane alone.
	Edited []string
	// Asked were changed on the control plane, and have not been passed on.
	Asked []string
}

// Compare finds them.
func (t *Tenant) Compare(p *plane.Plane, record plane.Record) (Differences, error) {
	now := documentOf(p, record, t.seen.endpoint().Host)
	last, err := lastRendered(t.object, now)
	if err != nil {
		return Differences{}, err
	}
	sinceNow, err := t.pathsUnlike(now.Spec, p)
	if err != nil {
		return Differences{}, err
	}
	sinceLast, err := t.pathsUnlike(last.Spec, p)
	return Differences{Edited: sets.List(sinceNow.Intersection(sinceLast)), Asked: sets.List(sinceNow.Difference(sinceLast))}, err
}

func (t *Tenant) pathsUnlike(wanted spec, p *plane.Plane) (sets.Set[string], error) {
	inProvidersTerms := asProviderWrites(wanted, t.seen.Spec, p)
	inProvidersTerms.NetworkProfile.ServiceCIDRs = wanted.NetworkProfile.ServiceCIDRs
	inProvidersTerms.NetworkProfile.PodCIDRs = wanted.NetworkProfile.PodCIDRs
	asked, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&inProvidersTerms)
	if err != nil {
		return nil, fmt.Errorf("comparing TenantControlPlanes: %w", err)
	}
	return sets.New(unlike("spec", asked, t.effectiveSpec())...), nil
}

// effectiveSpec is the whole spec, with fields that Hangar does not know, and with the ranges as Kamaji uses them: sorted, or else from the older field.
func (t *Tenant) effectiveSpec() map[string]any {
	whole, _, _ := unstructured.NestedMap(t.object.Object, "spec") // a copy
	network, _ := whole["networkProfile"].(map[string]any)
	for older, ranges := range map[string][]string{"serviceCidr": t.seen.Spec.NetworkProfile.ServiceCIDRs, "podCidr": t.seen.Spec.NetworkProfile.PodCIDRs} {
		switch {
		case len(ranges) > 0:
			network[older+"s"] = asList(slices.Sorted(slices.Values(ranges)))
		case network[older] != nil:
			network[older+"s"] = []any{network[older]}
		}
		delete(network, older)
	}
	return whole
}

// unlike is differences, where all that the object has besides counts too, unless it is Kamaji's default. A list counts as one value.
func unlike(path string, asked, has any) (paths []string) {
	askedFields, isAskedBlock := asked.(map[string]any)
	hasFields, hasBlock := has.(map[string]any)
	switch {
	case slices.Contains(carriedOtherwise, path):
		return nil
	case isAskedBlock != hasBlock && strings.Count(path, ".") == 2 && strings.HasPrefix(path, "spec.addons."): // even an empty block turns one on
		return []string{path}
	case isAskedBlock || hasBlock:
		for name := range sets.KeySet(askedFields).Union(sets.KeySet(hasFields)) {
			paths = append(paths, unlike(path+"."+name, askedFields[name], hasFields[name])...)
		}
		return paths
	case !isUnset(asked) && len(differences(path, asked, has)) > 0:
		return []string{path}
	case isUnset(asked) && !isUnset(has) && has != "" && !equality.Semantic.DeepEqual(has, kamajisDefaults[path]):
		return []string{path}
	default:
		return nil
	}
}
