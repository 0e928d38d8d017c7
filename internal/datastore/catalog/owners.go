package catalog

import (
	"context"
	"fmt"
	"path"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
)

// controlPlanes implements datastore.Owners.
type controlPlanes struct {
	host kube.Host
	home types.UID
}

func (c controlPlanes) Home() types.UID { return c.home }

// Gone believes the cache about those that it holds. The others may be another manager's, so they are asked for in one request.
func (c controlPlanes) Gone(ctx context.Context, names map[types.UID]string) (gone []types.UID, err error) {
	for owner, name := range names {
		key := types.NamespacedName{Namespace: path.Dir(name), Name: path.Base(name)}
		kcp, _ := kube.GetCached[v1alpha2.KamajiControlPlane](ctx, c.host, key) // a manager for one namespace cannot ask it about others
		if kcp == nil || kcp.UID != owner {
			gone = append(gone, owner)
		}
	}
	if len(gone) == 0 {
		return nil, nil
	}
	all := &metav1.PartialObjectMetadataList{}
	all.SetGroupVersionKind(v1alpha2.GroupVersion.WithKind(v1alpha2.Kind + "List"))
	if err := c.host.Live.List(ctx, all); err != nil {
		return nil, fmt.Errorf("listing control planes: %w", err)
	}
	existing := sets.New[types.UID]()
	for _, kcp := range all.Items {
		existing.Insert(kcp.UID)
	}
	return slices.DeleteFunc(gone, existing.Has), nil
}
