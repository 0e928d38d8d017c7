package controlplane_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	clusterctlv1 "sigs.k8s.io/cluster-api/cmd/clusterctl/api/v1alpha3"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

var marker = client.ObjectKey{Namespace: "default", Name: "marker"}

// mark leaves a Secret, which only the cluster's own keys can read.
func mark(tenant *testenv.Tenant) {
	tenant.T.Helper()
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: marker.Namespace, Name: marker.Name}}
	tenant.Expect(tenant.Admin().Create(tenant.T.Context(), secret)).To(Succeed())
}

func expectMarked(tenant *testenv.Tenant) {
	tenant.T.Helper()
	tenant.Expect(tenant.Admin().Get(tenant.T.Context(), marker, &corev1.Secret{})).To(Succeed())
}

func TestTheNetworkIsPinnedOnceServed(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo").Apply().Serve()
	dns := testenv.InTenant(tenant, "kube-system", "kube-dns", &corev1.Service{})
	certificate := tenant.Secret("demo-hangar-pki").Data["apiserver.crt"]
	edit := func(object client.Object, spec string) { s.Patch(object, `{"spec": `+spec+`}`) }
	expectRefused := func(field, inUse string) {
		t.Helper()
		s.Eventually(func() string { return tenant.AwaitStall(v1alpha2.ReasonInvalidSpec) }).Should(And(ContainSubstring(field), ContainSubstring(inUse)))
		tenant.Reconcile(1)
		tenant.AwaitCondition(clusterv1.AvailableCondition, isTrue, clusterv1.AvailableReason)
		s.Expect(tenant.Secret("demo-hangar-pki").Data["apiserver.crt"]).To(Equal(certificate))
		s.Expect(testenv.InTenant(tenant, "kube-system", "kube-dns", &corev1.Service{}).UID).To(Equal(dns.UID))
	}

	edit(tenant.Cluster, `{"clusterNetwork": {"services": {"cidrBlocks": ["10.100.0.0/16"]}}}`)
	expectRefused("services.cidrBlocks", "10.96.0.0/16")
	edit(tenant.Cluster, `{"clusterNetwork": {"services": null, "serviceDomain": "other.example"}}`)
	expectRefused("serviceDomain", "cluster.local")
	edit(tenant.Cluster, `{"clusterNetwork": null}`)
	edit(tenant.Plane, `{"network": {"dnsServiceIPs": ["10.96.0.53"]}}`)
	expectRefused("dnsServiceIPs", "10.96.0.10")
	s.Expect(tenant.Deployment().Generation).To(BeEquivalentTo(1))
	edit(tenant.Plane, `{"network": {"dnsServiceIPs": null}}`)

	t.Log("The pod range is free until a Node has a part of it, and may grow after that.")
	podRange := func() []string { return tenant.Container("kube-controller-manager").Args }
	edit(tenant.Cluster, `{"clusterNetwork": {"pods": {"cidrBlocks": ["10.32.0.0/16"]}}}`)
	s.Eventually(podRange).Should(ContainElement("--cluster-cidr=10.32.0.0/16"))
	tenant.RunPod()
	s.Expect(tenant.Admin().Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "worker"}, Spec: corev1.NodeSpec{PodCIDRs: []string{"10.32.1.0/24"}}})).To(Succeed())
	edit(tenant.Cluster, `{"clusterNetwork": null}`)
	expectRefused("pods.cidrBlocks", "Node worker")
	edit(tenant.Cluster, `{"clusterNetwork": {"pods": {"cidrBlocks": ["10.32.0.0/16"]}}}`)
	edit(tenant.Plane, `{"controllerManager": {"extraArgs": ["--cluster-cidr=10.64.0.0/16"]}}`)
	expectRefused("cluster-cidr", "10.32.0.0/16")
	s.Expect(podRange()).To(ContainElement("--cluster-cidr=10.32.0.0/16"))
	edit(tenant.Cluster, `{"clusterNetwork": {"pods": {"cidrBlocks": ["10.32.0.0/12"]}}}`)
	edit(tenant.Plane, `{"controllerManager": null}`)
	s.Eventually(podRange).Should(ContainElement("--cluster-cidr=10.32.0.0/12"))
}

