package kine

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/args"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/dial"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

const (
	// BridgeLabel marks a bridge's pod and Secret.
	BridgeLabel = "hangar.cluster.x-k8s.io/bridge"
	// BridgePort is where a bridge listens.
	BridgePort = 2379

	bridgeDir = "/etc/hangar/bridge"
	// bridgeLife ends a bridge that a dead manager has left.
	bridgeLife = 3 * time.Hour
	// bridgePatience allows for an image to be pulled.
	bridgePatience = 3 * time.Minute
)

// Bridges start a kine of Hangar's own on a tenant's database, since the tenant's is out of reach or asleep.
// Each is a pod in the storage namespace that trusts one certificate, whose key never leaves the manager.
type Bridges struct {
	Host  kube.Host
	Store string
	Image string
	// Resources replace the default requests.
	Resources corev1.ResourceRequirements
}

// Open returns once the pod serves. Closing the keyspace returns once the pod has gone.
func (b Bridges) Open(ctx context.Context, connection datastore.Connection) (*datastore.Keyspace, error) {
	meta := metav1.ObjectMeta{
		Namespace: hangarv1.StorageNamespace, Name: b.Store + "-kine-" + strings.ToLower(rand.Text()[:8]),
		Labels: map[string]string{plane.OwnerLabel: b.Store, BridgeLabel: "true"},
	}
	secret, credential, err := bridgeSecret(meta, connection)
	if err != nil {
		return nil, err
	}
	remove := func() {
		if err := b.remove(context.WithoutCancel(ctx), meta.Name, ctx.Err() == nil); err != nil {
			log.FromContext(ctx).Error(err, "Cannot remove a bridge, which will be swept later", "pod", meta.Name)
		}
	}
	address, err := b.start(ctx, secret, b.pod(meta, connection))
	if err != nil {
		remove()
		return nil, err
	}
	// The certificate is older than the pod's address, so it has a name, which leads only there.
	dialed, err := etcd.Dial(pinned{b.Host.Network, address}, []string{plane.Endpoint{Host: Name, Port: BridgePort}.URL()}, credential)
	if err != nil {
		remove()
		return nil, err
	}
	return &datastore.Keyspace{Client: dialed, Prefix: connection.Prefix + "/", IsKine: true, Close: func() {
		_ = dialed.Close() // every call has returned
		remove()
	}}, nil
}

type pinned struct {
	dial.Network
	address plane.Endpoint
}

func (p pinned) DialContext(ctx context.Context, network, _ string) (net.Conn, error) {
	return p.Network.DialContext(ctx, network, p.address.String())
}

func bridgeSecret(meta metav1.ObjectMeta, connection datastore.Connection) (*corev1.Secret, pki.Credential, error) {
	now := time.Now()
	ca, err := pki.NewAuthority(meta.Name, now)
	if err != nil {
		return nil, pki.Credential{}, err
	}
	server, serverErr := pki.Leaf{Issuer: ca, User: Name, Hosts: []string{Name}}.Issue(now)
	manager, managerErr := pki.Leaf{Issuer: ca, User: kube.FieldManager}.Issue(now)
	files := maps.Clone(connection.Files)
	files.SetPair("server", server)
	files["manager-ca.crt"] = ca.Bundle()
	return &corev1.Secret{ObjectMeta: meta, Data: files}, pki.Credential{CA: ca.Bundle(), Client: manager}, errors.Join(serverErr, managerErr)
}

func (b Bridges) pod(meta metav1.ObjectMeta, connection datastore.Connection) *corev1.Pod {
	flags := append(Flags(connection, bridgeDir, fmt.Sprint("tcp://:", BridgePort)),
		args.Fixed("server-cert-file", bridgeDir+"/server.crt"), args.Fixed("server-key-file", bridgeDir+"/server.key"),
		args.Fixed("trusted-ca-file", bridgeDir+"/manager-ca.crt"))
	container := Container(b.Image, meta.Name, flags.With(nil), b.Resources)
	container.VolumeMounts = []corev1.VolumeMount{{Name: "files", MountPath: bridgeDir, ReadOnly: true}}
	// kine listens only once it has made its table.
	container.ReadinessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(BridgePort)}}, PeriodSeconds: 1}
	return &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{
		Containers:                    []corev1.Container{container},
		Volumes:                       []corev1.Volume{{Name: "files", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: meta.Name}}}},
		RestartPolicy:                 corev1.RestartPolicyNever,
		ActiveDeadlineSeconds:         new(int64(bridgeLife.Seconds())),
		TerminationGracePeriodSeconds: new(int64(1)),
		AutomountServiceAccountToken:  new(false),
		EnableServiceLinks:            new(false),
	}}
}

func (b Bridges) start(ctx context.Context, secret *corev1.Secret, pod *corev1.Pod) (address plane.Endpoint, err error) {
	for _, object := range []client.Object{secret, pod} {
		if err := b.Host.Client.Create(ctx, object); err != nil {
			return address, kube.WriteError(err, object)
		}
	}
	cause := "It does not become ready. It may not reach the database."
	err = wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, bridgePatience, true, func(ctx context.Context) (bool, error) {
		seen, err := kube.GetCached[corev1.Pod](ctx, b.Host, client.ObjectKeyFromObject(pod))
		if seen == nil {
			return false, err
		}
		if trouble, found := kube.PodTrouble([]corev1.Pod{*seen}); found {
			cause = trouble.Message
		}
		if seen.Status.Phase == corev1.PodFailed {
			return false, errors.New("it has ended")
		}
		address = plane.Endpoint{Host: seen.Status.PodIP, Port: BridgePort}
		return kube.IsReady(*seen), nil
	})
	if err != nil {
		return address, plane.Retry(v1alpha2.ReasonContainerFailing, "Hangar's own kine for DataStore %s does not start. %s", b.Store, cause)
	}
	return address, nil
}

// remove deletes the Secret last, since Sweep goes by it.
func (b Bridges) remove(ctx context.Context, name string, await bool) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	meta := metav1.ObjectMeta{Namespace: hangarv1.StorageNamespace, Name: name}
	pod := &corev1.Pod{ObjectMeta: meta}
	err := client.IgnoreNotFound(b.Host.Client.Delete(ctx, pod))
	if err == nil && await {
		err = wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(ctx context.Context) (bool, error) {
			left, err := kube.GetCached[corev1.Pod](ctx, b.Host, client.ObjectKeyFromObject(pod))
			return left == nil, err
		})
	}
	if err != nil {
		return err
	}
	return client.IgnoreNotFound(b.Host.Client.Delete(ctx, &corev1.Secret{ObjectMeta: meta}))
}

// Sweep removes the bridges that have outlived their deadline.
func (b Bridges) Sweep(ctx context.Context) error {
	var secrets corev1.SecretList
	err := b.Host.Client.List(ctx, &secrets, client.InNamespace(hangarv1.StorageNamespace), client.MatchingLabels{plane.OwnerLabel: b.Store, BridgeLabel: "true"})
	for _, secret := range secrets.Items {
		if time.Since(secret.CreationTimestamp.Time) > bridgeLife {
			err = errors.Join(err, b.remove(ctx, secret.Name, false))
		}
	}
	return err
}
