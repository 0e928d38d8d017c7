package conversion_test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/kamaji"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

var faultSeed = flag.Uint64("fault-seed", 1, "Seeds which fault each write meets, and how late each watch is.")

// An ordeal is one conversion that is taken back, and one that ends. One write of each meets a fault.
// No process runs: while Kamaji's pod exists, the test writes to Kamaji's store in its place.
type ordeal struct {
	*testenv.Tenant
	faults   *testenv.Faults
	kamajis  *testenv.KamajiStore
	target   *hangarv1.DataStore
	inTarget *clientv3.Client

	// pod is nil while Kamaji has none. One whose Deployment is scaled to zero goes on writing for lastWrites more looks, or for as long as it lingers.
	pod        *corev1.Pod
	lastWrites int
	lingers    bool
	// acknowledged is all that it has written.
	acknowledged map[string]string
}

func (o *ordeal) exists(object client.Object) bool {
	err := o.Client.Get(o.T.Context(), o.Key(o.Plane.Name), object)
	o.Expect(client.IgnoreNotFound(err)).To(Succeed())
	return err == nil
}

// playKamaji is one look by Kamaji, the Deployment controller and the kubelet. It fails the test if both engines could serve.
func (o *ordeal) playKamaji() {
	ctx, object, deployment := o.T.Context(), o.TenantControlPlane(), &appsv1.Deployment{}
	if o.exists(object) && object.GetDeletionTimestamp() != nil {
		o.Expect(object.GetFinalizers()).To(BeEmpty(), "Kamaji would erase the data")
	}
	if !o.exists(deployment) || deployment.Labels[plane.OwnerLabel] != "" {
		o.Expect(o.pod).To(BeNil(), "Kamaji's Deployment has gone before its pod")
		return
	}
	switch wanted := *deployment.Spec.Replicas; {
	case wanted > 0 && o.pod == nil:
		o.pod = &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: o.Namespace, Name: o.Plane.Name, Labels: deployment.Spec.Template.Labels}, Spec: deployment.Spec.Template.Spec}
		o.Create(o.pod)
		o.lastWrites = 3
	case wanted == 0 && o.pod != nil && o.lastWrites > 0:
		o.lastWrites--
	case wanted == 0 && o.pod != nil && !o.lingers:
		o.Delete(o.pod)
		o.pod = nil
	}
	if o.pod != nil {
		key := fmt.Sprint("configmaps/default/", len(o.acknowledged))
		must(o.kamajis.Root.Put(ctx, kamajisPrefix(o.Tenant)+key, key))
		o.acknowledged[key] = key
	}
	// As in Kubernetes, a pod that is shutting down is not counted.
	if deployment.Status.ObservedGeneration < deployment.Generation {
		report := client.RawPatch("application/merge-patch+json", fmt.Appendf(nil, `{"status": {"observedGeneration": %d, "replicas": %d}}`, deployment.Generation, *deployment.Spec.Replicas))
		o.Expect(client.IgnoreNotFound(o.Client.Status().Patch(ctx, deployment, report))).To(Succeed())
	}
}

// until also plays whoever restarts a dead manager, and whoever asks for a failed conversion again once Kamaji serves.
func (o *ordeal) until(isDone func(*v1alpha2.KamajiControlPlane) bool) {
	o.T.Helper()
	var kcp *v1alpha2.KamajiControlPlane
	o.Eventually(func() bool {
		o.faults.Revive(o.Site)
		o.playKamaji()
		kcp = o.Current()
		if transfer := kcp.Status.Storage.Transfer; transfer != nil && transfer.Phase == v1alpha2.TransferFailed && o.isKamajis(kcp) {
			o.Patch(kcp.DeepCopy(), fmt.Sprintf(`{"metadata": {"annotations": {%q: "%d"}}}`, v1alpha2.RetryAnnotation, kcp.Generation)) // once in each part
		}
		return isDone(kcp)
	}).Should(BeTrue(), func() string {
		return fmt.Sprint(o.faults.Arm("", testenv.Write{}), fixtures.Describe(kcp.Status.Conditions))
	})
}

