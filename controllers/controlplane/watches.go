package controlplane

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/contract"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/doors"
	"github.com/hangar-capi/hangar/internal/expose"
	"github.com/hangar-capi/hangar/internal/gate"
	"github.com/hangar-capi/hangar/internal/infra"
	"github.com/hangar-capi/hangar/internal/kamaji"
	"github.com/hangar-capi/hangar/internal/keyring"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pacing"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/rollout"
)

// +kubebuilder:rbac:groups=controlplane.cluster.x-k8s.io,resources=kamajicontrolplanes,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=controlplane.cluster.x-k8s.io,resources=kamajicontrolplanes/status,verbs=patch
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=clusters,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io;vmware.infrastructure.cluster.x-k8s.io,resources=*,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=apiextensions.k8s.io,resources=customresourcedefinitions,verbs=list;watch
// +kubebuilder:rbac:groups=hangar.cluster.x-k8s.io,resources=datastores,verbs=get;list;watch;create
// +kubebuilder:rbac:groups=hangar.cluster.x-k8s.io,resources=backups,verbs=get;list;watch;create
// +kubebuilder:rbac:groups="",resources=secrets;services,verbs=get;list;watch;create;patch
// +kubebuilder:rbac:groups="",resources=secrets,verbs=delete
// +kubebuilder:rbac:groups="",resources=pods,verbs=get;list;watch
// +kubebuilder:rbac:groups="",resources=configmaps,verbs=get;list;watch
// +kubebuilder:rbac:groups="",resources=namespaces,verbs=get;list;watch
// +kubebuilder:rbac:groups=apps,resources=deployments,verbs=get;list;watch;create;patch
// +kubebuilder:rbac:groups=networking.k8s.io,resources=ingresses;networkpolicies,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups=gateway.networking.k8s.io,resources=tlsroutes,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups=gateway.networking.k8s.io,resources=gateways,verbs=get;list;watch
// +kubebuilder:rbac:groups=policy,resources=poddisruptionbudgets,verbs=get;list;watch;create;patch

const (
	// infraIndex finds Clusters by their InfraCluster's CRD, and by that with its name.
	infraIndex = "infrastructure"
	// controlPlaneIndex finds Clusters by the name of their control plane.
	controlPlaneIndex = "controlPlane"
	// dependencyIndex finds control planes by their namespace, their Gateway, whether Kamaji may run them, and whether they may need the waker.
	dependencyIndex = "dependency"
)

