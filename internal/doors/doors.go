// Package doors is the manager's side of the waker. It runs that program, has it open a port for each sleeping cluster, which is that one's door,
// and leads the cluster's Service there.
package doors

import (
	"context"
	"crypto/tls"
	"net/http"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/dial"
	"github.com/hangar-capi/hangar/internal/endpoints"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/waker"
)

// relinkAfter keeps a waker whose stream ends at once from being asked in a tight loop.
const relinkAfter = time.Second

// Doors has one manager's waker. It is a source of events for the control planes' controller:
// it asks for a pass when a person calls, and when the waker has lost its doors.
type Doors struct {
	Host  kube.Host
	Waker Waker

	// applying has the passes take turns at the waker's objects.
	applying sync.Mutex

	mutex sync.Mutex
	// ctx and queue are the controller's. They are set before its first reconcile.
	ctx   context.Context
	queue workqueue.TypedRateLimitingInterface[reconcile.Request]
	// link is nil while there is none.
	link *link
}

// Start implements source.Source.
func (d *Doors) Start(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.ctx, d.queue = ctx, queue
	return nil
}

// An Opening is a door that answers.
type Opening struct {
	// IsCalled is true if a person has called there in this sleep.
	IsCalled bool
	// slices would lead the Service there.
	slices []*discoveryv1.EndpointSlice
}

// Open gives the cluster a door, and shows that it answers. It leads nothing there yet.
func (d *Doors) Open(ctx context.Context, id plane.Identity, settings waker.Settings) (*Opening, error) {
	if d.Waker.Namespace == "" {
		return nil, plane.Stall(v1alpha2.ReasonWakerFails, "spec.hibernation.wakeOnRequest needs a manager that knows its namespace: set its variable POD_NAMESPACE.")
	}
	d.applying.Lock()
	login, err := d.Waker.apply(ctx, d.Host)
	d.applying.Unlock()
	if err != nil {
		return nil, err
	}
	pod, err := d.readyPod(ctx, login)
	if err != nil {
		return nil, err
	}
	current, err := d.linkTo(pod, login, id.Self())
	if err != nil {
		return nil, err
	}
	state, err := current.put(ctx, id.Self(), settings)
	if err != nil {
		return nil, cannotTakeRequests(pod, err)
	}
	opening := &Opening{IsCalled: state.IsCalled, slices: endpoints.To(sliceMeta(id), id.Name, pod, endpoints.Port(plane.APIPortName, state.Port))}
	// A door that the Service leads to already is not asked, since callers may have filled it.
	if d.leadsTo(ctx, opening) {
		return opening, nil
	}
	if err := prove(ctx, d.Host.Network, plane.Endpoint{Host: pod.Status.PodIP, Port: state.Port}, settings.ClientCA); err != nil {
		return nil, cannotTakeRequests(pod, err)
	}
	// The pods stop before the slices are written, so a refusal of those must show now.
	trial := d.Host
	trial.Client = client.NewDryRunClient(d.Host.Client)
	if err := opening.applySlices(ctx, trial); err != nil {
		return nil, err
	}
	return opening, nil
}

func (d *Doors) leadsTo(ctx context.Context, opening *Opening) bool {
	for _, slice := range opening.slices {
		current, _ := kube.GetCached[discoveryv1.EndpointSlice](ctx, d.Host, client.ObjectKeyFromObject(slice)) // the cache does not fail
		if current == nil || !kube.IsUpToDate(d.Host, current, slice) {
			return false
		}
	}
	return true
}

// Lead puts a door on its cluster's path.
func (d *Doors) Lead(ctx context.Context, opening *Opening) error {
	return opening.applySlices(ctx, d.Host)
}

func (o *Opening) applySlices(ctx context.Context, host kube.Host) error {
	for _, slice := range o.slices {
		if _, err := kube.Apply(ctx, host, slice.DeepCopy()); err != nil {
			return err
		}
	}
	return nil
}

func cannotTakeRequests(pod *corev1.Pod, cause error) plane.Verdict {
	return plane.Retry(v1alpha2.ReasonWakerFails, "The waker's pod %s/%s cannot take the cluster's requests: %v", pod.Namespace, pod.Name, cause)
}

func sliceMeta(id plane.Identity) metav1.ObjectMeta { return id.Meta(id.Name + "-waker") }

