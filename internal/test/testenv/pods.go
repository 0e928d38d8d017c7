package testenv

import (
	"bytes"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/datastore/kine"
	"github.com/hangar-capi/hangar/internal/datastore/managed"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
)

var defaultStore = managed.Etcd{Store: hangarv1.DefaultDataStore}

type store struct {
	process *Process
	port    int
}

// ServeStore runs the default DataStore, once Hangar has rendered it, as one etcd that all sites share.
// It returns an administrator's client.
func (s *Site) ServeStore() *clientv3.Client {
	s.T.Helper()
	ctx := s.T.Context()
	if s.store == nil {
		members, files := &appsv1.StatefulSet{}, &corev1.Secret{}
		s.PassFillers(defaultStore.Store)
		InStorage(s, defaultStore.Name(), members)
		s.Expect(s.Client.Get(ctx, defaultStore.Key(defaultStore.FilesSecret()), files)).To(gomega.Succeed())
		port := FreePort()
		process, err := StartEtcd(ctx, filepath.Join(s.dir, "store"), port, files.Data)
		s.Expect(err).NotTo(gomega.HaveOccurred())
		s.store = &store{process, port}
		s.RouteStore(s.store.port)

		template := members.Spec.Template
		template.Spec.Volumes = append(template.Spec.Volumes, corev1.Volume{Name: members.Spec.VolumeClaimTemplates[0].Name})
		for i := range managed.Members {
			_, err := s.markReady(ctx, members.Namespace, fmt.Sprint(members.Name, "-", i), template)
			s.Expect(err).NotTo(gomega.HaveOccurred())
		}
		s.ReportMembers(managed.Members)
	}
	keys, err := defaultStore.ReadKeys(ctx, kube.Host{Client: s.Client})
	s.Expect(err).NotTo(gomega.HaveOccurred())
	root, err := pki.Leaf{Issuer: keys.CA, User: etcd.RootUser}.Issue(time.Now())
	s.Expect(err).NotTo(gomega.HaveOccurred())
	admin, err := etcd.Dial(s.Network, []string{defaultStore.Address().URL()}, pki.Credential{CA: keys.CA.Bundle(), Client: root})
	s.Expect(err).NotTo(gomega.HaveOccurred())
	s.T.Cleanup(func() { _ = admin.Close() })
	return admin
}

// Fillers lists the pods that make a store's volumes.
func (s *Site) Fillers(store string) []corev1.Pod {
	s.T.Helper()
	var pods corev1.PodList
	s.Expect(s.Client.List(s.T.Context(), &pods, client.InNamespace(hangarv1.StorageNamespace), client.MatchingLabels{plane.OwnerLabel: store})).To(gomega.Succeed())
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return !managed.IsFiller(pod) })
}

// PassFillers reports a store's fillers as done without running them, until its members are asked for.
func (s *Site) PassFillers(store string) {
	s.T.Helper()
	done := client.RawPatch(types.MergePatchType, []byte(`{"status": {"initContainerStatuses": [{"name": "fill", "state": {"terminated": {"exitCode": 0}}}]}}`))
	s.Eventually(func() int32 {
		for _, filler := range s.Fillers(store) {
			s.Expect(client.IgnoreNotFound(s.Client.Status().Patch(s.T.Context(), &filler, done))).To(gomega.Succeed())
		}
		return *InStorage(s, managed.Etcd{Store: store}.Name(), &appsv1.StatefulSet{}).Spec.Replicas
	}).Should(gomega.BeEquivalentTo(managed.Members))
}

// RouteStore leads the default DataStore's address to a port, and returns the port that etcd listens on. Zero leads nowhere.
func (s *Site) RouteStore(port int) int {
	address := defaultStore.Address()
	s.Network.Name(address.Host, netip.MustParseAddr("10.0.0.2"))
	s.Network.Route(address.String(), port)
	if port == 0 {
		s.Network.Unroute(address.String())
	}
	return s.store.port
}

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
	if _, err := os.Stat(filepath.Join(t.programs, "kube-controller-manager")); err != nil {
		t.T.Skip("This test runs a control plane, and there is no kube-controller-manager beside kube-apiserver. With micromamba installed, there is.")
	}
	deployment := t.Deployment()
	t.StopPod()
	t.pod = &pod{port: FreePort(), generation: deployment.Generation}
	template, dir := deployment.Spec.Template, t.shortDir()
	t.T.Cleanup(t.stopProcesses)
	t.routeService()
	if Container(template.Spec, kine.Name).Name != "" {
		t.runContainer(dir, template.Spec, kine.Name)
	}

	t.runContainer(dir, template.Spec, "kube-apiserver", fmt.Sprint("--secure-port=", t.pod.port))
	probe, err := discovery.NewDiscoveryClientForConfig(t.AdminConfig())
	t.Expect(err).NotTo(gomega.HaveOccurred())
	t.Eventually(func() error {
		return probe.RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(t.T.Context()).Error()
	}).Should(gomega.Succeed(), func() (logs string) {
		for _, process := range t.pod.processes {
			logs += process.Log()
		}
		return logs
	})
	t.runContainer(dir, template.Spec, "kube-controller-manager", "--secure-port=0", "--leader-elect=false",
		"--flex-volume-plugin-dir="+dir)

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
		t.RunPod()
	}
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

