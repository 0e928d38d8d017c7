//go:build linux

package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/controllers"
	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
)

const (
	adminKubeconfig = "/etc/kubernetes/admin.conf"
	// AuditLog records the requests of every controller outside kube-system.
	AuditLog = "/var/log/audit/audit.log"
)

// A Cluster is a kubeadm cluster of one node.
type Cluster struct {
	Node
	// index keeps the ranges of a lab's clusters apart.
	index int
}

// Management is the cluster that Hangar runs in.
func (l Lab) Management() Cluster { return Cluster{Node: l.Node("management")} }

// Second is another cluster, to move to or to host in.
func (l Lab) Second() Cluster { return Cluster{Node: l.Node("second"), index: 1} }

// BalancerPrefix is the first two octets of the cluster's load balancer addresses.
func (c Cluster) BalancerPrefix() string { return fmt.Sprintf("172.%d", 28+c.index) }

func (c Cluster) serviceRange() string { return fmt.Sprintf("10.%d.0.0/16", 97+c.index) }

const kubeadmConfig = `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: $ADDRESS}
nodeRegistration:
  taints: []
  criSocket: unix:///run/containerd/containerd.sock
  imagePullPolicy: Never
  kubeletExtraArgs: [{name: max-pods, value: "250"}]
skipPhases: [preflight]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: $VERSION
networking: {podSubnet: $PODS, serviceSubnet: $SERVICES}
etcd:
  local: {imageRepository: $ETCD_REPOSITORY, imageTag: $ETCD_TAG}
apiServer:
  extraArgs:
  - {name: audit-policy-file, value: /etc/kubernetes/audit/policy.yaml}
  - {name: audit-log-path, value: ` + AuditLog + `}
  extraVolumes:
  - {name: audit-policy, hostPath: /etc/kubernetes/audit, mountPath: /etc/kubernetes/audit, readOnly: true}
  - {name: audit-log, hostPath: /var/log/audit, mountPath: /var/log/audit, pathType: DirectoryOrCreate}
# One of each, on a machine that may be short of CPU: a lost lease would only restart it.
controllerManager:
  extraArgs: [{name: leader-elect, value: "false"}]
scheduler:
  extraArgs: [{name: leader-elect, value: "false"}]
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
# In nftables mode, a full sync over existing rules has emptied the map of Services here. One comes every hour.
mode: iptables
# Zeros leave the machine's connection tracking as it is.
conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
`

const auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived, ResponseStarted]
rules:
- {level: None, userGroups: ["system:serviceaccounts:kube-system"]}
- {level: None, resources: [{group: coordination.k8s.io}]}
- {level: Metadata, userGroups: ["system:serviceaccounts"]}
`

// Start boots the cluster, and the cloud that stands behind it.
func (c Cluster) Start(ctx context.Context) error {
	return c.lab.Stage("Starting the "+c.Name+" cluster", func() error {
		if err := c.Boot(ctx, toolbox.KubernetesVersion, 10+c.index); err != nil {
			return err
		}
		etcd, etcdTag, _ := strings.Cut(plane.Mirror("").EtcdImage(), "/etcd:")
		values := map[string]string{
			"ADDRESS": c.Address(), "VERSION": toolbox.KubernetesVersion, "ETCD_REPOSITORY": etcd, "ETCD_TAG": etcdTag,
			"PODS": fmt.Sprintf("10.%d.0.0/16", 240+c.index), "SERVICES": c.serviceRange(),
		}
		images, err := managementImages(ctx)
		err = errors.Join(err, c.Load(ctx, images...), c.SetPodRange(values["PODS"]),
			c.WriteFile("/etc/kubernetes/audit/policy.yaml", []byte(auditPolicy)),
			c.WriteFile("/etc/kubeadm.yaml", []byte(os.Expand(kubeadmConfig, func(name string) string { return values[name] }))),
			ip(ctx, "-n "+c.lab.netns("net")+" route replace "+c.BalancerPrefix()+".0.0/16 via "+c.Address()), c.ShowServices(ctx))
		if err != nil {
			return err
		}
		if _, err := c.Run(ctx, "kubeadm", "init", "--config", "/etc/kubeadm.yaml"); err != nil {
			return err
		}
		// kubeadm gives kube-proxy no share of the CPU. On a busy node it then goes on routing to pods that have stopped.
		if _, err := c.Run(ctx, "kubectl", "--namespace", "kube-system", "set", "resources", "daemonset", "kube-proxy", "--requests=cpu=50m"); err != nil {
			return err
		}
		if err := c.installCloud(ctx); err != nil {
			return err
		}
		return c.lab.Daemon("cloud-"+c.Name, exec.Command(c.lab.program(), "-lab", c.lab.Name, "cloud", c.Name)) //nolint:noctx // it outlives the caller
	})
}

// awaitServices waits until pods reach the kubernetes Service, which CoreDNS has to before it is ready.
func (c Cluster) awaitServices(ctx context.Context) error {
	_, err := c.Run(ctx, "kubectl", "--namespace", "kube-system", "wait", "deployment/coredns", "--for=condition=Available", "--timeout=2m")
	return err
}

// Stop removes the cluster and its cloud, and leaves the rest of the lab.
func (c Cluster) Stop() error {
	return errors.Join(c.lab.StopDaemon("cloud-"+c.Name), c.Remove())
}

// HideServices keeps the lab's other nodes from the cluster's Service addresses, as on the internet, until ShowServices.
func (c Cluster) HideServices(ctx context.Context) error {
	return ip(ctx, "-n "+c.lab.netns("net")+" route replace unreachable "+c.serviceRange())
}

// ShowServices routes those addresses to the cluster.
func (c Cluster) ShowServices(ctx context.Context) error {
	return ip(ctx, "-n "+c.lab.netns("net")+" route replace "+c.serviceRange()+" via "+c.Address())
}

// Beside prepares a program of this machine's to run on the node's network, as the cluster's administrator. Unlike Command, it is the process that is started.
func (c Cluster) Beside(command ...string) *exec.Cmd {
	cmd := exec.Command("nsenter", append([]string{"--net=" + netnsDir + c.lab.netns(c.Name)}, command...)...) //nolint:noctx // it is for Daemon
	cmd.Env = []string{"KUBECONFIG=" + c.Path(adminKubeconfig)}
	return cmd
}

// Kubeconfig is an administrator's.
func (c Cluster) Kubeconfig() ([]byte, error) { return os.ReadFile(c.Path(adminKubeconfig)) }

// Config is an administrator's access to the cluster.
func (c Cluster) Config() (*rest.Config, error) {
	kubeconfig, err := c.Kubeconfig()
	if err != nil {
		return nil, err
	}
	return c.ConfigFrom(kubeconfig)
}

// ConfigFrom dials a kubeconfig's server from inside the lab.
func (c Cluster) ConfigFrom(kubeconfig []byte) (*rest.Config, error) {
	config, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	if err != nil {
		return nil, err
	}
	config.Dial, config.Proxy, config.QPS, config.WarningHandler = c.Dial, fixtures.NoProxy, -1, rest.NoWarnings{}
	return config, nil
}

// Client is an administrator's client that knows Hangar's and Cluster API's kinds.
func (c Cluster) Client() (client.Client, error) {
	config, err := c.Config()
	if err != nil {
		return nil, err
	}
	return NewClient(config)
}

// NewClient makes a client that knows Hangar's and Cluster API's kinds.
func NewClient(config *rest.Config) (client.Client, error) {
	scheme, err := controllers.Scheme()
	if err != nil {
		return nil, err
	}
	return client.New(config, client.Options{Scheme: scheme})
}
