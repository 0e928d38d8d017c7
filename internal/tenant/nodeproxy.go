package tenant

import (
	"encoding/json"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/podspec"
)

const (
	proxyCADir      = "/etc/hangar"
	proxyStatusDir  = "/run/hangar"
	proxyStatusFlag = "--status-file=" + proxyStatusDir + "/status"
	rootCAVolume    = "ca"
	statusVolume    = "status"
	// rootCAConfigMap is in every namespace, and holds the CAs that pods trust.
	rootCAConfigMap = "kube-root-ca.crt"

	// proxyDrainSeconds is how long a proxy that has been replaced goes on with its open connections.
	proxyDrainSeconds = 30
	// tunnelDrainSeconds is the same for the tunnel. An agent never hangs up, and would take seconds to dial again, so it is replaced meanwhile.
	tunnelDrainSeconds = 300
	// proxiesAnnotation is on the agents' pods, so that each rollout of the proxies is followed by theirs.
	proxiesAnnotation = "hangar.cluster.x-k8s.io/node-proxies"
	// proxyOverlapSeconds is how long a new proxy must have worked before the old one is told to stop.
	proxyOverlapSeconds = 10
)

// NodeProxyInputs are the results of earlier steps that the node proxy depends on.
type NodeProxyInputs struct {
	Image string
	// Logins are empty if the spec names no pull secret, or one that cannot be used. The last copy then stays.
	Logins Logins
	// IsAwaited leaves the agents on the way that they have.
	IsAwaited bool
	// Generation is the record's.
	Generation int64
}

// Logins are a pull secret's entries, by their registries.
type Logins map[string]json.RawMessage

type dockerConfig struct {
	Auths Logins `json:"auths"`
}

// LoginsIn reads a pull secret, which is nil if it does not exist. Nothing else that the Secret holds is taken, and no error quotes it.
func LoginsIn(secret *corev1.Secret) (Logins, error) {
	if secret == nil {
		return nil, errors.New("does not exist")
	}
	if secret.Type != corev1.SecretTypeDockerConfigJson {
		return nil, fmt.Errorf("must have the type %s, which kubectl create secret docker-registry gives", corev1.SecretTypeDockerConfigJson)
	}
	var config dockerConfig
	if json.Unmarshal(secret.Data[corev1.DockerConfigJsonKey], &config) != nil || len(config.Auths) == 0 {
		return nil, errors.New("has no login under auths")
	}
	return config.Auths, nil
}

func (c *Contents) addNodeProxy(p *plane.Plane, in NodeProxyInputs) error {
	meta := named(metav1.NamespaceSystem, plane.NodeProxyName)
	if !p.NodeProxy.IsOn() {
		c.add(false, []client.Object{&appsv1.DaemonSet{ObjectMeta: meta}, &corev1.Secret{ObjectMeta: meta}})
		return nil
	}
	daemons := onEveryNode(plane.NodeProxyName, nodeProxyPod(p, in.Image))
	daemons.Spec.Template.Spec.ServiceAccountName = "" // it needs no rights
	// On one worker at a time, the new proxy starts beside the old one. One that does not get through stops the rollout, and takes no connection.
	one, none := intstr.FromInt32(1), intstr.FromInt32(0)
	daemons.Spec.UpdateStrategy.RollingUpdate = &appsv1.RollingUpdateDaemonSet{MaxSurge: &one, MaxUnavailable: &none}
	daemons.Spec.MinReadySeconds = proxyOverlapSeconds
	c.add(true, []client.Object{daemons})

	if len(p.Spec.Addons.NodeProxy.ImagePullSecrets) == 0 {
		c.add(false, []client.Object{&corev1.Secret{ObjectMeta: meta}})
		return nil
	}
	daemons.Spec.Template.Spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: meta.Name}}
	if len(in.Logins) == 0 {
		return nil
	}
	config, err := json.Marshal(dockerConfig{Auths: in.Logins})
	if err != nil {
		return fmt.Errorf("encoding the node proxy's pull secret: %w", err)
	}
	c.add(true, []client.Object{&corev1.Secret{ObjectMeta: meta, Type: corev1.SecretTypeDockerConfigJson, Data: map[string][]byte{corev1.DockerConfigJsonKey: config}}})
	return nil
}

// nodeProxyPod needs neither a CNI nor the cluster's DNS. It declares no port, or its replacement could not be scheduled beside it.
func nodeProxyPod(p *plane.Plane, image string) corev1.PodSpec {
	proxy := proxyContainer("proxy", image, nodeProxyArguments(p))
	proxy.Resources = podspec.Resources(p.Spec.Addons.NodeProxy.Resources, "10m", "16Mi")
	proxy.VolumeMounts = []corev1.VolumeMount{{Name: rootCAVolume, MountPath: proxyCADir, ReadOnly: true}, {Name: statusVolume, MountPath: proxyStatusDir}}
	proxy.ReadinessProbe = &corev1.Probe{
		ProbeHandler:  corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{plane.NodeProxyProgram, "ready", proxyStatusFlag}}},
		PeriodSeconds: 5, TimeoutSeconds: 5,
	}

	// Only this one has a privilege, and it reads nothing from the network.
	address := proxyContainer("address", image, []string{"address", "--address=" + p.NodeProxy.Address.String()})
	address.Resources = podspec.Resources(corev1.ResourceRequirements{}, "1m", "8Mi")
	address.SecurityContext = podspec.Confined("NET_ADMIN")
	address.SecurityContext.RunAsNonRoot = new(false)
	address.SecurityContext.RunAsUser = new(int64(0))

	ca := configVolume(rootCAConfigMap)
	ca.Name = rootCAVolume
	return placed(corev1.PodSpec{
		HostNetwork:                   true,
		DNSPolicy:                     corev1.DNSDefault,
		AutomountServiceAccountToken:  new(false),
		EnableServiceLinks:            new(false),
		TerminationGracePeriodSeconds: new(int64(tunnelDrainSeconds + 10)),
		Tolerations:                   []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
		Containers:                    []corev1.Container{proxy, address},
		Volumes: []corev1.Volume{
			ca, {Name: statusVolume, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}}},
		},
	}, v1alpha2.AddonPods{})
}

func proxyContainer(name, image string, arguments []string) corev1.Container {
	return corev1.Container{
		Name: name, Image: image, ImagePullPolicy: corev1.PullIfNotPresent, Command: []string{plane.NodeProxyProgram}, Args: arguments,
		SecurityContext:          podspec.Confined(),
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
}

func nodeProxyArguments(p *plane.Plane) []string {
	proxy := p.NodeProxy
	// A worker's own addresses may be public.
	metrics := plane.Endpoint{Host: proxy.Address.String(), Port: plane.NodeProxyMetricsPort}
	if port := p.Spec.Addons.NodeProxy.MetricsPort; port != 0 {
		metrics = plane.Endpoint{Port: port}
	}
	arguments := []string{
		"node", proxyStatusFlag,
		"--router=" + p.Routed.String(),
		"--ca=" + proxyCADir + "/ca.crt",
		"--api-address=" + proxy.API().String(),
		"--api-name=" + proxy.Name,
		"--metrics-address=" + metrics.String(),
		fmt.Sprint("--max-connections=", proxy.MaxConnections),
		fmt.Sprintf("--drain=%ds", proxyDrainSeconds),
	}
	if proxy.TunnelName != "" {
		arguments = append(arguments, "--tunnel-address="+proxy.Tunnel().String(), "--tunnel-name="+proxy.TunnelName, fmt.Sprintf("--tunnel-drain=%ds", tunnelDrainSeconds))
	}
	return arguments
}
