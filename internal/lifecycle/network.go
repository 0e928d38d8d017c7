package lifecycle

import (
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/hangar-capi/hangar/internal/args"
	"github.com/hangar-capi/hangar/internal/plane"
)

// Stored objects, issued tokens and the workers' kubelets all hold parts of a cluster's addressing. So those parts are pinned.

var clusterNetworkPath = field.NewPath("Cluster", "spec", "clusterNetwork")

// NetworkOf is the addressing that a spec comes to. A flag of the controller manager can displace the Cluster's pod range.
func NetworkOf(spec *plane.Plane) plane.Network {
	network := spec.Network
	if flag := args.Value(spec.Spec.ControllerManager.ExtraArgs, "cluster-cidr"); flag != "" {
		network.Pods, _ = plane.ParseRanges(strings.Split(flag, ","), "", clusterNetworkPath) // a bad one holds no Node's range
	}
	return network
}

// CheckNetwork refuses another service range, domain or DNS address than the data has. A second IP family may be added.
func CheckNetwork(wanted, inUse plane.Network) (problems field.ErrorList) {
	if len(inUse.Services) == 0 {
		return nil
	}
	refuse := func(path *field.Path, value, pinned, why string) {
		problems = append(problems, field.Invalid(path, value, "must be "+pinned+", because "+why))
	}
	if !startsWith(wanted.Services, inUse.Services) {
		refuse(clusterNetworkPath.Child("services", "cidrBlocks"), wanted.Services.String(), inUse.Services.String(), "the cluster's Services have addresses from that range")
	} else if !startsWith(wanted.DNS, inUse.DNS) {
		refuse(field.NewPath("spec", "network", "dnsServiceIPs"), joined(wanted.DNS), joined(inUse.DNS), "the cluster's kubelets give that address to their pods")
	}
	if wanted.Domain != inUse.Domain {
		refuse(clusterNetworkPath.Child("serviceDomain"), wanted.Domain, inUse.Domain, "the cluster's tokens and kubelets name that domain")
	}
	return problems
}

func startsWith[T comparable](list, start []T) bool {
	return len(list) >= len(start) && slices.Equal(list[:len(start)], start)
}

func joined(addresses []netip.Addr) string { return strings.Join(plane.Strings(addresses), ",") }

// RefusePodRange is the problem with a pod range that does not cover the one in use.
func RefusePodRange(spec *plane.Plane, inUse plane.Ranges, why string) field.ErrorList {
	path := clusterNetworkPath.Child("pods", "cidrBlocks")
	if args.Value(spec.Spec.ControllerManager.ExtraArgs, "cluster-cidr") != "" {
		path = field.NewPath("spec", "controllerManager", "extraArgs").Key("cluster-cidr")
	}
	return field.ErrorList{field.Invalid(path, NetworkOf(spec).Pods.String(), "must contain "+inUse.String()+", because "+why)}
}
