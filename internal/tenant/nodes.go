package tenant

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/internal/plane"
)

// NodeOutside names a Node whose pod range does not lie within those, if there is one.
func (c *Client) NodeOutside(ctx context.Context, ranges plane.Ranges) (string, error) {
	const pageSize = 10 // a reply's size is bounded
	h, err := c.Host()
	if err != nil {
		return "", err
	}
	var page corev1.NodeList
	for {
		next := page.Continue
		page = corev1.NodeList{}
		if err := h.Client.List(ctx, &page, client.Limit(pageSize), client.Continue(next)); err != nil {
			return "", fmt.Errorf("listing Nodes: %w", err)
		}
		for _, node := range page.Items {
			if len(node.Spec.PodCIDRs) == 0 {
				continue
			}
			own, _ := plane.ParseRanges(node.Spec.PodCIDRs, "", nil) // the API server has checked them
			if !ranges.Covers(own) {
				return node.Name, nil
			}
		}
		if page.Continue == "" {
			return "", nil
		}
	}
}
