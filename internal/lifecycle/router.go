package lifecycle

import (
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/internal/plane"
)

// This file has the rules of a cluster's move from an address of its own to a shared one.

// Routing is what a pass has seen of the way through a router.
type Routing struct {
	Spec *plane.Plane
	// DoProxiesWork is true if every pod has the sidecar, and no worker that reports lacks a proxy that works.
	DoProxiesWork bool
	// Generation is that of their DaemonSet, if all of them have it too, and so have the spec's names. Otherwise it is zero.
	Generation int64
}

// nodeProxyBeforePass notes the names before any proxy gets them. A cluster that has yet to serve has no other way to lose, and so uses the proxy at once.
func nodeProxyBeforePass(record plane.Record, proxy plane.NodeProxy) plane.NodeProxyRecord {
	if !proxy.IsOn() {
		return plane.NodeProxyRecord{}
	}
	noted := record.NodeProxy.WithNamesOf(proxy)
	if !record.Served {
		noted.Address = proxy.Address.String()
	}
	return noted
}

// afterRouting notes since when workers are sent to the router, and how far the proxies have come.
func afterRouting(record plane.Record, seen Routing, now time.Time) plane.Record {
	switch {
	case !sendsWorkersToRouter(seen.Spec, record):
		record.RoutedSince = time.Time{}
	case record.RoutedSince.IsZero():
		record.RoutedSince = now.UTC().Truncate(time.Second)
	}
	proxy := seen.Spec.NodeProxy
	if !seen.DoProxiesWork {
		return record
	}
	record.NodeProxy.Address = proxy.Address.String()
	if seen.Generation != 0 {
		record.NodeProxy = plane.NodeProxyRecord{Address: record.NodeProxy.Address, Generation: seen.Generation}.WithNamesOf(proxy)
	}
	return record
}

func sendsWorkersToRouter(spec *plane.Plane, record plane.Record) bool {
	return spec.Routed.IsSet() && record.MayBeRouted() && spec.Spec.Network.AdvertiseAddress == ""
}

// IsAwaitingProxies says whether pods and agents keep the way that they have, since the proxies have yet to show that they work.
func IsAwaitingProxies(spec *plane.Plane, record plane.Record) bool {
	return spec.NodeProxy.IsOn() && record.NodeProxy.Address == ""
}

// CheckProxyAddress refuses another address than the one in use. The kubernetes Service would have it at once, and the workers only one by one.
func CheckProxyAddress(spec *plane.Plane, record plane.Record) field.ErrorList {
	wanted, inUse := spec.NodeProxy.Address.String(), record.NodeProxy.Address
	if !spec.NodeProxy.IsOn() || !record.Served || inUse == "" || inUse == wanted {
		return nil
	}
	return field.ErrorList{field.Invalid(plane.NodeProxyPath.Child("address"), wanted,
		"pods use "+inUse+": to change it, remove the add-on and then add it again")}
}

// CheckOwnAddress refuses to give up a load balancer or a node port in favour of a router, while workers depend on it.
// Cut off, they would look dead to a health check. present is the type that the Service has.
func CheckOwnAddress(spec *plane.Plane, record plane.Record, present corev1.ServiceType, machines []clusterv1.Machine) field.ErrorList {
	wanted := spec.Spec.Network.ServiceType
	givesUpAddress := present != wanted && present != corev1.ServiceTypeClusterIP
	if !givesUpAddress || !spec.Routed.IsSet() || len(machines) == 0 {
		return nil
	}
	hadOtherAddress := len(record.Former) > 0 || len(record.Advertised) > 0
	older := WorkersNotAfter(machines, nil, record.RoutedSince)
	var why string
	switch {
	case record.RoutedSince.IsZero():
		why = "the workers use that address. First send them to the hostname, with no advertiseAddress, and replace them"
	case IsAwaitingProxies(spec, record):
		why = "the cluster's pods use that address until the node proxy works"
	case hadOtherAddress && len(older) > 0:
		const mostNamed = 5
		why = fmt.Sprintf("workers may have joined through that address. Replace the Machines from before %s, such as %s",
			record.RoutedSince.Format(time.RFC3339), strings.Join(older[:min(len(older), mostNamed)], ", "))
	default:
		return nil
	}
	return field.ErrorList{field.Invalid(field.NewPath("spec", "network", "serviceType"), wanted,
		fmt.Sprintf("must stay %s for now, since %s. To give the address up all the same, delete the Service", present, why))}
}
