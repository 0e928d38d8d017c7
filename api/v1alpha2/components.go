package v1alpha2

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

// Component configures one of Kubernetes' control plane programs.
type Component struct {
	// ExtraArgs are added to the command line, in order. A flag that Hangar depends on is refused.
	// +kubebuilder:validation:MaxItems=512
	ExtraArgs []string `json:"extraArgs,omitempty"`

	// ExtraVolumeMounts are added to the container.
	ExtraVolumeMounts []corev1.VolumeMount `json:"extraVolumeMounts,omitempty"`

	// Resources replace the container's default requests.
	// +optional
	Resources corev1.ResourceRequirements `json:"resources,omitempty,omitzero"`

	// ContainerImageName is the part of the image between the registry and the version.
	// +kubebuilder:validation:MinLength=1
	ContainerImageName string `json:"containerImageName,omitempty"`

	// Probes change the timing of the container's probes.
	Probes *Probes `json:"probes,omitempty"`
}

// Probes holds timings for a container's probes.
type Probes struct {
	// Liveness times the probe that restarts the container.
	Liveness *ProbeTiming `json:"liveness,omitempty"`
	// Readiness times the probe that takes the pod out of the Service.
	Readiness *ProbeTiming `json:"readiness,omitempty"`
	// Startup times the probe that holds the other two back.
	Startup *ProbeTiming `json:"startup,omitempty"`
}

// ProbeTiming has the timing fields of a Kubernetes probe.
type ProbeTiming struct {
	// +kubebuilder:validation:Minimum=0
	InitialDelaySeconds *int32 `json:"initialDelaySeconds,omitempty"`
	// +kubebuilder:validation:Minimum=1
	TimeoutSeconds *int32 `json:"timeoutSeconds,omitempty"`
	// +kubebuilder:validation:Minimum=1
	PeriodSeconds *int32 `json:"periodSeconds,omitempty"`
	// +kubebuilder:validation:Minimum=1
	SuccessThreshold *int32 `json:"successThreshold,omitempty"`
	// +kubebuilder:validation:Minimum=1
	FailureThreshold *int32 `json:"failureThreshold,omitempty"`
}

// Kine configures the sidecar that lets the API server use an SQL database.
type Kine struct {
	// ExtraArgs are added to the command line, in order.
	// +kubebuilder:validation:MaxItems=512
	ExtraArgs []string `json:"extraArgs,omitempty"`

	// Resources replace the container's default requests.
	// +optional
	Resources corev1.ResourceRequirements `json:"resources,omitempty,omitzero"`
}

// Kubelet configures the workers' kubelets.
type Kubelet struct {
	// PreferredAddressTypes is the order in which the API server tries a Node's addresses.
	// +kubebuilder:default={"InternalIP", "ExternalIP", "Hostname"}
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:items:Enum=Hostname;InternalIP;ExternalIP;InternalDNS;ExternalDNS
	// +listType=set
	PreferredAddressTypes []string `json:"preferredAddressTypes,omitempty"`

	// CGroupFS is the kubelets' cgroup driver. Unset means systemd.
	// +kubebuilder:validation:Enum=systemd;cgroupfs
	CGroupFS string `json:"cgroupfs,omitempty"`

	// ConfigurationJSONPatches are applied to the KubeletConfiguration that joining workers read.
	ConfigurationJSONPatches []JSONPatch `json:"configurationJSONPatches,omitempty"`
}

// JSONPatch is one operation of RFC 6902.
type JSONPatch struct {
	// +kubebuilder:validation:Enum=add;remove;replace;move;copy;test
	Op    string                `json:"op"`
	Path  string                `json:"path"`
	From  string                `json:"from,omitempty"`
	Value *apiextensionsv1.JSON `json:"value,omitempty"`
}

// Metadata holds labels and annotations.
type Metadata struct {
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

// Deployment configures the control plane's pods.
type Deployment struct {
	// NodeSelector is copied to the pods.
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`

	// ImagePullSecrets are copied to the pods. Kubernetes then leaves out those of the service account.
	// +kubebuilder:validation:MaxItems=16
	ImagePullSecrets []corev1.LocalObjectReference `json:"imagePullSecrets,omitempty"`

	// Affinity is copied to the pods. Without a podAntiAffinity, replicas prefer different nodes.
	Affinity *corev1.Affinity `json:"affinity,omitempty"`

	// Tolerations are copied to the pods.
	Tolerations []corev1.Toleration `json:"tolerations,omitempty"`

	// TopologySpreadConstraints are copied to the pods. One without a labelSelector selects this control plane's pods.
	TopologySpreadConstraints []corev1.TopologySpreadConstraint `json:"topologySpreadConstraints,omitempty"`

	// RuntimeClassName is copied to the pods.
	RuntimeClassName string `json:"runtimeClassName,omitempty"`

	// ServiceAccountName is copied to the pods. Its token is mounted in extraContainers and extraInitContainers, and in none of Hangar's.
	ServiceAccountName string `json:"serviceAccountName,omitempty"`

	// PriorityClassName is copied to the pods.
	// +kubebuilder:validation:MaxLength=253
	PriorityClassName string `json:"priorityClassName,omitempty"`

	// PodSecurityContext is copied to the pods, and what it sets holds for Hangar's containers too. fsGroup defaults to their group.
	PodSecurityContext *corev1.PodSecurityContext `json:"podSecurityContext,omitempty"`

	// Strategy is how the pods are replaced.
	Strategy *appsv1.DeploymentStrategy `json:"strategy,omitempty"`

	// AdditionalMetadata goes on the Deployment.
	// +optional
	AdditionalMetadata Metadata `json:"additionalMetadata,omitempty,omitzero"`

	// PodAdditionalMetadata goes on the pods.
	// +optional
	PodAdditionalMetadata Metadata `json:"podAdditionalMetadata,omitempty,omitzero"`

	// ExtraInitContainers run before Hangar's containers.
	ExtraInitContainers []corev1.Container `json:"extraInitContainers,omitempty"`

	// ExtraContainers start together with the API server, and stop after it, so either may call the other.
	ExtraContainers []corev1.Container `json:"extraContainers,omitempty"`

	// ExtraVolumes are added to the pods.
	ExtraVolumes []corev1.Volume `json:"extraVolumes,omitempty"`

	// Probes change the timing of every component's probes.
	Probes *Probes `json:"probes,omitempty"`

	// ExternalClusterReference runs the pods in another cluster.
	ExternalClusterReference *ExternalClusterReference `json:"externalClusterReference,omitempty"`
}

// ExternalClusterReference names a cluster that hosts the pods.
type ExternalClusterReference struct {
	// KubeconfigSecretName is the Secret that holds a kubeconfig for that cluster.
	// +kubebuilder:validation:MinLength=1
	KubeconfigSecretName string `json:"kubeconfigSecretName"`

	// KubeconfigSecretKey is the key of the kubeconfig in the Secret.
	// +kubebuilder:validation:MinLength=1
	KubeconfigSecretKey string `json:"kubeconfigSecretKey"`

	// KubeconfigSecretNamespace defaults to the control plane's namespace.
	KubeconfigSecretNamespace string `json:"kubeconfigSecretNamespace,omitempty"`

	// DeploymentNamespace is the namespace of the pods in that cluster.
	DeploymentNamespace string `json:"deploymentNamespace"`
}