func TestAnEncryptionFileThatComesOrGoesLeavesEverySecretReadable(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo").Apply().Serve()
	mark(tenant)
	_, destination := s.ObjectStore()
	underHangarsKey := testenv.BackUp(tenant, "first", destination)
	var config apiserverv1.EncryptionConfiguration
	s.Expect(yaml.Unmarshal(tenant.Secret("demo-hangar-pki").Data["encryption.yaml"], &config)).To(Succeed())
	hangars, plain := config.Resources[0].Providers[0], config.Resources[0].Providers[1]
	own := apiserverv1.ProviderConfiguration{AESCBC: &apiserverv1.AESConfiguration{Keys: []apiserverv1.Key{{Name: "own", Secret: strings.Repeat("A", 43) + "="}}}}
	// With the annotation, an edit replaces no pod, so the test decides which version of the file runs.
	file := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "encryption", Annotations: map[string]string{v1alpha2.ReloadedAnnotation: ""}}}
	s.Create(file)
	setProviders := func(providers ...apiserverv1.ProviderConfiguration) {
		config.Resources[0].Providers = providers
		// As an editor on Windows saves it.
		text := "\ufeff" + strings.ReplaceAll(string(must(yaml.Marshal(config))), "\n", "\r\n")
		testenv.Edit(s, file, func(file *corev1.Secret) { file.Data = map[string][]byte{"config.yaml": []byte(text)} })
		tenant.Reconcile(1)
	}
	const flag = "--encryption-provider-config=/etc/own/config.yaml"
	const withFile = `{"spec": {"apiServer": {"extraArgs": ["` + flag + `"], "extraVolumeMounts": [{"name": "own", "mountPath": "/etc/own"}]},
		"deployment": {"extraVolumes": [{"name": "own", "secret": {"secretName": "encryption"}}]}}}`
	const withoutFile = `{"spec": {"apiServer": null, "deployment": null}}`
	flags := func() []string { return tenant.Container("kube-apiserver").Args }
	rewriteMarker := func(value string) {
		secret := testenv.InTenant(tenant, marker.Namespace, marker.Name, &corev1.Secret{})
		secret.Data = map[string][]byte{"key": []byte(value)}
		s.Expect(tenant.Admin().Update(t.Context(), secret)).To(Succeed())
	}

	setProviders(own, plain)
	s.Patch(tenant.Plane, withFile)
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonEncryptionChanged)).To(ContainSubstring("demo-hangar-pki"))
	s.Expect(flags()).NotTo(ContainElement(flag))
	setProviders(own, hangars, plain)
	s.Eventually(flags).Should(ContainElement(flag))
	tenant.RunPod()
	rewriteMarker("under the user's key")

	t.Log("Once the file has lost Hangar's key, a backup from before it is not restored.")
	setProviders(own, plain)
	restoreFrom(tenant, underHangarsKey)
	tenant.AwaitCondition(v1alpha2.RestoredCondition, isFalse, v1alpha2.ReasonEncryptionChanged)
	s.Expect(*tenant.Deployment().Spec.Replicas).To(BeEquivalentTo(1))
	s.Patch(tenant.Plane, `{"spec": {"restore": null}}`)
	tenant.AwaitCondition(v1alpha2.ReconcilingCondition, isFalse, v1alpha2.ReasonSettled)
	setProviders(own, hangars, plain)

	s.Patch(tenant.Plane, withoutFile)
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonEncryptionChanged)).To(ContainSubstring("still writes"))
	setProviders(hangars, own, plain)
	s.Eventually(func() string { return tenant.AwaitStall(v1alpha2.ReasonEncryptionChanged) }).Should(ContainSubstring("secrets/default/marker"))
	s.Expect(flags()).To(ContainElement(flag))
	tenant.RunPod()
	rewriteMarker("under Hangar's key")
	s.Patch(tenant.Plane, `{"metadata": {"annotations": {"`+v1alpha2.RetryAnnotation+`": "1"}}}`)
	s.Eventually(flags).ShouldNot(ContainElement(flag))
	tenant.RunPod()
	expectMarked(tenant)
}

