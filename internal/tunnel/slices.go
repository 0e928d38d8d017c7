package tunnel

import (
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hangar-capi/hangar/internal/endpoints"
	"github.com/hangar-capi/hangar/internal/plane"
)

// SliceMeta is the metadata of the EndpointSlices that lead to a pod before the Service selects it.
func SliceMeta(pod *corev1.Pod) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: pod.Namespace, Name: pod.Name + "-early",
		Labels:          map[string]string{plane.OwnerLabel: pod.Labels[plane.OwnerLabel]},
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}},
	}
}

var agentsPorts = []discoveryv1.EndpointPort{
	endpoints.Port(plane.TunnelPortName, plane.KonnectivityPort),
	endpoints.Port(plane.NodeProxyTunnelPortName, plane.NodeProxyTunnelPort),
}

// Slices lead the tunnel's ports of the control plane's Service, and no other port, to a pod that is not ready yet.
func Slices(pod *corev1.Pod) []*discoveryv1.EndpointSlice {
	return endpoints.To(SliceMeta(pod), pod.Labels[plane.OwnerLabel], pod, agentsPorts...)
}

// FirstPodsSlices lead the API's ports there too.
func FirstPodsSlices(pod *corev1.Pod) []*discoveryv1.EndpointSlice {
	apiPorts := []discoveryv1.EndpointPort{endpoints.Port(plane.APIPortName, plane.APIServerPort), endpoints.Port(plane.NodeProxyPortName, plane.NodeProxyPort)}
	return endpoints.To(SliceMeta(pod), pod.Labels[plane.OwnerLabel], pod, append(apiPorts, agentsPorts...)...)
}
