package v1alpha2

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Addons are installed in the cluster, and removed from it when their key goes.
type Addons struct {
	// CoreDNS serves the cluster's DNS.
	CoreDNS *CoreDNS `json:"coreDNS,omitempty"`

	// KubeProxy implements Services on each worker.
	KubeProxy *KubeProxy `json:"kubeProxy,omitempty"`

	// Konnectivity tunnels the API server's calls to kubelets, webhooks and aggregated APIs.
	Konnectivity *Konnectivity `json:"konnectivity,omitempty"`

	// NodeProxy leads the cluster's pods and its tunnel through network.gateway or network.ingress, so that it needs no address of its own.
	NodeProxy *NodeProxy `json:"nodeProxy,omitempty"`

	// Talos serves Talos workers: it keeps their secrets bundle and their token, and signs their certificates on port 50001.
	Talos *Talos `json:"talos,omitempty"`
}

// NodeProxy configures the proxy on each worker, and its sidecar beside each API server. Its presence turns it on.
type NodeProxy struct {
	// Address is where the proxy listens on every worker. Unset means 240.0.0.1, or fd68:616e:6761::1 if IPv6 comes first.
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:XValidation:rule="self == '' || isIP(self)",message="must be an IP address"
	Address string `json:"address,omitempty"`

	// Hostname is the name under which the router gets the pods' connections. It needs no DNS record. Unset means the cluster's hostname with pods- before it.
	// +kubebuilder:validation:MaxLength=253
	Hostname string `json:"hostname,omitempty"`

	// TunnelHostname is the same for the tunnel. Unset means the cluster's hostname with tunnel- before it.
	// +kubebuilder:validation:MaxLength=253
	TunnelHostname string `json:"tunnelHostname,omitempty"`

	// Image is a copy of Hangar's image, for the proxy and the sidecar. Without a tag it gets the manager's, and so follows upgrades.
	// +kubebuilder:validation:MaxLength=512
	Image string `json:"image,omitempty"`

	// ImagePullSecrets are Secrets in this namespace that pull the image. They are copied into the cluster, whose administrator can read them.
	// The control plane's pods get them too, as they do deployment.imagePullSecrets.
	// +kubebuilder:validation:MaxItems=8
	ImagePullSecrets []corev1.LocalObjectReference `json:"imagePullSecrets,omitempty"`

	// MaxConnections is how many the proxy and the sidecar each keep open to the API server, and as many to the tunnel. Unset means 20000.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000000
	MaxConnections int32 `json:"maxConnections,omitempty"`

	// MetricsPort serves the proxy's metrics on every address of a worker. Unset means only on the proxy's own address, at 8142.
	// +kubebuilder:validation:Minimum=1024
	// +kubebuilder:validation:Maximum=65535
	MetricsPort int32 `json:"metricsPort,omitempty"`

	// Resources replace the default requests of the proxy and of the sidecar.
	// +optional
	Resources corev1.ResourceRequirements `json:"resources,omitempty,omitzero"`
}

// Talos configures what Talos workers need. Its presence turns it on.
type Talos struct {
	// Resources replace the default requests of the trustd container.
	// +optional
	Resources corev1.ResourceRequirements `json:"resources,omitempty,omitzero"`
}