func TestADroppedDataStoreNameMovesNothing(t *testing.T) {
	s := env.NewSite(t)
	store, _ := testenv.ExternalEtcd(s, &testenv.Server{})
	tenant := testenv.DraftOn(s, "demo", store).Apply().Serve()
	mark(tenant)
	s.Patch(tenant.Plane.DeepCopy(), `{"spec": {"dataStoreName": null}}`)
	tenant.Reconcile(2)
	awaitSettledOn(tenant, store)
	s.Expect(tenant.Deployment().Generation).To(BeEquivalentTo(1))
	expectMarked(tenant)

	t.Log("Nor does it get round the store's list of namespaces.")
	s.Patch(store, `{"spec": {"allowedNamespaces": ["other"]}}`)
	tenant.AwaitStall(v1alpha2.ReasonNamespaceNotAllowed)
}

func TestAvailableFollowsAnEndpointThatHasAnswered(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo").Apply().Serve()
	tenant.AwaitCondition(v1alpha2.EndpointReachableCondition, isFalse, v1alpha2.ReasonConnectionRefused)
	t.Cleanup(func() { s.Network.Unroute(allocated.String()) })
	s.Network.Route(allocated.String(), tenant.Port())
	tenant.AwaitCondition(v1alpha2.EndpointReachableCondition, isTrue, v1alpha2.ReasonAnswering)

	s.Network.Unroute(allocated.String())
	tenant.Reconcile(1)
	s.Expect(tenant.AwaitCondition(clusterv1.AvailableCondition, isFalse, v1alpha2.ReasonConnectionRefused)).To(ContainSubstring(testenv.Address))
	// These two together raise the alert HangarControlPlaneDown.
	tenant.AwaitCondition(v1alpha2.ReconcilingCondition, isTrue, v1alpha2.ReasonConnectionRefused)
	s.Expect(tenant.Current().Status).To(And(HaveField("Ready", false), HaveField("Initialized", true)))
	s.Network.Route(allocated.String(), tenant.Port())
	tenant.AwaitCondition(clusterv1.AvailableCondition, isTrue, clusterv1.AvailableReason)

	s.Network.Unroute(allocated.String())
	s.Patch(tenant.Plane, `{"spec": {"readiness": {"requireEndpoint": false}}}`)
	tenant.AwaitCondition(v1alpha2.EndpointReachableCondition, isFalse, v1alpha2.ReasonConnectionRefused)
	tenant.AwaitCondition(clusterv1.AvailableCondition, isTrue, clusterv1.AvailableReason)
}

func TestKeysInASecondManagementClusterNeitherServeNorEraseTheData(t *testing.T) {
	s := env.NewSite(t)
	store, _ := testenv.ExternalEtcd(s, &testenv.Server{})
	original := testenv.DraftOn(s, "demo", store).Apply().Serve()
	mark(original)
	original.AwaitCondition(v1alpha2.ReconcilingCondition, isFalse, v1alpha2.ReasonSettled)

	second := env.Second(t).NewSite(t)
	second.Create(&hangarv1.DataStore{ObjectMeta: metav1.ObjectMeta{Name: store.Name}, Spec: store.Spec})
	// A tool that restores a namespace brings the Deployment too.
	copyOf := func(name string) *testenv.Tenant {
		for _, suffix := range []string{"-ca", "-hangar-keys"} {
			second.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: second.Namespace, Name: name + suffix}, Data: original.Secret("demo" + suffix).Data})
		}
		deployment := testenv.AsRestored(original.Deployment())
		deployment.Namespace, deployment.Name, deployment.Labels[plane.OwnerLabel] = second.Namespace, name, name
		deployment.Spec.Selector.MatchLabels[plane.PodLabel], deployment.Spec.Template.Labels[plane.PodLabel] = name, name
		second.Create(deployment)
		copied := testenv.DraftOn(second, name, store)
		copied.Plane.Annotations = map[string]string{v1alpha2.RecordAnnotation: original.Current().Annotations[v1alpha2.RecordAnnotation]}
		return copied.Apply().Allocate(testenv.Address)
	}
	drill := copyOf("drill")
	s.Expect(drill.AwaitStall(v1alpha2.ReasonHeldElsewhere)).To(ContainSubstring(string(store.UID)))
	drill.AwaitReplicas(0)
	testenv.DeleteTenant(drill)
	original.Reconcile(1)
	original.AwaitCondition(v1alpha2.DataStoreReadyCondition, isTrue, v1alpha2.ReasonClaimed)
	expectMarked(original)

	t.Log("After a real loss, the annotation hands the data over. The former holder then stops, and erases nothing.")
	heir := copyOf("heir")
	heir.AwaitStall(v1alpha2.ReasonHeldElsewhere)
	second.Patch(heir.Plane, `{"metadata": {"annotations": {"`+v1alpha2.TakeOverDataAnnotation+`": "`+string(store.UID)+`"}}}`)
	heir.AwaitCondition(v1alpha2.DataStoreReadyCondition, isTrue, v1alpha2.ReasonClaimed)
	original.Reconcile(1)
	original.AwaitStall(v1alpha2.ReasonHeldElsewhere)
	original.AwaitReplicas(0)
	original.StopPod()

	t.Log("A control plane that is moved away lets go by itself.")
	second.Patch(heir.Plane, `{"metadata": {"annotations": {"`+clusterctlv1.DeleteForMoveAnnotation+`": ""}}}`)
	testenv.DeleteTenant(heir)
	original.AwaitReplicas(1)
	original.RunPod()
	expectMarked(original)
}

