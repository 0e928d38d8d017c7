package expose

import (
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// Ingress routes those names to the Service. Passing TLS through is up to an annotation or a class of the user's.
func Ingress(p *plane.Plane, names plane.RoutedNames) *networkingv1.Ingress {
	wanted := p.Spec.Network.Ingress
	ingress := &networkingv1.Ingress{ObjectMeta: p.Meta(p.Name)}
	ingress.Labels, ingress.Annotations = kube.Merge(wanted.ExtraLabels, ingress.Labels), wanted.ExtraAnnotations
	if wanted.ClassName != "" {
		ingress.Spec.IngressClassName = &wanted.ClassName
	}
	lead := func(names []string, port int32) {
		toService := networkingv1.IngressRuleValue{HTTP: &networkingv1.HTTPIngressRuleValue{Paths: []networkingv1.HTTPIngressPath{{
			Path: "/", PathType: new(networkingv1.PathTypePrefix),
			Backend: networkingv1.IngressBackend{Service: &networkingv1.IngressServiceBackend{Name: p.Name, Port: networkingv1.ServiceBackendPort{Number: port}}},
		}}}}
		for _, name := range names {
			ingress.Spec.Rules = append(ingress.Spec.Rules, networkingv1.IngressRule{Host: name, IngressRuleValue: toService})
		}
	}
	lead(names.API, p.APIPort)
	lead(names.Pods, plane.NodeProxyPort)
	lead(names.Tunnel, plane.NodeProxyTunnelPort)
	return ingress
}
