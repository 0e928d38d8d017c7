package plane

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/cluster-api/util/container"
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
func (v Version) Tag() string { return container.SemverToOCIImageTag(v.Text) }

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
