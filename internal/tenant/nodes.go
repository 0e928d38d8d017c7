package tenant

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/internal/plane"
)

// NodeOutside names a Node whose pod range does not lie within those, if there is one.
func (c *Client) NodeOutside(ctx context.Context, ranges plane.Ranges) (string, error) {
	names, err := c.findNodes(ctx, 1, func(node corev1.Node) bool {
		own, _ := plane.ParseRanges(node.Spec.PodCIDRs, "", nil) // the API server has checked them
		return len(node.Spec.PodCIDRs) > 0 && !ranges.Covers(own)
	})
	if len(names) == 0 {
		return "", err
	}
	return names[0], nil
}

// NodesNotAfter names the first few Nodes that had joined by that time.
func (c *Client) NodesNotAfter(ctx context.Context, moment time.Time) ([]string, error) {
	const most = 20
	return c.findNodes(ctx, most, func(node corev1.Node) bool { return !node.CreationTimestamp.After(moment) })
}

// HasNodes says whether there is one.
func (c *Client) HasNodes(ctx context.Context) (bool, error) {
	names, err := c.findNodes(ctx, 1, func(corev1.Node) bool { return true })
	return len(names) > 0, err
}

// findNodes names those that match, and stops when it has that many.
func (c *Client) findNodes(ctx context.Context, most int, matches func(corev1.Node) bool) (names []string, err error) {
	const pageSize = 10 // a reply's size is bounded
	h, err := c.Host()
	if err != nil {
		return nil, err
	}
	for next := ""; ; {
		var page corev1.NodeList
		if err := h.Client.List(ctx, &page, client.Limit(pageSize), client.Continue(next)); err != nil {
			return nil, fmt.Errorf("listing Nodes: %w", err)
		}
		for _, node := range page.Items {
			if matches(node) && len(names) < most {
				names = append(names, node.Name)
			}
		}
		next = page.Continue
		if next == "" || len(names) == most {
			return names, nil
		}
	}
}
