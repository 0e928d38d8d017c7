package kamaji

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
)

// These types hold the fields of a TenantControlPlane that Hangar writes or reads, and are tested against its real CRD.
// A block in which Kamaji fills in defaults is never left out, or removing Hangar's last field would take those too.

type spec struct {
	DataStore          string                       `json:"dataStore,omitempty"`
	DataStoreSchema    string                       `json:"dataStoreSchema,omitempty"`
	DataStoreUsername  string                       `json:"dataStoreUsername,omitempty"`
	DataStoreOverrides []v1alpha2.DataStoreOverride `json:"dataStoreOverrides,omitempty"`
	ControlPlane       controlPlane                 `json:"controlPlane"`
	Kubernetes         kubernetes                   `json:"kubernetes"`
	NetworkProfile     networkProfile               `json:"networkProfile"`
	Addons             addons                       `json:"addons"`
}

type controlPlane struct {
	Deployment deployment `json:"deployment"`
	Service    service    `json:"service"`
	Ingress    *ingress   `json:"ingress,omitempty"`
	Gateway    *gateway   `json:"gateway,omitempty"`
}

type deployment struct {
	Replicas                  int32                                    `json:"replicas"`
	RegistrySettings          registrySettings                         `json:"registrySettings"`
	ExtraArgs                 byComponent[[]string]                    `json:"extraArgs"`
	Resources                 byComponent[corev1.ResourceRequirements] `json:"resources"`
	AdditionalVolumeMounts    byComponent[[]corev1.VolumeMount]        `json:"additionalVolumeMounts"`
	Probes                    probes                                   `json:"probes,omitzero"`
	NodeSelector              map[string]string                        `json:"nodeSelector,omitempty"`
	Affinity                  *corev1.Affinity                         `json:"affinity,omitempty"`
	Tolerations               []corev1.Toleration                      `json:"tolerations,omitempty"`
	TopologySpreadConstraints []corev1.TopologySpreadConstraint        `json:"topologySpreadConstraints,omitempty"`
	RuntimeClassName          string                                   `json:"runtimeClassName,omitempty"`
	ServiceAccountName        string                                   `json:"serviceAccountName,omitempty"`
	Strategy                  *appsv1.DeploymentStrategy               `json:"strategy,omitempty"`
	AdditionalMetadata        v1alpha2.Metadata                        `json:"additionalMetadata"`
	PodAdditionalMetadata     v1alpha2.Metadata                        `json:"podAdditionalMetadata"`
	AdditionalInitContainers  []corev1.Container                       `json:"additionalInitContainers,omitempty"`
	AdditionalContainers      []corev1.Container                       `json:"additionalContainers,omitempty"`
	AdditionalVolumes         []corev1.Volume                          `json:"additionalVolumes,omitempty"`
}

type byComponent[T any] struct {
	APIServer         T `json:"apiServer,omitzero"`
	ControllerManager T `json:"controllerManager,omitzero"`
	Scheduler         T `json:"scheduler,omitzero"`
	Kine              T `json:"kine,omitzero"`
}

type probes struct {
	v1alpha2.Probes
	byComponent[*v1alpha2.Probes]
}

type registrySettings struct {
	Registry               string `json:"registry,omitempty"`
	APIServerImage         string `json:"apiServerImage,omitempty"`
	ControllerManagerImage string `json:"controllerManagerImage,omitempty"`
	SchedulerImage         string `json:"schedulerImage,omitempty"`
}

type service struct {
	ServiceType        corev1.ServiceType     `json:"serviceType"`
	AdditionalMetadata v1alpha2.Metadata      `json:"additionalMetadata"`
	AdditionalPorts    []v1alpha2.ServicePort `json:"additionalPorts,omitempty"`
}

type ingress struct {
	Hostname           string            `json:"hostname"`
	IngressClassName   string            `json:"ingressClassName,omitempty"`
	AdditionalMetadata v1alpha2.Metadata `json:"additionalMetadata"`
}

type gateway struct {
	Hostname           string            `json:"hostname"`
	ParentRefs         []parentRef       `json:"parentRefs"`
	AdditionalMetadata v1alpha2.Metadata `json:"additionalMetadata"`
}

type parentRef struct {
	Name        string `json:"name"`
	Namespace   string `json:"namespace"`
	SectionName string `json:"sectionName,omitempty"`
	Port        *int32 `json:"port,omitempty"`
}

type kubernetes struct {
	Version              string           `json:"version"`
	Kubelet              v1alpha2.Kubelet `json:"kubelet"`
	AdmissionControllers []string         `json:"admissionControllers,omitempty"`
}

type networkProfile struct {
	Address                  string   `json:"address,omitempty"`
	AdvertiseAddress         string   `json:"advertiseAddress,omitempty"`
	Port                     int32    `json:"port"`
	CertSANs                 []string `json:"certSANs,omitempty"`
	ClusterDomain            string   `json:"clusterDomain"`
	DNSServiceIPs            []string `json:"dnsServiceIPs"`
	ServiceCIDRs             []string `json:"serviceCidrs"`
	PodCIDRs                 []string `json:"podCidrs"`
	LoadBalancerClass        *string  `json:"loadBalancerClass,omitempty"`
	LoadBalancerSourceRanges []string `json:"loadBalancerSourceRanges,omitempty"`
}

type addons struct {
	CoreDNS      *v1alpha2.AddonImage   `json:"coreDNS,omitempty"`
	KubeProxy    *v1alpha2.AddonImage   `json:"kubeProxy,omitempty"`
	Konnectivity *v1alpha2.Konnectivity `json:"konnectivity,omitempty"`
}

// observed is a TenantControlPlane as Hangar reads it.
type observed struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              spec `json:"spec"`
	Status            struct {
		ObservedGeneration   int64  `json:"observedGeneration"`
		ControlPlaneEndpoint string `json:"controlPlaneEndpoint"`
		Certificates         struct {
			CA           secretRef `json:"ca"`
			FrontProxyCA secretRef `json:"frontProxyCA"`
			TokenKey     secretRef `json:"sa"`
			APIServer    secretRef `json:"apiServer"`
		} `json:"certificates"`
		Kubeconfig struct {
			Admin secretRef `json:"admin"`
		} `json:"kubeconfig"`
		Storage struct {
			DataStoreName string `json:"dataStoreName"`
			Driver        string `json:"driver"`
			Setup         struct {
				Schema string `json:"schema"`
				User   string `json:"user"`
			} `json:"setup"`
			Config      secretRef `json:"config"`
			Certificate secretRef `json:"certificate"`
		} `json:"storage"`
		KubernetesResources struct {
			Deployment appsv1.DeploymentStatus `json:"deployment"`
			Version    struct {
				Version string `json:"version"`
				Status  string `json:"status"`
			} `json:"version"`
		} `json:"kubernetesResources"`
	} `json:"status"`
}

type secretRef struct {
	SecretName string `json:"secretName"`
}
