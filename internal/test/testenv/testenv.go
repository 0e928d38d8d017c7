// Package testenv runs Hangar against a real kube-apiserver and etcd, as plain processes on the loopback interface.
// There is no kubelet and no garbage collector: a test starts the pods that it needs.
package testenv

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/hangar-capi/hangar/controllers"
	"github.com/hangar-capi/hangar/hack/release"
	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
)

// An Environment is a management cluster with Hangar's manifests applied, and Cluster API's and Hetzner's CRDs.
type Environment struct {
	// Config and Client are an administrator's.
	Config  *rest.Config
	Client  client.Client
	Network *Loopback

	dir      string
	programs string
	servers  *envtest.Environment
	// manager has only the rights that the release gives the manager.
	manager *rest.Config
	store   *store
}

// Run is a package's TestMain.
func Run(into **Environment, tests func() int) int {
	env := &Environment{Network: &Loopback{}}
	code := 1
	err := env.start(context.Background())
	if err == nil {
		*into = env
		code = tests()
	}
	err = errors.Join(err, env.stop())
	if err != nil {
		fmt.Fprintln(os.Stderr, "testenv:", err)
		return 1
	}
	return code
}

// Second is another management cluster on the same network, until the end of the test.
func (e *Environment) Second(t *testing.T) *Environment {
	second := &Environment{Network: e.Network}
	t.Cleanup(func() {
		if err := second.stop(); err != nil {
			t.Error(err)
		}
	})
	if err := second.start(t.Context()); err != nil {
		t.Fatal(err)
	}
	return second
}

func (e *Environment) start(ctx context.Context) error {
	log.SetLogger(logr.Discard())
	apiServer, etcd, err := toolbox.TestServers(ctx)
	if err != nil {
		return err
	}
	e.dir, err = os.MkdirTemp("", "hangar-test-")
	if err != nil {
		return err
	}
	e.programs = filepath.Dir(apiServer)
	// Never the cluster of the user's kubeconfig, whatever the environment says.
	servers := &envtest.Environment{UseExistingCluster: new(false), ControlPlaneStartTimeout: Patience, ControlPlaneStopTimeout: Patience}
	servers.ControlPlane.GetAPIServer().Path, servers.ControlPlane.Etcd = apiServer, &envtest.Etcd{Path: etcd}
	servers.ControlPlane.GetAPIServer().Configure().Set("service-cluster-ip-range", "10.0.0.0/16,fd00:10::/112")
	e.Config, err = servers.Start()
	if err != nil {
		return fmt.Errorf("starting the API server: %w", err)
	}
	e.servers = servers
	e.Config.WarningHandler = rest.NoWarnings{}

	scheme, err := controllers.Scheme()
	if err != nil {
		return err
	}
	e.Client, err = client.New(e.Config, client.Options{Scheme: scheme})
	if err != nil {
		return err
	}
	user, err := servers.AddUser(envtest.User{Name: "system:serviceaccount:hangar-system:hangar-manager"}, &rest.Config{QPS: -1})
	if err != nil {
		return err
	}
	e.manager = user.Config()
	return e.install(ctx)
}

func (e *Environment) install(ctx context.Context) error {
	source, err := toolbox.RepositoryRoot()
	clusterAPI, sourceErr := toolbox.ClusterAPISource(ctx)
	crds, hetznerErr := fixtures.HetznerCRDs()
	ours, globErr := filepath.Glob(filepath.Join(source, "config", "crd", "bases", "*.yaml"))
	manifests, renderErr := release.Kustomize(filepath.Join(source, "config", "default"))
	objects, parseErr := fixtures.Parse(fixtures.Fill(manifests, nil))
	err = errors.Join(err, sourceErr, hetznerErr, globErr, renderErr, parseErr)
	for _, kind := range []string{"clusters", "machines", "machinehealthchecks"} {
		ours = append(ours, filepath.Join(clusterAPI, "core", "config", "crd", "bases", "cluster.x-k8s.io_"+kind+".yaml"))
	}
	for _, file := range ours {
		read, readErr := fixtures.ReadCRDs(file)
		crds, err = append(crds, read...), errors.Join(err, readErr)
	}
	if err != nil {
		return err
	}
	if err := fixtures.InstallCRDs(ctx, e.Client, crds...); err != nil {
		return err
	}
	for _, object := range objects {
		err = errors.Join(err, client.IgnoreAlreadyExists(e.Client.Create(ctx, object)))
	}
	return errors.Join(err, e.Client.Create(ctx, &storagev1.StorageClass{
		ObjectMeta:  metav1.ObjectMeta{Name: "test", Annotations: map[string]string{"storageclass.kubernetes.io/is-default-class": "true"}},
		Provisioner: "test.example/none",
	}))
}

func (e *Environment) stop() (err error) {
	if e.store != nil {
		e.store.process.Stop()
	}
	if e.servers != nil {
		err = e.servers.Stop()
	}
	return errors.Join(err, os.RemoveAll(e.dir))
}

// AddUser gives the kubeconfig of someone who has no rights yet.
func (e *Environment) AddUser(name string, groups ...string) ([]byte, error) {
	user, err := e.servers.AddUser(envtest.User{Name: name, Groups: groups}, nil)
	if err != nil {
		return nil, err
	}
	return user.KubeConfig()
}

// Kubeconfig is an administrator's.
func (e *Environment) Kubeconfig() []byte { return e.servers.KubeConfig }

// Command prepares a program that finds kubectl, and this cluster in $KUBECONFIG.
func (e *Environment) Command(ctx context.Context, program string, arguments ...string) (*exec.Cmd, error) {
	file := filepath.Join(e.dir, "kubeconfig")
	cmd := exec.CommandContext(ctx, program, arguments...)
	cmd.Env = []string{"KUBECONFIG=" + file, "HOME=" + e.dir, "PATH=" + e.programs + ":" + os.Getenv("PATH")}
	return cmd, os.WriteFile(file, e.Kubeconfig(), 0o600)
}

// markReady creates a pod, and reports it as a kubelet would.
func (e *Environment) markReady(ctx context.Context, namespace, name string, template corev1.PodTemplateSpec) (*corev1.Pod, error) {
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Namespace, pod.Name = namespace, name
	if err := e.Client.Create(ctx, pod); err != nil {
		return nil, err
	}
	created := pod.DeepCopy()
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()}}
	for _, container := range pod.Spec.InitContainers {
		pod.Status.InitContainerStatuses = append(pod.Status.InitContainerStatuses, corev1.ContainerStatus{Name: container.Name, Ready: true, Started: new(true)})
	}
	for _, container := range pod.Spec.Containers {
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{Name: container.Name, Ready: true, Started: new(true)})
	}
	return pod, e.Client.Status().Patch(ctx, pod, client.StrategicMergeFrom(created))
}
