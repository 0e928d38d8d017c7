package controlplane_test

import (
	"net/netip"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

func setVersion(tenant *testenv.Tenant, version string) {
	tenant.T.Helper()
	tenant.Patch(tenant.Plane.DeepCopy(), `{"spec": {"version": "`+version+`"}}`)
}

func awaitImage(tenant *testenv.Tenant, version string) {
	tenant.T.Helper()
	tenant.Eventually(func() string { return tenant.Container("kube-apiserver").Image }).Should(HaveSuffix(version))
}

// askForUpgradeBesideAnOldWorker asks for v1.35.0, and waits until that is held.
func askForUpgradeBesideAnOldWorker(tenant *testenv.Tenant) {
	tenant.T.Helper()
	tenant.StopManager()
	tenant.AddMachine("ancient", "v1.31.4")
	setVersion(tenant, "v1.35.0")
	tenant.StartManager()
	tenant.AwaitCondition(v1alpha2.ReconcilingCondition, isTrue, v1alpha2.ReasonWorkerTooOld)
}

func TestAHeldUpgradeKeepsAPatchThatWasBackedOut(t *testing.T) {
	tenant := env.NewSite(t).Draft("demo").Apply().Serve()
	setVersion(tenant, "v1.34.1")
	awaitImage(tenant, "v1.34.1")
	askForUpgradeBesideAnOldWorker(tenant)
	tenant.Expect(tenant.Container("kube-apiserver").Image).To(HaveSuffix("v1.34.1"))
}

func TestAHeldUpgradeHidesNoStall(t *testing.T) {
	tenant := env.NewSite(t).Draft("demo").Apply().Serve()
	askForUpgradeBesideAnOldWorker(tenant)
	tenant.Patch(tenant.Plane, refusedToleration)
	tenant.Expect(tenant.AwaitStall(v1alpha2.ReasonRefused)).To(ContainSubstring("tolerations[0].operator"))
}

func TestAnUpgradeWaitsUntilTheLastOneHasEnded(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo").Apply().Serve()
	setVersion(tenant, "v1.35.0")
	awaitImage(tenant, "v1.35.0")
	addPod(tenant, `{"initContainerStatuses": [{"name": "kube-apiserver", "started": true}]}`)
	s.Eventually(func() string { return recordOf(tenant).Ran }).Should(Equal("v1.35.0"))

	setVersion(tenant, "v1.36.0")
	s.Expect(tenant.AwaitCondition(v1alpha2.ReconcilingCondition, isTrue, "UpgradeUnderWay")).To(ContainSubstring("v1.34.3 still runs"))
	s.Expect(tenant.Container("kube-apiserver").Image).To(HaveSuffix("v1.35.0"))
	tenant.StopPod()
	awaitImage(tenant, "v1.36.0")
}

func TestAStuckUpgradeHoldsBackTheAddonsAndNotTheBackends(t *testing.T) {
	const name = "stuck.example"
	s := env.NewSite(t)
	s.Network.Name(name, netip.MustParseAddr("192.0.2.21"))
	tenant := s.Draft("demo").Apply().Allocate(name)
	serveAsIs(tenant)
	setVersion(tenant, "v1.35.99")
	awaitImage(tenant, "v1.35.99")

	s.Network.Name(name, netip.MustParseAddr("192.0.2.22"))
	tenant.Reconcile(2)
	s.Eventually(insideOf(tenant)).Should(backedBy(plane.Endpoint{Host: "192.0.2.22", Port: 6443}))
	s.Expect(testenv.InTenant(tenant, "kube-system", "kube-proxy", &appsv1.DaemonSet{}).Spec.Template.Spec.Containers[0].Image).To(HaveSuffix("v1.34.3"))
	s.Expect(testenv.InTenant(tenant, "kube-system", "kubeadm-config", &corev1.ConfigMap{}).Data).To(HaveEach(ContainSubstring("v1.34.3")))
}

func TestAVersionThatHasLeftTheRangeGoesOn(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo").Apply().Serve()
	tenant.StopPod()
	editRecord(tenant, func(record *plane.Record, kcp *v1alpha2.KamajiControlPlane) {
		record.Ran, kcp.Spec.Version = "v1.30.9", "v1.30.9"
	})
	awaitImage(tenant, "v1.30.9")
	tenant.AwaitCondition(v1alpha2.StalledCondition, isFalse, "NotStalled")
	s.Expect(tenant.Container("konnectivity-server").Image).To(MatchRegexp(`:v\d`))
}
