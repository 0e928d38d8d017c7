package controlplane_test

import (
	"maps"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

// replace does what kubectl replace does with the manifest: of the control plane, only its status stays.
func replace(tenant *testenv.Tenant, manifest *v1alpha2.KamajiControlPlane) {
	tenant.T.Helper()
	tenant.Change(func(kcp *v1alpha2.KamajiControlPlane) {
		kcp.Annotations, kcp.Finalizers, kcp.OwnerReferences, kcp.Spec = maps.Clone(manifest.Annotations), nil, nil, manifest.Spec
	})
}

func recordOf(tenant *testenv.Tenant) plane.Record {
	return must(plane.ReadRecord(tenant.Current().Annotations))
}

// editRecord changes the record while no manager runs, and then starts one.
func editRecord(tenant *testenv.Tenant, change func(*plane.Record, *v1alpha2.KamajiControlPlane)) {
	tenant.StopManager()
	tenant.Change(func(kcp *v1alpha2.KamajiControlPlane) {
		record := must(plane.ReadRecord(kcp.Annotations))
		change(&record, kcp)
		kcp.Annotations[v1alpha2.RecordAnnotation] = must(record.Encode())
	})
	tenant.StartManager()
}

func TestALostRecordRepeatsNoActionAndWedgesNothing(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo")
	tenant.Plane.Annotations = map[string]string{v1alpha2.RotateCAAnnotation: "1"}
	manifest := tenant.Plane.DeepCopy()
	tenant.Apply().Serve()
	s.Patch(tenant.Cluster, `{"status": {"initialization": {"controlPlaneInitialized": true}}}`, "status")
	record, ca := recordOf(tenant), tenant.Secret("demo-ca").Data
	expectUndisturbed := func() {
		t.Helper()
		tenant.Reconcile(3)
		tenant.AwaitCondition(v1alpha2.ReconcilingCondition, isFalse, "Settled")
		tenant.AwaitCondition(v1alpha2.RotatingCACondition, isFalse, v1alpha2.ReasonNotRotating)
		s.Expect(tenant.Secret("demo-ca").Data).To(Equal(ca))
		s.Expect(tenant.Deployment().Generation).To(BeEquivalentTo(1))
		s.Expect(tenant.Current().Finalizers).To(ConsistOf(v1alpha2.Finalizer))
		s.Expect(tenant.Endpoints()).To(HaveEach(allocated))
	}

	t.Log("The record comes back whole, from its copy.")
	replace(tenant, manifest)
	expectUndisturbed()
	s.Expect(recordOf(tenant)).To(Equal(record))

	t.Log("Without a copy, it is made anew, and the old value asks for nothing.")
	s.StopManager()
	s.Patch(tenant.Secret("demo-hangar-keys"), `{"metadata": {"annotations": null}}`)
	replace(tenant, manifest)
	s.StartManager()
	expectUndisturbed()

	t.Log("A stored rotation that has passed its first stage without a new CA is over.")
	editRecord(tenant, func(record *plane.Record, _ *v1alpha2.KamajiControlPlane) {
		record.Rotation.Stage = plane.ReplacingWorkers
	})
	expectUndisturbed()

	t.Log("A rotation that is under way goes on at its stage.")
	manifest.Annotations[v1alpha2.RotateCAAnnotation] = "2"
	replace(tenant, manifest)
	s.Eventually(func() int64 { return tenant.Deployment().Generation }).Should(BeEquivalentTo(2))
	tenant.RunPod()
	tenant.AwaitCondition(v1alpha2.RotatingCACondition, isTrue, v1alpha2.Reason(plane.ReplacingWorkers))
	s.Eventually(func() int64 { return tenant.Deployment().Generation }).Should(BeEquivalentTo(3))
	rotation := recordOf(tenant).Rotation
	replace(tenant, manifest)
	s.Eventually(func() plane.Rotation { return recordOf(tenant).Rotation }).Should(Equal(rotation))
}
