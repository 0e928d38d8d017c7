package tunnel

import (
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hangar-capi/hangar/internal/plane"
)

// SliceManager is the value of the managed-by label on the EndpointSlices that Slices renders.
const SliceManager = "tunnel.hangar.cluster.x-k8s.io"

// Slices lead the tunnel's ports of the control plane's Service, and no other port, to a pod that is not ready yet.
// There is one for each of the pod's addresses. A port that the Service does not have is ignored.
func Slices(pod *corev1.Pod) (slices []*discoveryv1.EndpointSlice) {
	service := pod.Labels[plane.OwnerLabel]
	for _, podIP := range pod.Status.PodIPs {
		family := discoveryv1.AddressTypeIPv4
		if address, _ := netip.ParseAddr(podIP.IP); address.Is6() {
			family = discoveryv1.AddressTypeIPv6
		}
		slices = append(slices, &discoveryv1.EndpointSlice{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: pod.Namespace, Name: pod.Name + "-agents-" + strings.ToLower(string(family)),
				Labels:          map[string]string{plane.OwnerLabel: service, discoveryv1.LabelServiceName: service, discoveryv1.LabelManagedBy: SliceManager},
				OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}},
			},
			AddressType: family,
			Ports: []discoveryv1.EndpointPort{
				{Name: new(plane.TunnelPortName), Protocol: new(corev1.ProtocolTCP), Port: new(int32(plane.KonnectivityPort))},
				{Name: new(plane.NodeProxyTunnelPortName), Protocol: new(corev1.ProtocolTCP), Port: new(int32(plane.NodeProxyTunnelPort))},
			},
			Endpoints: []discoveryv1.Endpoint{{
				Addresses:  []string{podIP.IP},
				Conditions: discoveryv1.EndpointConditions{Ready: new(true)},
				NodeName:   &pod.Spec.NodeName,
				TargetRef:  &corev1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
			}},
		})
	}
	return slices
}
