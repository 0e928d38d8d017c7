package hostname

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

const (
	// holderIndex finds claims by the control planes that hold them.
	holderIndex = "holder"
	// nameIndex finds control planes by the names that they have or want.
	nameIndex = "hostname"
)

// AddIndexes gives a cache what a Registry needs.
func AddIndexes(ctx context.Context, indexer client.FieldIndexer) error {
	return errors.Join(
		indexer.IndexField(ctx, &hangarv1.HostnameClaim{}, holderIndex, func(object client.Object) (keys []string) {
			claim, _ := object.(*hangarv1.HostnameClaim)
			for _, holder := range claim.Holders {
				keys = append(keys, keyOf(holder).String())
			}
			return keys
		}),
		indexer.IndexField(ctx, &v1alpha2.KamajiControlPlane{}, nameIndex, func(object client.Object) []string {
			kcp, _ := object.(*v1alpha2.KamajiControlPlane)
			return namesOf(kcp)
		}))
}

// UsersOf lists the control planes in the cache that have or want a name.
func (r Registry) UsersOf(ctx context.Context, name string) ([]v1alpha2.KamajiControlPlane, error) {
	var users v1alpha2.KamajiControlPlaneList
	if err := r.Host.Client.List(ctx, &users, client.MatchingFields{nameIndex: name}); err != nil {
		return nil, fmt.Errorf("listing the control planes that use the name %s: %w", name, err)
	}
	return users.Items, nil
}

func (r Registry) claimsOf(ctx context.Context, controlPlane types.NamespacedName) ([]hangarv1.HostnameClaim, error) {
	var claims hangarv1.HostnameClaimList
	if err := r.Host.Client.List(ctx, &claims, client.MatchingFields{holderIndex: controlPlane.String()}); err != nil {
		return nil, fmt.Errorf("listing HostnameClaims: %w", err)
	}
	return claims.Items, nil
}

func keyOf(holder hangarv1.HostnameHolder) types.NamespacedName {
	return types.NamespacedName{Namespace: holder.Namespace, Name: holder.ControlPlane}
}

// namesOf lists the hostname in the spec, and every name in the record. Without a router there are none.
func namesOf(kcp *v1alpha2.KamajiControlPlane) []string {
	hostname := hostnameOf(kcp.Spec.Network)
	if hostname == "" {
		return nil
	}
	record, _ := plane.ReadRecord(kcp.Annotations) // one that is damaged has no names
	names := append([]string{hostname}, record.NodeProxy.Names...)
	names = append(names, record.NodeProxy.TunnelNames...)
	for _, endpoint := range append(record.Former, record.Endpoint) {
		names = append(names, strings.ToLower(endpoint.Host))
	}
	return names
}

// ServedNames are those that a control plane with a router has served under, and that its workers use now.
func ServedNames(kcp *v1alpha2.KamajiControlPlane) []string {
	record, _ := plane.ReadRecord(kcp.Annotations) // one that is damaged has not served
	if !record.Served || hostnameOf(kcp.Spec.Network) == "" {
		return nil
	}
	return slices.Concat([]string{strings.ToLower(record.Endpoint.Host)}, record.NodeProxy.Names, record.NodeProxy.TunnelNames)
}

// hostnameOf is empty if the spec has none that is valid.
func hostnameOf(network v1alpha2.Network) string {
	_, text := plane.RoutedHostname(network)
	routed, _ := plane.ParseRouted(text)
	return routed.Host
}
