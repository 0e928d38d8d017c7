package hostname

import (
	"testing"

	. "github.com/onsi/gomega"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/internal/test/planetest"
)

func TestWhichRoutersMayBeOne(t *testing.T) {
	router := func(network, hostingCluster string) hangarv1.Router {
		return RouterOf(planetest.Valid(t, "network: "+network, "").Spec.Network, hostingCluster)
	}
	const gatewayA, gatewayB = `{gateway: {namespace: team, name: a, hostname: x}}`, `{gateway: {namespace: team, name: b, hostname: x}}`
	const classA, classB = `{ingress: {hostname: x, className: a}}`, `{ingress: {hostname: x, className: b}}`
	for _, tt := range []struct {
		a, b string
		want bool
	}{
		{gatewayA, gatewayA, true},
		{gatewayA, gatewayB, false},
		{gatewayA, classB, true},
		{classA, classB, false},
		{classA, `{ingress: {hostname: x}}`, true},
		{classA, `{ingress: {hostname: x, extraAnnotations: {kubernetes.io/ingress.class: a}}}`, true},
		{classA, `{ingress: {hostname: x, className: b, extraAnnotations: {kubernetes.io/ingress.class: a}}}`, true},
	} {
		g := NewWithT(t)
		g.Expect(MayBeSame(router(tt.a, ""), router(tt.b, ""))).To(Equal(tt.want), tt.a+tt.b)
		g.Expect(MayBeSame(router(tt.b, ""), router(tt.a, ""))).To(Equal(tt.want), tt.b+tt.a)
		g.Expect(MayBeSame(router(tt.a, ""), router(tt.b, "https://host.example"))).To(BeFalse())
	}
}

func TestAGrantLeavesOneOwnerOnEachRouterAndSecondGrantChangesNothing(t *testing.T) {
	g, random := NewWithT(t), planetest.Random()
	var holders []hangarv1.HostnameHolder
	for range 1000 {
		asker := hangarv1.HostnameHolder{
			Namespace: planetest.Pick(random, "a", "b"), ControlPlane: planetest.Pick(random, "a", "b"), ClusterID: planetest.Pick(random, "", "id"),
			Router: hangarv1.Router{Kind: planetest.Pick(random, "Gateway", "Ingress"), Name: planetest.Pick(random, "", "a", "b"), HostingCluster: planetest.Pick(random, "", "a")},
		}
		before := holders
		holders = granted(asker, before)
		g.Expect(indexOf(asker, holders)).To(BeNumerically(">=", 0))
		g.Expect(granted(asker, holders)).To(Equal(holders))
		for _, holder := range holders {
			g.Expect(rivalsOf(holder, holders)).To(BeEmpty())
		}
		for _, holder := range before {
			if !MayBeSame(holder.Router, asker.Router) {
				g.Expect(holders).To(ContainElement(holder))
			}
		}
	}
}