// SetupWithManager adds the controller to a manager.
func (r *Reconciler) SetupWithManager(ctx context.Context, mgr manager.Manager, options controller.Options) error {
	if err := addIndexes(ctx, mgr.GetFieldIndexer()); err != nil {
		return err
	}
	r.lanes = pacing.NewLanes(options.MaxConcurrentReconciles)
	options.MaxConcurrentReconciles *= pacing.WorkersPerTurn
	owned := handler.EnqueueRequestsFromMapFunc(r.byOwnerLabel)
	built, err := builder.ControllerManagedBy(mgr).Named("controlplane").WithOptions(options).
		For(&v1alpha2.KamajiControlPlane{}, builder.WithPredicates(onUpdate(notOnlyStatus))).
		Watches(&clusterv1.Cluster{}, handler.EnqueueRequestsFromMapFunc(byControlPlaneRef), builder.WithPredicates(onUpdate(clusterChanged))).
		Watches(&hangarv1.DataStore{}, handler.EnqueueRequestsFromMapFunc(r.byDataStore), builder.WithPredicates(onUpdate(storeChanged))).
		Watches(&hangarv1.DataStore{}, handler.Funcs{UpdateFunc: r.wakeNamedTenants}).
		WatchesMetadata(kube.CRD(), handler.EnqueueRequestsFromMapFunc(r.byCRD)).
		Watches(&corev1.Namespace{}, handler.EnqueueRequestsFromMapFunc(r.byNamespace)).
		Watches(&hangarv1.HostnameClaim{}, handler.EnqueueRequestsFromMapFunc(r.byHostname)).
		Watches(&corev1.Service{}, owned).
		Watches(&discoveryv1.EndpointSlice{}, handler.EnqueueRequestForOwner(mgr.GetScheme(), mgr.GetRESTMapper(), &v1alpha2.KamajiControlPlane{})).
		Watches(&networkingv1.Ingress{}, owned).
		Watches(&networkingv1.NetworkPolicy{}, owned).
		Watches(&corev1.Secret{}, owned).
		Watches(&corev1.Pod{}, owned).
		Watches(&appsv1.Deployment{}, owned).
		Watches(&appsv1.ControllerRevision{}, owned).
		Watches(&policyv1.PodDisruptionBudget{}, owned, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Watches(&hangarv1.Backup{}, handler.EnqueueRequestsFromMapFunc(byBackup), builder.WithPredicates(onUpdate(backupChanged))).
		Watches(&clusterv1.Machine{}, handler.EnqueueRequestsFromMapFunc(r.byMachine), builder.WithPredicates(onUpdate(nodeChanged))).
		WatchesRawSource(r.SecretWatcher).
		WatchesRawSource(source.Func(r.startRollouts)).
		WatchesRawSource(source.Func(r.startWaking)).
		WatchesRawSource(r.Builtin.Storage.Tasks).
		WatchesRawSource(r.Conversions.Tasks).
		WatchesRawSource(r.Builtin.Scans).
		WatchesRawSource(r.Builtin.Doors).
		WatchesRawSource(r.Builtin.Rewrites).
		WatchesRawSource(r.Builtin.ConfigMapWatcher).
		Build(r)
	r.Kinds.OnFirstUse = func(kind schema.GroupKind, informer cache.Informer) error {
		events := &source.Informer{Informer: informer}
		switch kind {
		case expose.RouteKind:
			events.Handler = owned
		case kamaji.Kind.GroupKind():
			events.Handler = handler.EnqueueRequestForOwner(mgr.GetScheme(), mgr.GetRESTMapper(), &v1alpha2.KamajiControlPlane{})
		case expose.GatewayKind:
			events.Handler, events.Predicates = handler.EnqueueRequestsFromMapFunc(r.byGateway), []predicate.Predicate{predicate.GenerationChangedPredicate{}}
		default:
			events.Handler, events.Predicates = handler.EnqueueRequestsFromMapFunc(r.byInfraCluster), []predicate.Predicate{onUpdate(infra.Changed)}
		}
		return built.Watch(events)
	}
	return err
}

// startRollouts tells the queue of rollouts which control planes exist, and lets it ask for passes.
func (r *Reconciler) startRollouts(ctx context.Context, queue requestQueue) error {
	var all v1alpha2.KamajiControlPlaneList
	var deployments appsv1.DeploymentList
	if err := errors.Join(r.Host.Client.List(ctx, &all, client.UnsafeDisableDeepCopy), r.Host.Client.List(ctx, &deployments, client.UnsafeDisableDeepCopy)); err != nil {
		if ctx.Err() != nil {
			return nil // the manager is stopping
		}
		return fmt.Errorf("listing control planes: %w", err)
	}
	wake := func(key types.NamespacedName) { queue.Add(reconcile.Request{NamespacedName: key}) }
	var fleet []types.NamespacedName
	for i := range all.Items {
		fleet = append(fleet, client.ObjectKeyFromObject(&all.Items[i]))
	}
	// A first pass may end before it has looked at the Deployment, and that one's turn must not be forgotten.
	for i := range deployments.Items {
		key := client.ObjectKeyFromObject(&deployments.Items[i])
		if note, _ := rollout.NoteOf(&deployments.Items[i]); note.HasTurn && slices.Contains(fleet, key) {
			r.Rollouts.Rolling(key, false)
		}
	}
	r.Rollouts.Start(fleet, wake)
	// One that is deleted before the watch begins would have no pass, and be awaited for ever.
	for _, key := range fleet {
		wake(key)
	}
	return nil
}

func addIndexes(ctx context.Context, indexer client.FieldIndexer) error {
	return errors.Join(
		indexer.IndexField(ctx, &clusterv1.Cluster{}, controlPlaneIndex, func(cluster client.Object) (names []string) {
			for _, named := range byControlPlaneRef(ctx, cluster) {
				names = append(names, named.Name)
			}
			return names
		}),
		indexer.IndexField(ctx, &clusterv1.Cluster{}, infraIndex, func(object client.Object) []string {
			cluster, _ := object.(*clusterv1.Cluster)
			ref := cluster.Spec.InfrastructureRef
			return []string{infra.CRDName(ref), infra.CRDName(ref) + "/" + ref.Name}
		}),
		indexer.IndexField(ctx, &v1alpha2.KamajiControlPlane{}, dependencyIndex, func(object client.Object) []string {
			kcp, _ := object.(*v1alpha2.KamajiControlPlane)
			dependencies := []string{"Namespace/" + kcp.Namespace}
			if gateway := kcp.Spec.Network.Gateway; gateway != nil {
				dependencies = append(dependencies, "Gateway", "Gateway/"+gateway.Namespace+"/"+gateway.Name)
			}
			record, _ := plane.ReadRecord(kcp.Annotations)
			if record.Engine != v1alpha2.EngineBuiltin {
				dependencies = append(dependencies, "Kamaji")
			}
			if record.Sleep.IsAsleep() || kcp.Spec.Hibernation.WakeOnRequest {
				dependencies = append(dependencies, "Waker")
			}
			return dependencies
		}))
}

func onUpdate(matters func(before, after client.Object) bool) predicate.Predicate {
	return predicate.Funcs{UpdateFunc: func(update event.UpdateEvent) bool { return matters(update.ObjectOld, update.ObjectNew) }}
}

func notOnlyStatus(before, after client.Object) bool {
	return before.GetGeneration() != after.GetGeneration() || before.GetUID() != after.GetUID() ||
		!maps.Equal(before.GetLabels(), after.GetLabels()) ||
		!maps.Equal(before.GetAnnotations(), after.GetAnnotations()) ||
		!slices.Equal(before.GetFinalizers(), after.GetFinalizers()) ||
		!equality.Semantic.DeepEqual(before.GetOwnerReferences(), after.GetOwnerReferences())
}

// clusterChanged leaves out the Cluster's status, which changes with every Machine, but for Cluster API's own probe of the endpoint.
func clusterChanged(before, after client.Object) bool {
	was, _ := before.(*clusterv1.Cluster)
	is, _ := after.(*clusterv1.Cluster)
	hasLostConnection := meta.IsStatusConditionTrue(was.Status.Conditions, clusterv1.ClusterRemoteConnectionProbeCondition) && gate.IsCutOff(is)
	return was.Generation != is.Generation || was.UID != is.UID || hasLostConnection
}

// backupChanged leaves out a backup's progress.
func backupChanged(before, after client.Object) bool {
	was, _ := before.(*hangarv1.Backup)
	is, _ := after.(*hangarv1.Backup)
	return !equality.Semantic.DeepEqual(was.Status.Conditions, is.Status.Conditions)
}

// nodeChanged says whether a Machine's Node has come, or changed its readiness, which TunnelReady and RemediationHeld follow.
// The NetworkPolicy follows its addresses, and its deletion wakes a cluster.
func nodeChanged(before, after client.Object) bool {
	was, _ := before.(*clusterv1.Machine)
	is, _ := after.(*clusterv1.Machine)
	return was.Generation != is.Generation || was.Status.NodeRef != is.Status.NodeRef || nodeReadiness(was) != nodeReadiness(is) || !slices.Equal(was.Status.Addresses, is.Status.Addresses)
}

func nodeReadiness(machine *clusterv1.Machine) metav1.ConditionStatus {
	ready := meta.FindStatusCondition(machine.Status.Conditions, clusterv1.MachineNodeReadyCondition)
	if ready == nil || !machine.Status.NodeRef.IsDefined() {
		return ""
	}
	return ready.Status
}

func (r *Reconciler) byMachine(ctx context.Context, object client.Object) []reconcile.Request {
	machine, _ := object.(*clusterv1.Machine)
	cluster, err := kube.GetCached[clusterv1.Cluster](ctx, r.Host, types.NamespacedName{Namespace: machine.Namespace, Name: machine.Spec.ClusterName})
	if err != nil {
		log.FromContext(ctx).Error(err, "Cannot find a Machine's Cluster", "machine", client.ObjectKeyFromObject(machine))
	}
	if cluster == nil {
		return nil
	}
	return byControlPlaneRef(ctx, cluster)
}

func byBackup(_ context.Context, object client.Object) []reconcile.Request {
	one, _ := object.(*hangarv1.Backup)
	return request(one.Namespace, one.Spec.ControlPlaneName)
}

func request(namespace, name string) []reconcile.Request {
	return []reconcile.Request{{NamespacedName: types.NamespacedName{Namespace: namespace, Name: name}}}
}

func (r *Reconciler) byOwnerLabel(ctx context.Context, object client.Object) []reconcile.Request {
	if r.Builtin.Doors.Waker.Has(object) {
		return r.byDependency(ctx, "Waker")
	}
	owner := object.GetLabels()[plane.OwnerLabel]
	if owner == "" || owner == keyring.RetainedOwner || doors.IsOfAWaker(object) || object.GetNamespace() == hangarv1.StorageNamespace {
		return nil
	}
	return request(object.GetNamespace(), owner)
}

func byControlPlaneRef(_ context.Context, object client.Object) []reconcile.Request {
	cluster, ok := object.(*clusterv1.Cluster)
	if !ok || cluster.Spec.ControlPlaneRef.Kind != v1alpha2.Kind || cluster.Spec.ControlPlaneRef.APIGroup != v1alpha2.GroupVersion.Group {
		return nil
	}
	return request(cluster.Namespace, cluster.Spec.ControlPlaneRef.Name)
}

func (r *Reconciler) byNamespace(ctx context.Context, namespace client.Object) []reconcile.Request {
	return r.byDependency(ctx, "Namespace/"+namespace.GetName())
}

func (r *Reconciler) byGateway(ctx context.Context, gateway client.Object) []reconcile.Request {
	return r.byDependency(ctx, "Gateway/"+client.ObjectKeyFromObject(gateway).String())
}

func (r *Reconciler) byCRD(ctx context.Context, crd client.Object) []reconcile.Request {
	if crd.GetName() == kamaji.CRDName {
		return r.byDependency(ctx, "Kamaji")
	}
	if strings.HasSuffix(crd.GetName(), "."+expose.RouteKind.Group) {
		return r.byDependency(ctx, "Gateway")
	}
	return r.byClusters(ctx, client.MatchingFields{infraIndex: crd.GetName()})
}

func (r *Reconciler) byDependency(ctx context.Context, dependency string) []reconcile.Request {
	return r.byIndex(ctx, dependencyIndex, dependency)
}

func (r *Reconciler) byIndex(ctx context.Context, index, dependency string) (requests []reconcile.Request) {
	var users v1alpha2.KamajiControlPlaneList
	if err := r.Host.Client.List(ctx, &users, client.MatchingFields{index: dependency}, client.UnsafeDisableDeepCopy); err != nil {
		log.FromContext(ctx).Error(err, "Cannot list control planes by what they depend on", "dependency", dependency)
	}
	for i := range users.Items {
		requests = append(requests, request(users.Items[i].Namespace, users.Items[i].Name)...)
	}
	return requests
}

func (r *Reconciler) byInfraCluster(ctx context.Context, object client.Object) []reconcile.Request {
	kind := object.GetObjectKind().GroupVersionKind()
	return r.byClusters(ctx, client.InNamespace(object.GetNamespace()),
		client.MatchingFields{infraIndex: contract.CalculateCRDName(kind.Group, kind.Kind) + "/" + object.GetName()})
}

func (r *Reconciler) byClusters(ctx context.Context, options ...client.ListOption) (requests []reconcile.Request) {
	var clusters clusterv1.ClusterList
	if err := r.Host.Client.List(ctx, &clusters, append(options, client.UnsafeDisableDeepCopy)...); err != nil {
		log.FromContext(ctx).Error(err, "Cannot list Clusters by their infrastructure")
	}
	for i := range clusters.Items {
		requests = append(requests, byControlPlaneRef(ctx, &clusters.Items[i])...)
	}
	return requests
}
