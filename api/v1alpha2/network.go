package v1alpha2

import (
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Network says how the control plane is exposed.
//
// +kubebuilder:validation:XValidation:rule="self.serviceType == 'LoadBalancer' || !has(self.loadBalancerConfig) || !has(self.loadBalancerConfig.loadBalancerClass)",message="needs serviceType LoadBalancer",fieldPath=".loadBalancerConfig.loadBalancerClass"
// +kubebuilder:validation:XValidation:rule="self.serviceType == 'LoadBalancer' || !has(self.loadBalancerConfig) || !has(self.loadBalancerConfig.loadBalancerSourceRanges) || size(self.loadBalancerConfig.loadBalancerSourceRanges) == 0",message="needs serviceType LoadBalancer",fieldPath=".loadBalancerConfig.loadBalancerSourceRanges"
// +kubebuilder:validation:XValidation:rule="!has(self.ingress) || !has(self.gateway)",message="cannot be set together with ingress",fieldPath=".gateway"
type Network struct {
	// ServiceType is the type of the Service in front of the pods.
	// +kubebuilder:default=LoadBalancer
	// +kubebuilder:validation:Enum=ClusterIP;NodePort;LoadBalancer
	ServiceType corev1.ServiceType `json:"serviceType,omitempty"`

	// EndpointStrategy says how the endpoint and the InfraCluster meet. Unset means Auto, which looks its kind up.
	EndpointStrategy EndpointStrategy `json:"endpointStrategy,omitempty"`

	// ServiceAddress is published in place of the Service's own address.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:XValidation:rule=`isIP(self) || self.matches('^[-.A-Za-z0-9]*$')`,message="must be an IP address or a DNS name, with no port"
	ServiceAddress string `json:"serviceAddress,omitempty"`

	// AdvertiseAddress is the IP address at which the cluster's own nodes and pods reach the Service.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:XValidation:rule="self == '' || isIP(self)",message="must be an IP address"
	AdvertiseAddress string `json:"advertiseAddress,omitempty"`

	// ServiceLabels go on the Service.
	ServiceLabels map[string]string `json:"serviceLabels,omitempty"`

	// ServiceAnnotations go on the Service.
	ServiceAnnotations map[string]string `json:"serviceAnnotations,omitempty"`

	// AdditionalServicePorts are added to the Service, for sidecars.
	AdditionalServicePorts []ServicePort `json:"additionalServicePorts,omitempty"`

	// CertSANs are further names and IP addresses for the API server's certificate, without ports.
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MaxLength=255
	// +kubebuilder:validation:items:XValidation:rule=`isIP(self) || self.matches('^([*][.])?[-.A-Za-z0-9]+$')`,message="must be an IP address or a DNS name, with no port"
	CertSANs []string `json:"certSANs,omitempty"`

	// DNSServiceIPs are the cluster's DNS servers. The default is the tenth address of the first service range, and with addons.talos of each.
	// +kubebuilder:validation:MaxItems=8
	// +kubebuilder:validation:items:MaxLength=64
	// +kubebuilder:validation:items:XValidation:rule="isIP(self)",message="must be an IP address"
	DNSServiceIPs []string `json:"dnsServiceIPs,omitempty"`

	// LoadBalancerConfig configures a Service of type LoadBalancer.
	LoadBalancerConfig *LoadBalancerConfig `json:"loadBalancerConfig,omitempty"`

	// Ingress exposes the API server through an Ingress with TLS passthrough.
	Ingress *Ingress `json:"ingress,omitempty"`

	// Gateway exposes the API server and the tunnel through TLSRoutes.
	Gateway *Gateway `json:"gateway,omitempty"`
}

// An EndpointStrategy says how the endpoint and the InfraCluster meet.
// +kubebuilder:validation:Enum=Auto;Patch;PatchAndProvision;ClusterOnly;Adopt
type EndpointStrategy string

// The strategies.
const (
	// StrategyAuto takes the strategy from the InfraCluster's kind, and Patch for a kind that is not known.
	StrategyAuto EndpointStrategy = "Auto"
	// StrategyPatch writes the endpoint to the InfraCluster, if its host is empty.
	StrategyPatch EndpointStrategy = "Patch"
	// StrategyPatchAndProvision also marks it provisioned, if it has the annotation cluster.x-k8s.io/managed-by.
	StrategyPatchAndProvision EndpointStrategy = "PatchAndProvision"
	// StrategyClusterOnly leaves the InfraCluster alone.
	StrategyClusterOnly EndpointStrategy = "ClusterOnly"
	// StrategyAdopt takes the InfraCluster's endpoint as the cluster's.
	StrategyAdopt EndpointStrategy = "Adopt"
)

// ServicePort is a further port of the Service.
type ServicePort struct {
	Name       string             `json:"name"`
	Port       int32              `json:"port"`
	TargetPort intstr.IntOrString `json:"targetPort"`
	// +kubebuilder:default=TCP
	// +kubebuilder:validation:Enum=TCP;UDP;SCTP
	Protocol    corev1.Protocol `json:"protocol,omitempty"`
	AppProtocol *string         `json:"appProtocol,omitempty"`
}

// LoadBalancerConfig configures a Service of type LoadBalancer.
type LoadBalancerConfig struct {
	// LoadBalancerSourceRanges are the ranges that may connect.
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MaxLength=64
	// +kubebuilder:validation:items:XValidation:rule="isCIDR(self.trim())",message="must be a range, such as 192.0.2.0/24"
	LoadBalancerSourceRanges []string `json:"loadBalancerSourceRanges,omitempty"`

	// LoadBalancerIP is asked of a load balancer that reads the Service's field of that name, as CloudStack's does.
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:XValidation:rule="self == '' || isIP(self)",message="must be an IP address"
	LoadBalancerIP string `json:"loadBalancerIP,omitempty"`

	// LoadBalancerClass picks the load balancer implementation. A Service keeps the class that it was made with.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=317
	LoadBalancerClass *string `json:"loadBalancerClass,omitempty"`
}

// Ingress configures the Ingress in front of the Service.
type Ingress struct {
	// Hostname is a DNS name, with the port after a colon unless it is 443.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=259
	// +kubebuilder:validation:XValidation:rule=`self.matches('^[-.A-Za-z0-9]+(:[0-9]{1,5})?$')`,message="must be a DNS name, with an optional :port"
	Hostname string `json:"hostname"`

	// ClassName is the IngressClass.
	ClassName string `json:"className,omitempty"`

	// ExtraLabels go on the Ingress.
	ExtraLabels map[string]string `json:"extraLabels,omitempty"`

	// ExtraAnnotations go on the Ingress. Your ingress controller's switch for TLS passthrough belongs here.
	ExtraAnnotations map[string]string `json:"extraAnnotations,omitempty"`
}

// Gateway configures the TLSRoutes in front of the Service.
type Gateway struct {
	// Name is the Gateway's name.
	// +kubebuilder:validation:MinLength=1
	Name string `json:"name"`

	// Namespace is the Gateway's namespace.
	// +kubebuilder:validation:MinLength=1
	Namespace string `json:"namespace"`

	// Hostname is a DNS name, with the port after a colon unless it is 443.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=259
	// +kubebuilder:validation:XValidation:rule=`self.matches('^[-.A-Za-z0-9]+(:[0-9]{1,5})?$')`,message="must be a DNS name, with an optional :port"
	Hostname string `json:"hostname"`

	// SectionName picks the listener for the API server by its name.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	SectionName string `json:"sectionName,omitempty"`

	// Port picks the listener for the API server by its port.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Port *int32 `json:"port,omitempty"`

	// ExtraLabels go on the routes.
	ExtraLabels map[string]string `json:"extraLabels,omitempty"`

	// ExtraAnnotations go on the routes.
	ExtraAnnotations map[string]string `json:"extraAnnotations,omitempty"`
}

// NetworkPolicy configures the one that Hangar writes for the control plane's pods.
//
// +kubebuilder:validation:XValidation:rule="!self.?disabled.orValue(false) || !has(self.extraEgress) || size(self.extraEgress) == 0 || oldSelf.?disabled.orValue(false) && oldSelf.?extraEgress.hasValue()",optionalOldSelf=true,message="has no effect while the policy is disabled",fieldPath=".extraEgress"
type NetworkPolicy struct {
	// ExtraEgress are more rules, as in a NetworkPolicy's spec.egress: for a private OIDC issuer, say.
	// +kubebuilder:validation:MaxItems=100
	ExtraEgress []networkingv1.NetworkPolicyEgressRule `json:"extraEgress,omitempty"`

	// Disabled has Hangar write none. The cluster's administrator can then have its API server call any address.
	Disabled bool `json:"disabled,omitempty"`
}
