//go:build e2e && linux

package e2e_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/e2e/lab"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/datastore/managed"
	"github.com/hangar-capi/hangar/internal/dial"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// A fixedRoute sends every connection to one place, whatever name the client verifies.
type fixedRoute struct {
	dial.Network
	dial func(context.Context) (net.Conn, error)
}

func (r fixedRoute) DialContext(ctx context.Context, _, _ string) (net.Conn, error) {
	return r.dial(ctx)
}

// routeTo reaches a Service's first port: directly in the lab, and elsewhere by a forwarded port of one of its pods.
func routeTo(ctx context.Context, key client.ObjectKey) fixedRoute {
	GinkgoHelper()
	service := get(ctx, admin, key, &corev1.Service{})
	port := service.Spec.Ports[0]
	if external == "" {
		return fixedRoute{dial: func(ctx context.Context) (net.Conn, error) {
			return management.Dial(ctx, "tcp", fmt.Sprint(service.Spec.ClusterIP, ":", port.Port))
		}}
	}
	pods := list(ctx, admin, &corev1.PodList{}, client.InNamespace(key.Namespace), client.MatchingLabels(service.Spec.Selector)).Items
	url := must(kubernetes.NewForConfig(managementConfig)).CoreV1().RESTClient().Post().
		Resource("pods").Namespace(key.Namespace).Name(pods[slices.IndexFunc(pods, kube.IsReady)].Name).SubResource("portforward").URL()
	transport, upgrader, err := spdy.RoundTripperFor(managementConfig)
	Expect(err).NotTo(HaveOccurred())
	stop, ready := make(chan struct{}), make(chan struct{})
	forwarder := must(portforward.NewOnAddresses(spdy.NewDialer(upgrader, &http.Client{Transport: transport}, http.MethodPost, url),
		[]string{"127.0.0.1"}, []string{"0:" + port.TargetPort.String()}, stop, ready, io.Discard, GinkgoWriter))
	go func() { GinkgoWriter.Println("forwarding ended:", forwarder.ForwardPorts()) }()
	DeferCleanup(func() { close(stop) })
	Eventually(ready).Should(BeClosed())
	local := fmt.Sprint("127.0.0.1:", must(forwarder.GetPorts())[0].Local)
	return fixedRoute{dial: func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "tcp", local) }}
}

// storeAs is a client of the default DataStore. Without a credential, it is the administrator's.
func storeAs(ctx context.Context, credential *pki.Credential) *clientv3.Client {
	GinkgoHelper()
	store := managed.Etcd{Store: hangarv1.DefaultDataStore}
	if credential == nil {
		credential = new(rootAccess(ctx, store).Credential)
	}
	return dialStore(ctx, store, *credential)
}

func rootAccess(ctx context.Context, store managed.Etcd) datastore.Access {
	GinkgoHelper()
	keys := must(store.ReadKeys(ctx, kube.Host{Client: admin}))
	root := must(pki.Leaf{Issuer: keys.CA, User: etcd.RootUser}.Issue(time.Now()))
	return datastore.Access{Endpoints: []plane.Endpoint{store.Address()}, Credential: pki.Credential{CA: keys.CA.Bundle(), Client: root}, Issuer: &keys.CA}
}

func dialStore(ctx context.Context, store managed.Etcd, credential pki.Credential) *clientv3.Client {
	GinkgoHelper()
	connection := must(etcd.Dial(routeTo(ctx, store.Key(store.Name())), []string{store.Address().URL()}, credential))
	DeferCleanup(func() { _ = connection.Close() })
	return connection
}

// requestsOf are those that a manager has sent the management cluster since then, without watches and leases.
func requestsOf(managerNamespace string, since time.Time) (writes, reads []auditv1.Event) {
	GinkgoHelper()
	for _, file := range must(filepath.Glob(management.Path(filepath.Dir(lab.AuditLog)) + "/*")) {
		for line := range strings.Lines(string(must(os.ReadFile(file)))) {
			var event auditv1.Event
			if !strings.Contains(line, `"system:serviceaccount:`+managerNamespace+":") || json.Unmarshal([]byte(line), &event) != nil || event.RequestReceivedTimestamp.Time.Before(since) {
				continue
			}
			if event.Verb == "get" || event.Verb == "list" {
				reads = append(reads, event)
			} else if event.Verb != "watch" {
				writes = append(writes, event)
			}
		}
	}
	return writes, reads
}

// managerWrites are the manager's requests to change something in a namespace of the management cluster.
func managerWrites(namespace string, since time.Time) (found []string) {
	GinkgoHelper()
	writes, _ := requestsOf("hangar-system", since)
	for _, event := range writes {
		if event.ObjectRef != nil && event.ObjectRef.Namespace == namespace {
			found = append(found, event.Verb+" "+event.RequestURI)
		}
	}
	return found
}

func get[T client.Object](ctx context.Context, c client.Client, key client.ObjectKey, into T) T {
	GinkgoHelper()
	Eventually(ctx, func() error { return c.Get(ctx, key, into) }).Should(Succeed())
	return into
}

func list[T client.ObjectList](ctx context.Context, c client.Client, into T, options ...client.ListOption) T {
	GinkgoHelper()
	Eventually(ctx, func() error { return c.List(ctx, into, options...) }).Should(Succeed())
	return into
}

func patch(ctx context.Context, c client.Client, object client.Object, text string) {
	GinkgoHelper()
	Expect(c.Patch(ctx, object, client.RawPatch("application/merge-patch+json", []byte(text)))).To(Succeed())
}
