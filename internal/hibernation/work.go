package hibernation

import (
	"fmt"
	"slices"
	"strings"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

// WorkFacts are what tells whether something needs the API server.
type WorkFacts struct {
	// Version is the one that may run now.
	Version plane.Version
	Record  plane.Record
	// Pods is nil if they could not be looked at.
	Pods *plane.Pods
	// Transfer is nil if there is none.
	Transfer *v1alpha2.TransferStatus
	Machines []clusterv1.Machine
	// IsClusterDeleted is true once the Cluster is being deleted. Cluster API then drains no Node.
	IsClusterDeleted bool
}

// WorkOf says what wakes a cluster, or keeps it awake. It is empty if nothing does.
func WorkOf(f WorkFacts) string {
	isRestoring := f.Transfer != nil && f.Transfer.Kind == v1alpha2.TransferRestore && f.Transfer.Phase != v1alpha2.TransferFailed
	switch {
	case !f.Record.Served || f.Record.Ran == "":
		return "The cluster has to serve first."
	case isRestoring:
		return "A restore is under way."
	case plane.CompareVersions(f.Version.Text, f.Record.Ran) > 0 || f.Pods != nil && len(f.Pods.Versions) > 1:
		return fmt.Sprintf("The upgrade to %s is under way.", f.Version.Text)
	case f.Record.Rotation.Stage != "":
		return "The CA is being rotated."
	case f.Record.KeyRotation.Stage != "":
		return "The keys are being rotated."
	case f.IsClusterDeleted:
		return ""
	}
	// In the order of their names, so that the message holds still.
	for _, machine := range slices.SortedFunc(slices.Values(f.Machines), func(a, b clusterv1.Machine) int { return strings.Compare(a.Name, b.Name) }) {
		if machine.DeletionTimestamp != nil {
			return fmt.Sprintf("Machine %s is being deleted, and its Node has to be drained.", machine.Name)
		}
		if !machine.Status.NodeRef.IsDefined() {
			return fmt.Sprintf("Machine %s has yet to join.", machine.Name)
		}
	}
	return ""
}