// isKamajis says whether Kamaji has its pod, is not paused, and has nothing of an attempt left beside it.
func (o *ordeal) isKamajis(kcp *v1alpha2.KamajiControlPlane) bool {
	_, isPaused := tenantControlPlaneOf(o.Tenant).GetAnnotations()[kamaji.PausedAnnotation]
	return o.pod != nil && !isPaused && len(kcp.Finalizers) == 0 && *deploymentOf(o.Tenant).Spec.Replicas == 1
}

// takeBack asks for a conversion, and sets the engine back once the API is down.
func (o *ordeal) takeBack() {
	o.T.Helper()
	o.lingers = true
	ask(o.Tenant, o.target.Name)
	o.until(func(*v1alpha2.KamajiControlPlane) bool { return *deploymentOf(o.Tenant).Spec.Replicas == 0 })
	o.Patch(o.Plane.DeepCopy(), `{"spec": {"engine": "Kamaji"}}`)
	o.until(func(kcp *v1alpha2.KamajiControlPlane) bool {
		return kcp.Status.Storage.Transfer == nil && o.isKamajis(kcp)
	})
	o.lingers = false

	o.Expect(tenantControlPlaneOf(o.Tenant).GetGeneration()).To(BeEquivalentTo(1), "nothing of the request has reached Kamaji")
	o.Expect(keysUnder(o.Site, o.kamajis.Root, kamajisPrefix(o.Tenant))).To(Equal(o.acknowledged))
	o.Expect(keysUnder(o.Site, o.inTarget, "hangar/claims"+strings.TrimSuffix(hangarsPrefix(o.Tenant), "/"))).To(BeEmpty())
}

// convert returns once the built-in engine lacks nothing but a pod.
func (o *ordeal) convert() {
	o.T.Helper()
	service, ca := testenv.Await(o.Site, o.Plane.Name, &corev1.Service{}), o.Secret(o.Plane.Name+"-ca")
	ask(o.Tenant, o.target.Name)
	o.until(func(kcp *v1alpha2.KamajiControlPlane) bool {
		waiting := meta.FindStatusCondition(kcp.Status.Conditions, v1alpha2.ReconcilingCondition)
		return kcp.Status.DataStoreName == o.target.Name && kcp.Status.Storage.Transfer == nil && waiting.Reason == string(v1alpha2.ReasonPodsStarting)
	})

	prefix := hangarsPrefix(o.Tenant)
	// Until it has a pod, each pass proves the login with a key that it deletes again. The manager may yet be killed between the two.
	o.Eventually(func() map[string]string {
		o.faults.Revive(o.Site)
		return keysUnder(o.Site, o.inTarget, prefix)
	}).Should(Equal(o.acknowledged))
	o.Expect(keysUnder(o.Site, o.kamajis.Root, kamajisPrefix(o.Tenant))).To(Equal(o.acknowledged))
	o.Expect(o.exists(o.TenantControlPlane())).To(BeFalse())
	o.Expect(*deploymentOf(o.Tenant).Spec.Replicas).To(BeEquivalentTo(1))
	o.Expect(o.Container("kube-apiserver").Args).To(ContainElement("--etcd-prefix=" + strings.TrimSuffix(prefix, "/")))
	o.Expect(testenv.Await(o.Site, o.Plane.Name, &corev1.Service{})).To(And(HaveField("UID", service.UID), HaveField("Spec.Ports", service.Spec.Ports)))
	o.Expect(o.Secret(o.Plane.Name + "-hangar-pki").Data).To(And(
		HaveKeyWithValue("ca.crt", ca.Data["ca.crt"]), HaveKeyWithValue("sa.pub", o.Secret(o.Plane.Name + "-sa-certificate").Data["sa.pub"]),
		HaveKeyWithValue("front-proxy-ca.crt", o.Secret(o.Plane.Name + "-front-proxy-ca-certificate").Data["front-proxy-ca.crt"])))
	o.Expect(string(o.Secret(o.Plane.Name + "-hangar-kamaji").Data["tenantcontrolplane.yaml"])).To(ContainSubstring("dataStoreSchema: " + o.KamajisSchema()))
	// There is no garbage collector here, so this stands for what one would take.
	for _, list := range []client.ObjectList{&corev1.SecretList{}, &corev1.ServiceList{}, &appsv1.DeploymentList{}} {
		o.Expect(o.Client.List(o.T.Context(), list, client.InNamespace(o.Namespace), client.MatchingLabels{plane.PodLabel: o.Plane.Name})).To(Succeed())
		o.Expect(meta.EachListItem(list, func(item runtime.Object) error {
			o.Expect(item).To(And(HaveField("OwnerReferences", HaveEach(HaveField("Kind", Not(Equal(kamaji.Kind.Kind))))), HaveField("Finalizers", BeEmpty())))
			return nil
		})).To(Succeed())
	}
}

