package managed

import (
	"cmp"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/quota"
)

// imageTag finds a release in an image's name. One that names none is asked for its version once it runs.
var imageTag = regexp.MustCompile(`:v?(3\.\d+\.\d+)[^/]*$`)

var smallestVolume, defaultVolume = resource.MustParse("1Gi"), resource.MustParse("10Gi")

// Check stalls on a spec that no etcd may run with. It does no I/O.
func Check(spec hangarv1.ManagedEtcd) error {
	size := *cmp.Or(spec.Size, &defaultVolume)
	if size.Cmp(smallestVolume) < 0 {
		return plane.Stall(v1alpha2.ReasonInvalidSpec, "spec.managed.size must be at least %s.", &smallestVolume)
	}
	if spec.Quota != nil && (spec.Quota.Value() < smallestQuota || spec.Quota.Value() > min(size.Value()/5*2, quota.LargestCapacity)) {
		return plane.Stall(v1alpha2.ReasonInvalidSpec, "spec.managed.quota must be from 16Mi to two fifths of the size, and at most 8Gi.")
	}
	tag := imageTag.FindStringSubmatch(spec.Image)
	if tag != nil && !etcd.Isolates(tag[1]) {
		return plane.Stall(v1alpha2.ReasonDataStoreUnsafe, "spec.managed.image: %s", etcd.Unsafe(tag[1]))
	}
	if tag != nil && strings.HasPrefix(tag[1], "3.5.") {
		return plane.Stall(v1alpha2.ReasonInvalidSpec, "spec.managed.image must be etcd 3.6.14 or later, since 3.5 lacks flags that the members are given.")
	}
	return nil
}
