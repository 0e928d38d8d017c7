package kamaji

import (
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/hangar-capi/hangar/api/v1alpha2"
)

// A fieldSet names fields of a spec. One with a nil set of its own is taken whole.
type fieldSet map[string]fieldSet

// whole makes a set of fields that are each taken whole.
func whole(names string) fieldSet {
	set := fieldSet{}
	for name := range strings.FieldsSeq(names) {
		set[name] = nil
	}
	return set
}

func (s fieldSet) with(name string, inner fieldSet) fieldSet {
	s[name] = inner
	return s
}

var (
	// nothing is for a block that asks for nothing while it is empty.
	nothing         = fieldSet{}
	componentFields = whole("extraArgs extraVolumeMounts resources containerImageName").with("probes", probeFields)
	probeFields     = whole("liveness readiness startup")
)

// servedFields are those that render passes on, or that Hangar acts on with either engine. Any other is refused, so that a new one is never ignored.
var servedFields = whole("engine version replicas controlPlaneEndpoint deletionPolicy backup registry admissionControllers dataStoreName dataStoreSchema dataStoreUsername dataStoreOverrides").
	with("apiServer", componentFields).
	with("controllerManager", componentFields).
	with("scheduler", componentFields).
	with("kine", whole("extraArgs resources")).
	with("kubelet", whole("preferredAddressTypes cgroupfs configurationJSONPatches")).
	with("readiness", whole("maxAttempts intervalSeconds requireEndpoint")).
	with("remediationGate", whole("pods maxHoldSeconds")).
	with("rollout", nothing).
	with("authentication", nothing).
	with("serviceAccounts", nothing).
	with("keyRotation", nothing).
	with("hibernation", nothing).
	with("networkPolicy", whole("disabled")). // Kamaji's pods have none
	with("network", whole("serviceType endpointStrategy serviceAddress advertiseAddress serviceLabels serviceAnnotations additionalServicePorts certSANs dnsServiceIPs").
		with("loadBalancerConfig", whole("loadBalancerSourceRanges loadBalancerClass")).
		with("ingress", whole("hostname className extraLabels extraAnnotations")).
		with("gateway", whole("name namespace hostname sectionName port extraLabels extraAnnotations"))).
	with("addons", fieldSet{
		"coreDNS":   whole("imageRepository imageTag dnsServiceIPs"),
		"kubeProxy": whole("imageRepository imageTag"),
		"konnectivity": {
			"server": whole("image version extraArgs port resources securityContext"),
			"agent":  whole("image version extraArgs mode replicas tolerations hostNetwork"),
		},
	}).
	with("deployment", whole("nodeSelector affinity tolerations topologySpreadConstraints runtimeClassName serviceAccountName strategy additionalMetadata podAdditionalMetadata "+
		"extraInitContainers extraContainers extraVolumes externalClusterReference").with("probes", probeFields))

// checkFields refuses each field that is set, and is not among the servedFields.
func checkFields(spec v1alpha2.KamajiControlPlaneSpec) field.ErrorList {
	path := field.NewPath("spec")
	written, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&spec)
	if err != nil {
		return field.ErrorList{field.InternalError(path, err)}
	}
	return servedFields.refuseOthers(written, path)
}

func (s fieldSet) refuseOthers(written map[string]any, path *field.Path) (problems field.ErrorList) {
	for name, value := range written {
		inner, isServed := s[name]
		block, _ := value.(map[string]any)
		switch {
		case !isServed:
			problems = append(problems, cannotServe(path.Child(name)))
		case inner != nil:
			problems = append(problems, inner.refuseOthers(block, path.Child(name))...)
		}
	}
	return problems
}
