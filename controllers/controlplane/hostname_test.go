package controlplane_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

func behindIngress(s *testenv.Site, name, class, hostname string) *testenv.Tenant {
	tenant := s.Draft(name)
	tenant.Plane.Spec.Network = v1alpha2.Network{ServiceType: corev1.ServiceTypeClusterIP, Ingress: &v1alpha2.Ingress{Hostname: hostname, ClassName: class}}
	return tenant
}

// routedNames are those on the tenant's Ingress, which need not exist.
func routedNames(tenant *testenv.Tenant) func() []string {
	return func() (names []string) {
		var ingress networkingv1.Ingress
		tenant.Expect(client.IgnoreNotFound(tenant.Client.Get(tenant.T.Context(), tenant.Key(tenant.Plane.Name), &ingress))).To(Succeed())
		for _, rule := range ingress.Spec.Rules {
			names = append(names, rule.Host)
		}
		return names
	}
}

func claimOf(hostname string) *hangarv1.HostnameClaim {
	return &hangarv1.HostnameClaim{ObjectMeta: metav1.ObjectMeta{Name: hostname}}
}

func holdersOf(s *testenv.Site, hostname string) func() []hangarv1.HostnameHolder {
	return func() []hangarv1.HostnameHolder {
		claim := claimOf(hostname)
		s.Expect(client.IgnoreNotFound(s.Client.Get(s.T.Context(), client.ObjectKeyFromObject(claim), claim))).To(Succeed())
		return claim.Holders
	}
}

func setHostname(tenant *testenv.Tenant, hostname string) {
	tenant.Patch(tenant.Plane, `{"spec": {"network": {"ingress": {"hostname": "`+hostname+`"}}}}`)
}

func TestAHostnameHasOneOwnerInAllNamespaces(t *testing.T) {
	s, strangers := env.NewSite(t), env.NewSite(t)
	owner := behindIngress(s, "demo", "public", "a.example")
	owner.Plane.Spec.Addons.NodeProxy = &v1alpha2.NodeProxy{}
	ownersNames := ConsistOf("a.example", "pods-a.example", "tunnel-a.example")
	s.Eventually(routedNames(owner.Apply())).Should(ownersNames)
	keys := owner.Secret("demo-hangar-keys")
	s.Eventually(holdersOf(s, "a.example")).Should(ConsistOf(HaveField("ClusterID", string(keys.Data["storage-id"]))))

	t.Log("Neither another spelling, nor the default class, nor a copy of the keys gets it.")
	strangers.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: strangers.Namespace, Name: "demo-hangar-keys"}, Type: keys.Type, Data: keys.Data})
	second := behindIngress(strangers, "demo", "", "A.example:8443").Apply()
	s.Expect(second.AwaitStall(v1alpha2.ReasonHostnameTaken)).To(And(ContainSubstring("a.example"), Not(ContainSubstring(s.Namespace))))
	setHostname(second, "pods-a.example")
	s.Expect(second.AwaitStall(v1alpha2.ReasonHostnameTaken)).To(ContainSubstring("pods-a.example"))
	s.Expect(second.Endpoints()).To(HaveEach(HaveField("Host", BeEmpty())))
	s.Expect(routedNames(second)()).To(BeEmpty())

	t.Log("Nor does an endpoint, or a forged record.")
	third := behindIngress(strangers, "third", "public", "c.example")
	third.Plane.Spec.ControlPlaneEndpoint = v1alpha2.APIEndpoint{Host: "a.example", Port: 443}
	third.Apply().AwaitStall(v1alpha2.ReasonHostnameTaken)
	s.Expect(holdersOf(s, "c.example")()).To(BeEmpty(), "a refused spec claims nothing")
	forger := behindIngress(strangers, "forger", "public", "d.example")
	forged := plane.Record{Engine: v1alpha2.EngineBuiltin, Former: []plane.Endpoint{{Host: "a.example", Port: 443}}}
	forger.Plane.Annotations = map[string]string{v1alpha2.RecordAnnotation: must(forged.Encode())}
	s.Eventually(routedNames(forger.Apply())).Should(ConsistOf("d.example"))

	t.Log("Another router has names of its own.")
	apart := behindIngress(strangers, "apart", "private", "a.example").Apply()
	s.Eventually(routedNames(apart)).Should(ConsistOf("a.example"))
	s.Expect(routedNames(owner)()).To(ownersNames)

	t.Log("A Cluster keeps the name without its control plane, but for whoever has its keys.")
	heir := behindIngress(s, "heir", "public", "tunnel-a.example").Apply()
	s.Expect(heir.AwaitStall(v1alpha2.ReasonHostnameTaken)).To(ContainSubstring("control plane demo"))
	s.Patch(owner.Plane, `{"metadata": {"annotations": {"`+clusterv1.PausedAnnotation+`": ""}}}`)
	owner.AwaitCondition(clusterv1.PausedCondition, isTrue, clusterv1.PausedReason)
	s.Patch(owner.Plane, `{"metadata": {"finalizers": null}}`)
	s.Delete(owner.Plane)
	setHostname(second, "pods-a.example:444")
	s.Eventually(routedNames(second)).Should(ConsistOf("pods-a.example"))
	setHostname(heir, "tunnel-a.example:444")
	heir.AwaitStall(v1alpha2.ReasonHostnameTaken)

	t.Log("It is free once the Cluster has gone too.")
	s.Delete(owner.Cluster)
	s.Eventually(routedNames(heir)).Should(ConsistOf("tunnel-a.example"))
	s.Eventually(holdersOf(s, "a.example")).Should(ConsistOf(HaveField("ControlPlane", "apart")))
}

