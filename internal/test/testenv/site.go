package testenv

import (
	"context"
	"errors"
	"flag"
	"net/http"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/controllers"
)

// Patience is how long a test waits for anything. It is long because a wait that succeeds ends early.
const Patience = 90 * time.Second

// OwnImage is the one that a manager takes for its own, unless a test names another.
const OwnImage = "hangar.example/hangar:test"

// A Site is one test's namespace, with a manager of its own.
type Site struct {
	*Environment
	*gomega.WithT
	T         *testing.T
	Namespace string

	// Wrap, if set, stands between the next manager and the API server.
	Wrap func(http.RoundTripper) http.RoundTripper

	// ahead is how far the manager's clock has been moved.
	ahead    atomic.Int64
	stop     func()
	mutex    sync.Mutex
	requests []string
}

// ManagerNamespace is where the shipped manifests put the manager.
const ManagerNamespace = "hangar-system"

// NewSite makes a namespace that enforces the restricted Pod Security level, and starts a manager for it with those flags.
func (e *Environment) NewSite(t *testing.T, flags ...string) *Site {
	t.Helper()
	s := &Site{Environment: e, WithT: gomega.NewWithT(t), T: t}
	s.SetDefaultEventuallyTimeout(Patience)
	s.SetDefaultEventuallyPollingInterval(25 * time.Millisecond)
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-", Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"}}}
	s.Create(namespace)
	s.Namespace = namespace.Name
	t.Cleanup(s.freeHostnames)
	s.StartManager(flags...)
	t.Cleanup(s.StopManager)
	return s
}

// freeHostnames lets the next test have the same names. The control planes that hold them are never deleted.
func (s *Site) freeHostnames() {
	s.Expect(s.Client.DeleteAllOf(context.Background(), &hangarv1.HostnameClaim{})).To(gomega.Succeed())
}

// Twin is the same site with a second manager, which is yet to be started.
func (s *Site) Twin() *Site {
	twin := &Site{Environment: s.Environment, WithT: s.WithT, T: s.T, Namespace: s.Namespace}
	s.T.Cleanup(twin.StopManager)
	return twin
}

// StartManager starts the site's manager, after stopping the one that runs.
func (s *Site) StartManager(flags ...string) {
	s.T.Helper()
	s.StopManager()
	options := controllers.Options{OwnNamespace: ManagerNamespace, Network: s.Network, Now: s.Now}
	set := flag.NewFlagSet("hangar", flag.ContinueOnError)
	options.Flags(set)
	s.Expect(set.Parse(append([]string{"--namespace=" + s.Namespace, "--metrics-bind-address=0", "--health-probe-bind-address=0", "--sidecar-image=" + OwnImage}, flags...))).To(gomega.Succeed())

	config := rest.CopyConfig(s.manager)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return recorder{s, next} })
	config.Wrap(s.Wrap)
	ctx, cancel := context.WithCancel(context.Background())
	mgr, err := controllers.NewManager(ctx, config, options)
	ended := make(chan error, 1)
	s.stop = func() {
		cancel()
		s.Expect(<-ended).To(gomega.Succeed(), goroutines)
	}
	if err != nil {
		ended <- err
		s.StopManager()
	}
	go func() { ended <- mgr.Start(ctx) }()
}

// Now is the time on the manager's clock.
func (s *Site) Now() time.Time { return time.Now().Add(time.Duration(s.ahead.Load())) }

// Advance moves the manager's clock. It does not wake the manager.
func (s *Site) Advance(by time.Duration) { s.ahead.Add(int64(by)) }

// StopManager stops the site's manager, if one runs.
func (s *Site) StopManager() {
	if stop := s.stop; stop != nil {
		s.stop = nil
		stop()
	}
}

// goroutines shows what a manager that does not stop is waiting for.
func goroutines() string {
	var text strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&text, 1) // a Builder never fails
	return text.String()
}

// A RoundTripper is a function that can stand in a site's Wrap.
type RoundTripper func(*http.Request) (*http.Response, error)

// RoundTrip calls it.
func (r RoundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return r(request) }

