package plane

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/hangar-capi/hangar/api/v1alpha2"
)

// The minor versions of Kubernetes that the built-in engine runs.
const (
	OldestMinor = 31
	NewestMinor = 36
)

// A Version is a release of Kubernetes.
type Version struct {
	Minor uint
	// Text has a leading v.
	Text string
}

// ParseVersion reads a version of Kubernetes. The leading v is optional.
func ParseVersion(text string) (Version, error) {
	parsed, err := version.ParseSemantic(text)
	if err != nil || parsed.Major() != 1 {
		return Version{}, fmt.Errorf("must be a full version, such as v1.34.3")
	}
	return Version{Minor: parsed.Minor(), Text: "v" + parsed.String()}, nil
}

// Tag is the version as an image tag, which cannot hold a plus.
func (v Version) Tag() string { return strings.ReplaceAll(v.Text, "+", "_") }

// MayFollow checks Kubernetes' skew rule against the version that has run on the cluster's data, if any has.
func (v Version) MayFollow(ran string) error {
	before, err := version.ParseSemantic(ran)
	switch {
	case ran == "":
		return nil
	case err != nil:
		return fmt.Errorf("cannot be compared with %q, the version in the record", ran)
	case v.Minor < before.Minor():
		return fmt.Errorf("cannot go back to an older minor version, since %s has run", ran)
	case v.Minor > before.Minor()+1:
		return fmt.Errorf("cannot skip a minor version: after %s, upgrade to v1.%d first. Cluster API makes no Machine until spec.version is a version that runs", ran, before.Minor()+1)
	}
	return nil
}

// CompareVersions orders two semantic versions. One that cannot be read comes first.
func CompareVersions(a, b string) int {
	first, err := version.ParseSemantic(a)
	if err != nil {
		return -1
	}
	order, err := first.Compare(b)
	if err != nil {
		return 1
	}
	return order
}

// Outruns refuses a new minor version that would be more than three ahead of one of the workers, which are given by name.
func (v Version) Outruns(ran string, workers map[string]string) error {
	const kubeletSkew = 3
	if before, err := ParseVersion(ran); err != nil || before.Minor == v.Minor {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(workers)) {
		if worker, err := ParseVersion(workers[name]); err == nil && worker.Minor+kubeletSkew < v.Minor {
			return Retry(v1alpha2.ReasonWorkerTooOld, "The upgrade to %s waits, since Machine %s runs %s. "+
				"Put spec.version back to %s, since Cluster API makes no Machine meanwhile. Then upgrade the workers to that version, and try again.", v.Text, name, worker.Text, ran)
		}
	}
	return nil
}
