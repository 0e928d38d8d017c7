// Package builtin has the steps with which Hangar runs a control plane itself. reconcileBuiltin, in the controller, orders them.
//
// Each step takes the results of earlier ones, and returns its own. One whose inputs are not ready says so, and does nothing.
package builtin

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/doors"
	"github.com/hangar-capi/hangar/internal/hosting"
	"github.com/hangar-capi/hangar/internal/keyring"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/rollout"
	"github.com/hangar-capi/hangar/internal/storage"
	"github.com/hangar-capi/hangar/internal/task"
)

// An Engine has what the steps need.
type Engine struct {
	Hosting *hosting.Clusters
	Kinds   *kube.Kinds
	Keyring keyring.Keyring
	Stores  *catalog.Catalog
	Storage *storage.Reconciler
	// Scans look for a stored value that a change of the encryption would make unreadable.
	Scans *task.Runner[string]
	// Rewrites put the stored Secrets under the present encryption key.
	Rewrites *task.Runner[Round]
	// ConfigMapWatcher is for those that the pods mount. The Keyring has the one for Secrets.
	ConfigMapWatcher *kube.ConfigMapWatcher
	// Rollouts paces the rollouts that no spec asked for.
	Rollouts *rollout.Queue
	// Doors has the waker.
	Doors *doors.Doors
	// OwnImage is the manager's image, which holds trustd, the node proxy and the waker too.
	OwnImage string

	// proven is a digest of the login that each control plane was last shown to have.
	proven sync.Map
	// reloads has each control plane's reload of its authentication file.
	reloads sync.Map
	// unpublished is the id of the token key that each control plane's published key set was last seen to lack.
	unpublished sync.Map
	// quiets has the hibernation.Quiet of each control plane that is waiting for one.
	quiets sync.Map
}

// A Scope is what stays the same through one pass.
type Scope struct {
	Spec *plane.Plane
	// IsRestoreWithdrawn is true if Spec is the last good one, and names another backup than the present one does.
	IsRestoreWithdrawn bool
	// Choice is unmet while a selector has found no store.
	Choice  plane.Verdict
	Targets hosting.Targets
	// Now is read once, so that all certificates that are due are renewed in one rollout.
	Now time.Time
}

// StopTasks ends a control plane's long work. It starts again with the next pass.
func (e *Engine) StopTasks(key types.NamespacedName) {
	e.Storage.Tasks.Stop(key)
	e.Scans.Stop(key)
	e.Rewrites.Stop(key)
}

// Forget drops what is kept in memory for a control plane that has gone.
func (e *Engine) Forget(key types.NamespacedName) {
	e.StopTasks(key)
	e.Hosting.Forget(key)
	e.Stores.ForgetChoice(key)
	e.Rollouts.Leave(key)
	e.ConfigMapWatcher.Forget(key)
	e.proven.Delete(key)
	e.reloads.Delete(key)
	e.unpublished.Delete(key)
	e.quiets.Delete(key)
	e.Doors.Forget(key)
}
