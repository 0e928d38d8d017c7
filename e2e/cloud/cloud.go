//go:build linux

// Package cloud stands in for a cloud and its infrastructure provider: load balancers, volumes, and machines that are lab nodes.
package cloud

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/hangar-capi/hangar/controllers"
	"github.com/hangar-capi/hangar/e2e/lab"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
)

const storageClass = "lab"

type cloud struct {
	lab     lab.Lab
	cluster lab.Cluster
	client  client.Client
	live    client.Reader
}

// Run serves one cluster until the context ends.
func Run(ctx context.Context, l lab.Lab, cluster lab.Cluster) error {
	config, err := cluster.Config()
	scheme, schemeErr := controllers.Scheme()
	err = errors.Join(err, schemeErr)
	if err != nil {
		return err
	}
	mgr, err := manager.New(config, manager.Options{Scheme: scheme, Metrics: metricsserver.Options{BindAddress: "0"}})
	if err != nil {
		return err
	}
	c := &cloud{lab: l, cluster: cluster, client: mgr.GetClient(), live: mgr.GetAPIReader()}
	serve := func(object client.Object, reconciler reconcile.Reconciler) error {
		return builder.ControllerManagedBy(mgr).For(object).WithOptions(controller.Options{MaxConcurrentReconciles: 4}).Complete(reconciler)
	}
	err = errors.Join(
		client.IgnoreAlreadyExists(c.client.Create(ctx, &storagev1.StorageClass{
			ObjectMeta:  metav1.ObjectMeta{Name: storageClass, Annotations: map[string]string{"storageclass.kubernetes.io/is-default-class": "true"}},
			Provisioner: "lab.test/host-path",
		})),
		serve(&corev1.Service{}, reconcile.AsReconciler(c.client, step[*corev1.Service](c.balance))),
		serve(&corev1.PersistentVolumeClaim{}, reconcile.AsReconciler(c.client, step[*corev1.PersistentVolumeClaim](c.provision))),
		serve(hetzner("HetznerCluster", types.NamespacedName{}), reconcile.Func(c.markReady)),
		serve(hetzner("HCloudMachine", types.NamespacedName{}), reconcile.Func(c.reconcileMachine)))
	if err == nil && cluster == l.Management() {
		err = mgr.Add(manager.RunnableFunc(l.ServeNames))
	}
	if err != nil {
		return err
	}
	return mgr.Start(ctx)
}

type step[T client.Object] func(context.Context, T) error

func (s step[T]) Reconcile(ctx context.Context, object T) (reconcile.Result, error) {
	return reconcile.Result{}, client.IgnoreNotFound(s(ctx, object))
}

func hetzner(kind string, key types.NamespacedName) *unstructured.Unstructured {
	return fixtures.Object(fixtures.HetznerVersion, kind, key.Namespace, key.Name)
}

func mergePatch(text string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(text)) }

// balance gives a Service an address that ends like its cluster IP, and so is unique. kube-proxy does the balancing.
func (c *cloud) balance(ctx context.Context, service *corev1.Service) error {
	if service.Spec.Type != corev1.ServiceTypeLoadBalancer || service.Spec.LoadBalancerClass != nil || len(service.Status.LoadBalancer.Ingress) > 0 {
		return nil
	}
	address, err := netip.ParseAddr(c.cluster.BalancerPrefix() + "." + strings.SplitN(service.Spec.ClusterIP, ".", 3)[2])
	if err != nil {
		return err
	}
	before := service.DeepCopy()
	service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: address.String()}}
	if _, nameOnly := service.Annotations[lab.NameOnly]; nameOnly {
		// kube-proxy serves no address that the status does not list, so the name leads to the cluster IP.
		service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{Hostname: lab.NameOf(netip.MustParseAddr(service.Spec.ClusterIP))}}
	}
	return c.client.Status().Patch(ctx, service, client.MergeFrom(before))
}

// provision gives a claim a folder on the cluster's node.
func (c *cloud) provision(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	if claim.Spec.VolumeName != "" || claim.Spec.StorageClassName == nil || *claim.Spec.StorageClassName != storageClass {
		return nil
	}
	dir := "/var/lib/volumes/" + string(claim.UID)
	// The kubelet does not hand a host path to the pod's group, as it does a real volume.
	if err := errors.Join(os.MkdirAll(c.cluster.Path(dir), 0o777), os.Chmod(c.cluster.Path(dir), 0o777)); err != nil {
		return err
	}
	return client.IgnoreAlreadyExists(c.client.Create(ctx, &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: string(claim.UID)},
		Spec: corev1.PersistentVolumeSpec{
			StorageClassName: storageClass, AccessModes: claim.Spec.AccessModes, Capacity: claim.Spec.Resources.Requests,
			ClaimRef:               &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
			PersistentVolumeSource: corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: dir}},
		},
	}))
}

// markReady does what Hetzner's provider does with its load balancer off: it is ready once it has an endpoint.
func (c *cloud) markReady(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	infra := hetzner("HetznerCluster", request.NamespacedName)
	if err := c.live.Get(ctx, request.NamespacedName, infra); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	host, _, _ := unstructured.NestedString(infra.Object, "spec", "controlPlaneEndpoint", "host")
	if ready, _, _ := unstructured.NestedBool(infra.Object, "status", "ready"); ready || host == "" {
		return reconcile.Result{}, nil
	}
	return reconcile.Result{}, c.client.Status().Patch(ctx, infra, mergePatch(`{"status": {"ready": true}}`))
}