// ReportMembers plays the StatefulSet controller for the default store, with that many members on its present template.
func (s *Site) ReportMembers(updated int) {
	s.T.Helper()
	members := &appsv1.StatefulSet{}
	s.Expect(s.Client.Get(s.T.Context(), defaultStore.Key(defaultStore.Name()), members)).To(gomega.Succeed())
	s.Patch(members, fmt.Sprintf(`{"status": {"observedGeneration": %d, "replicas": %d, "updatedReplicas": %d}}`, members.Generation, managed.Members, updated), "status")
}

// Trials lists the pods in which stores try a new image.
func (s *Site) Trials() []corev1.Pod {
	s.T.Helper()
	var pods corev1.PodList
	s.Expect(s.Client.List(s.T.Context(), &pods, client.InNamespace(hangarv1.StorageNamespace))).To(gomega.Succeed())
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return pod.Labels["app.kubernetes.io/name"] != "etcd-trial" })
}

// PassTrials plays the kubelet for the trials that exist. Hangar may delete one meanwhile.
func (s *Site) PassTrials() {
	s.T.Helper()
	passed := client.RawPatch(types.MergePatchType, []byte(`{"status": {"containerStatuses": [{"name": "etcd", "state": {"terminated": {"exitCode": 0}}}]}}`))
	for _, trial := range s.Trials() {
		s.Expect(client.IgnoreNotFound(s.Client.Status().Patch(s.T.Context(), &trial, passed))).To(gomega.Succeed())
	}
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

// Container finds one of a pod's containers or init containers. It is empty if there is none of that name.
func Container(pod corev1.PodSpec, name string) corev1.Container {
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		if container.Name == name {
			return container
		}
	}
	return corev1.Container{}
}

// Container is the one of that name in the Deployment's template.
func (t *Tenant) Container(name string) corev1.Container {
	t.T.Helper()
	return Container(t.Deployment().Spec.Template.Spec, name)
}

func (t *Tenant) runContainer(dir string, spec corev1.PodSpec, name string, overrides ...string) {
	t.T.Helper()
	container := Container(spec, name)
	t.pod.dir = dir
	replacements := []string{"$$", "$", "$(POD_IP)", "192.0.2.99", "unix:///uds/", "unix://" + dir + "/socket-"}
	if t.store != nil {
		replacements = append(replacements, defaultStore.Address().URL(), fmt.Sprint("https://127.0.0.1:", t.store.port))
	}
	for _, mount := range container.VolumeMounts {
		volume := spec.Volumes[slices.IndexFunc(spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]
		target := filepath.Join(dir, name, mount.Name)
		replacements = append(replacements, "="+mount.MountPath+"/", "="+target+"/")
		t.Expect(WriteFiles(target, t.filesOf(volume))).To(gomega.Succeed())
	}
	var arguments []string
	for _, argument := range container.Args {
		arguments = append(arguments, strings.NewReplacer(replacements...).Replace(argument))
	}
	command := slices.Concat([]string{filepath.Join(t.programs, name)}, arguments, overrides, []string{"--bind-address=127.0.0.1"})
	if name == kine.Name {
		program, err := toolbox.Kine.Path(t.T.Context())
		t.Expect(err).NotTo(gomega.HaveOccurred())
		variable := container.Env[0]
		source := variable.ValueFrom.SecretKeyRef
		command = append([]string{"env", variable.Name + "=" + string(t.Secret(source.Name).Data[source.Key]), program}, arguments...)
	}
	process, err := Start(dir, command[0], command[1:]...)
	t.Expect(err).NotTo(gomega.HaveOccurred())
	t.pod.processes = append(t.pod.processes, process)
}

func (t *Tenant) filesOf(volume corev1.Volume) pki.Files {
	files := pki.Files{}
	if source := volume.Secret; source != nil {
		for key, content := range t.Secret(source.SecretName).Data {
			if len(source.Items) == 0 || slices.ContainsFunc(source.Items, func(item corev1.KeyToPath) bool { return item.Key == key }) {
				files[key] = bytes.ReplaceAll(content, fmt.Append(nil, "127.0.0.1:", plane.APIServerPort), fmt.Append(nil, "127.0.0.1:", t.pod.port))
			}
		}
	}
	return files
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