// AddonPods says where an add-on's pods run, and what they may use.
type AddonPods struct {
	// Tolerations replace the default: CoreDNS tolerates CriticalAddonsOnly, and the others tolerate every taint.
	Tolerations []corev1.Toleration `json:"tolerations,omitempty"`

	// NodeSelector is added to the default, which selects Linux nodes.
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`

	// Resources replace the container's default requests and limits.
	// +optional
	Resources corev1.ResourceRequirements `json:"resources,omitempty,omitzero"`
}

// AddonImage overrides where an add-on's image comes from.
type AddonImage struct {
	// ImageRepository is the part of the image before its name.
	ImageRepository string `json:"imageRepository,omitempty"`

	// ImageTag defaults to the tag that goes with the Kubernetes version.
	ImageTag string `json:"imageTag,omitempty"`
}

// CoreDNS configures the cluster's DNS server.
type CoreDNS struct {
	AddonImage `json:",inline"`
	AddonPods  `json:",inline"`

	// DNSServiceIPs means the same as network.dnsServiceIPs. If both are set, they must agree.
	// +kubebuilder:validation:MaxItems=8
	// +kubebuilder:validation:items:MaxLength=64
	// +kubebuilder:validation:items:XValidation:rule="isIP(self)",message="must be an IP address"
	DNSServiceIPs []string `json:"dnsServiceIPs,omitempty"`

	// ExtraConfig holds server blocks that are added to the Corefile.
	// +kubebuilder:validation:MaxLength=65536
	ExtraConfig string `json:"extraConfig,omitempty"`
}

// KubeProxy configures kube-proxy.
type KubeProxy struct {
	AddonImage `json:",inline"`
	AddonPods  `json:",inline"`

	// Config is merged into the KubeProxyConfiguration.
	// +kubebuilder:pruning:PreserveUnknownFields
	Config *runtime.RawExtension `json:"config,omitempty"`
}

// Konnectivity configures both ends of the tunnel.
type Konnectivity struct {
	// Server runs beside each API server.
	// +optional
	Server KonnectivityServer `json:"server,omitempty,omitzero"`

	// Agent runs on the workers.
	// +optional
	Agent KonnectivityAgent `json:"agent,omitempty,omitzero"`
}

// KonnectivityProgram holds what the two ends of the tunnel have in common.
type KonnectivityProgram struct {
	// Image is the image without its tag.
	Image string `json:"image,omitempty"`

	// Version is the image's tag. It defaults to the release that goes with the Kubernetes version.
	Version string `json:"version,omitempty"`

	// ExtraArgs are added to the command line, in order. A flag that Hangar depends on is refused.
	// +kubebuilder:validation:MaxItems=512
	ExtraArgs []string `json:"extraArgs,omitempty"`
}

// KonnectivityServer configures the control plane's end of the tunnel.
type KonnectivityServer struct {
	KonnectivityProgram `json:",inline"`

	// Port is the port of the Service that agents dial.
	// +kubebuilder:default=8132
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Port int32 `json:"port,omitempty"`

	// Resources replace the container's default requests.
	// +optional
	Resources corev1.ResourceRequirements `json:"resources,omitempty,omitzero"`

	// SecurityContext replaces the container's default one.
	SecurityContext *corev1.SecurityContext `json:"securityContext,omitempty"`

	// WaitForAgents keeps a new pod out of the Service until the agents have reached it. Unset means true.
	// The manager lets each pod in, so with false, pods turn ready while it is down too.
	WaitForAgents *bool `json:"waitForAgents,omitempty"`
}

// KonnectivityAgent configures the workers' end of the tunnel.
//
// +kubebuilder:validation:XValidation:rule="!has(self.replicas) || (self.replicas > 0) == (self.mode == 'Deployment')",message="must be 0 for a DaemonSet and above 0 for a Deployment",fieldPath=".replicas"
type KonnectivityAgent struct {
	KonnectivityProgram `json:",inline"`

	// Mode is the kind of workload that runs the agents.
	// +kubebuilder:default=DaemonSet
	// +kubebuilder:validation:Enum=DaemonSet;Deployment
	Mode string `json:"mode,omitempty"`

	// Replicas is the number of agents when Mode is Deployment.
	// +kubebuilder:validation:Minimum=0
	Replicas *int32 `json:"replicas,omitempty"`

	AddonPods `json:",inline"`

	// HostNetwork defaults to true, so that kubectl logs works while the CNI is broken.
	HostNetwork *bool `json:"hostNetwork,omitempty"`
}
