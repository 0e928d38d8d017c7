// Package controllers wires Hangar's controllers into a manager.
package controllers

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/component-base/featuregate"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	capiflags "sigs.k8s.io/cluster-api/util/flags"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/controllers/accessrequest"
	backupcontroller "github.com/hangar-capi/hangar/controllers/backup"
	"github.com/hangar-capi/hangar/controllers/backupschedule"
	"github.com/hangar-capi/hangar/controllers/controlplane"
	"github.com/hangar-capi/hangar/controllers/datastore"
	"github.com/hangar-capi/hangar/controllers/gate"
	tunnelcontroller "github.com/hangar-capi/hangar/controllers/tunnel"
	"github.com/hangar-capi/hangar/internal/backup"
	"github.com/hangar-capi/hangar/internal/builtin"
	"github.com/hangar-capi/hangar/internal/conversion"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/dial"
	"github.com/hangar-capi/hangar/internal/doors"
	"github.com/hangar-capi/hangar/internal/endpoints"
	"github.com/hangar-capi/hangar/internal/hosting"
	"github.com/hangar-capi/hangar/internal/hostname"
	"github.com/hangar-capi/hangar/internal/infra"
	"github.com/hangar-capi/hangar/internal/isolation"
	"github.com/hangar-capi/hangar/internal/kamaji"
	"github.com/hangar-capi/hangar/internal/keyring"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/lastgood"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/podspec"
	"github.com/hangar-capi/hangar/internal/rollout"
	"github.com/hangar-capi/hangar/internal/scrape"
	"github.com/hangar-capi/hangar/internal/storage"
	"github.com/hangar-capi/hangar/internal/task"
)

// Options configure a manager. Flags must be called, and sets all but OwnNamespace, Network and Now.
type Options struct {
	LeaderElect             bool
	LeaderElectionNamespace string
	Diagnostics             capiflags.ManagerOptions
	HealthAddress           string
	ProfilerAddress         string
	Namespace               string
	WatchFilter             string
	Concurrency             int
	ConcurrentRollouts      int
	Resync                  time.Duration
	ImageMirror             string
	DefaultEngine           string
	SidecarImage            string
	KamajiProviderNamespace string
	gates                   featuregate.MutableFeatureGate

	// OwnNamespace is that of the manager's pod, and empty outside one.
	OwnNamespace string
	// Network reaches tenants and datastores.
	Network dial.Network
	Now     func() time.Time
}

// Scheme knows every kind that Hangar has a Go type for.
func Scheme() (*runtime.Scheme, error) {
	scheme := runtime.NewScheme()
	return scheme, errors.Join(clientgoscheme.AddToScheme(scheme), apiextensionsv1.AddToScheme(scheme),
		clusterv1.AddToScheme(scheme), v1alpha2.AddToScheme(scheme), hangarv1.AddToScheme(scheme))
}

// These check the token of whoever asks for the metrics.
// +kubebuilder:rbac:groups=authentication.k8s.io,resources=tokenreviews,verbs=create
// +kubebuilder:rbac:groups=authorization.k8s.io,resources=subjectaccessreviews,verbs=create

// NewManager makes a manager that runs all of Hangar's controllers.
func NewManager(ctx context.Context, config *rest.Config, options Options) (manager.Manager, error) {
	if err := options.check(); err != nil {
		return nil, err
	}
	scheme, err := Scheme()
	if err != nil {
		return nil, err
	}
	caches, err := cacheOptions(options)
	if err != nil {
		return nil, err
	}
	_, metrics, err := capiflags.GetManagerOptions(options.Diagnostics)
	if err != nil {
		return nil, fmt.Errorf("reading the --tls flags: %w", err)
	}
	mgr, err := manager.New(config, manager.Options{
		Scheme:                 scheme,
		Cache:                  caches,
		Client:                 client.Options{FieldOwner: kube.FieldManager, Cache: &client.CacheOptions{Unstructured: true}},
		Metrics:                *metrics,
		HealthProbeBindAddress: options.HealthAddress,
		PprofBindAddress:       options.ProfilerAddress,

		LeaderElection:                options.LeaderElect,
		LeaderElectionID:              options.leaseName(),
		LeaderElectionNamespace:       options.LeaderElectionNamespace,
		LeaderElectionReleaseOnCancel: true,
		// Longer than the defaults, so that a busy management cluster does not end the manager.
		LeaseDuration: new(40 * time.Second),
		RenewDeadline: new(30 * time.Second),
	})
	if err != nil {
		return nil, fmt.Errorf("making the manager: %w", err)
	}
	if err := addControllers(ctx, mgr, options); err != nil {
		return nil, fmt.Errorf("setting up the controllers: %w", err)
	}
	// Without the check of the caller's token, anyone could read every tenant's metrics.
	if metrics.FilterProvider != nil {
		tenants := scrape.Handler{Host: kube.Host{Client: mgr.GetClient(), Network: options.Network}}
		if err := mgr.AddMetricsServerExtraHandler(scrape.Path, tenants); err != nil {
			return nil, err
		}
	}
	return mgr, errors.Join(mgr.AddHealthzCheck("ping", healthz.Ping), mgr.AddReadyzCheck("ping", healthz.Ping))
}

