package testenv

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/kine"
	"github.com/hangar-capi/hangar/internal/plane"
)

// adopt sees to it that a server which has just been started is reached, and ends with the test.
func (s *Site) adopt(server *Server, err error) {
	s.T.Helper()
	s.T.Cleanup(func() { s.Expect(server.Stop()).To(gomega.Succeed()) })
	if errors.Is(err, ErrNotInstalled) {
		s.T.Skip(err)
	}
	s.Expect(err).NotTo(gomega.HaveOccurred())
	s.Network.Route(server.Address.String(), int(server.Address.Port))
	s.Eventually(func() error { return listens(server.Address.String()) }).Should(gomega.Succeed(), server.Log)
}

func listens(address string) error {
	connection, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	return connection.Close()
}

// Database starts the server, and drafts a DataStore for it, which goes with the test.
func (s *Site) Database(server *Server, driver hangarv1.Driver) *hangarv1.DataStore {
	s.T.Helper()
	server.Address.Host = "127.0.0.1"
	spec, err := server.StartDatabase(s.T.Context(), driver)
	s.adopt(server, err)
	store := &hangarv1.DataStore{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(strings.ToLower(string(driver)), "-", s.Namespace, "-", server.Address.Port)}, Spec: spec}
	s.RemoveAtEnd(store)
	if driver != hangarv1.DriverEtcd {
		s.runBridges(store.Name)
	}
	return store
}

// RemoveAtEnd has a DataStore go with the test. It is in no namespace, so the managers of later tests would run it too.
func (s *Site) RemoveAtEnd(store *hangarv1.DataStore) {
	s.T.Cleanup(func() {
		s.StopManager()
		ctx, gone := context.Background(), &hangarv1.DataStore{ObjectMeta: metav1.ObjectMeta{Name: store.Name}}
		s.Expect(errors.Join(client.IgnoreNotFound(s.Client.Patch(ctx, gone, finalizers())), client.IgnoreNotFound(s.Client.Delete(ctx, gone)))).To(gomega.Succeed())
	})
}

// ObjectStore starts S3, and returns a destination whose Secret is in the site's namespace.
func (s *Site) ObjectStore() (*Server, hangarv1.Location) {
	s.T.Helper()
	server := &Server{Address: plane.Endpoint{Host: "127.0.0.1"}}
	s.adopt(server, server.StartS3(s.T.Context()))
	location, secret := server.Destination(s.Namespace)
	s.Create(secret)
	return server, location
}

func finalizers(names ...string) client.Patch {
	return client.RawPatch("application/merge-patch+json", fmt.Appendf(nil, `{"metadata": {"finalizers": %q}}`, names))
}

// runBridges plays the kubelet for the pods in which Hangar runs its own kine.
func (s *Site) runBridges(store string) {
	program, err := toolbox.Kine.Path(s.T.Context())
	s.Expect(err).NotTo(gomega.HaveOccurred())
	ctx, dir, running, ended := s.T.Context(), s.T.TempDir(), map[string]*Process{}, make(chan struct{})
	s.T.Cleanup(func() { <-ended })
	go func() {
		defer close(ended)
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			var pods corev1.PodList
			err := s.Client.List(ctx, &pods, client.InNamespace(hangarv1.StorageNamespace), client.MatchingLabels{kine.BridgeLabel: "true", plane.OwnerLabel: store})
			for _, pod := range pods.Items {
				if process := running[pod.Name]; process == nil {
					running[pod.Name], err = s.runBridge(ctx, program, dir+"/"+pod.Name, &pod)
				} else if pod.DeletionTimestamp != nil {
					process.Stop()
					err = s.Client.Patch(ctx, &pod, finalizers())
				}
			}
			if err != nil && ctx.Err() == nil {
				s.T.Log("A bridge:", err)
			}
		}, 25*time.Millisecond)
		for _, process := range running {
			if process != nil {
				process.Stop()
			}
		}
	}()
}

func (s *Site) runBridge(ctx context.Context, program, dir string, pod *corev1.Pod) (*Process, error) {
	var secret corev1.Secret
	// A real pod lasts until its processes have ended.
	if err := errors.Join(s.Client.Get(ctx, client.ObjectKeyFromObject(pod), &secret), s.Client.Patch(ctx, pod, finalizers("test.example/kubelet"))); err != nil {
		return nil, err
	}
	port, container := FreePort(), pod.Spec.Containers[0]
	paths := strings.NewReplacer(container.VolumeMounts[0].MountPath, dir, fmt.Sprint("://:", kine.BridgePort), fmt.Sprint("://127.0.0.1:", port))
	command := []string{"KINE_ENDPOINT=" + string(secret.Data[datastore.KineFile]), program}
	for _, argument := range container.Args {
		command = append(command, paths.Replace(argument))
	}
	if err := WriteFiles(dir, secret.Data); err != nil {
		return nil, err
	}
	process, err := Start(dir, "env", command...)
	if err != nil {
		return nil, err
	}
	if err := wait.PollUntilContextTimeout(ctx, 25*time.Millisecond, 10*time.Second, true, func(context.Context) (bool, error) {
		return listens(fmt.Sprint("127.0.0.1:", port)) == nil, nil
	}); err != nil {
		return process, fmt.Errorf("%w: %s", err, process.Log())
	}
	ip := fmt.Sprint("10.9.", port>>8, ".", port&255)
	s.Network.Route(fmt.Sprint(ip, ":", kine.BridgePort), port)
	return process, s.Client.Status().Patch(ctx, pod, client.RawPatch("application/merge-patch+json",
		fmt.Appendf(nil, `{"status": {"podIP": %q, "conditions": [{"type": "Ready", "status": "True"}]}}`, ip)))
}

// shortDir is for Unix sockets, whose paths are limited.
func (s *Site) shortDir() string {
	dir, err := os.MkdirTemp("", "hangar-pod-")
	s.Expect(err).NotTo(gomega.HaveOccurred())
	s.T.Cleanup(func() { s.Expect(os.RemoveAll(dir)).To(gomega.Succeed()) })
	return dir
}
