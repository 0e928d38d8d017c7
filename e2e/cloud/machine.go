//go:build linux

package cloud

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/e2e/lab"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
)

const (
	finalizer     = "lab.test/node"
	uninitialized = "node.cloudprovider.kubernetes.io/uninitialized"
)

var soon = reconcile.Result{RequeueAfter: 500 * time.Millisecond}

// reconcileMachine boots a lab node for an HCloudMachine, and removes the node with it.
func (c *cloud) reconcileMachine(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	infra, node := hetzner("HCloudMachine", request.NamespacedName), c.lab.Node(request.Name)
	if err := c.live.Get(ctx, request.NamespacedName, infra); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	before := infra.DeepCopy()
	if infra.GetDeletionTimestamp() != nil {
		if err := node.Remove(); err != nil {
			return reconcile.Result{}, err
		}
		controllerutil.RemoveFinalizer(infra, finalizer)
		return reconcile.Result{}, client.IgnoreNotFound(c.client.Patch(ctx, infra, client.MergeFrom(before)))
	}

	machine := &clusterv1.Machine{}
	if err := c.live.Get(ctx, request.NamespacedName, machine); err != nil || machine.Spec.Bootstrap.DataSecretName == nil {
		return soon, client.IgnoreNotFound(err)
	}
	if ready, _, _ := unstructured.NestedBool(infra.Object, "status", "ready"); !ready {
		controllerutil.AddFinalizer(infra, finalizer)
		if err := c.client.Patch(ctx, infra, client.MergeFrom(before)); err != nil {
			return reconcile.Result{}, err
		}
		if _, dead := machine.Annotations[lab.Dead]; dead {
			log.FromContext(ctx).Info("This server never boots")
		} else if err := c.boot(ctx, node, machine); err != nil {
			return reconcile.Result{}, err
		}
		if err := errors.Join(
			c.client.Patch(ctx, infra, mergePatch(fmt.Sprintf(`{"spec": {"providerID": %q}}`, providerID(node)))),
			c.client.Status().Patch(ctx, infra, mergePatch(`{"status": {"ready": true}}`))); err != nil {
			return reconcile.Result{}, err
		}
	}
	if machine.Status.NodeRef.IsDefined() || !node.IsRunning() {
		return reconcile.Result{}, nil
	}
	if err := c.initialize(ctx, node, machine); err != nil {
		log.FromContext(ctx).Info("The node is not initialized yet", "cause", err.Error())
	}
	return soon, nil
}

func providerID(node lab.Node) string { return "lab://" + node.Name }

// boot does what cloud-init does with the Machine's bootstrap data. Like a cloud, it does not wait for the commands.
func (c *cloud) boot(ctx context.Context, node lab.Node, machine *clusterv1.Machine) error {
	data, err := c.secretValue(ctx, machine.Namespace, *machine.Spec.Bootstrap.DataSecretName)
	if err != nil {
		return err
	}
	var config struct {
		Files []struct {
			Path    string `json:"path"`
			Content string `json:"content"`
		} `json:"write_files"`
		Commands []string `json:"runcmd"`
	}
	if yaml.Unmarshal(data, &config) != nil {
		return errors.New("the bootstrap data is not a cloud-config")
	}
	if err := node.Remove(); err != nil {
		return err
	}
	if err := node.Boot(ctx, machine.Spec.Version, 0); err != nil {
		return err
	}
	for _, file := range config.Files {
		err = errors.Join(err, node.WriteFile(file.Path, []byte(file.Content)))
	}
	// kubeadm's own checks are for a whole machine, and would pull images.
	script := strings.ReplaceAll(strings.Join(config.Commands, "\n"), "kubeadm join", "kubeadm join --skip-phases=preflight")
	return errors.Join(err, c.lab.Daemon("cloud-init-"+node.Name, node.Command(context.WithoutCancel(ctx), "sh", "-c", script)))
}

// initialize does for a Node what a cloud controller manager and a CNI would.
func (c *cloud) initialize(ctx context.Context, node lab.Node, machine *clusterv1.Machine) error {
	kubeconfig, err := c.secretValue(ctx, machine.Namespace, machine.Spec.ClusterName+"-kubeconfig")
	if err != nil {
		return err
	}
	config, err := c.cluster.ConfigFrom(kubeconfig)
	if err != nil {
		return err
	}
	config.Timeout = 10 * time.Second
	tenant, err := lab.NewClient(config)
	if err != nil {
		return err
	}
	var nodes corev1.NodeList
	if err := tenant.List(ctx, &nodes); err != nil {
		return err
	}
	index := slices.IndexFunc(nodes.Items, func(n corev1.Node) bool { return n.Name == node.Name && n.Spec.PodCIDR != "" })
	if index < 0 {
		return errors.New("it has not joined")
	}
	joined := &nodes.Items[index]
	if joined.Spec.ProviderID != "" {
		return nil
	}
	if _, needsAPI := machine.Annotations[lab.CNINeedsAPI]; needsAPI {
		if err := callKubernetesService(ctx, node, tenant, config.CAData); err != nil {
			return err
		}
	}
	err = node.SetPodRange(joined.Spec.PodCIDR)
	for _, other := range nodes.Items {
		if peer := c.lab.Node(other.Name); peer != node && peer.IsRunning() && other.Spec.PodCIDR != "" {
			err = errors.Join(err, node.Route(ctx, other.Spec.PodCIDR, peer), peer.Route(ctx, joined.Spec.PodCIDR, node))
		}
	}
	if err == nil {
		err = awaitCloudController(ctx, tenant, machine.Annotations[lab.CloudController])
	}
	if err != nil {
		return err
	}
	addresses := fmt.Sprintf(`{"status": {"addresses": [{"type": "InternalIP", "address": %q}, {"type": "Hostname", "address": %q}]}}`, node.Address(), node.Name)
	if err := tenant.Status().Patch(ctx, joined, mergePatch(addresses)); err != nil {
		return err
	}
	joined.Spec.ProviderID = providerID(node)
	joined.Spec.Taints = slices.DeleteFunc(joined.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == uninitialized })
	return tenant.Update(ctx, joined)
}

// callKubernetesService shakes hands with the API server from the node's own network, by the Service's IP address.
func callKubernetesService(ctx context.Context, node lab.Node, tenant client.Client, ca []byte) error {
	var service corev1.Service
	if err := tenant.Get(ctx, types.NamespacedName{Namespace: "default", Name: "kubernetes"}, &service); err != nil {
		return err
	}
	config, err := pki.Credential{CA: ca}.TLS()
	if err != nil {
		return err
	}
	config.ServerName = service.Spec.ClusterIP
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	connection, err := node.Dial(ctx, "tcp", service.Spec.ClusterIP+":443")
	if err != nil {
		return err
	}
	return errors.Join(tls.Client(connection, config).HandshakeContext(ctx), connection.Close())
}

// awaitCloudController fails until the tenant has a Ready pod of that app, if one is named.
func awaitCloudController(ctx context.Context, tenant client.Client, app string) error {
	if app == "" {
		return nil
	}
	var pods corev1.PodList
	if err := tenant.List(ctx, &pods, client.MatchingLabels{"app": app}); err != nil || slices.ContainsFunc(pods.Items, kube.IsReady) {
		return err
	}
	return errors.New("the cloud controller's pod is not running")
}

func (c *cloud) secretValue(ctx context.Context, namespace, name string) ([]byte, error) {
	var secret corev1.Secret
	err := c.live.Get(ctx, types.NamespacedName{Namespace: namespace, Name: name}, &secret)
	return secret.Data["value"], err
}