// FailWrites restarts the manager. The writes that isAffected selects then fail, while the switch that it returns is on.
func (s *Site) FailWrites(isAffected func(*http.Request) bool) *atomic.Bool {
	isBroken := &atomic.Bool{}
	s.Wrap = func(next http.RoundTripper) http.RoundTripper {
		return RoundTripper(func(request *http.Request) (*http.Response, error) {
			if isBroken.Load() && request.Method != http.MethodGet && isAffected(request) {
				return nil, errors.New("a broken wire")
			}
			return next.RoundTrip(request)
		})
	}
	s.StartManager()
	return isBroken
}

type recorder struct {
	site *Site
	next http.RoundTripper
}

func (r recorder) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Query().Get("watch") == "" && strings.Contains(request.URL.Path, "/namespaces/"+r.site.Namespace+"/") {
		r.site.mutex.Lock()
		r.site.requests = append(r.site.requests, request.Method+" "+request.URL.Path)
		r.site.mutex.Unlock()
	}
	return r.next.RoundTrip(request)
}

// TakeRequests returns the manager's requests in the namespace since the last call, without watches.
func (s *Site) TakeRequests() []string {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	requests := s.requests
	s.requests = nil
	return requests
}

// TakeWrites is TakeRequests without the reads, and without events, which are sent some time after their cause.
func (s *Site) TakeWrites() []string {
	return slices.DeleteFunc(s.TakeRequests(), func(request string) bool {
		return strings.HasPrefix(request, http.MethodGet) || strings.Contains(request, "/events")
	})
}

// Passes counts the control plane reconciles that have ended in this process.
func (s *Site) Passes() int { return s.count("controller_runtime_reconcile_total") }

// FailedPasses counts those of them that controller-runtime has counted as errors.
func (s *Site) FailedPasses() int { return s.count("controller_runtime_reconcile_errors_total") }

func (s *Site) count(name string) (passes int) {
	families, err := metrics.Registry.Gather()
	s.Expect(err).NotTo(gomega.HaveOccurred())
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			if family.GetName() == name && metric.GetLabel()[0].GetValue() == "controlplane" {
				passes += int(metric.GetCounter().GetValue())
			}
		}
	}
	return passes
}

// Create creates objects.
func (s *Site) Create(objects ...client.Object) {
	s.T.Helper()
	for _, object := range objects {
		s.Expect(s.Client.Create(s.T.Context(), object)).To(gomega.Succeed())
	}
}

// Delete deletes an object.
func (s *Site) Delete(object client.Object) {
	s.T.Helper()
	s.Expect(s.Client.Delete(s.T.Context(), object)).To(gomega.Succeed())
}

// Key names an object in the site's namespace.
func (s *Site) Key(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: s.Namespace, Name: name}
}

// Await returns the object of that name in the site's namespace, once it exists.
func Await[T client.Object](s *Site, name string, into T) T {
	s.T.Helper()
	s.Eventually(func() error { return s.Client.Get(s.T.Context(), s.Key(name), into) }).Should(gomega.Succeed())
	return into
}

// Edit changes an object, whoever else writes to it meanwhile.
func Edit[T client.Object](s *Site, object T, change func(T)) {
	s.T.Helper()
	s.Eventually(func() error {
		if err := s.Client.Get(s.T.Context(), client.ObjectKeyFromObject(object), object); err != nil {
			return err
		}
		change(object)
		return s.Client.Update(s.T.Context(), object)
	}).Should(gomega.Succeed())
}

// Patch sends a merge patch to an object, or to one of its subresources.
func (s *Site) Patch(object client.Object, patch string, subresource ...string) {
	s.T.Helper()
	raw := client.RawPatch("application/merge-patch+json", []byte(patch))
	if len(subresource) > 0 {
		s.Expect(s.Client.SubResource(subresource[0]).Patch(s.T.Context(), object, raw)).To(gomega.Succeed())
	} else {
		s.Expect(s.Client.Patch(s.T.Context(), object, raw)).To(gomega.Succeed())
	}
}