func addControllers(ctx context.Context, mgr manager.Manager, options Options) error {
	core, err := corev1client.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return err
	}
	host := kube.Host{Client: mgr.GetClient(), Live: mgr.GetAPIReader(), Network: options.Network}
	self, err := readSelf(ctx, host, options)
	if err != nil {
		return err
	}
	image := self.image(options)
	events := mgr.GetEventRecorder(kube.FieldManager)
	mirror := plane.Mirror(options.ImageMirror)
	rollouts := rollout.NewQueue(options.ConcurrentRollouts)
	kinds := &kube.Kinds{Cache: mgr.GetCache()}
	// Each SecretWatcher wakes one controller. This one is the control planes'.
	secrets := kube.NewSecretWatcher(core.RESTClient())
	keys := keyring.Keyring{Host: host, SecretWatcher: secrets, ManagerNamespace: options.OwnNamespace}
	stores := catalog.New(host, kube.NewSecretWatcher(core.RESTClient()), mirror)
	hosts := &hosting.Clusters{Host: host, SecretWatcher: secrets, Allow: options.gates.Enabled(gateHosting), AllowForeignSecret: options.gates.Enabled(gateForeignSecret)}

	transfers := &storage.Reconciler{Keyring: keys, Stores: stores, Tasks: task.NewRunner[storage.Outcome](), Now: options.Now}
	kamajiEngine := &kamaji.Engine{Host: host, Hosting: hosts, Kinds: kinds, SecretWatcher: secrets}

	controlPlanes := &controlplane.Reconciler{
		Host: host,
		Builtin: &builtin.Engine{
			Hosting:          hosts,
			Kinds:            kinds,
			Keyring:          keys,
			Stores:           stores,
			Storage:          transfers,
			Scans:            task.NewRunner[string](),
			Rewrites:         task.NewRunner[builtin.Round](),
			ConfigMapWatcher: kube.NewConfigMapWatcher(core.RESTClient()),
			Rollouts:         rollouts,
			Doors:            &doors.Doors{Host: host, Waker: self.waker(options)},
			OwnImage:         image.Name,
		},
		Kamaji:        kamajiEngine,
		Conversions:   &conversion.Reconciler{Host: host, Kamaji: kamajiEngine, Storage: transfers, Tasks: task.NewRunner[conversion.Outcome](), Now: options.Now},
		DefaultEngine: v1alpha2.Engine(options.DefaultEngine),
		Publisher:     infra.NewPublisher(host, kinds, options.gates.Enabled(gateSkipInfra)),
		Hostnames:     hostname.Registry{Host: host},
		Keyring:       keys,
		Kinds:         kinds,
		SecretWatcher: secrets,
		Events:        events,
		Mirror:        mirror,
		Rollouts:      rollouts,
		ProviderLease: client.ObjectKey{Namespace: options.KamajiProviderNamespace, Name: kamaji.ProviderLease},
		Resync:        options.Resync,
		Now:           options.Now,
	}
	dataStores := &datastore.Reconciler{
		Host: host, Stores: stores, Events: events, Mirror: mirror, Rollouts: rollouts, WakeTenant: controlPlanes.Wake,
		WatchFilter: options.WatchFilter, Identity: options.leaseName(), OwnImage: image, Now: options.Now,
	}
	backups := &backupcontroller.Reconciler{
		Host: host, Keyring: keyring.Keyring{Host: host, SecretWatcher: kube.NewSecretWatcher(core.RESTClient())},
		Stores: stores, Events: events, IsShard: options.WatchFilter != "", Now: options.Now,
	}
	schedules := &backupschedule.Reconciler{Host: host, Events: events, Now: options.Now}
	requests := &accessrequest.Reconciler{Host: host, Keyring: keyring.Keyring{Host: host}, Events: events, IsShard: options.WatchFilter != "", Now: options.Now}
	gates := &gate.Reconciler{Host: host, Now: options.Now}
	tunnels := &tunnelcontroller.Reconciler{Host: host, Now: options.Now}

	return errors.Join(
		kube.IndexPods(ctx, mgr.GetFieldIndexer()),
		catalog.IndexByStore(ctx, mgr.GetFieldIndexer()),
		backup.IndexByControlPlane(ctx, mgr.GetFieldIndexer()),
		lastgood.IndexByOwner(ctx, mgr.GetFieldIndexer()),
		hostname.AddIndexes(ctx, mgr.GetFieldIndexer()),
		mgr.Add(stores),
		controlPlanes.SetupWithManager(ctx, mgr, controllerOptions(options)),
		dataStores.SetupWithManager(mgr, controllerOptions(options)),
		backups.SetupWithManager(mgr, controllerOptions(options)),
		schedules.SetupWithManager(mgr, controllerOptions(options)),
		requests.SetupWithManager(mgr, controllerOptions(options)),
		gates.SetupWithManager(ctx, mgr, controllerOptions(options)),
		tunnels.SetupWithManager(mgr, controllerOptions(options)))
}