// readyPod is the newest of the waker's pods that is ready, and takes that login.
func (d *Doors) readyPod(ctx context.Context, login pki.Credential) (*corev1.Pod, error) {
	pods, err := kube.PodsOf(ctx, d.Host, d.Waker.Namespace, d.Waker.Name)
	if err != nil {
		return nil, err
	}
	var newest *corev1.Pod
	for i, pod := range pods {
		isUsable := kube.IsReady(pod) && pod.Annotations[caAnnotation] == kube.Digest(login.CA)
		if isUsable && (newest == nil || newest.CreationTimestamp.Before(&pod.CreationTimestamp)) {
			newest = &pods[i]
		}
	}
	if newest != nil {
		return newest, nil
	}
	if trouble, isFound := kube.PodTrouble(pods); isFound {
		return nil, plane.Wait(v1alpha2.ReasonWakerFails, "The waker in namespace %s does not run. %s", d.Waker.Namespace, trouble.Message)
	}
	return nil, plane.Wait(v1alpha2.ReasonWaitingForWaker, "Waiting for a pod of Deployment %s/%s, which takes the cluster's requests while it sleeps.", d.Waker.Namespace, d.Waker.Name)
}

// linkTo gives the link to that pod, and notes that the cluster depends on it.
func (d *Doors) linkTo(pod *corev1.Pod, login pki.Credential, cluster types.NamespacedName) (*link, error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.link == nil || d.link.pod != pod.UID || d.link.address.Host != pod.Status.PodIP {
		next, err := newLink(d.Host.Network, pod.UID, pod.Status.PodIP, login)
		if err != nil {
			return nil, err
		}
		if d.link != nil {
			d.link.end()
		}
		var ctx context.Context
		ctx, next.end = context.WithCancel(d.ctx)
		d.link = next
		go d.follow(ctx, next)
	}
	d.link.clusters.Insert(cluster)
	return d.link, nil
}

// follow asks for a pass of each cluster that is called, and at the end for one of all: their doors may have gone.
func (d *Doors) follow(ctx context.Context, followed *link) {
	defer followed.end()
	followed.followCalls(ctx, func(cluster types.NamespacedName) {
		d.mutex.Lock()
		defer d.mutex.Unlock()
		if followed.clusters.Has(cluster) {
			d.queue.Add(reconcile.Request{NamespacedName: cluster})
		}
	})
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.link == followed {
		d.link = nil
	}
	for cluster := range followed.clusters {
		d.queue.AddAfter(reconcile.Request{NamespacedName: cluster}, relinkAfter)
	}
}

// prove shows that the door passes for the cluster's API server.
func prove(ctx context.Context, network dial.Network, door plane.Endpoint, ca []byte) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	config, err := pki.Credential{CA: ca}.TLS()
	if err != nil {
		return err
	}
	config.ServerName = "kubernetes"
	connection, err := network.DialContext(ctx, "tcp", door.String())
	if err == nil {
		secured := tls.Client(connection, config)
		err = secured.HandshakeContext(ctx)
		_ = secured.Close() // only the handshake was of interest
	}
	if err != nil {
		return dial.Describe(door, err)
	}
	return nil
}

// IsOnPath says whether the cluster's Service leads to a waker. It asks the cache.
func (d *Doors) IsOnPath(ctx context.Context, id plane.Identity) bool {
	for _, name := range endpoints.Names(sliceMeta(id).Name) {
		if slice, _ := kube.GetCached[discoveryv1.EndpointSlice](ctx, d.Host, id.Key(name)); slice != nil { // the cache does not fail
			return true
		}
	}
	return false
}

// Close takes the waker off the cluster's path, and has the requests that it holds tried again.
func (d *Doors) Close(ctx context.Context, id plane.Identity) error {
	if err := endpoints.Prune(ctx, d.Host, sliceMeta(id)); err != nil {
		return err
	}
	d.Forget(id.Self())
	d.mutex.Lock()
	current := d.link
	d.mutex.Unlock()
	if current != nil {
		_, _ = current.order(ctx, http.MethodDelete, id.Self(), nil) // a request is held for only so long anyway
	}
	return nil
}

// Forget ends a cluster's passes on the waker's behalf. A door that is not closed goes when its certificate expires.
func (d *Doors) Forget(cluster types.NamespacedName) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.link != nil {
		d.link.clusters.Delete(cluster)
	}
}
