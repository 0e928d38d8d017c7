package controlplane_test

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	eventsv1 "k8s.io/api/events/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

func dataPrefix(tenant *testenv.Tenant) string {
	return "/hangar_" + string(tenant.Secret(tenant.Plane.Name + "-hangar-keys").Data["storage-id"]) + "/"
}

// tenantVersions are the resource versions of objects that only Hangar writes in the tenant.
func tenantVersions(tenant *testenv.Tenant) map[string]string {
	versions := map[string]string{}
	for _, kind := range []string{"v1 ConfigMap", "v1 Service", "v1 ServiceAccount", "rbac.authorization.k8s.io/v1 ClusterRoleBinding"} {
		list := &metav1.PartialObjectMetadataList{}
		list.APIVersion, list.Kind, _ = strings.Cut(kind+"List", " ")
		tenant.Expect(tenant.Admin().List(tenant.T.Context(), list, client.HasLabels{plane.OwnerLabel})).To(Succeed())
		for _, item := range list.Items {
			if item.Name != "cluster-info" { // the signer writes it too
				versions[kind+" "+item.Name] = item.ResourceVersion
			}
		}
	}
	return versions
}

// One running control plane serves all of these, since starting one takes seconds.
func TestServingControlPlane(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo")
	tenant.Cluster.Spec.ClusterNetwork.Services.CIDRBlocks = []string{"10.20.0.0/16"}
	tenant.Plane.Spec.APIServer.ExtraArgs = []string{"--profiling=false", "--runtime-config=api/all=true", "--runtime-config=api/alpha=false"}
	tenant.Apply().Serve()
	ctx, admin := t.Context(), tenant.Admin()

	t.Log("It is initialized with no worker, and says so as the contract asks.")
	tenant.AwaitCondition(v1alpha2.ReconcilingCondition, isFalse, "Settled")
	status := tenant.Current().Status
	s.Expect(status.Initialization.ControlPlaneInitialized).To(HaveValue(BeTrue()))
	s.Expect(status.ExternalManagedControlPlane).To(HaveValue(BeTrue()))
	s.Expect(status.Version).To(Equal("v1.34.3"))
	s.Expect(status.Versions).To(Equal([]v1alpha2.VersionCount{{Version: "v1.34.3", Replicas: 1}}))
	s.Expect([]*int32{status.Replicas, status.ReadyReplicas, status.AvailableReplicas, status.UpToDateReplicas}).To(HaveEach(HaveValue(BeEquivalentTo(1))))
	s.Expect(tenant.Deployment().Generation).To(BeEquivalentTo(1), "one pod template")

	t.Log("Each stage has an event.")
	s.Eventually(func() (actions []string) {
		var events eventsv1.EventList
		s.Expect(s.Client.List(ctx, &events, client.InNamespace(s.Namespace))).To(Succeed())
		for _, event := range events.Items {
			actions = append(actions, event.Action)
		}
		return actions
	}).Should(ContainElements("EndpointAllocated", "EndpointPublished", "CertificatesAvailable", "DataStoreReady", "APIServerReady", "WorkersCanJoin", "Available"))

	t.Log("DNS and the kubernetes Service follow the Cluster's network.")
	s.Expect(testenv.InTenant(tenant, "kube-system", "kube-dns", &corev1.Service{}).Spec.ClusterIP).To(Equal("10.20.0.10"))
	s.Expect(testenv.InTenant(tenant, "kube-system", "kubelet-config", &corev1.ConfigMap{}).Data["kubelet"]).To(ContainSubstring("- 10.20.0.10"))
	s.Expect(testenv.InTenant(tenant, "default", "kubernetes", &discoveryv1.EndpointSlice{}).Endpoints[0].Addresses).To(ConsistOf(testenv.Address))
	s.Expect(admin.Get(ctx, client.ObjectKey{Namespace: "kube-system", Name: "bootstrap-token-hangar"}, &corev1.Secret{})).To(MatchError(apierrors.IsNotFound, "IsNotFound"))

	t.Log("The API server may call kubelets, and is no administrator.")
	chain, err := cert.ParseCertsPEM(tenant.Secret("demo-hangar-pki").Data["apiserver-kubelet-client.crt"])
	s.Expect(err).NotTo(HaveOccurred())
	for wish, allowed := range map[authorizationv1.ResourceAttributes]bool{
		{Verb: "create", Resource: "nodes", Subresource: "proxy"}: true,
		{Verb: "get", Resource: "secrets"}:                        false,
	} {
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User: chain[0].Subject.CommonName, Groups: chain[0].Subject.Organization, ResourceAttributes: &wish,
		}}
		s.Expect(admin.Create(ctx, review)).To(Succeed())
		s.Expect(review.Status.Allowed).To(Equal(allowed))
	}

	t.Log("A Secret is encrypted in the store.")
	s.Expect(admin.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "marker"}, StringData: map[string]string{"k": "plain-text"}})).To(Succeed())
	stored, err := s.ServeStore().Get(ctx, dataPrefix(tenant)+"secrets/default/marker")
	s.Expect(err).NotTo(HaveOccurred())
	s.Expect(string(stored.Kvs[0].Value)).To(And(HavePrefix("k8s:enc:secretbox:"), Not(ContainSubstring("plain-text"))))

	t.Log("Once settled, reconciles make no request, and a restart makes no write.")
	tenant.Reconcile(2)
	before := tenantVersions(tenant)
	s.TakeRequests()
	tenant.Reconcile(50)
	s.Expect(s.TakeRequests()).To(Or(BeEmpty(), HaveEach(ContainSubstring("/events"))))
	s.StartManager()
	tenant.Reconcile(2)
	s.Expect(s.TakeWrites()).To(BeEmpty())
	s.Expect(tenantVersions(tenant)).To(Equal(before))

	t.Log("Drift is repaired on the timer, even in a field that cannot be changed.")
	s.StartManager("--resync-period=1s")
	binding := testenv.InTenant(tenant, "", "kubeadm:kubelet-bootstrap", &rbacv1.ClusterRoleBinding{})
	s.Expect(admin.Delete(ctx, binding)).To(Succeed())
	binding.ResourceVersion, binding.RoleRef.Name = "", "view"
	s.Expect(client.IgnoreAlreadyExists(admin.Create(ctx, binding))).To(Succeed())
	s.Expect(admin.Delete(ctx, testenv.InTenant(tenant, "kube-system", "kubeadm-config", &corev1.ConfigMap{}))).To(Succeed())
	s.Eventually(func() string {
		return testenv.InTenant(tenant, "", binding.Name, &rbacv1.ClusterRoleBinding{}).RoleRef.Name
	}).Should(Equal("system:node-bootstrapper"))
	testenv.InTenant(tenant, "kube-system", "kubeadm-config", &corev1.ConfigMap{})

	t.Log("An add-on goes with its key.")
	tenant.Change(func(kcp *v1alpha2.KamajiControlPlane) { kcp.Spec.Addons.KubeProxy = nil })
	s.Eventually(func() error {
		return admin.Get(ctx, client.ObjectKey{Namespace: "kube-system", Name: "kube-proxy"}, &appsv1.DaemonSet{})
	}).Should(MatchError(apierrors.IsNotFound, "IsNotFound"))

	t.Log("A skipped minor version is refused, while the last good one goes on serving.")
	tenant.Change(func(kcp *v1alpha2.KamajiControlPlane) { kcp.Spec.Version = "v1.36.0" })
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonInvalidSpec)).To(ContainSubstring("upgrade to v1.35 first"))
	tenant.AwaitCondition(clusterv1.AvailableCondition, isTrue, clusterv1.AvailableReason)
	tenant.Change(func(kcp *v1alpha2.KamajiControlPlane) { kcp.Spec.Version = "v1.34.3" })

	t.Log("Available follows the pod, and initialized stays.")
	tenant.StopPod()
	tenant.AwaitCondition(clusterv1.AvailableCondition, isFalse, v1alpha2.ReasonPodsStarting)
	s.Expect(tenant.Current().Status.Initialization.ControlPlaneInitialized).To(HaveValue(BeTrue()))
}

func TestServedControlPlaneNeverStartsOnNewKeysOrEmptyStorage(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo").Apply().Serve()
	for _, name := range []string{"demo-ca", "demo-hangar-keys"} {
		backup := tenant.Secret(name)
		s.Delete(backup)
		s.Expect(tenant.AwaitStall(v1alpha2.ReasonKeysMissing)).To(ContainSubstring(name))
		s.Expect(s.Client.Get(t.Context(), s.Key(name), &corev1.Secret{})).To(MatchError(apierrors.IsNotFound, "IsNotFound"))

		s.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: name}, Data: backup.Data})
		tenant.AwaitCondition(v1alpha2.StalledCondition, isFalse, "NotStalled")
	}
	s.Expect(tenant.Deployment().Generation).To(BeEquivalentTo(1))

	store := s.ServeStore()
	_, err := store.Delete(t.Context(), "hangar/claims/"+strings.Trim(dataPrefix(tenant), "/"))
	s.Expect(err).NotTo(HaveOccurred())
	tenant.Reconcile(1)
	tenant.AwaitStall(v1alpha2.ReasonDataMissing)
}
