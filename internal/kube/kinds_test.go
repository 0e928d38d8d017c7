package kube_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
)

func TestTheObjectThatNamedAWatchedKindMayBeOverwritten(t *testing.T) {
	s := env.NewSite(t)
	s.StopManager()
	informers, err := cache.New(s.Config, cache.Options{DefaultNamespaces: map[string]cache.Config{s.Namespace: {}}})
	s.Expect(err).NotTo(HaveOccurred())
	kinds := &kube.Kinds{Cache: informers, OnFirstUse: func(schema.GroupKind, cache.Informer) error { return nil }}

	object := fixtures.Object("v1", "ConfigMap", "", "")
	s.Expect(kinds.Watch(t.Context(), object)).To(BeFalse())
	object.SetKind("Secret")
	go func() { _ = informers.Start(t.Context()) }() // it ends with the test
	s.Eventually(func() (bool, error) { return kinds.Watch(t.Context(), fixtures.Object("v1", "ConfigMap", "", "")) }).Should(BeTrue())

	s.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "later"}})
	s.Eventually(func() error {
		return informers.Get(t.Context(), s.Key("later"), fixtures.Object("v1", "ConfigMap", "", ""))
	}).Should(Succeed())
}
