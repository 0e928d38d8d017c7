// Package endpoints leads some ports of a control plane's Service to a pod that the Service does not select, with EndpointSlices beside Kubernetes' own.
package endpoints

import (
	"context"
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hangar-capi/hangar/internal/kube"
)

// Manager is the value of the managed-by label on those EndpointSlices.
const Manager = "hangar.cluster.x-k8s.io"

// Port leads the Service's port of that name to that one of the pod. A name that the Service does not have is ignored.
func Port(name string, target int32) discoveryv1.EndpointPort {
	return discoveryv1.EndpointPort{Name: &name, Protocol: new(corev1.ProtocolTCP), Port: &target}
}

// To renders a slice for each of the pod's addresses. Each has that metadata, and its family at the end of its name.
func To(meta metav1.ObjectMeta, service string, pod *corev1.Pod, ports ...discoveryv1.EndpointPort) (slices []*discoveryv1.EndpointSlice) {
	meta.Labels = kube.Merge(meta.Labels, map[string]string{discoveryv1.LabelServiceName: service, discoveryv1.LabelManagedBy: Manager})
	for _, podIP := range pod.Status.PodIPs {
		family := discoveryv1.AddressTypeIPv4
		if address, _ := netip.ParseAddr(podIP.IP); address.Is6() {
			family = discoveryv1.AddressTypeIPv6
		}
		slice := &discoveryv1.EndpointSlice{ObjectMeta: meta, AddressType: family, Ports: ports, Endpoints: []discoveryv1.Endpoint{{
			Addresses:  []string{podIP.IP},
			Conditions: discoveryv1.EndpointConditions{Ready: new(true)},
			NodeName:   &pod.Spec.NodeName,
			TargetRef:  &corev1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		}}}
		slice.Name = nameFor(meta.Name, family)
		slices = append(slices, slice)
	}
	return slices
}

func nameFor(name string, family discoveryv1.AddressType) string {
	return name + "-" + strings.ToLower(string(family))
}

// Names are those that To may give the slices of that name.
func Names(name string) []string {
	return []string{nameFor(name, discoveryv1.AddressTypeIPv4), nameFor(name, discoveryv1.AddressTypeIPv6)}
}

// Prune deletes the slices that To has rendered from that metadata.
func Prune(ctx context.Context, host kube.Host, meta metav1.ObjectMeta) error {
	for _, name := range Names(meta.Name) {
		like := &discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{Namespace: meta.Namespace, Name: name, Labels: meta.Labels}}
		if err := kube.Prune(ctx, host, like); err != nil {
			return err
		}
	}
	return nil
}
