package kube_test

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/hangar-capi/hangar/internal/kube"
)

// openWatches counts the watches that its client has begun and not ended.
type openWatches struct {
	http.RoundTripper
	count *atomic.Int32
}

func (w openWatches) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Query().Has("watch") {
		w.count.Add(1)
		context.AfterFunc(request.Context(), func() { w.count.Add(-1) })
	}
	return w.RoundTripper.RoundTrip(request)
}

func TestDependentsShareOneWatchOfASecretUntilTheLastHasGone(t *testing.T) {
	s, config := env.NewSite(t), rest.CopyConfig(env.Config)
	var watches atomic.Int32
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return openWatches{next, &watches} })
	watcher := kube.NewSecretWatcher(must(coreclient.NewForConfig(config)).RESTClient())
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[reconcile.Request]())
	defer queue.ShutDown()
	s.Expect(watcher.Start(t.Context(), queue)).To(Succeed())
	woken := func(count int) (names []string) {
		s.Eventually(queue.Len).Should(Equal(count))
		for range count {
			request, _ := queue.Get()
			queue.Done(request)
			names = append(names, request.Name)
		}
		return names
	}
	read := func(dependent string) *corev1.Secret {
		return must(watcher.GetAndWatch(t.Context(), kube.Host{Client: s.Client}, s.Key(dependent), s.Key("theirs")))
	}

	s.Expect(read("first")).To(BeNil())
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "theirs"}}
	s.Create(secret)
	s.Expect(woken(1)).To(ConsistOf("first"))
	s.Expect(read("second")).NotTo(BeNil())
	s.Expect(woken(1)).To(ConsistOf("second"), "it may have missed a change")
	s.Patch(secret, `{"stringData": {"key": "new"}}`)
	s.Expect(woken(2)).To(ConsistOf("first", "second"))
	s.Expect(read("first").Data).To(HaveKeyWithValue("key", []byte("new")))

	watcher.Forget(s.Key("first"))
	s.Delete(secret)
	s.Expect(woken(1)).To(ConsistOf("second"))
	s.Expect(read("second")).To(BeNil())
	s.Expect(watches.Load()).To(BeEquivalentTo(1))
	watcher.Forget(s.Key("second"))
	s.Eventually(watches.Load).Should(BeZero())

	t.Log("A Secret is watched only for as long as each pass asks for it.")
	for range 2 {
		read("first")
		watcher.Prune(s.Key("first"))
		s.Eventually(watches.Load).Should(BeEquivalentTo(1))
	}
	watcher.Prune(s.Key("first"))
	s.Eventually(watches.Load).Should(BeZero())
}
