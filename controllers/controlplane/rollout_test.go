package controlplane_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore/managed"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

// A mirror changes every default image, as a new release of Hangar may.
const mirror = "mirror.example"

func usesMirror(tenant *testenv.Tenant) bool {
	return strings.HasPrefix(testenv.Await(tenant.Site, tenant.Plane.Name, &appsv1.Deployment{}).Spec.Template.Spec.Containers[0].Image, mirror)
}

// restartWith starts a manager with those flags, and has the default store take its etcd image.
func restartWith(s *testenv.Site, image string, flags ...string) {
	s.StartManager(flags...)
	s.Eventually(func() string {
		s.PassTrials()
		return testenv.InStorage(s, "default-etcd", &appsv1.StatefulSet{}).Spec.Template.Spec.Containers[0].Image
	}).Should(Equal(image))
}

// restoreStore leaves the store that all tests share as it was.
func restoreStore(s *testenv.Site) {
	restartWith(s, plane.Mirror("").EtcdImage())
	s.ReportMembers(managed.Members)
}

// addPod creates a pod from the Deployment's present template, with that status.
func addPod(tenant *testenv.Tenant, status string) *corev1.Pod {
	template := tenant.Deployment().Spec.Template
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Namespace, pod.GenerateName = tenant.Namespace, tenant.Plane.Name+"-"
	tenant.Create(pod)
	tenant.Patch(pod, `{"status": `+status+`}`, "status")
	return pod
}

func TestRolloutsThatNoSpecAskedForArePaced(t *testing.T) {
	s := env.NewSite(t)
	var fleet []*testenv.Tenant
	for i := range 6 {
		tenant := s.Draft(fmt.Sprint("demo", i)).Apply().Allocate(fmt.Sprint("192.0.2.", 20+i))
		tenant.ReportReplicas(1, 1)
		tenant.AwaitCondition(v1alpha2.RolloutPendingCondition, isFalse, v1alpha2.ReasonUpToDate)
		fleet = append(fleet, tenant)
	}
	started := func() []*testenv.Tenant {
		return slices.DeleteFunc(slices.Clone(fleet), func(tenant *testenv.Tenant) bool { return !usesMirror(tenant) })
	}
	// awaitWaiting returns those that have not started, once each of them gives the reason.
	awaitWaiting := func(count int, reason v1alpha2.Reason) []*testenv.Tenant {
		t.Helper()
		s.Eventually(started).Should(HaveLen(len(fleet) - count))
		waiting := slices.DeleteFunc(slices.Clone(fleet), usesMirror)
		for _, tenant := range waiting {
			tenant.Reconcile(1)
			tenant.AwaitCondition(v1alpha2.RolloutPendingCondition, isTrue, reason)
		}
		s.Expect(started()).To(HaveLen(len(fleet) - count))
		return waiting
	}
	flags := []string{"--image-mirror=" + mirror, "--max-concurrent-rollouts=2"}

	t.Log("The store goes first, and then one control plane alone.")
	defer restoreStore(s)
	restartWith(s, plane.Mirror(mirror).EtcdImage(), flags...)
	awaitWaiting(6, v1alpha2.ReasonDataStoreRolling)
	s.ReportMembers(managed.Members)
	awaitWaiting(5, v1alpha2.ReasonWaitingForTurn)
	first := started()[0]

	t.Log("Its failure stops the rest, also for the next manager.")
	first.ReportReplicas(2, 1)
	stuck := addPod(first, `{"containerStatuses": [{"name": "kube-scheduler", "image": "absent", "state": {"waiting": {"reason": "ImagePullBackOff"}}}]}`)
	s.Expect(first.AwaitStall(v1alpha2.ReasonRolloutFailed)).To(ContainSubstring("cannot pull the image absent"))
	awaitWaiting(5, v1alpha2.ReasonRolloutsHalted)
	s.StartManager(flags...)
	waiting := awaitWaiting(5, v1alpha2.ReasonRolloutsHalted)
	s.Expect(waiting[0].AwaitCondition(v1alpha2.RolloutPendingCondition, isTrue, v1alpha2.ReasonRolloutsHalted)).To(ContainSubstring(first.Plane.Name))

	t.Log("Scaling takes effect meanwhile, on the pods as they were. An edit of the pods goes at once.")
	s.Patch(waiting[0].Plane, `{"spec": {"replicas": 3}}`)
	waiting[0].AwaitReplicas(3)
	waiting[0].ReportReplicas(3, 3)
	s.Patch(waiting[1].Plane, `{"spec": {"apiServer": {"extraArgs": ["--v=2"]}}}`)
	awaitWaiting(4, v1alpha2.ReasonRolloutsHalted)
	s.Expect(usesMirror(waiting[1])).To(BeTrue())

	t.Log("Once it is mended, the others go two at a time.")
	s.Delete(stuck)
	first.ReportReplicas(1, 1)
	last := awaitWaiting(2, v1alpha2.ReasonWaitingForTurn)
	for _, tenant := range started() {
		tenant.ReportReplicas(3, 3)
	}
	for _, tenant := range last {
		tenant.AwaitCondition(v1alpha2.RolloutPendingCondition, isFalse, v1alpha2.ReasonUpToDate)
		s.Expect(usesMirror(tenant)).To(BeTrue())
	}
}

