package controlplane_test

import (
	"crypto/x509"
	"encoding/base64"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

func TestCARotationWaitsForOldWorkersAndEndsWithTheNewCAAlone(t *testing.T) {
	s := env.NewSite(t)
	_, destination := s.ObjectStore()
	tenant := s.Draft("demo").Apply().Serve()
	worker := tenant.AddMachine("old-worker", "")
	oldAdmin := tenant.AdminConfig()
	bundle := func() []byte { return tenant.Secret("demo-ca").Data["tls.crt"] }
	askAsOldAdmin := func() error {
		config := rest.CopyConfig(oldAdmin)
		config.CAData = bundle()
		_, err := must(kubernetes.NewForConfig(config)).CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
		return err
	}
	roll := func(stage plane.RotationStage) {
		t.Helper()
		tenant.AwaitCondition(v1alpha2.RotatingCACondition, isTrue, v1alpha2.Reason(stage))
		tenant.Roll()
	}
	awaitWorker := func(stage plane.RotationStage, name string) {
		t.Helper()
		s.Eventually(func() string {
			return tenant.AwaitCondition(v1alpha2.RotatingCACondition, isTrue, v1alpha2.Reason(stage))
		}).Should(ContainSubstring(name))
	}
	testenv.BackUp(tenant, "before", destination)

	tenant.Change(func(kcp *v1alpha2.KamajiControlPlane) { kcp.Annotations[v1alpha2.RotateCAAnnotation] = "1" })
	roll(plane.TrustingBoth)
	roll(plane.ReplacingWorkers)
	awaitWorker(plane.ReplacingWorkers, worker.Name)
	s.Expect(cert.ParseCertsPEM(bundle())).To(HaveLen(2))
	s.Expect(aggregatorsCAs(tenant, "client-ca-file")).To(HaveLen(2))
	s.Expect(askAsOldAdmin()).To(Succeed())
	fetchedAgain := tenant.AdminConfig()

	t.Log("A worker that joins now trusts both CAs, so it has to go too, even if it is no Machine.")
	joined := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "trusts-both"}}
	s.Expect(tenant.Admin().Create(t.Context(), joined)).To(Succeed())
	s.Delete(worker)
	roll(plane.Reissuing)
	roll(plane.DroppingOld)
	awaitWorker(plane.ReplacingWorkersAgain, joined.Name)
	s.Expect(tenant.Admin().Delete(t.Context(), joined)).To(Succeed())
	tenant.AwaitCondition(v1alpha2.RotatingCACondition, isFalse, v1alpha2.ReasonNotRotating)
	trusted := must(cert.ParseCertsPEM(bundle()))
	s.Expect(trusted).To(HaveLen(1))
	s.Expect(aggregatorsCAs(tenant, "client-ca-file")).To(Equal(trusted))
	s.Expect(must(kubernetes.NewForConfig(fetchedAgain)).CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})).Error().NotTo(HaveOccurred())
	s.Expect(askAsOldAdmin()).To(MatchError(MatchRegexp("Unauthorized|provide credentials|anonymous")))
	for name, leaf := range leavesIn(s) {
		if leaf.Issuer.CommonName == trusted[0].Subject.CommonName {
			s.Expect(leaf.CheckSignatureFrom(trusted[0])).To(Succeed(), name)
		}
	}
	s.Expect(testenv.InTenant(tenant, "kube-public", "cluster-info", &corev1.ConfigMap{}).Data["kubeconfig"]).To(ContainSubstring(base64.StdEncoding.EncodeToString(bundle())))

	t.Log("An earlier backup does not bring the old CA back.")
	restoreAs(tenant, v1alpha2.Restore{BackupName: "before"})
	tenant.Ride()
	tenant.AwaitCondition(v1alpha2.RestoredCondition, isTrue, v1alpha2.ReasonRestored)
	s.Expect(aggregatorsCAs(tenant, "client-ca-file")).To(Equal(trusted))
	s.Expect(askAsOldAdmin()).To(MatchError(MatchRegexp("Unauthorized|provide credentials|anonymous")))
}

// aggregatorsCAs are those that an aggregated API server would accept.
func aggregatorsCAs(tenant *testenv.Tenant, key string) []*x509.Certificate {
	tenant.T.Helper()
	return must(cert.ParseCertsPEM([]byte(testenv.InTenant(tenant, "kube-system", "extension-apiserver-authentication", &corev1.ConfigMap{}).Data[key])))
}
