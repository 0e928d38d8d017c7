package conversion_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kamaji"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

// This file has what could keep a cluster's API down for longer than the copy.

// awaitKamaji waits until Kamaji has its pod again, and is not paused.
func awaitKamaji(tenant *testenv.Tenant) {
	tenant.T.Helper()
	tenant.AwaitReplicas(1)
	tenant.Eventually(func() map[string]string { return tenantControlPlaneOf(tenant).GetAnnotations() }).ShouldNot(HaveKey(kamaji.PausedAnnotation))
}

func TestKamajiServesAgainWhileNoSecretCanBeWritten(t *testing.T) {
	s, kamajis := newSite(t, hangarv1.DriverEtcd)
	target, _ := testenv.ExternalEtcd(s, &testenv.Server{})
	isBroken := s.FailWrites(func(request *http.Request) bool { return strings.Contains(request.URL.Path, "/secrets") })
	tenant := withData(s.Draft("demo"), kamajis)

	t.Log("The engine is set back.")
	ask(tenant, target.Name)
	tenant.AwaitReplicas(0)
	isBroken.Store(true)
	s.Patch(tenant.Plane, `{"spec": {"engine": "Kamaji"}}`)
	awaitKamaji(tenant)

	t.Log("The data is copied, and the attempt is given up, since the built-in engine could not start.")
	isBroken.Store(false)
	ask(tenant, target.Name)
	tenant.AwaitReplicas(0)
	isBroken.Store(true)
	tenant.ReportReplicas(0, 0)
	s.Eventually(func() time.Time { return recordOf(tenant).Conversion.ObstructedSince }).ShouldNot(BeZero())
	s.Advance(3 * time.Minute)
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonConversionFailed)).To(ContainSubstring("a broken wire"))
	awaitKamaji(tenant)
}

func TestKamajiServesAgainIfAHostingClusterIsNamedMeanwhile(t *testing.T) {
	s, kamajis := newSite(t, hangarv1.DriverEtcd)
	target, _ := testenv.ExternalEtcd(s, &testenv.Server{})
	tenant := withData(s.Draft("demo"), kamajis)
	ask(tenant, target.Name)
	tenant.AwaitReplicas(0)
	s.Patch(tenant.Plane, `{"spec": {"deployment": {"externalClusterReference": {"kubeconfigSecretName": "host", "kubeconfigSecretKey": "value", "deploymentNamespace": "there"}}}}`)
	awaitKamaji(tenant)
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonConversionRefused)).To(ContainSubstring("externalClusterReference"))
}

func TestAHostPathIsRefusedUntilTheUserOfThePodsIsNamed(t *testing.T) {
	s, kamajis := newSite(t, hangarv1.DriverEtcd)
	target, _ := testenv.ExternalEtcd(s, &testenv.Server{})
	s.Patch(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}}, `{"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "privileged"}}}`)
	draft := s.Draft("demo")
	mounts := []corev1.VolumeMount{{Name: "logs", MountPath: "/logs"}}
	draft.Plane.Spec.Deployment.ExtraVolumes = []corev1.Volume{{Name: "logs", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/var/log/audit"}}}}
	draft.Plane.Spec.APIServer.ExtraVolumeMounts = mounts
	draft.Plane.Spec.Deployment.ExtraContainers = []corev1.Container{{Name: "shipper", Image: "shipper", VolumeMounts: mounts}} // it keeps its user
	tenant := withData(draft, kamajis)

	ask(tenant, target.Name)
	tenant.AwaitStall(v1alpha2.ReasonConversionRefused)
	s.Expect(refusalsOf(tenant)).To(ConsistOf(HavePrefix("spec.apiServer.extraVolumeMounts: the volume logs is a host path")))
	s.Patch(tenant.Plane, `{"spec": {"deployment": {"podSecurityContext": {"runAsUser": 0}}}}`)
	tenant.AwaitReplicas(0)
}

func TestAResourceQuotaMustHaveRoomForAllThatTheBuiltinEngineMakes(t *testing.T) {
	s, kamajis := newSite(t, hangarv1.DriverEtcd)
	target, _ := testenv.ExternalEtcd(s, &testenv.Server{})
	tenant := withData(s.Draft("demo"), kamajis)
	tenant.Secret("demo-kubeconfig")
	quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "team"}}
	s.Create(quota)
	// No controller keeps the status here. The API server enforces it, and counts each new object in it.
	allowSecrets := func(count int64) {
		quota.Status.Hard = corev1.ResourceList{corev1.ResourceSecrets: *resource.NewQuantity(count, resource.DecimalSI), corev1.ResourceRequestsCPU: resource.MustParse("8")}
		quota.Status.Used = corev1.ResourceList{corev1.ResourceSecrets: resource.MustParse("0"), corev1.ResourceRequestsCPU: resource.MustParse("0")}
		s.Expect(s.Client.Status().Update(t.Context(), quota)).To(Succeed())
	}
	countSecrets := func() int {
		var secrets corev1.SecretList
		s.Expect(s.Client.List(t.Context(), &secrets, client.InNamespace(s.Namespace))).To(Succeed())
		return len(secrets.Items)
	}
	before := countSecrets()

	allowSecrets(4)
	ask(tenant, target.Name)
	tenant.AwaitStall(v1alpha2.ReasonConversionRefused)
	s.Expect(refusalsOf(tenant)).To(ConsistOf("ResourceQuota team: it has room for 4 more of secrets, and the built-in engine needs 5. Raise it."))
	s.Expect(findingsOf(tenant)).To(ContainSubstring("Note: ResourceQuota team: it limits requests.cpu"))

	allowSecrets(5)
	tenant.Reconcile(1)
	tenant.AwaitReplicas(0)
	tenant.ReportReplicas(0, 0)
	s.Eventually(func() map[string]string { return deploymentOf(tenant).Labels }).Should(HaveKey(plane.OwnerLabel))
	s.Eventually(countSecrets).Should(Equal(before + 5))
}
