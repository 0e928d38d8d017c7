package testenv

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"testing/fstest"

	"github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/waker"
)

// A Waker is a pod of the site's waker, whose program runs in this process.
type Waker struct {
	*corev1.Pod
	site  *Site
	files fstest.MapFS
	stop  func()
}

// RunWaker plays the kubelet for the waker's Deployment, once the manager has made that.
func (s *Site) RunWaker() *Waker {
	s.T.Helper()
	ctx := s.T.Context()
	key := client.ObjectKey{Namespace: ManagerNamespace, Name: "hangar-" + kube.Digest([]byte(s.Namespace), nil) + "-waker"}
	deployment, secret := &appsv1.Deployment{}, &corev1.Secret{}
	s.Eventually(func() error { return s.Client.Get(ctx, key, deployment) }).Should(gomega.Succeed())
	s.Expect(s.Client.Get(ctx, key, secret)).To(gomega.Succeed())
	w := &Waker{site: s, files: fstest.MapFS{}}
	for _, item := range deployment.Spec.Template.Spec.Volumes[0].Secret.Items {
		w.files[item.Path] = &fstest.MapFile{Data: secret.Data[item.Key]}
	}

	number := FreePort()
	ip := fmt.Sprint("10.7.", number>>8, ".", number&255)
	s.Network.RouteHost(ip)
	template := deployment.Spec.Template
	w.Pod = &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	w.Namespace, w.Name, w.Spec.NodeName = key.Namespace, fmt.Sprint(key.Name, "-", number), "node"
	s.Create(w.Pod)
	w.serve(ip)
	s.Patch(w.Pod, fmt.Sprintf(`{"status": {"podIP": %q, "podIPs": [{"ip": %[1]q}], "conditions": [{"type": "Ready", "status": "True"}]}}`, ip), "status")
	return w
}

func (w *Waker) serve(ip string) {
	s := w.site
	listener, err := new(net.ListenConfig).Listen(s.T.Context(), "tcp", "127.0.0.1:0")
	s.Expect(err).NotTo(gomega.HaveOccurred())
	address, _ := listener.Addr().(*net.TCPAddr)
	s.Network.Route(plane.Endpoint{Host: ip, Port: waker.ControlPort}.String(), address.Port)
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- waker.Serve(ctx, listener, "127.0.0.1", w.files, slog.New(slog.DiscardHandler)) }()
	w.stop = sync.OnceFunc(func() {
		cancel()
		s.Expect(<-ended).To(gomega.Succeed())
	})
	s.T.Cleanup(w.stop)
}

// Restart ends the program, with all that it knows, and starts it again in the same pod.
func (w *Waker) Restart() {
	w.stop()
	w.serve(w.Status.PodIP)
}

// Slices are the EndpointSlices of the control plane's Service. Kubernetes makes none here.
func (t *Tenant) Slices() []discoveryv1.EndpointSlice {
	var all discoveryv1.EndpointSliceList
	t.Expect(t.Client.List(t.T.Context(), &all, client.InNamespace(t.Namespace), client.MatchingLabels{discoveryv1.LabelServiceName: t.Plane.Name})).To(gomega.Succeed())
	return all.Items
}

// DialAsKubeProxy leads a connection to the Service to what its EndpointSlice names, if it has one, and otherwise to the pod.
func (t *Tenant) DialAsKubeProxy(ctx context.Context, network, address string) (net.Conn, error) {
	if slices := t.Slices(); len(slices) > 0 {
		address = plane.Endpoint{Host: slices[0].Endpoints[0].Addresses[0], Port: *slices[0].Ports[0].Port}.String()
	}
	return t.Network.DialContext(ctx, network, address)
}
