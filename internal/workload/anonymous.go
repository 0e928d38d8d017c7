package workload

import (
	"fmt"
	"slices"

	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// anonymousPaths are called without credentials: the first two by the kubelet's probes, and the last by a worker that joins.
var anonymousPaths = []string{"/livez", "/readyz", "/api/v1/namespaces/kube-public/configmaps/cluster-info"}

// AuthenticationConfig finds the entries that the file named by --authentication-config may come from.
func AuthenticationConfig(p *plane.Plane) []Entry { return entriesOfFlag(p, authenticationFlag) }

// ClosedPaths are those that Hangar needs, and that an AuthenticationConfiguration closes to anonymous callers.
// A file that cannot be read closes none: the API server exits on it, and says why.
func ClosedPaths(file []byte) (closed []string) {
	anonymous := anonymousIn(file)
	if anonymous == nil {
		return nil
	}
	for _, needed := range anonymousPaths {
		isListed := len(anonymous.Conditions) == 0 || slices.Contains(anonymous.Conditions, apiserverv1.AnonymousAuthCondition{Path: needed})
		if !anonymous.Enabled || !isListed {
			closed = append(closed, needed)
		}
	}
	return closed
}

// anonymousPart is the same for two such files if they treat anonymous callers alike.
func anonymousPart(file []byte) []byte { return fmt.Append(nil, anonymousIn(file)) }

func anonymousIn(file []byte) *apiserverv1.AnonymousAuthConfig {
	var config apiserverv1.AuthenticationConfiguration
	if yaml.Unmarshal(pki.WithoutBOM(file), &config) != nil {
		return nil
	}
	return config.Anonymous
}
