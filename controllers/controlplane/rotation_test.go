package controlplane_test

import (
	"encoding/base64"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

func TestCARotationWaitsForOldWorkersAndEndsWithTheNewCAAlone(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo").Apply().Serve()
	worker := &clusterv1.Machine{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "old-worker", Labels: map[string]string{clusterv1.ClusterNameLabel: "demo"}},
		Spec:       clusterv1.MachineSpec{ClusterName: "demo", Bootstrap: clusterv1.Bootstrap{DataSecretName: new("none")}, InfrastructureRef: tenant.Cluster.Spec.InfrastructureRef},
	}
	s.Create(worker)
	oldAdmin := tenant.AdminConfig()
	bundle := func() []byte { return tenant.Secret("demo-ca").Data["tls.crt"] }
	askAsOldAdmin := func() error {
		config := rest.CopyConfig(oldAdmin)
		config.CAData = bundle()
		_, err := must(kubernetes.NewForConfig(config)).CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
		return err
	}
	// roll plays the kubelet for one stage, which gives the pods a new template.
	generation := tenant.Deployment().Generation
	roll := func(stage plane.RotationStage) {
		t.Helper()
		tenant.AwaitCondition(v1alpha2.RotatingCACondition, isTrue, v1alpha2.Reason(stage))
		s.Eventually(func() int64 { return tenant.Deployment().Generation }).Should(BeNumerically(">", generation))
		generation = tenant.Deployment().Generation
		tenant.RunPod()
	}

	tenant.Change(func(kcp *v1alpha2.KamajiControlPlane) { kcp.Annotations[v1alpha2.RotateCAAnnotation] = "1" })
	roll(plane.TrustingBoth)
	roll(plane.ReplacingWorkers)
	s.Eventually(func() string {
		return tenant.AwaitCondition(v1alpha2.RotatingCACondition, isTrue, v1alpha2.Reason(plane.ReplacingWorkers))
	}).Should(ContainSubstring(worker.Name))
	s.Expect(cert.ParseCertsPEM(bundle())).To(HaveLen(2))
	s.Expect(askAsOldAdmin()).To(Succeed())

	s.Delete(worker)
	roll(plane.Reissuing)
	roll(plane.DroppingOld)
	tenant.AwaitCondition(v1alpha2.RotatingCACondition, isFalse, v1alpha2.ReasonNotRotating)
	trusted := must(cert.ParseCertsPEM(bundle()))
	s.Expect(trusted).To(HaveLen(1))
	s.Expect(askAsOldAdmin()).To(MatchError(MatchRegexp("Unauthorized|provide credentials|anonymous")))
	for name, leaf := range leavesIn(s) {
		if leaf.Issuer.CommonName == trusted[0].Subject.CommonName {
			s.Expect(leaf.CheckSignatureFrom(trusted[0])).To(Succeed(), name)
		}
	}
	s.Expect(testenv.InTenant(tenant, "kube-public", "cluster-info", &corev1.ConfigMap{}).Data["kubeconfig"]).To(ContainSubstring(base64.StdEncoding.EncodeToString(bundle())))
}
