package expose

import (
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// Ingress routes the hostname to the API server. Passing TLS through is up to an annotation or a class of the user's.
func Ingress(p *plane.Plane, record plane.Record) *networkingv1.Ingress {
	wanted := p.Spec.Network.Ingress
	ingress := &networkingv1.Ingress{ObjectMeta: p.Meta(p.Name)}
	ingress.Labels, ingress.Annotations = kube.Merge(wanted.ExtraLabels, ingress.Labels), wanted.ExtraAnnotations
	if wanted.ClassName != "" {
		ingress.Spec.IngressClassName = &wanted.ClassName
	}
	toService := networkingv1.IngressRuleValue{HTTP: &networkingv1.HTTPIngressRuleValue{Paths: []networkingv1.HTTPIngressPath{{
		Path: "/", PathType: new(networkingv1.PathTypePrefix),
		Backend: networkingv1.IngressBackend{Service: &networkingv1.IngressServiceBackend{Name: p.Name, Port: networkingv1.ServiceBackendPort{Number: p.APIPort}}},
	}}}}
	for _, name := range routedNames(p, record) {
		ingress.Spec.Rules = append(ingress.Spec.Rules, networkingv1.IngressRule{Host: name, IngressRuleValue: toService})
	}
	return ingress
}

// routedNames are the hostname, and every other name that workers may have joined through.
func routedNames(p *plane.Plane, record plane.Record) []string {
	names := []string{p.Routed.Host}
	for _, endpoint := range append([]plane.Endpoint{record.Endpoint}, record.Former...) {
		if name := strings.ToLower(endpoint.Host); plane.IsName(name) && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}
