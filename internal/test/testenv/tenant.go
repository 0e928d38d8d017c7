package testenv

import (
	"fmt"
	"strings"
	"time"

	"github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
)

// Address is what Tenant.Allocate is usually given. Nothing is ever sent to it.
const Address = "192.0.2.10"

// A Tenant is a Cluster with its control plane and its InfraCluster, which may be nil.
type Tenant struct {
	*Site
	Cluster *clusterv1.Cluster
	Plane   *v1alpha2.KamajiControlPlane
	Infra   *unstructured.Unstructured

	pod *pod
	// hasEndpoint is true once RouteEndpoint has been called.
	hasEndpoint bool
}

// Draft returns the Hetzner example, not yet created, so that a test can change it.
func (s *Site) Draft(name string) *Tenant {
	s.T.Helper()
	objects, err := fixtures.Example{Namespace: s.Namespace, Name: name, Version: toolbox.KubernetesVersion, Replicas: 1}.Objects()
	s.Expect(err).NotTo(gomega.HaveOccurred())
	t := &Tenant{Site: s, Cluster: &clusterv1.Cluster{}}
	s.Expect(s.Client.Scheme().Convert(objects[0], t.Cluster, nil)).To(gomega.Succeed())
	t.Plane, _ = objects[1].(*v1alpha2.KamajiControlPlane)
	t.Infra, _ = objects[2].(*unstructured.Unstructured)
	return t
}

// Apply creates the three objects, and does the part of Cluster API's core, which makes the Cluster the owner.
func (t *Tenant) Apply() *Tenant {
	t.T.Helper()
	t.Cluster.Spec.ControlPlaneRef.Name = t.Plane.Name
	if t.Infra != nil {
		t.Infra.SetNamespace(t.Namespace)
		t.Cluster.Spec.InfrastructureRef = clusterv1.ContractVersionedObjectReference{
			APIGroup: t.Infra.GroupVersionKind().Group, Kind: t.Infra.GetKind(), Name: t.Infra.GetName(),
		}
		if t.Infra.GetUID() == "" {
			t.Create(t.Infra)
		}
	}
	t.Create(t.Cluster)
	t.Own(t.Plane)
	t.Plane.Labels = kube.Merge(t.Plane.Labels, map[string]string{clusterv1.ClusterNameLabel: t.Cluster.Name})
	t.Create(t.Plane)
	return t
}

// Own makes the Cluster the owner of a control plane that is yet to be written.
func (t *Tenant) Own(kcp *v1alpha2.KamajiControlPlane) {
	kcp.OwnerReferences = []metav1.OwnerReference{{APIVersion: clusterv1.GroupVersion.String(), Kind: "Cluster", Name: t.Cluster.Name, UID: t.Cluster.UID}}
}

// Allocate plays the load balancer. Each host is an IP address, or a name.
func (t *Tenant) Allocate(hosts ...string) *Tenant {
	t.T.Helper()
	entries := make([]string, len(hosts))
	for i, host := range hosts {
		entries[i] = fmt.Sprintf(`{"ip": %q}`, host)
		if strings.Contains(host, "example") {
			entries[i] = fmt.Sprintf(`{"hostname": %q}`, host)
		}
	}
	t.Patch(Await(t.Site, t.Plane.Name, &corev1.Service{}), `{"status": {"loadBalancer": {"ingress": [`+strings.Join(entries, ",")+`]}}}`, "status")
	return t
}

// AddMachine creates a worker of that version, which may be empty, with no server behind it.
func (t *Tenant) AddMachine(name, version string) *clusterv1.Machine {
	t.T.Helper()
	machine := &clusterv1.Machine{
		ObjectMeta: metav1.ObjectMeta{Namespace: t.Namespace, Name: name, Labels: map[string]string{clusterv1.ClusterNameLabel: t.Cluster.Name}},
		Spec: clusterv1.MachineSpec{
			ClusterName: t.Cluster.Name, Version: version, Bootstrap: clusterv1.Bootstrap{DataSecretName: new("none")}, InfrastructureRef: t.Cluster.Spec.InfrastructureRef,
		},
	}
	t.Create(machine)
	return machine
}

// Current reads the control plane.
func (t *Tenant) Current() *v1alpha2.KamajiControlPlane {
	t.T.Helper()
	return Await(t.Site, t.Plane.Name, &v1alpha2.KamajiControlPlane{})
}

// Change edits the control plane.
func (t *Tenant) Change(change func(*v1alpha2.KamajiControlPlane)) {
	t.T.Helper()
	Edit(t.Site, t.Current(), change)
}

// AwaitCondition waits for a condition that speaks of the current spec, and returns its message.
func (t *Tenant) AwaitCondition(name string, status metav1.ConditionStatus, reason v1alpha2.Reason) (message string) {
	t.T.Helper()
	t.Eventually(func() error {
		kcp := t.Current()
		found := meta.FindStatusCondition(kcp.Status.Conditions, name)
		if found == nil || found.Status != status || found.Reason != string(reason) || found.ObservedGeneration != kcp.Generation {
			return fmt.Errorf("%s is not %s for %s in %s", name, status, reason, fixtures.Describe(kcp.Status.Conditions))
		}
		message = found.Message
		return nil
	}).Should(gomega.Succeed())
	return message
}

// AwaitStall waits until the control plane is stalled for that reason, and returns the message.
func (t *Tenant) AwaitStall(reason v1alpha2.Reason) string {
	t.T.Helper()
	return t.AwaitCondition(v1alpha2.StalledCondition, metav1.ConditionTrue, reason)
}

// Endpoints are the endpoints on the control plane, the Cluster and the InfraCluster, in that order.
func (t *Tenant) Endpoints() []plane.Endpoint {
	t.T.Helper()
	endpoints := []plane.Endpoint{
		plane.Endpoint(t.Current().Spec.ControlPlaneEndpoint),
		plane.Endpoint(Await(t.Site, t.Cluster.Name, &clusterv1.Cluster{}).Spec.ControlPlaneEndpoint),
	}
	if t.Infra != nil {
		endpoints = append(endpoints, fixtures.EndpointOf(Await(t.Site, t.Infra.GetName(), t.Infra.DeepCopy())))
	}
	return endpoints
}

// Reconcile has the control plane reconciled at least that many times.
func (t *Tenant) Reconcile(times int) {
	t.T.Helper()
	for range times {
		before := t.Passes()
		t.Patch(t.Plane.DeepCopy(), fmt.Sprintf(`{"metadata": {"annotations": {"test.example/pass": "%d"}}}`, before))
		t.Eventually(t.Passes).WithPolling(2 * time.Millisecond).Should(gomega.BeNumerically(">", before))
	}
}

// Secret waits for a Secret.
func (t *Tenant) Secret(name string) *corev1.Secret {
	t.T.Helper()
	return Await(t.Site, name, &corev1.Secret{})
}
