package controlplane_test

import (
	"crypto/x509"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

// Faults in a spec: Hangar refuses the first, and Kubernetes the next two.
const (
	forbiddenFlag     = `{"spec": {"apiServer": {"extraArgs": ["--etcd-prefix=/someone-else"]}}}`
	refusedToleration = `{"spec": {"deployment": {"tolerations": [{"key": "a", "operator": "Sometimes"}]}}}`
	refusedPort       = `{"spec": {"network": {"additionalServicePorts": [{"name": "My_Port", "port": 1, "targetPort": 1}]}}}`
	corrected         = `{"spec": {"apiServer": null, "deployment": null, "network": {"additionalServicePorts": null}}}`
)

func TestLongAFaultInTheSpecFreezesNoMigration(t *testing.T) {
	for name, tt := range map[string]struct {
		fault  string
		reason v1alpha2.Reason
	}{
		"a flag": {forbiddenFlag, v1alpha2.ReasonInvalidSpec}, "the Deployment": {refusedToleration, v1alpha2.ReasonRefused}, "the Service": {refusedPort, v1alpha2.ReasonRefused},
	} {
		t.Run(name, func(t *testing.T) {
			s := env.NewSite(t)
			source, _ := testenv.ExternalEtcd(s, &testenv.Server{})
			target, _ := testenv.ExternalEtcd(s, &testenv.Server{})
			tenant := testenv.DraftOn(s, "demo", source).Apply().Serve()
			s.Expect(tenant.Admin().Create(t.Context(), configMap("marker"))).To(Succeed())
			s.Patch(tenant.Plane, `{"spec": {"dataStoreName": "`+target.Name+`"}}`)
			tenant.AwaitReplicas(0)
			s.Eventually(transferOf(tenant)).Should(Equal("Migration Stopping " + target.Name))

			s.Patch(tenant.Plane, tt.fault)
			s.StartManager()
			tenant.Ride()
			tenant.AwaitStall(tt.reason)
			tenant.AwaitCondition(clusterv1.AvailableCondition, isTrue, clusterv1.AvailableReason)
			s.Expect(hasConfigMap(tenant, "marker")).To(BeTrue())
			s.Expect(tenant.Current().Status.DataStoreName).To(Equal(target.Name))
			s.Expect(transferOf(tenant)()).To(BeEmpty())

			generation := tenant.Deployment().Generation
			s.Patch(tenant.Plane, corrected)
			awaitSettledOn(tenant, target)
			s.Expect(tenant.Deployment().Generation).To(Equal(generation))
			s.Eventually(revisionsIn(s)).Should(HaveLen(1))
		})
	}
}

func TestARefusedDeploymentKeepsTheLastEditsEvenIfTheBudgetFails(t *testing.T) {
	s := env.NewSite(t)
	s.Create(&policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "demo"}})
	tenant := s.Draft("demo").Apply().Serve()
	flags := func() []string { return tenant.Container("kube-apiserver").Args }
	s.Patch(tenant.Plane, `{"spec": {"apiServer": {"extraArgs": ["--v=2"]}}}`)
	tenant.AwaitStall(v1alpha2.ReasonNameTaken)
	s.Patch(tenant.Plane, refusedToleration)
	tenant.AwaitStall(v1alpha2.ReasonRefused)
	s.Expect(flags()).To(ContainElement("--v=2"))
}

func revisionsIn(s *testenv.Site) func() []appsv1.ControllerRevision {
	return func() []appsv1.ControllerRevision {
		var revisions appsv1.ControllerRevisionList
		s.Expect(s.Client.List(s.T.Context(), &revisions, client.InNamespace(s.Namespace))).To(Succeed())
		return revisions.Items
	}
}

func TestAnInvalidSpecStopsNoRenewal(t *testing.T) {
	// The shared store must not be renewed by this clock: its certificates would not be valid yet for the other tests.
	s := env.NewSite(t)
	tenant := s.Draft("demo")
	tenant.Plane.Labels = map[string]string{clusterv1.WatchLabel: "this"}
	tenant.Apply().Serve()
	store := &hangarv1.DataStore{ObjectMeta: metav1.ObjectMeta{Name: hangarv1.DefaultDataStore}}
	s.Patch(store, `{"metadata": {"labels": {"`+clusterv1.WatchLabel+`": "other"}}}`)
	defer s.Patch(store, `{"metadata": {"labels": null}}`)
	defer s.StopManager()
	s.StartManager("--watch-filter=this")
	// A certificate from the future fails the datastore's proof, which a sleeping cluster does not need.
	s.Patch(tenant.Plane, `{"spec": {"replicas": 0}}`)
	tenant.AwaitReplicas(0)
	s.Patch(tenant.Plane, forbiddenFlag)
	tenant.AwaitStall(v1alpha2.ReasonInvalidSpec)

	const day = 24 * time.Hour
	s.Advance(250 * day)
	tenant.Reconcile(2)
	s.Eventually(func() map[string]*x509.Certificate { return leavesIn(s) }).Should(HaveEach(HaveField("NotAfter", BeTemporally(">", s.Now().Add(360*day)))))
	s.Expect(tenant.Container("kube-apiserver").Args).NotTo(ContainElement(ContainSubstring("someone-else")))
}

func TestAnInvalidSpecStopsNoBackup(t *testing.T) {
	s := env.NewSite(t)
	_, destination := s.ObjectStore()
	store, _ := testenv.ExternalEtcd(s, &testenv.Server{})
	tenant := testenv.DraftOn(s, "demo", store)
	tenant.Plane.Spec.Backup = &v1alpha2.BackupSchedule{Schedule: "@daily", Destination: destination}
	tenant.Apply().Serve()
	newest := func() string {
		return tenant.AwaitCondition(v1alpha2.BackedUpCondition, isTrue, v1alpha2.ReasonComplete)
	}
	for _, fault := range []string{forbiddenFlag, `{"spec": {"backup": {"schedule": "0 0 30 2 *", "destination": {"url": "s3://bucket?profile=manager"}}}}`} {
		before := newest()
		s.Patch(tenant.Plane, fault)
		tenant.AwaitStall(v1alpha2.ReasonInvalidSpec)
		s.Advance(24 * time.Hour)
		tenant.Reconcile(1)
		s.Eventually(newest).ShouldNot(Equal(before))
	}
}
