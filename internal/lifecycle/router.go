package lifecycle

import (
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/hangar-capi/hangar/internal/plane"
)

// This file has the rules of a cluster's move from an address of its own to a shared one.

// Routing is what a pass has seen of the way through a router.
type Routing struct {
	Spec *plane.Plane
	// IsSynced is true if what a joining worker reads has just been written.
	IsSynced bool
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
	case record.RoutedSince.IsZero() && seen.IsSynced:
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
	endpoint := plane.Endpoint{Host: strings.ToLower(record.Endpoint.Host), Port: record.Endpoint.Port}
	return spec.Routed.IsSet() && endpoint == spec.Routed && spec.Spec.Network.AdvertiseAddress == ""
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
		"pods use "+inUse+": to change it, give the Service an address of its own, remove the add-on, and add it again")}
}

// GivesUpOwnAddress says whether the spec gives a load balancer or a node port up for a router. present is the type that the Service has.
func GivesUpOwnAddress(spec *plane.Plane, present corev1.ServiceType) bool {
	hasOwnAddress := present == corev1.ServiceTypeLoadBalancer || present == corev1.ServiceTypeNodePort
	return spec.Routed.IsSet() && hasOwnAddress && present != spec.Spec.Network.ServiceType
}

// Workers are a cluster's Machines and Nodes, by their names.
type Workers struct {
	// All has at least one of them, if there is any.
	All []string
	// Older were there by the record's RoutedSince.
	Older []string
}

// CheckOwnAddress refuses a spec that GivesUpOwnAddress while workers or their pods depend on that. Cut off, they would look dead to a health check.
func CheckOwnAddress(spec *plane.Plane, record plane.Record, present corev1.ServiceType, workers Workers) field.ErrorList {
	const mostNamed = 5
	hadOtherAddress := len(record.Former) > 0 || len(record.Advertised) > 0
	keepsWayForPods := spec.NodeProxy.IsOn() || spec.Spec.Network.ServiceType != corev1.ServiceTypeClusterIP
	var why string
	switch {
	case len(workers.All) == 0:
		return nil
	case record.RoutedSince.IsZero():
		why = fmt.Sprintf("the workers use that address. First make %s the endpoint, with no advertiseAddress, and replace them", spec.Routed)
	case !keepsWayForPods || spec.NodeProxy.IsOn() && len(record.NodeProxy.Names) == 0:
		why = "the cluster's pods use that address. First add spec.addons.nodeProxy, in an edit that keeps the type"
	case IsAwaitingProxies(spec, record):
		why = "the cluster's pods use that address until the node proxy works"
	case hadOtherAddress && len(workers.Older) > 0:
		why = fmt.Sprintf("workers may have joined through that address. Replace those from before %s, such as %s",
			record.RoutedSince.Format(time.RFC3339), strings.Join(workers.Older[:min(len(workers.Older), mostNamed)], ", "))
	default:
		return nil
	}
	return field.ErrorList{field.Invalid(field.NewPath("spec", "network", "serviceType"), spec.Spec.Network.ServiceType,
		fmt.Sprintf("must stay %s for now, since %s. To give the address up all the same, delete the Service", present, why))}
}
