//go:build e2e && linux

package e2e_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/datastore/managed"
	"github.com/hangar-capi/hangar/internal/keyring"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

const (
	fleetSize = 20
	// rolloutLimit is the default of --max-concurrent-rollouts.
	rolloutLimit = 3
	// absentMirror has no images: the lab's name server does not know it.
	absentMirror = "mirror.lab.test"
)

// light is the spec of all but one of the fleet. Twenty control planes with the defaults would keep two cores busy while idle.
const light = `
addons: {konnectivity: null, coreDNS: null, kubeProxy: null}
deployment: {probes: {liveness: {periodSeconds: 60}}}
apiServer:
  extraArgs: [--watch-cache=false, --enable-priority-and-fairness=false]
  probes: {readiness: {periodSeconds: 10}}
  resources: {requests: {cpu: 10m, memory: 256Mi}}
controllerManager:
  extraArgs: [--controllers=serviceaccount, --leader-elect-lease-duration=120s, --leader-elect-renew-deadline=100s, --leader-elect-retry-period=30s]
scheduler:
  extraArgs: [--leader-elect-lease-duration=120s, --leader-elect-renew-deadline=100s, --leader-elect-retry-period=30s]
`

// A fleet is the clusters that serve while Hangar is upgraded.
type fleet []*cluster

// rolling names the clusters that have pods of more than one template. A pod that is leaving counts until its containers have ended.
func (f fleet) rolling(ctx context.Context) (names []string, err error) {
	var pods corev1.PodList
	if err := admin.List(ctx, &pods, client.HasLabels{plane.OwnerLabel}); err != nil {
		return nil, err
	}
	for _, c := range f {
		templates := sets.New[string]()
		for _, pod := range pods.Items {
			hasEnded := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
			if pod.Namespace == c.Namespace && !hasEnded {
				templates.Insert(pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey])
			}
		}
		if len(templates) > 1 {
			names = append(names, c.Name)
		}
	}
	return names, nil
}

// during fails if a request does throughout an action, and returns the most clusters that rolled at once.
func (f fleet) during(ctx context.Context, action func()) (mostRolling int) {
	GinkgoHelper()
	mostRolling, failures := f.useDuring(ctx, action)
	Expect(failures).To(BeEmpty())
	return mostRolling
}