// awaitNextMark has the manager note how far a store has come, so that it can tell any earlier copy from it.
func awaitNextMark(s *testenv.Site, store *hangarv1.DataStore) {
	s.T.Helper()
	mark := func() string {
		return testenv.InStorage(s, store.Name+"-tending", &coordinationv1.Lease{}).Annotations["hangar.cluster.x-k8s.io/mark"]
	}
	before := mark()
	testenv.Wake(s, store)
	s.Eventually(mark).ShouldNot(Equal(before))
}

func TestLongAnExternalStoreThatGoesBackIsRaisedAndItsTenantsRestart(t *testing.T) {
	for _, driver := range []hangarv1.Driver{hangarv1.DriverEtcd, hangarv1.DriverPostgreSQL} {
		t.Run(string(driver), func(t *testing.T) {
			s, server := env.NewSite(t), &testenv.Server{}
			store := s.Database(server, driver)
			var admin *clientv3.Client
			if driver == hangarv1.DriverEtcd {
				admin = testenv.RootOf(s, server)
				s.Expect(etcd.EnableAuth(t.Context(), admin)).To(Succeed())
			}
			s.Create(store)
			tenant := testenv.DraftOn(s, "demo", store).Apply().Serve()
			mark(tenant)
			informed := watchConfigMaps(tenant)
			create := func(name string) {
				s.Eventually(func() error { return client.IgnoreAlreadyExists(tenant.Admin().Create(t.Context(), configMap(name))) }).Should(Succeed())
			}
			s.Expect(server.Restart(t.Context(), "cp --archive data copy")).To(Succeed())
			for i := range 50 {
				create(fmt.Sprint("lost-", i))
			}
			s.Eventually(informed).Should(ContainElement("default/lost-49"))
			seen := must(strconv.Atoi(testenv.InTenant(tenant, "default", "lost-49", &corev1.ConfigMap{}).ResourceVersion))
			awaitNextMark(s, store)

			if admin != nil {
				t.Log("It is empty for a while, as a new server is before a dump is loaded.")
				s.Expect(server.Restart(t.Context(), "rm -r data")).To(Succeed())
				s.Eventually(func() error { return etcd.EnableAuth(t.Context(), admin) }).Should(Succeed())
				s.Advance(20 * time.Second)
				testenv.Wake(s, store)
				s.Eventually(func() int32 {
					s.Expect(s.Client.Get(t.Context(), client.ObjectKeyFromObject(store), store)).To(Succeed())
					return store.Status.Tenants
				}).Should(BeZero())
			}
			s.Expect(server.Restart(t.Context(), "rm -r data && mv copy data")).To(Succeed())
			testenv.Wake(s, store)
			tenant.AwaitCondition(v1alpha2.DataStoreReadyCondition, isFalse, v1alpha2.ReasonWentBack)
			tenant.Ride()
			expectMarked(tenant)
			create("later")
			s.Expect(strconv.Atoi(testenv.InTenant(tenant, "default", "later", &corev1.ConfigMap{}).ResourceVersion)).To(BeNumerically(">", seen))
			// After so long an outage, an informer sleeps up to a minute, and does so again before it lists anew.
			s.Eventually(informed).WithTimeout(3 * time.Minute).Should(And(ContainElement("default/later"), Not(ContainElement("default/lost-0"))))
		})
	}
}
