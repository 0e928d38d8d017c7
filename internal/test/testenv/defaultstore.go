package testenv

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"time"

	"github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/datastore/managed"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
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