// useDuring reads each cluster's marker in turn throughout an action, writes to the first, and watches how many roll at once.
// It fails if an acknowledged write is lost.
func (f fleet) useDuring(ctx context.Context, action func()) (mostRolling int, failures []error) {
	GinkgoHelper()
	var tenants []client.Client
	for _, c := range f {
		tenants = append(tenants, c.tenant(ctx))
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	var reads int
	var readFailures, listFailures []error
	var group sync.WaitGroup
	group.Go(func() {
		for ; running.Err() == nil; reads++ {
			if err := tenants[reads%len(tenants)].Get(ctx, markerKey, &corev1.Secret{}); err != nil {
				readFailures = append(readFailures, fmt.Errorf("%s: %w", f[reads%len(tenants)].Name, err))
			}
			time.Sleep(50 * time.Millisecond)
		}
	})
	group.Go(func() {
		for ; running.Err() == nil; time.Sleep(time.Second) {
			names, err := f.rolling(ctx)
			if mostRolling = max(mostRolling, len(names)); err != nil {
				listFailures = append(listFailures, err)
			}
		}
	})
	writeFailures := whileWriting(ctx, tenants[0], fmt.Sprint("upgrade-", time.Now().Unix()), action)
	stop()
	group.Wait()
	GinkgoWriter.Printf("%d reads over %d clusters, %d failed; %d writes failed; at most %d rolled at once\n", reads, len(f), len(readFailures), len(writeFailures), mostRolling)
	return mostRolling, slices.Concat(readFailures, writeFailures, listFailures)
}

// isFromStoppingMember knows the two ways in which a member of the first release fails a request as it stops.
// It serves gRPC through its HTTP server, which answers with nothing once gRPC has ended. And a leader drops writes while it hands over.
func isFromStoppingMember(err error) bool {
	return strings.Contains(err.Error(), "missing HTTP content-type") || strings.Contains(err.Error(), "etcdserver: request timed out")
}

// retainedSecret is the copy that a deleted cluster has left of one of its Secrets.
func (c *cluster) retainedSecret(ctx context.Context, suffix string) (copied corev1.Secret) {
	GinkgoHelper()
	Expect(list(ctx, admin, &corev1.SecretList{}, client.InNamespace(hangarv1.StorageNamespace)).Items).
		To(ContainElement(HaveField("Annotations", HaveKeyWithValue(keyring.RetainedFrom, c.key(suffix).String())), &copied))
	return copied
}

// patchDefaultStore merges that JSON into the default store's spec.managed.
func patchDefaultStore(ctx context.Context, fields string) {
	GinkgoHelper()
	patch(ctx, admin, &hangarv1.DataStore{ObjectMeta: metav1.ObjectMeta{Name: hangarv1.DefaultDataStore}}, `{"spec": {"managed": `+fields+`}}`)
}

func defaultStoreConditions(ctx context.Context) []metav1.Condition {
	GinkgoHelper()
	return get(ctx, admin, client.ObjectKey{Name: hangarv1.DefaultDataStore}, &hangarv1.DataStore{}).Status.Conditions
}

// readyMembers lists the UIDs of the default store's members that are ready.
func readyMembers(ctx context.Context) (uids []types.UID) {
	GinkgoHelper()
	for _, pod := range membersOf(ctx, hangarv1.DefaultDataStore) {
		if kube.IsReady(pod) {
			uids = append(uids, pod.UID)
		}
	}
	return uids
}

// giveStoreAShare raises the CPU requests of the default store's members. The fleet keeps both cores busy, so each pod gets no more than
// its share, and with the default one the leader can miss its heartbeats for seconds.
func giveStoreAShare(ctx context.Context) {
	GinkgoHelper()
	const share = "150m"
	patchDefaultStore(ctx, `{"resources": {"requests": {"cpu": "`+share+`", "memory": "128Mi"}}}`)
	servesWithShare := func(pod corev1.Pod) bool {
		return kube.IsReady(pod) && pod.Spec.Containers[0].Resources.Requests.Cpu().String() == share
	}
	Eventually(ctx, func() []corev1.Pod {
		return membersOf(ctx, hangarv1.DefaultDataStore)
	}).Should(And(HaveLen(managed.Members), HaveEach(Satisfy(servesWithShare))))
}

var _ = Describe("An upgrade from the first release", Ordered, Label("upgrade"), func() {
	var (
		serving            fleet
		sleeping, retained *cluster
		worker             *corev1.Node
		objects            *testenv.Server
		backup             hangarv1.Location
		// kubeconfigs are as the first release issued them.
		kubeconfigs = map[*cluster][]byte{}
	)

	BeforeAll(func(ctx context.Context) {
		needsLab()
		Expect(*fromFirstRelease).To(BeTrue(), "run this with make e2e-upgrade")
		// The fleet's CPU requests would leave no room on two cores for the pods that a rollout adds.
		must(management.Run(ctx, "kubectl", "--namespace", "kube-system", "scale", "deployment", "coredns", "--replicas=1"))
		must(management.Run(ctx, "kubectl", "--namespace", "kube-system", "set", "resources", "deployment", "coredns", "--requests=cpu=50m"))
		for _, namespace := range []string{"capi-system", "capi-kubeadm-bootstrap-system"} {
			must(management.Run(ctx, "kubectl", "--namespace", namespace, "set", "resources", "deployments", "--all", "--requests=cpu=0"))
			must(management.Run(ctx, "kubectl", "--namespace", namespace, "rollout", "status", "deployments"))
		}
		// A build beside the fleet would starve it.
		today := must(theLab.Release())
		Expect(today.Build(ctx)).To(Succeed())
		Expect(management.Load(ctx, today.Archive())).To(Succeed())
		objects = objectStore(ctx)
		serving = fleet{draft(ctx, 1, nil).create(ctx)}
		sleeping = draft(ctx, 0, nil).create(ctx)
		retained = draft(ctx, 0, func(kcp *v1alpha2.KamajiControlPlane) { kcp.Spec.DeletionPolicy = "Retain" }).create(ctx)
		for _, c := range []*cluster{serving[0], sleeping, retained} {
			c.mark(ctx)
			kubeconfigs[c] = c.kubeconfig(ctx)
		}
		backup = serving[0].backUp(ctx, objects)
		patch(ctx, admin, sleeping.plane(ctx), `{"spec": {"replicas": 0}}`)
		retained.delete(ctx)
		worker = serving[0].awaitWorker(ctx)
		giveStoreAShare(ctx)

		for len(serving) < fleetSize {
			var batch fleet
			for range min(3, fleetSize-len(serving)) {
				batch = append(batch, draftWith(ctx, 0, light, "").create(ctx))
			}
			for _, c := range batch {
				c.mark(ctx)
			}
			serving = append(serving, batch...)
		}
	})

	It("stops before the store's first member if no default image can be pulled, and every API serves", func(ctx context.Context) {
		today := must(theLab.Release())
		members := readyMembers(ctx)
		Expect(members).To(HaveLen(managed.Members))
		Expect(serving.during(ctx, func() {
			must(management.Run(ctx, "env", "HANGAR_IMAGE_MIRROR="+absentMirror, must(toolbox.Clusterctl.Path(ctx)), "--config", theLab.Dir()+"/clusterctl.yaml",
				"upgrade", "apply", "--control-plane", "hangar:"+today.Version))
			for _, c := range serving {
				c.await(ctx, v1alpha2.RolloutPendingCondition, metav1.ConditionTrue, v1alpha2.ReasonDataStoreRolling)
			}
			Eventually(ctx, defaultStoreConditions).Should(ContainElement(And(
				HaveField("Reason", string(v1alpha2.ReasonImageUnavailable)), HaveField("Message", ContainSubstring(absentMirror)))))
		})).To(BeZero())
		Expect(readyMembers(ctx)).To(Equal(members))
	})

	It("replaces the members once the store has an image of its own, and fails only requests to one that is stopping", func(ctx context.Context) {
		old := readyMembers(ctx)
		mostRolling, failures := serving.useDuring(ctx, func() {
			patchDefaultStore(ctx, `{"image": "`+plane.Mirror("").EtcdImage()+`"}`)
			Eventually(ctx, readyMembers).Should(And(HaveLen(managed.Members), HaveEach(Not(BeElementOf(old)))))
		})
		Expect(slices.DeleteFunc(failures, isFromStoppingMember)).To(BeEmpty())
		Expect(mostRolling).To(BeNumerically("<=", 1))
	})

	It("stops at the first cluster, and every API serves", func(ctx context.Context) {
		Expect(serving.during(ctx, func() {
			Eventually(ctx, serving.rolling).ShouldNot(BeEmpty())
			first := must(serving.rolling(ctx))[0]
			for _, c := range serving {
				if c.Name == first {
					Expect(c.await(ctx, v1alpha2.StalledCondition, metav1.ConditionTrue, v1alpha2.ReasonRolloutFailed)).To(ContainSubstring(absentMirror))
				} else {
					Expect(c.await(ctx, v1alpha2.RolloutPendingCondition, metav1.ConditionTrue, v1alpha2.ReasonRolloutsHalted)).To(ContainSubstring(first))
				}
			}
		})).To(Equal(1))
	})

	It("rolls the rest a few at a time once that is mended, and fails no request", func(ctx context.Context) {
		Expect(serving.during(ctx, func() {
			must(management.Run(ctx, "kubectl", "--namespace", managerKey.Namespace, "patch", "deployment", managerKey.Name, "--type=json",
				`--patch=[{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--image-mirror="}]`))
			for _, c := range serving {
				// Only today's pods have an fsGroup.
				Eventually(ctx, c.pods).WithTimeout(20 * time.Minute).WithPolling(time.Second).Should(ConsistOf(HaveField("Spec.SecurityContext.FSGroup", Not(BeNil()))))
				c.awaitSettled(ctx)
			}
		})).To(Equal(rolloutLimit))
		// The machine is needed for the rest.
		for _, c := range serving[1:] {
			patch(ctx, admin, c.plane(ctx), `{"spec": {"replicas": 0}}`)
		}
	})

	It("keeps the worker, and the kubeconfig", func(ctx context.Context) {
		c := serving[0]
		Expect(c.awaitWorker(ctx).UID).To(Equal(worker.UID))
		c.readMarker(ctx, kubeconfigs[c])
		c.await(ctx, v1alpha2.TunnelReadyCondition, metav1.ConditionTrue, v1alpha2.ReasonAnswering)
		c.runPod(ctx)
		c.callAPIFromPod(ctx)
	})

	It("wakes the sleeping cluster with its data", func(ctx context.Context) {
		Expect(sleeping.pods(ctx)).To(BeEmpty())
		patch(ctx, admin, sleeping.plane(ctx), `{"spec": {"replicas": 1}}`)
		sleeping.readMarker(ctx, kubeconfigs[sleeping])
	})

	It("opens the retained data", func(ctx context.Context) {
		heir := draft(ctx, 0, nil)
		for _, suffix := range []string{"-ca", "-hangar-keys"} {
			Expect(admin.Create(ctx, &corev1.Secret{
				ObjectMeta: metav1.ObjectMeta{Namespace: heir.Namespace, Name: heir.Name + suffix}, Data: retained.retainedSecret(ctx, suffix).Data,
			})).To(Succeed())
		}
		heir.create(ctx).readMarker(ctx, kubeconfigs[retained])
	})

	It("restores the backup", func(ctx context.Context) {
		clone := draft(ctx, 0, func(kcp *v1alpha2.KamajiControlPlane) {
			kcp.Spec.Restore = &v1alpha2.Restore{Source: backup, Identity: v1alpha2.IdentityKeep}
		})
		clone.destination(ctx, objects)
		clone.create(ctx).readMarker(ctx, kubeconfigs[serving[0]])
	})

	It("takes snapshots of the store that the first release made", func(ctx context.Context) {
		Expect(awaitStore(ctx, hangarv1.DefaultDataStore, hangarv1.SnapshottedCondition, v1alpha2.ReasonComplete).Snapshots).NotTo(BeEmpty())
	})

	It("says why one member cannot run, while the other two serve", func(ctx context.Context) {
		patchDefaultStore(ctx, `{"nodeSelector": {"disk": "absent"}}`)
		Eventually(ctx, defaultStoreConditions).Should(ContainElements(
			And(HaveField("Type", v1alpha2.ReconcilingCondition), HaveField("Message", ContainSubstring("default-etcd-2 cannot be scheduled"))),
			And(HaveField("Type", hangarv1.ReadyCondition), HaveField("Status", metav1.ConditionTrue))))
	})

	It("gives the members a correction with a new image once that has passed its trial, and keeps the data", func(ctx context.Context) {
		// The same image under another name, since the lab has no second release of etcd.
		const image = "localhost/etcd:next"
		must(management.Run(ctx, "ctr", "--namespace=k8s.io", "images", "tag", plane.Mirror("").EtcdImage(), image))
		patchDefaultStore(ctx, `{"nodeSelector": null, "image": "`+image+`"}`)
		Eventually(ctx, func() []corev1.Pod {
			return membersOf(ctx, hangarv1.DefaultDataStore)
		}).Should(And(HaveLen(managed.Members), HaveEach(And(Satisfy(kube.IsReady), HaveField("Spec.Containers", HaveExactElements(HaveField("Image", image), HaveField("Name", "trim-log")))))))
		serving[0].readMarker(ctx, kubeconfigs[serving[0]])
	})
})
