package workload

import (
	"bytes"
	"slices"

	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/internal/plane"
)

// anonymousPaths are called without credentials: the first two by the kubelet's probes, and the last by a worker that joins.
var anonymousPaths = []string{"/livez", "/readyz", "/api/v1/namespaces/kube-public/configmaps/cluster-info"}

// AuthenticationConfig finds the entries that the file named by --authentication-config may come from.
func AuthenticationConfig(p *plane.Plane) []Entry { return entriesOfFlag(p, "authentication-config") }

// ClosedPaths are those that Hangar needs, and that an AuthenticationConfiguration closes to anonymous callers.
// A file that cannot be read closes none: the API server exits on it, and says why.
func ClosedPaths(file []byte) (closed []string) {
	var config apiserverv1.AuthenticationConfiguration
	if yaml.Unmarshal(bytes.TrimPrefix(file, []byte("\ufeff")), &config) != nil || config.Anonymous == nil {
		return nil
	}
	conditions := config.Anonymous.Conditions
	for _, needed := range anonymousPaths {
		isListed := len(conditions) == 0 || slices.Contains(conditions, apiserverv1.AnonymousAuthCondition{Path: needed})
		if !config.Anonymous.Enabled || !isListed {
			closed = append(closed, needed)
		}
	}
	return closed
}
