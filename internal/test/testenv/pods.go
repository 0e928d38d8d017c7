package testenv

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/internal/datastore/kine"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
)

// Deployment serves the default store if the control plane was made for it, and waits for the control plane's Deployment.
func (t *Tenant) Deployment() *appsv1.Deployment {
	t.T.Helper()
	if plane.DataStoreName(t.Plane) == hangarv1.DefaultDataStore {
		t.ServeStore()
	}
	deployment := &appsv1.Deployment{}
	t.Eventually(func() error { return t.Client.Get(t.T.Context(), t.Key(t.Plane.Name), deployment) }).
		Should(gomega.Succeed(), func() string { return fixtures.Describe(t.Current().Status.Conditions) })
	return deployment
}

type pod struct {
	object    *corev1.Pod
	processes []*Process
	port      int
	probe     *discovery.DiscoveryClient
	dir       string
	// generation is the Deployment's that it was made from.
	generation int64
}

// Serve allocates the usual address, runs the pod, and waits until the control plane is available.
func (t *Tenant) Serve() *Tenant {
	t.T.Helper()
	t.Allocate(Address).RunPod()
	t.AwaitCondition(clusterv1.AvailableCondition, metav1.ConditionTrue, clusterv1.AvailableReason)
	return t
}

// RunPod plays the kubelet for the Deployment as it stands: it runs the real API server and controller manager
// with the rendered flags and files, changing only paths and ports. The pod that ran before is stopped.
func (t *Tenant) RunPod() {
	t.T.Helper()
	deployment := t.Deployment()
	t.startAPIServer(deployment)
	t.Eventually(t.probeAPIServer).Should(gomega.Succeed(), t.podLogs)
	t.completePod(deployment)
}

// startAPIServer replaces the pod with one that has only its API server, which is not ready yet. It has no Pod object.
func (t *Tenant) startAPIServer(deployment *appsv1.Deployment) {
	t.T.Helper()
	if _, err := os.Stat(filepath.Join(t.programs, "kube-controller-manager")); err != nil {
		t.T.Skip("This test runs a control plane, and there is no kube-controller-manager beside kube-apiserver. With micromamba installed, there is.")
	}
	t.StopPod()
	t.pod = &pod{port: FreePort(), dir: t.shortDir(), generation: deployment.Generation}
	t.T.Cleanup(t.stopProcesses)
	t.routeService()
	spec := deployment.Spec.Template.Spec
	if Container(spec, kine.Name).Name != "" {
		t.runContainer(spec, kine.Name)
	}
	t.runContainer(spec, "kube-apiserver", fmt.Sprint("--secure-port=", t.pod.port))

	var err error
	t.pod.probe, err = discovery.NewDiscoveryClientForConfig(t.AdminConfig())
	t.Expect(err).NotTo(gomega.HaveOccurred())
}

func (t *Tenant) probeAPIServer() error {
	return t.pod.probe.RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(t.T.Context()).Error()
}

func (t *Tenant) podLogs() (logs string) {
	for _, process := range t.pod.processes {
		logs += process.Log()
	}
	return logs
}

// completePod starts the controller manager beside an API server that is ready, and reports the pod.
func (t *Tenant) completePod(deployment *appsv1.Deployment) {
	t.T.Helper()
	template := deployment.Spec.Template
	t.runContainer(template.Spec, "kube-controller-manager", "--secure-port=0", "--leader-elect=false", "--flex-volume-plugin-dir="+t.pod.dir)

	var err error
	t.pod.object, err = t.markReady(t.T.Context(), t.Namespace, fmt.Sprint(deployment.Name, "-", t.pod.port), template)
	t.Expect(err).NotTo(gomega.HaveOccurred())
	t.ReportReplicas(1, 1)
}

// AwaitReplicas waits until the Deployment asks for that many pods.
func (t *Tenant) AwaitReplicas(count int32) {
	t.T.Helper()
	t.Eventually(func() int32 { return *Await(t.Site, t.Plane.Name, &appsv1.Deployment{}).Spec.Replicas }).
		Should(gomega.Equal(count), func() string { return fixtures.Describe(t.Current().Status.Conditions) })
}

// Ride plays the kubelet through a transfer, which scales the pods to zero and back.
func (t *Tenant) Ride() {
	t.T.Helper()
	t.AwaitReplicas(0)
	t.StopPod()
	t.AwaitReplicas(1)
	t.RunPod()
}

// routeService leads the Service's name to the pod. The endpoint leads nowhere unless a test routes it.
func (t *Tenant) routeService() {
	service := Await(t.Site, t.Plane.Name, &corev1.Service{})
	inside := plane.Identity{Namespace: t.Namespace, Name: t.Plane.Name, APIPort: service.Spec.Ports[0].Port}.ServiceEndpoint()
	t.Network.Name(inside.Host, netip.MustParseAddr(service.Spec.ClusterIP))
	t.Network.Route(inside.String(), t.pod.port)
	if t.hasEndpoint {
		t.Network.Route(plane.Endpoint(t.Current().Spec.ControlPlaneEndpoint).String(), t.pod.port)
	}
}

// RouteEndpoint leads the endpoint to the pod, and to each later one, until the end of the test.
func (t *Tenant) RouteEndpoint() {
	t.hasEndpoint = true
	t.routeService()
	address := plane.Endpoint(t.Current().Spec.ControlPlaneEndpoint).String()
	t.T.Cleanup(func() { t.Network.Unroute(address) })
}

