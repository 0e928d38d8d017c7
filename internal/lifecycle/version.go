package lifecycle

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

// kubeletSkew is how many minor versions a worker may be behind the API server.
const kubeletSkew = 3

// CheckSkew refuses a version that may not follow the one that has run on the cluster's data.
func CheckSkew(wanted plane.Version, record plane.Record) field.ErrorList {
	if err := wanted.MayFollow(record.Ran); err != nil {
		return field.ErrorList{field.Invalid(field.NewPath("spec", "version"), wanted.Text, err.Error())}
	}
	return nil
}

// CheckRange refuses a minor version that the built-in engine does not support, unless the cluster runs it already.
// Otherwise a Hangar that drops a version would stall every cluster which has it.
func CheckRange(wanted plane.Version, record plane.Record) field.ErrorList {
	ran, err := plane.ParseVersion(record.Ran)
	isUnchanged := err == nil && ran.Minor == wanted.Minor
	isSupported := wanted.Minor >= plane.OldestMinor && wanted.Minor <= plane.NewestMinor
	if isUnchanged || isSupported {
		return nil
	}
	return field.ErrorList{field.Invalid(field.NewPath("spec", "version"), wanted.Text, fmt.Sprintf("must be from v1.%d to v1.%d", plane.OldestMinor, plane.NewestMinor))}
}

// UpgradeFacts are what an upgrade to another minor version waits for.
type UpgradeFacts struct {
	// Ran is the newest version that has run, and is empty before the cluster has served.
	Ran string
	// Pods is nil if they could not be looked at.
	Pods *plane.Pods
	// Workers are the Machines' versions, by name. They are nil if they could not be listed.
	Workers map[string]string
}

// HoldUpgrade gives the version to run now. If that is not the wanted one, the verdict says why.
func HoldUpgrade(wanted plane.Version, f UpgradeFacts) (plane.Version, plane.Verdict) {
	current, hasRun := f.current()
	if !hasRun || wanted.Minor <= current.Minor {
		return wanted, plane.Verdict{}
	}
	if f.Pods == nil || f.Workers == nil {
		return current, plane.Retry(v1alpha2.ReasonRequestFailed, "The upgrade to %s waits until the pods and the Machines can be looked at.", wanted.Text)
	}
	for _, text := range slices.Sorted(maps.Keys(f.Pods.Versions)) {
		if running, err := plane.ParseVersion(text); err == nil && running.Minor < current.Minor {
			return current, plane.Wait(v1alpha2.ReasonUpgradeUnderWay,
				"The upgrade to %s waits until the one to %s has ended, since an API server of %s still runs.", wanted.Text, current.Text, running.Text)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(f.Workers)) {
		if worker, err := plane.ParseVersion(f.Workers[name]); err == nil && worker.Minor+kubeletSkew < wanted.Minor {
			return current, plane.Retry(v1alpha2.ReasonWorkerTooOld, "The upgrade to %s waits, since Machine %s runs %s. "+
				"Put spec.version back to %s, since Cluster API makes no Machine meanwhile. Then upgrade the workers to that version, and try again.",
				wanted.Text, name, worker.Text, current.Text)
		}
	}
	return wanted, plane.Verdict{}
}

// current is the version that a hold keeps: the Deployment's, since the newest that has run may be a patch that was backed out.
func (f UpgradeFacts) current() (version plane.Version, hasRun bool) {
	ran, err := plane.ParseVersion(f.Ran)
	if err != nil {
		return plane.Version{}, false
	}
	if f.Pods == nil {
		return ran, true
	}
	deployed, err := plane.ParseVersion(f.Pods.Version)
	if err != nil || deployed.Minor < ran.Minor {
		return ran, true
	}
	return deployed, true
}
