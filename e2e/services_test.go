//go:build e2e && linux

package e2e_test

import (
	"context"
	"path/filepath"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/e2e/lab"
	"github.com/hangar-capi/hangar/hack/release"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

// outside is a server that runs beside the lab's clusters, until the end of the spec or its container.
func outside() *testenv.Server {
	server := &testenv.Server{Address: plane.Endpoint{Host: lab.Gateway}, Wrap: theLab.AtGateway()}
	DeferCleanup(server.Stop)
	return server
}

// sqlStore starts a database, and creates a DataStore for it.
func sqlStore(ctx context.Context, driver hangarv1.Driver) *hangarv1.DataStore {
	GinkgoHelper()
	store := &hangarv1.DataStore{ObjectMeta: metav1.ObjectMeta{Name: strings.ToLower(string(driver))}, Spec: must(outside().StartDatabase(ctx, driver))}
	Expect(management.Load(ctx, must(lab.KineImages(ctx))...)).To(Succeed())
	Expect(admin.Create(ctx, store.DeepCopy())).To(Succeed())
	DeferCleanup(func(ctx context.Context) error { return admin.Delete(ctx, store) })
	return store
}

// managedStore creates an etcd that is open to every namespace, until the end of the spec or its container.
func managedStore(ctx context.Context, name string, spec hangarv1.ManagedEtcd) *hangarv1.DataStore {
	GinkgoHelper()
	store := &hangarv1.DataStore{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: hangarv1.DataStoreSpec{Managed: &spec, AllowedNamespaces: []string{"*"}}}
	Expect(admin.Create(ctx, store)).To(Succeed())
	DeferCleanup(func(ctx context.Context) error { return admin.Delete(ctx, store) })
	return store
}

func objectStore(ctx context.Context) *testenv.Server {
	GinkgoHelper()
	server := outside()
	Expect(server.StartS3(ctx)).To(Succeed())
	return server
}

// destination gives the cluster's namespace the Secret for the object store.
func (c *cluster) destination(ctx context.Context, server *testenv.Server) hangarv1.Location {
	GinkgoHelper()
	location, secret := server.Destination(c.Namespace)
	Expect(client.IgnoreAlreadyExists(admin.Create(ctx, secret))).To(Succeed())
	return location
}

// backUp returns the location of a new backup.
func (c *cluster) backUp(ctx context.Context, server *testenv.Server) hangarv1.Location {
	GinkgoHelper()
	location := c.destination(ctx, server)
	backup := &hangarv1.Backup{
		ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, GenerateName: "backup-"},
		Spec:       hangarv1.BackupSpec{ControlPlaneName: c.Name, Destination: new(location)},
	}
	Expect(admin.Create(ctx, backup)).To(Succeed())
	Eventually(ctx, func() string {
		return fixtures.Describe(get(ctx, admin, client.ObjectKeyFromObject(backup), backup).Status.Conditions)
	}).WithPolling(100 * time.Millisecond).Should(ContainSubstring("Complete=True"))
	location.URL = backup.Status.URL
	return location
}

// managerPID is the process of a namespace's one pod beside the waker, as its node numbers it.
func managerPID(ctx context.Context, namespace string) string {
	GinkgoHelper()
	var pod corev1.Pod
	Eventually(ctx, func() []corev1.Pod { return list(ctx, admin, &corev1.PodList{}, client.InNamespace(namespace)).Items }).
		Should(ContainElement(Satisfy(isReadyManager), &pod))
	return pidOf(ctx, pod.Status.ContainerStatuses[0])
}

func pidOf(ctx context.Context, container corev1.ContainerStatus) string {
	GinkgoHelper()
	return pidOn(ctx, management.Node, container)
}

func pidOn(ctx context.Context, node lab.Node, container corev1.ContainerStatus) string {
	GinkgoHelper()
	_, after, _ := strings.Cut(must(node.Run(ctx, "ctr", "--namespace=k8s.io", "tasks", "list")), strings.TrimPrefix(container.ContainerID, "containerd://"))
	return strings.Fields(after)[0]
}

// managersImage is the one that the manager runs now. An earlier scenario may have installed another than the lab began with.
func managersImage(ctx context.Context) string {
	GinkgoHelper()
	return get(ctx, must(theLab.Management().Client()), managerKey, &appsv1.Deployment{}).Spec.Template.Spec.Containers[0].Image
}

// managersArchive exports that image, for other nodes to load.
func managersArchive(ctx context.Context) string {
	GinkgoHelper()
	archive := filepath.Join(theLab.Dir(), "manager.tar")
	must(theLab.Management().Run(ctx, "ctr", "--namespace=k8s.io", "images", "export", archive, managersImage(ctx)))
	return archive
}

// buildNext builds the same Hangar under another tag, and gives the management cluster its image.
func buildNext(ctx context.Context) release.Release {
	GinkgoHelper()
	next := must(theLab.Release())
	next.Dir = GinkgoT().TempDir()
	next.Image += "-next"
	Expect(next.Build(ctx)).To(Succeed())
	Expect(management.Load(ctx, next.Archive())).To(Succeed())
	return next
}

// runManager waits until the manager works from that image.
func runManager(ctx context.Context, image string) {
	GinkgoHelper()
	must(management.Run(ctx, "kubectl", "--namespace=hangar-system", "set", "image", "deployment/hangar-manager", "manager="+image))
	must(management.Run(ctx, "kubectl", "--namespace=hangar-system", "rollout", "status", "deployment/hangar-manager"))
	Eventually(ctx, passes).Should(BeNumerically(">", 0))
}

// killManager gives the manager no time to finish anything.
func killManager(ctx context.Context) {
	GinkgoHelper()
	must(management.Run(ctx, "kill", "-KILL", managerPID(ctx, "hangar-system")))
}

// within points the helpers at another management cluster while the steps run.
func within(other lab.Cluster, steps func()) {
	formerCluster, formerAdmin := management, admin
	defer func() { management, admin = formerCluster, formerAdmin }()
	management, admin = other, must(other.Client())
	steps()
}

func newNamespace(ctx context.Context, name string) {
	GinkgoHelper()
	Expect(admin.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{enforce: "restricted"}}})).To(Succeed())
}