// Port is where the pod's API server listens on the loopback interface.
func (t *Tenant) Port() int { return t.pod.port }

// GivePodAnAddress reports an IP address for the pod, at which the API server's port leads to that one of the loopback interface.
func (t *Tenant) GivePodAnAddress(port int) *corev1.Pod {
	t.T.Helper()
	ip := fmt.Sprint("10.8.", t.pod.port>>8, ".", t.pod.port&255)
	t.Network.Route(plane.Endpoint{Host: ip, Port: plane.APIServerPort}.String(), port)
	t.Patch(t.pod.object, fmt.Sprintf(`{"status": {"podIP": %q}}`, ip), "status")
	return t.pod.object
}

// Follow plays the kubelet once: it gives the Deployment the pod that it asks for now, or none. Before there is a Deployment, it does nothing.
func (t *Tenant) Follow() {
	t.T.Helper()
	var deployment appsv1.Deployment
	err := t.Client.Get(t.T.Context(), t.Key(t.Plane.Name), &deployment)
	t.Expect(client.IgnoreNotFound(err)).To(gomega.Succeed())
	switch {
	case err != nil:
	case *deployment.Spec.Replicas == 0:
		t.StopPod()
	case t.pod == nil || t.pod.generation < deployment.Generation:
		t.runPodWhileWanted(&deployment)
	}
}

// runPodWhileWanted is RunPod, but gives the pod up if the Deployment changes while it starts, as a ReplicaSet would.
// A transfer may have fenced its store by then, so that it would never become ready.
func (t *Tenant) runPodWhileWanted(deployment *appsv1.Deployment) {
	t.T.Helper()
	t.startAPIServer(deployment)
	isOutdated := false
	t.Eventually(func() error {
		notReady := t.probeAPIServer()
		isOutdated = Await(t.Site, t.Plane.Name, &appsv1.Deployment{}).Generation > deployment.Generation
		if isOutdated {
			return nil
		}
		return notReady
	}).Should(gomega.Succeed(), t.podLogs)
	if isOutdated {
		t.stopProcesses()
		t.pod = nil
		return
	}
	t.completePod(deployment)
}

// RefreshVolumes plays the kubelet, which brings the files of a running API server up to date.
func (t *Tenant) RefreshVolumes() {
	t.T.Helper()
	for _, volume := range t.pod.object.Spec.Volumes {
		if _, err := os.Stat(t.Volume(volume.Name)); err == nil {
			t.Expect(WriteFiles(t.Volume(volume.Name), t.filesOf(volume))).To(gomega.Succeed())
		}
	}
}

// Output is all that the pod's API server has written.
func (t *Tenant) Output() string {
	t.T.Helper()
	text, err := os.ReadFile(filepath.Join(t.pod.dir, "kube-apiserver.log"))
	t.Expect(err).NotTo(gomega.HaveOccurred())
	return string(text)
}

// Roll waits until the Deployment has another template than the pod, and runs that.
func (t *Tenant) Roll() {
	t.T.Helper()
	t.Eventually(func() int64 { return Await(t.Site, t.Plane.Name, &appsv1.Deployment{}).Generation }).
		Should(gomega.BeNumerically(">", t.pod.generation), func() string { return fixtures.Describe(t.Current().Status.Conditions) })
	t.RunPod()
}

// Volume is the folder that the pod's API server has for one of its volumes.
func (t *Tenant) Volume(name string) string { return filepath.Join(t.pod.dir, "kube-apiserver", name) }

// ReportReplicas plays the Deployment controller. The rollout is complete if all the pods are ready.
func (t *Tenant) ReportReplicas(total, ready int) {
	t.T.Helper()
	progress := "ReplicaSetUpdated"
	if ready == total {
		progress = "NewReplicaSetAvailable"
	}
	deployment := t.Deployment()
	t.Patch(deployment, fmt.Sprintf(`{"status": {"observedGeneration": %d, "replicas": %d, "updatedReplicas": %[2]d, "readyReplicas": %d, "availableReplicas": %[3]d,
		"conditions": [{"type": "Progressing", "status": "True", "reason": %q}]}}`, deployment.Generation, total, ready, progress), "status")
}

// StopPod ends the pod, if one runs.
func (t *Tenant) StopPod() {
	t.T.Helper()
	if t.pod != nil {
		t.stopProcesses()
		t.Delete(t.pod.object)
		t.ReportReplicas(0, 0)
		t.pod = nil
	}
}

func (t *Tenant) stopProcesses() {
	if t.pod != nil {
		for _, process := range t.pod.processes {
			process.Stop()
		}
	}
}

// AdminConfig reaches the tenant's API server through its Service, as its super-administrator.
func (t *Tenant) AdminConfig() *rest.Config {
	t.T.Helper()
	config, err := clientcmd.RESTConfigFromKubeConfig(t.Secret(t.Plane.Name + "-admin-kubeconfig").Data["super-admin.svc"])
	t.Expect(err).NotTo(gomega.HaveOccurred())
	config.Dial, config.Proxy, config.QPS, config.WarningHandler = t.Network.DialContext, fixtures.NoProxy, -1, rest.NoWarnings{}
	return config
}

// Admin is a client for AdminConfig.
func (t *Tenant) Admin() client.Client {
	t.T.Helper()
	admin, err := client.New(t.AdminConfig(), client.Options{})
	t.Expect(err).NotTo(gomega.HaveOccurred())
	return admin
}
