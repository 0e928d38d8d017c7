package controlplane_test

import (
	"cmp"
	"crypto/x509"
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
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

var faultSeed = flag.Uint64("fault-seed", 1, "Seeds which fault each write meets, and how late each watch is.")

// An ordeal is one control plane's life, without pods, in which one write of each phase meets a fault.
type ordeal struct {
	*testenv.Tenant
	faults *testenv.Faults
	stores [2]*hangarv1.DataStore
	admins [2]*clientv3.Client
	// origin is the CA and the storage identity, as each was first seen.
	origin map[string]string
}

// until plays whoever restarts a dead manager, and whoever asks for a failed migration again.
func (o *ordeal) until(isDone func(*v1alpha2.KamajiControlPlane) bool) {
	o.T.Helper()
	var kcp *v1alpha2.KamajiControlPlane
	o.Eventually(func() bool {
		o.faults.Revive(o.Site)
		for suffix, entry := range map[string]string{"-ca": "tls.crt", "-hangar-keys": "claim-key"} {
			if secret := (&corev1.Secret{}); o.Client.Get(o.T.Context(), o.Key(o.Plane.Name+suffix), secret) == nil {
				o.origin[suffix] = cmp.Or(o.origin[suffix], string(secret.Data[entry]))
				o.Expect(o.origin[suffix] == string(secret.Data[entry])).To(BeTrue(), "Secret %s was replaced", secret.Name)
			}
		}
		kcp = &v1alpha2.KamajiControlPlane{}
		o.Expect(client.IgnoreNotFound(o.Client.Get(o.T.Context(), o.Key(o.Plane.Name), kcp))).To(Succeed())
		if stalled := meta.FindStatusCondition(kcp.Status.Conditions, v1alpha2.StalledCondition); stalled != nil && stalled.Reason == string(v1alpha2.ReasonMigrationFailed) {
			o.Patch(kcp, `{"metadata": {"annotations": {"`+v1alpha2.RetryAnnotation+`": "again"}}}`)
		}
		return isDone(kcp)
	}).Should(BeTrue(), func() string {
		return fmt.Sprint(o.faults.Arm("", testenv.Write{}), fixtures.Describe(kcp.Status.Conditions))
	})
}

// awaitRest waits until nothing but a pod is lacking.
func (o *ordeal) awaitRest(store *hangarv1.DataStore) {
	o.T.Helper()
	o.until(func(kcp *v1alpha2.KamajiControlPlane) bool {
		waiting := meta.FindStatusCondition(kcp.Status.Conditions, v1alpha2.ReconcilingCondition)
		return waiting != nil && waiting.Reason == string(v1alpha2.ReasonPodsStarting) && waiting.ObservedGeneration == kcp.Generation &&
			kcp.Status.DataStoreName == store.Name && slices.Equal(plane.DataStoresOf(kcp), []string{store.Name})
	})
}

// state spells out all that there is of the control plane, with its own names taken out.
func (o *ordeal) state(hasObjects bool) string {
	ctx, lines := o.T.Context(), []string{}
	for i, admin := range o.admins {
		lines = append(lines, fmt.Sprint("store ", i, must(admin.UserList(ctx)).Users, must(admin.RoleList(ctx)).Roles))
		// Behind the faults every caller is root, so a login that lacks a right would show nowhere else.
		for _, user := range slices.DeleteFunc(must(admin.UserList(ctx)).Users, func(user string) bool { return user == etcd.RootUser }) {
			for _, role := range must(admin.UserGet(ctx, user)).Roles {
				for _, right := range must(admin.RoleGet(ctx, role)).Perm {
					lines = append(lines, fmt.Sprintf("login %d %s may %s %s to %s", i, user, right.PermType, right.Key, right.RangeEnd))
				}
			}
		}
		for _, entry := range must(admin.Get(ctx, "/", clientv3.WithRange("hangar/d"))).Kvs {
			if isStoresOwn := strings.HasPrefix(string(entry.Key), "hangar/claims/mark:"); isStoresOwn {
				continue
			}
			lines = append(lines, fmt.Sprintf("store %d %s %v", i, entry.Key, strings.Contains(string(entry.Value), `"stage":"Granted"`)))
		}
	}
	if !hasObjects { // there is no garbage collector here
		o.Expect(countKeys(o.Site, o.admins[0], "hangar/standings/") + countKeys(o.Site, o.admins[1], "hangar/standings/")).To(BeZero())
		return strings.Join(lines, "\n")
	}
	for _, list := range []client.ObjectList{&corev1.SecretList{}, &corev1.ServiceList{}, &appsv1.DeploymentList{}, &policyv1.PodDisruptionBudgetList{}, &networkingv1.NetworkPolicyList{}} {
		o.Expect(o.Client.List(ctx, list, client.InNamespace(o.Namespace), client.MatchingLabels{plane.OwnerLabel: o.Plane.Name})).To(Succeed())
		o.Expect(meta.EachListItem(list, func(item runtime.Object) error {
			object := item.(client.Object)
			lines = append(lines, fmt.Sprintf("%T %s, %d owners", object, object.GetName(), len(object.GetOwnerReferences())))
			return nil
		})).To(Succeed())
	}
	roots, deployment := x509.NewCertPool(), o.Deployment()
	roots.AppendCertsFromPEM([]byte(o.origin["-ca"]))
	serving := must(cert.ParseCertsPEM(pki.Files(o.Secret(o.Plane.Name + "-hangar-pki").Data).Pair("apiserver").Cert))[0]
	o.Expect(serving.Verify(x509.VerifyOptions{Roots: roots})).NotTo(BeEmpty())
	o.Expect(must(pki.CredentialIn(o.Secret(o.Plane.Name + "-kubeconfig").Data["value"])).CA).To(BeEquivalentTo(o.origin["-ca"]))
	lines = append(lines, fmt.Sprint(o.Endpoints(), serving.IPAddresses, *deployment.Spec.Replicas, deployment.Spec.Template.Spec.InitContainers[0].Args), fmt.Sprint(o.Current().Finalizers))
	schema := strings.Trim(dataPrefix(o.Tenant), "/")
	login := datastore.Tenant{User: schema, Key: []byte(o.origin["-hangar-keys"])}.DerivedLogin()
	return strings.NewReplacer(o.Plane.Name, "NAME", login, "LOGIN", schema, "SCHEMA").Replace(strings.Join(lines, "\n"))
}

// live returns the state after each phase, and its writes. In both those and the targets, the control plane is called NAME.
func (o *ordeal) live(fault testenv.Fault, targets [3]testenv.Write) (states []string, writes [3][]testenv.Write) {
	o.T.Helper()
	beginPhase := func() {
		target := targets[len(states)]
		target.Call = strings.Replace(target.Call, "NAME", o.Plane.Name, 1)
		o.faults.Arm(fault, target)
	}
	endPhase := func(hasObjects bool) {
		for _, write := range o.faults.Arm("", testenv.Write{}) {
			write.Call = strings.Replace(write.Call, o.Plane.Name, "NAME", 1)
			writes[len(states)] = append(writes[len(states)], write)
		}
		o.faults.Revive(o.Site)
		states = append(states, o.state(hasObjects))
	}
	beginPhase()
	o.Apply()
	o.until(func(*v1alpha2.KamajiControlPlane) bool {
		return o.Client.Get(o.T.Context(), o.Key(o.Plane.Name), &corev1.Service{}) == nil
	})
	o.Allocate(testenv.Address)
	o.awaitRest(o.stores[0])
	o.Expect(o.Deployment().Generation).To(BeEquivalentTo(1), "a start is one ReplicaSet")
	must(o.admins[0].Put(o.T.Context(), dataPrefix(o.Tenant)+"marker", ""))
	endPhase(true)

	beginPhase()
	o.Patch(o.Plane, `{"metadata": {"annotations": {"`+v1alpha2.RotateCertificatesAnnotation+`": "1"}},
		"spec": {"dataStoreName": "`+o.stores[1].Name+`", "network": {"certSANs": ["192.0.2.77"]}}}`)
	o.awaitRest(o.stores[1])
	endPhase(true)

	beginPhase()
	o.Delete(o.Cluster)
	o.Delete(o.Plane)
	o.until(func(kcp *v1alpha2.KamajiControlPlane) bool { return kcp.UID == "" })
	endPhase(false)
	for _, kind := range []client.Object{&corev1.Secret{}, &appsv1.Deployment{}} {
		o.Expect(o.Client.DeleteAllOf(o.T.Context(), kind, client.InNamespace(o.Namespace))).To(Succeed())
	}
	return states, writes
}

func TestEveryWriteMayFail(t *testing.T) {
	s, base := env.NewSite(t), ordeal{faults: testenv.NewFaults(*faultSeed)}
	for i := range base.stores {
		server := &testenv.Server{}
		base.stores[i] = s.Database(server, hangarv1.DriverEtcd)
		base.admins[i] = testenv.RootOf(s, server)
		s.Expect(etcd.EnableAuth(s.T.Context(), base.admins[i])).To(Succeed())
		base.faults.Intercept(s, server)
		s.Create(base.stores[i])
	}
	s.Wrap = base.faults.Wrap
	s.StartManager()
	runs := 0
	live := func(fault testenv.Fault, targets [3]testenv.Write) ([]string, [3][]testenv.Write) {
		o := base
		runs++
		o.Tenant, o.origin = testenv.DraftOn(s, fmt.Sprint("run-", runs, "x"), base.stores[0]), map[string]string{}
		return o.live(fault, targets)
	}
	want, writes := live("", [3]testenv.Write{})
	s.Expect(want[1]).To(And(ContainSubstring("store 1 /SCHEMA/marker"), ContainSubstring("login 1 LOGIN may READWRITE /SCHEMA/"), Not(ContainSubstring("store 0 /"))))
	s.Expect(want[2]).To(Equal("store 0 [root] [root]\nstore 1 [root] [root]"))

	random, calls := rand.New(rand.NewPCG(*faultSeed, 1)), map[string]bool{}
	var missed []testenv.Write // how often a status is written differs from run to run
	for i := range max(len(writes[0]), len(writes[1]), len(writes[2])) {
		var targets [3]testenv.Write
		for phase := range targets {
			if i < len(writes[phase]) {
				targets[phase] = writes[phase][i]
			}
		}
		faults := []testenv.Fault{testenv.Killed, testenv.Refused, testenv.ReplyLost}
		if !*slow {
			faults = faults[random.IntN(len(faults)):][:1]
		}
		for _, fault := range faults {
			states, made := live(fault, targets)
			s.Expect(states).To(Equal(want), "%s: %v", fault, targets)
			for phase, target := range targets {
				if slices.Contains(made[phase], target) {
					calls[target.Call] = true
				} else if target.Call != "" {
					missed = append(missed, target)
				}
			}
		}
	}
	t.Log(runs, "runs for", len(slices.Concat(writes[:]...)), "writes. These did not recur:", missed)
	for _, call := range []string{"/secrets", "/deployments/", "/hetznerclusters/", "/kamajicontrolplanes/", "KV/Txn", "UserAdd", "UserRevokeRole", "UserDelete", "DeleteRange"} {
		s.Expect(slices.Collect(maps.Keys(calls))).To(ContainElement(ContainSubstring(call)))
	}
}