func TestAddonsKeepTheirPodsUntilTheControlPlaneHasRolled(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo").Apply().Serve()
	agentImage := func() string {
		return testenv.InTenant(tenant, "kube-system", plane.KonnectivityAgent, &appsv1.DaemonSet{}).Spec.Template.Spec.Containers[0].Image
	}
	defer restoreStore(s)
	restartWith(s, plane.Mirror(mirror).EtcdImage(), "--image-mirror="+mirror)
	tenant.AwaitCondition(v1alpha2.RolloutPendingCondition, isTrue, v1alpha2.ReasonDataStoreRolling)

	t.Log("A pass whose Deployment is refused holds them too.")
	s.Patch(tenant.Plane, `{"spec": {"deployment": {"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 0}}}}}`)
	tenant.AwaitCondition(v1alpha2.StalledCondition, isTrue, v1alpha2.ReasonRefused)
	tenant.Reconcile(2)
	s.Expect(agentImage()).NotTo(HavePrefix(mirror))
	s.Patch(tenant.Plane, `{"spec": {"deployment": {"strategy": null}}}`)

	s.ReportMembers(managed.Members)
	tenant.AwaitCondition(v1alpha2.RolloutPendingCondition, isFalse, v1alpha2.ReasonUpToDate)
	tenant.Reconcile(2)
	s.Expect(agentImage()).NotTo(HavePrefix(mirror))

	tenant.ReportReplicas(1, 1)
	s.Eventually(agentImage).Should(HavePrefix(mirror))
}

// awaitDefaultStore waits until a condition of the default store has that in its message.
func awaitDefaultStore(s *testenv.Site, condition, message string) {
	s.T.Helper()
	s.Eventually(func() *metav1.Condition {
		var store hangarv1.DataStore
		s.Expect(s.Client.Get(s.T.Context(), client.ObjectKey{Name: hangarv1.DefaultDataStore}, &store)).To(Succeed())
		return meta.FindStatusCondition(store.Status.Conditions, condition)
	}).Should(And(Not(BeNil()), HaveField("Message", ContainSubstring(message))))
}

func TestStoreLosesNoMemberToAnImageThatCannotRun(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo").Apply().Allocate(testenv.Address)
	tenant.ReportReplicas(1, 1)
	tenant.AwaitCondition(v1alpha2.RolloutPendingCondition, isFalse, v1alpha2.ReasonUpToDate)
	template := func() corev1.PodTemplateSpec {
		return testenv.InStorage(s, "default-etcd", &appsv1.StatefulSet{}).Spec.Template
	}
	awaitTrial := func(image string) *corev1.Pod {
		t.Helper()
		s.Eventually(s.Trials).Should(ConsistOf(HaveField("Spec.Containers", ConsistOf(HaveField("Image", image)))))
		return &s.Trials()[0]
	}
	before := template()
	defer restoreStore(s)

	t.Log("The store says why the trial fails, and its members and tenants stay as they are.")
	s.StartManager("--image-mirror=absent.example")
	trial := awaitTrial(plane.Mirror("absent.example").EtcdImage())
	for state, message := range map[string]string{
		`{"waiting": {"reason": "ImagePullBackOff"}}`:                     "cannot pull the image absent",
		`{"terminated": {"exitCode": 1, "message": "exec format error"}}`: "exec format error",
	} {
		s.Patch(trial, `{"status": {"containerStatuses": [{"name": "etcd", "image": "absent", "state": `+state+`}]}}`, "status")
		awaitDefaultStore(s, hangarv1.StalledCondition, message)
	}
	awaitDefaultStore(s, hangarv1.ReadyCondition, "etcd has a quorum")
	tenant.AwaitCondition(v1alpha2.RolloutPendingCondition, isTrue, v1alpha2.ReasonDataStoreRolling)
	s.Expect(template()).To(Equal(before))

	t.Log("A trial that its node rejects is made again, but not at once.")
	s.Patch(trial, `{"status": {"phase": "Failed", "message": "The node was low on disk."}}`, "status")
	awaitDefaultStore(s, hangarv1.StalledCondition, "low on disk")
	s.Expect(s.Trials()).To(ConsistOf(HaveField("UID", trial.UID)))
	s.Advance(2 * time.Minute)
	s.Patch(trial, `{"status": {"reason": "Evicted"}}`, "status")
	s.Eventually(s.Trials).Should(ConsistOf(HaveField("UID", Not(Equal(trial.UID)))))

	t.Log("Another image gets a trial of its own, and the members take it once that has passed.")
	s.StartManager("--image-mirror=" + mirror)
	awaitTrial(plane.Mirror(mirror).EtcdImage())
	s.Expect(template()).To(Equal(before))
	s.PassTrials()
	s.Eventually(template).Should(HaveField("Spec.Containers", HaveExactElements(HaveField("Image", plane.Mirror(mirror).EtcdImage()), HaveField("Image", testenv.OwnImage))))
	s.Eventually(s.Trials).Should(BeEmpty())
}