// controllerOptions are those of one controller.
func controllerOptions(options Options) controller.Options {
	return controller.Options{
		MaxConcurrentReconciles: options.Concurrency,
		ReconciliationTimeout:   2 * time.Minute,
		// A pass that returns an error is tried again as soon as one that waits. The default would back off for a quarter of an hour.
		RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](50*time.Millisecond, plane.DefaultInterval),
		// Names are checked per process, and one process may run a manager after another has stopped.
		SkipNameValidation: new(true),
		// In controller-runtime 0.24 that queue can deadlock as it shuts down, and the lease is then not handed over.
		UsePriorityQueue: new(false),
	}
}

func cacheOptions(options Options) (cache.Options, error) {
	byObject, err := kube.OwnObjectsOnly()
	if err != nil {
		return cache.Options{}, err
	}
	byObject[kube.CRD()] = cache.ByObject{Transform: kube.DropAnnotations}
	byObject[&hangarv1.AccessRequest{}] = cache.ByObject{Transform: kube.DropAnnotations}
	byObject[&corev1.Namespace{}] = cache.ByObject{Label: labels.SelectorFromSet(isolation.PrivilegedLabels)}
	byObject[&schedulingv1.PriorityClass{}] = cache.ByObject{Field: fields.OneTermEqualSelector("metadata.name", podspec.StorePriorityClass)}
	byObject[&clusterv1.Machine{}] = cache.ByObject{Transform: gate.Slim}
	byObject[&discoveryv1.EndpointSlice{}] = cache.ByObject{Label: labels.SelectorFromSet(labels.Set{discoveryv1.LabelManagedBy: endpoints.Manager})}
	byObject[&coordinationv1.Lease{}] = cache.ByObject{
		Field: fields.OneTermEqualSelector("metadata.name", kamaji.ProviderLease), Namespaces: map[string]cache.Config{options.KamajiProviderNamespace: {}},
	}
	if options.WatchFilter != "" {
		byObject[&v1alpha2.KamajiControlPlane{}] = cache.ByObject{Label: labels.SelectorFromSet(labels.Set{clusterv1.WatchLabel: options.WatchFilter})}
	}
	caches := cache.Options{ByObject: byObject, DefaultTransform: cache.TransformStripManagedFields()}
	if options.Namespace != "" {
		caches.DefaultNamespaces = map[string]cache.Config{options.Namespace: {}, hangarv1.StorageNamespace: {}}
		cacheOwnNamespaceToo(caches, options.OwnNamespace)
	}
	return caches, nil
}

// cacheOwnNamespaceToo lets a manager that is kept to one namespace see the retained keys and the waker in its own, and no control plane there.
func cacheOwnNamespaceToo(caches cache.Options, ownNamespace string) {
	if ownNamespace == "" {
		return
	}
	for kind, settings := range caches.ByObject {
		switch kind.(type) {
		case *corev1.Secret, *corev1.Pod, *appsv1.Deployment:
			settings.Namespaces = maps.Clone(caches.DefaultNamespaces)
			settings.Namespaces[ownNamespace] = cache.Config{}
			caches.ByObject[kind] = settings
		}
	}
}