// live returns the writes of each part. In both those and the targets, the control plane is called NAME.
func (o *ordeal) live(fault testenv.Fault, targets [2]testenv.Write) (writes [2][]testenv.Write) {
	o.T.Helper()
	o.UnderKamaji(o.kamajis)
	o.playKamaji()
	for i, part := range []func(){o.takeBack, o.convert} {
		target := targets[i]
		target.Call = strings.Replace(target.Call, "NAME", o.Plane.Name, 1)
		o.faults.Arm(fault, target)
		part()
		for _, write := range o.faults.Arm("", testenv.Write{}) {
			write.Call = strings.Replace(write.Call, o.Plane.Name, "NAME", 1)
			writes[i] = append(writes[i], write)
		}
		o.faults.Revive(o.Site)
	}
	testenv.DeleteTenant(o.Tenant)
	return writes
}

func TestEveryWriteOfAConversionMayFail(t *testing.T) {
	s, kamajis := newSite(t, hangarv1.DriverEtcd)
	server := &testenv.Server{}
	base := ordeal{faults: testenv.NewFaults(*faultSeed), kamajis: kamajis, target: s.Database(server, hangarv1.DriverEtcd), inTarget: testenv.RootOf(s, server)}
	s.Expect(etcd.EnableAuth(t.Context(), base.inTarget)).To(Succeed())
	base.faults.Intercept(s, server)
	s.Create(base.target)
	s.Wrap = base.faults.Wrap
	s.StartManager()
	runs := 0
	live := func(fault testenv.Fault, targets [2]testenv.Write) [2][]testenv.Write {
		o := base
		runs++
		o.Tenant, o.acknowledged = s.Draft(fmt.Sprint("run-", runs, "x")), map[string]string{}
		t.Log(o.Plane.Name, fault, targets)
		return o.live(fault, targets)
	}
	writes := live("", [2]testenv.Write{})
	if !*slow { // up to the stop, the second part has the writes of the first
		writes[1] = writes[1][slices.IndexFunc(writes[1], func(write testenv.Write) bool { return strings.Contains(write.Call, "/tenantcontrolplanes/") }):]
	}

	random, calls := rand.New(rand.NewPCG(*faultSeed, 1)), map[string]bool{}
	var missed []testenv.Write // how often a status is written differs from run to run
	for i := range max(len(writes[0]), len(writes[1])) {
		var targets [2]testenv.Write
		for part := range targets {
			if i < len(writes[part]) {
				targets[part] = writes[part][i]
			}
		}
		faults := []testenv.Fault{testenv.Killed, testenv.Refused, testenv.ReplyLost}
		if !*slow {
			faults = faults[random.IntN(len(faults)):][:1]
		}
		for _, fault := range faults {
			made := live(fault, targets)
			for part, target := range targets {
				if slices.Contains(made[part], target) {
					calls[target.Call] = true
				} else if target.Call != "" {
					missed = append(missed, target)
				}
			}
		}
	}
	t.Log(runs, "runs for", len(writes[0])+len(writes[1]), "writes. These did not recur:", missed)
	for _, call := range []string{
		"PATCH .*/tenantcontrolplanes/", "DELETE .*/tenantcontrolplanes/", "PATCH .*/deployments/", "DELETE .*/deployments/", "/services/", "/secrets/NAME-ca",
		"/secrets/NAME-hangar-kamaji", "/kamajicontrolplanes/NAME$", "KV/Txn", "UserAdd", "UserDelete", "DeleteRange",
	} {
		s.Expect(slices.Collect(maps.Keys(calls))).To(ContainElement(MatchRegexp(call)))
	}
}
