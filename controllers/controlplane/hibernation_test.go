package controlplane_test

import (
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/tenant"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

// personsConfig is the kubeconfig that people and Cluster API get, through whatever the Service leads to.
func personsConfig(cluster *testenv.Tenant) *rest.Config {
	config := must(clientcmd.RESTConfigFromKubeConfig(cluster.Secret(cluster.Plane.Name + "-admin-kubeconfig").Data["admin.svc"]))
	config.Dial, config.Proxy, config.QPS = cluster.DialAsKubeProxy, fixtures.NoProxy, -1
	return config
}

// passTime moves the manager's clock, and has it make a pass that begins afterwards.
func passTime(cluster *testenv.Tenant, duration time.Duration) {
	cluster.Advance(duration)
	cluster.Reconcile(2)
}

func sleepOf(cluster *testenv.Tenant) plane.SleepRecord {
	return must(plane.ReadRecord(cluster.Current().Annotations)).Sleep
}

func TestAnIdleClusterSleepsAndAPersonsRequestIsAnswered(t *testing.T) {
	s := env.NewSite(t)
	store, _ := testenv.ExternalEtcd(s, &testenv.Server{})
	cluster := testenv.DraftOn(s, "demo", store)
	cluster.Plane.Spec.Hibernation = v1alpha2.Hibernation{IdleSeconds: 3600, WakeOnRequest: true, IgnoredUsers: []string{"system:serviceaccount:default:poller"}}
	cluster.Apply().Serve().GivePodAnAddress(cluster.Port())
	person := must(kubernetes.NewForConfig(personsConfig(cluster)))
	withToken := func(account string) kubernetes.Interface {
		accounts := person.CoreV1().ServiceAccounts("default")
		must(accounts.Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: account}}, metav1.CreateOptions{}))
		config := rest.AnonymousClientConfig(personsConfig(cluster))
		config.BearerToken = must(accounts.CreateToken(t.Context(), account, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})).Status.Token
		return must(kubernetes.NewForConfig(config))
	}
	pipeline, poller, anyone := withToken("pipeline"), withToken("poller"), must(kubernetes.NewForConfig(rest.AnonymousClientConfig(personsConfig(cluster))))
	callAs := func(who kubernetes.Interface) error {
		_, err := who.AuthenticationV1().SelfSubjectReviews().Create(t.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
		return err
	}
	probe := func() error { return person.Discovery().RESTClient().Get().AbsPath("/").Do(t.Context()).Error() }
	// The API server has taken the schema up once it has written its status.
	s.Eventually(func() *flowcontrolv1.FlowSchema {
		return testenv.InTenant(cluster, "", tenant.BackgroundSchema, &flowcontrolv1.FlowSchema{})
	}).Should(HaveField("Status.Conditions", Not(BeEmpty())))

	t.Log("A person, a token or a Node keeps it awake.")
	for _, who := range []kubernetes.Interface{person, pipeline} {
		passTime(cluster, 10*time.Minute)
		s.Expect(callAs(who)).To(Succeed())
		passTime(cluster, time.Hour)
		s.Expect(sleepOf(cluster).IsAsleep()).To(BeFalse())
		cluster.AwaitCondition(v1alpha2.HibernatingCondition, isFalse, v1alpha2.ReasonNotIdle)
	}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "by-hand"}}
	s.Expect(cluster.Admin().Create(t.Context(), node)).To(Succeed())
	passTime(cluster, 2*time.Hour)
	cluster.AwaitCondition(v1alpha2.HibernatingCondition, isFalse, v1alpha2.ReasonHasWorkers)
	s.Expect(cluster.Admin().Delete(t.Context(), node)).To(Succeed())

	t.Log("Cluster API, strangers and ignored users do not. Its pods stay until the waker answers, and can be put on the path.")
	cluster.Reconcile(2)
	s.Expect(probe()).To(Succeed())
	must(person.CoreV1().Nodes().Watch(t.Context(), metav1.ListOptions{})).Stop()
	must(person.CoreV1().Secrets("kube-system").Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "bootstrap-token-abcdef"}}, metav1.CreateOptions{}))
	must(person.CoreV1().Secrets("kube-system").Get(t.Context(), "bootstrap-token-abcdef", metav1.GetOptions{}))
	s.Expect(callAs(poller)).To(Succeed())
	s.Expect(callAs(anyone)).NotTo(Succeed())
	passTime(cluster, time.Hour)
	cluster.AwaitCondition(v1alpha2.HibernatingCondition, isFalse, v1alpha2.ReasonWaitingForWaker)
	s.Expect(*cluster.Deployment().Spec.Replicas).To(BeEquivalentTo(1))
	strangers := &discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "demo-waker-ipv4"}, AddressType: discoveryv1.AddressTypeIPv4}
	s.Create(strangers)
	waker := s.RunWaker()
	cluster.AwaitCondition(v1alpha2.HibernatingCondition, isFalse, v1alpha2.ReasonNameTaken)
	s.Expect(*cluster.Deployment().Spec.Replicas).To(BeEquivalentTo(1))
	s.Delete(strangers)
	cluster.Reconcile(1)
	cluster.AwaitCondition(v1alpha2.HibernatingCondition, isTrue, v1alpha2.ReasonIdle)
	cluster.AwaitReplicas(0)
	cluster.StopPod()
	cluster.AwaitCondition(v1alpha2.ReconcilingCondition, isFalse, "Settled")
	s.Expect(*cluster.Current().Spec.Replicas).To(BeEquivalentTo(1))

	t.Log("Nor do they wake it, with a new manager and a new waker.")
	s.StartManager()
	cluster.Reconcile(1)
	waker.Restart()
	s.Eventually(probe).Should(MatchError(ContainSubstring("asleep")))
	s.Expect(callAs(poller)).To(MatchError(ContainSubstring("asleep")))
	s.Expect(callAs(anyone)).To(MatchError(ContainSubstring("asleep")))
	cluster.AwaitCondition(v1alpha2.ReconcilingCondition, isFalse, "Settled")
	cluster.Reconcile(2)
	s.Expect(sleepOf(cluster).IsAsleep()).To(BeTrue())
	s.TakeRequests()
	cluster.Reconcile(2)
	s.Expect(s.TakeRequests()).To(BeEmpty(), "a sleeping cluster is settled")

	t.Log("A write with a token is held, and then answered.")
	answered := make(chan error, 1)
	go func() { answered <- callAs(pipeline) }()
	cluster.AwaitReplicas(1)
	s.Expect(answered).NotTo(Receive())
	cluster.RunPod()
	s.Expect(<-answered).To(Succeed())
	s.Expect(cluster.Slices()).To(BeEmpty())
	cluster.AwaitCondition(clusterv1.AvailableCondition, isTrue, clusterv1.AvailableReason)

	t.Log("Pods that could not be started again are not stopped, and share no request with the waker.")
	s.Patch(store, `{"spec": {"allowedNamespaces": ["other"]}}`)
	cluster.AwaitStall(v1alpha2.ReasonNamespaceNotAllowed)
	s.Patch(cluster.Plane, `{"metadata": {"annotations": {"`+v1alpha2.SleepAnnotation+`": "1"}}}`)
	s.Eventually(func() bool { return sleepOf(cluster).IsAsleep() }).Should(BeTrue())
	cluster.Reconcile(2)
	s.Expect(cluster.Slices()).To(BeEmpty())
	s.Expect(cluster.AwaitCondition(v1alpha2.HibernatingCondition, isFalse, v1alpha2.ReasonEarlierStage)).To(ContainSubstring(store.Name))
	s.Expect(*cluster.Deployment().Spec.Replicas).To(BeEquivalentTo(1))
	s.Patch(store, `{"spec": {"allowedNamespaces": ["*"]}}`)
	cluster.AwaitCondition(v1alpha2.HibernatingCondition, isTrue, v1alpha2.ReasonAskedToSleep)
	s.Expect(cluster.Slices()).NotTo(BeEmpty())
}