func TestLongStoresTakeANewDefaultImageOneAtATime(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo").Apply().Allocate(testenv.Address)
	tenant.ReportReplicas(1, 1)
	tenant.AwaitCondition(v1alpha2.RolloutPendingCondition, isFalse, v1alpha2.ReasonUpToDate)
	second := testenv.NewStore(s, hangarv1.ManagedEtcd{})
	stores := []string{hangarv1.DefaultDataStore, second.Name}
	membersOf := func(store string) *appsv1.StatefulSet {
		return testenv.InStorage(s, store+"-etcd", &appsv1.StatefulSet{})
	}
	reportRolled := func(store string) {
		members := membersOf(store)
		s.Patch(members, fmt.Sprintf(`{"status": {"observedGeneration": %d, "replicas": 3, "updatedReplicas": 3}}`, members.Generation), "status")
	}
	withMirror := func() []string {
		s.PassTrials()
		return slices.DeleteFunc(slices.Clone(stores), func(store string) bool {
			return !strings.HasPrefix(membersOf(store).Spec.Template.Spec.Containers[0].Image, mirror)
		})
	}
	for _, store := range stores {
		reportRolled(store)
	}
	defer func() {
		s.Delete(second)
		s.Eventually(func() error { return s.Client.Get(t.Context(), client.ObjectKeyFromObject(second), second) }).Should(Satisfy(apierrors.IsNotFound))
		s.Delete(membersOf(second.Name))
		restoreStore(s)
	}()

	t.Log("A store that has never served holds no other back.")
	s.StopManager()
	s.Patch(membersOf(second.Name), `{"status": {"updatedReplicas": 0}}`, "status")
	s.StartManager("--image-mirror=" + mirror)
	s.Eventually(withMirror).Should(HaveLen(2))

	t.Log("One that has served does, and the other's tenants name it.")
	restoreStore(s)
	s.StopManager()
	s.Patch(second, `{"metadata": {"annotations": {"`+hangarv1.ServedAnnotation+`": "true"}}}`)
	testenv.Edit(s, membersOf(second.Name), func(members *appsv1.StatefulSet) {
		members.Spec.Template.Spec.Containers[0].Image = plane.Mirror(mirror).EtcdImage()
	})
	s.StartManager("--image-mirror=" + mirror)
	s.Eventually(func() string {
		return tenant.AwaitCondition(v1alpha2.RolloutPendingCondition, isTrue, v1alpha2.ReasonDataStoreRolling)
	}).Should(ContainSubstring(second.Name))
	s.Consistently(withMirror, time.Second).Should(ConsistOf(second.Name))
	reportRolled(second.Name)
	s.Eventually(withMirror).Should(HaveLen(2))
}

func TestRolloutAfterReplacesOnlyOlderPods(t *testing.T) {
	s := env.NewSite(t, "--max-concurrent-rollouts=0")
	tenant := s.Draft("demo").Apply().Allocate(testenv.Address)
	tenant.ReportReplicas(1, 1)
	addPod(tenant, `{}`)
	template := func() corev1.PodTemplateSpec { return tenant.Deployment().Spec.Template }
	setAfter := func(after *metav1.Time) {
		tenant.Change(func(kcp *v1alpha2.KamajiControlPlane) { kcp.Spec.Rollout.After = after })
		tenant.Reconcile(2)
	}
	before := template()

	for _, offset := range []time.Duration{-time.Hour, time.Hour} {
		setAfter(new(metav1.NewTime(time.Now().Add(offset))))
		s.Expect(template()).To(Equal(before), "the pod is newer, or the time has not come")
	}
	setAfter(new(metav1.NewTime(time.Now().Add(3 * time.Second))))
	s.Eventually(template).ShouldNot(Equal(before))

	rolled := template()
	setAfter(nil)
	s.Expect(template()).To(Equal(rolled))
}
