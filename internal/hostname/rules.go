// Package hostname sees to it that a name on a router has one owner. Each name has a HostnameClaim, which only the manager writes.
package hostname

import (
	"cmp"
	"slices"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

// The kinds of a Router.
const gatewayKind, ingressKind = "Gateway", "Ingress"

// classAnnotation is the older way to name an IngressClass.
const classAnnotation = "kubernetes.io/ingress.class"

// RouterOf names the router that a spec asks for. The hosting cluster is empty for this one.
func RouterOf(network v1alpha2.Network, hostingCluster string) hangarv1.Router {
	switch {
	case network.Gateway != nil:
		return hangarv1.Router{Kind: gatewayKind, Name: network.Gateway.Namespace + "/" + network.Gateway.Name, HostingCluster: hostingCluster}
	case network.Ingress == nil:
		return hangarv1.Router{}
	}
	class, annotated := network.Ingress.ClassName, network.Ingress.ExtraAnnotations[classAnnotation]
	if class != "" && annotated != "" && class != annotated { // controllers differ on which of the two counts
		return hangarv1.Router{Kind: ingressKind, HostingCluster: hostingCluster}
	}
	return hangarv1.Router{Kind: ingressKind, Name: cmp.Or(class, annotated), HostingCluster: hostingCluster}
}

// MayBeSame says whether two routers may be one. The default class may be any, and one program may serve a Gateway and Ingresses on one port.
func MayBeSame(a, b hangarv1.Router) bool {
	areNamedApart := a.Kind == b.Kind && a.Name != "" && b.Name != "" && a.Name != b.Name
	return a.HostingCluster == b.HostingCluster && !areNamedApart
}

// isSameControlPlane says whether two holders name one object. Those who may edit that are the ones whom the name belongs to.
func isSameControlPlane(a, b hangarv1.HostnameHolder) bool {
	return a.Namespace == b.Namespace && a.ControlPlane == b.ControlPlane
}

// rivalsOf lists the other control planes that have the name where the asker wants it.
func rivalsOf(asker hangarv1.HostnameHolder, holders []hangarv1.HostnameHolder) []hangarv1.HostnameHolder {
	return slices.DeleteFunc(slices.Clone(holders), func(holder hangarv1.HostnameHolder) bool {
		return isSameControlPlane(holder, asker) || !MayBeSame(holder.Router, asker.Router)
	})
}

// Remains says which of a holder's objects still exist.
type Remains struct{ ControlPlane, Cluster bool }

// yields says whether a holder gives way to the asker. A Cluster whose control plane was deleted has workers that still use the name,
// so it keeps that for whoever has its keys. A copy of the keys takes nothing from a control plane that exists.
func yields(holder hangarv1.HostnameHolder, remains Remains, asker hangarv1.HostnameHolder) bool {
	isSameCluster := holder.ClusterID != "" && holder.ClusterID == asker.ClusterID && holder.KeyHash == asker.KeyHash
	return !remains.ControlPlane && (isSameCluster || !remains.Cluster)
}

// indexOf finds the asker's own entry for its router. It is -1 if there is none.
func indexOf(asker hangarv1.HostnameHolder, holders []hangarv1.HostnameHolder) int {
	return slices.IndexFunc(holders, func(holder hangarv1.HostnameHolder) bool {
		return isSameControlPlane(holder, asker) && holder.Router == asker.Router
	})
}

// granted gives the holders once the asker has the name, in place of any rival.
func granted(asker hangarv1.HostnameHolder, holders []hangarv1.HostnameHolder) []hangarv1.HostnameHolder {
	rivals := rivalsOf(asker, holders)
	holders = slices.DeleteFunc(slices.Clone(holders), func(holder hangarv1.HostnameHolder) bool { return slices.Contains(rivals, holder) })
	own := indexOf(asker, holders)
	if own < 0 {
		return append(holders, asker)
	}
	if asker.ClusterID == "" { // keys that are missing for now take nothing out of the claim
		asker.ClusterID, asker.KeyHash = holders[own].ClusterID, holders[own].KeyHash
	}
	holders[own] = asker
	return holders
}

// taken names the other control plane only to its own namespace.
func taken(name string, holder, asker hangarv1.HostnameHolder) plane.Verdict {
	owner := "a cluster in another namespace"
	if holder.Namespace == asker.Namespace {
		owner = "control plane " + holder.ControlPlane
	}
	return plane.Stall(v1alpha2.ReasonHostnameTaken, "The name %s belongs to %s. Choose another. An administrator finds its owner with kubectl get hostnameclaim %[1]s.", name, owner)
}