func TestLongASleepingClusterIsLookedAfterAndWakesForWork(t *testing.T) {
	s := env.NewSite(t)
	_, destination := s.ObjectStore()
	store, _ := testenv.ExternalEtcd(s, &testenv.Server{})
	cluster := testenv.DraftOn(s, "demo", store).Apply().Serve()
	sleeps := 0
	sleep := func() {
		sleeps++
		s.Patch(cluster.Plane, fmt.Sprintf(`{"metadata": {"annotations": {%q: "%d"}}}`, v1alpha2.SleepAnnotation, sleeps))
		cluster.AwaitCondition(v1alpha2.HibernatingCondition, isTrue, v1alpha2.ReasonAskedToSleep)
		cluster.AwaitReplicas(0)
		cluster.StopPod()
		cluster.AwaitCondition(clusterv1.AvailableCondition, isFalse, v1alpha2.ReasonSleeping)
	}

	t.Log("A backup is taken meanwhile, and to restore it wakes the cluster.")
	sleep()
	testenv.BackUp(cluster, "asleep", destination)
	s.Expect(sleepOf(cluster).IsAsleep()).To(BeTrue())
	s.Patch(cluster.Plane, `{"spec": {"restore": {"backupName": "asleep"}}}`)
	cluster.AwaitCondition(v1alpha2.RestoredCondition, isTrue, v1alpha2.ReasonRestored)
	cluster.AwaitReplicas(1)

	t.Log("So do a new Machine, and one that is deleted.")
	sleep()
	machine := cluster.AddMachine("worker", "")
	cluster.AwaitReplicas(1)
	s.Patch(machine, `{"metadata": {"finalizers": ["test.example/drain"]}}`)
	s.Patch(machine, `{"status": {"nodeRef": {"name": "worker"}}}`, "status")
	sleep()
	s.Eventually(func() *clusterv1.Machine { return testenv.Await(s, machine.Name, machine) }).Should(HaveField("Annotations", HaveKey(clusterv1.MachineSkipRemediationAnnotation)))
	s.Delete(machine)
	cluster.AwaitReplicas(1)
	s.Patch(machine, `{"metadata": {"finalizers": null}}`)

	t.Log("So does a new version, which it then waits for.")
	sleep()
	version := cluster.Current().Spec.Version
	s.Patch(cluster.Plane, `{"spec": {"version": "v1.34.99", "hibernation": {"idleSeconds": 60}}}`)
	s.Expect(cluster.AwaitCondition(v1alpha2.HibernatingCondition, isFalse, v1alpha2.ReasonWorkUnderWay)).To(ContainSubstring("v1.34.99"))
	cluster.AwaitReplicas(1)
	s.Patch(cluster.Plane, `{"spec": {"version": "`+version+`"}}`)

	t.Log("Certificates are renewed meanwhile.")
	sleep()
	expiry := cluster.Current().Status.CertificatesExpireAt.Time
	passTime(cluster, 300*24*time.Hour)
	s.Eventually(cluster.Current).Should(HaveField("Status.CertificatesExpireAt.Time", BeTemporally(">", expiry)))
	s.Expect(sleepOf(cluster).IsAsleep()).To(BeTrue())

	t.Log("A rotation wakes it.")
	s.Patch(cluster.Plane, `{"metadata": {"annotations": {"`+v1alpha2.RotateKeysAnnotation+`": "1"}}}`)
	s.Expect(cluster.AwaitCondition(v1alpha2.HibernatingCondition, isFalse, v1alpha2.ReasonWorkUnderWay)).To(ContainSubstring("keys"))
}