func TestAServingClusterKeepsItsNamesAndTakesNoOthers(t *testing.T) {
	s := env.NewSite(t)
	elder := behindIngress(s, "elder", "", "z.example").Apply()
	first := behindIngress(s, "demo", "", "a.example").Apply()
	serveAsIs(first)
	second := behindIngress(s, "second", "", "b.example").Apply()
	s.Eventually(routedNames(second)).Should(ConsistOf("b.example"))

	setHostname(first, "b.example")
	s.Expect(first.AwaitStall(v1alpha2.ReasonHostnameTaken)).To(ContainSubstring("last good spec"))
	first.AwaitCondition(clusterv1.AvailableCondition, isTrue, clusterv1.AvailableReason)
	s.Expect(first.Endpoints()).To(HaveEach(HaveField("Host", "a.example")))
	s.Expect(routedNames(first)()).To(ConsistOf("a.example"))

	t.Log("A former name stays its own, until an administrator deletes the claim.")
	setHostname(first, "c.example")
	s.Eventually(first.Endpoints).Should(HaveEach(HaveField("Host", "c.example")))
	setHostname(second, "a.example")
	second.AwaitStall(v1alpha2.ReasonHostnameTaken)
	s.Delete(claimOf("a.example"))
	s.Eventually(routedNames(first)).Should(ConsistOf("c.example"))
	s.Eventually(routedNames(second)).Should(ConsistOf("a.example", "b.example"))

	t.Log("With no claims, as after an upgrade, one that serves keeps its name even from an older one.")
	s.StopManager()
	s.Expect(s.Client.DeleteAllOf(t.Context(), &hangarv1.HostnameClaim{})).To(Succeed())
	s.Patch(first.Plane, `{"metadata": {"annotations": {"`+clusterv1.PausedAnnotation+`": ""}}}`)
	setHostname(elder, "c.example")
	s.StartManager()
	elder.AwaitStall(v1alpha2.ReasonHostnameTaken)
	s.Expect(routedNames(elder)()).To(ConsistOf("z.example"))

	t.Log("Without a router, it gives them all up.")
	s.Patch(second.Plane, `{"spec": {"network": {"ingress": null}}}`)
	second.AwaitCondition(v1alpha2.EndpointAllocatedCondition, isTrue, v1alpha2.ReasonAllocated)
	s.Eventually(holdersOf(s, "b.example")).Should(BeEmpty())
}
