package backup

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/keyring"
	"github.com/hangar-capi/hangar/internal/plane"
)

// OverrideClaim is the Incoming of every override's claim, which keeps it apart from the place of the main data.
const OverrideClaim = "override"

// A Mover brings a control plane's data to where its spec wants it, and to what spec.restore names.
type Mover struct {
	Keyring keyring.Keyring
	Stores  *catalog.Catalog
	Jobs    *Jobs
	Now     func() time.Time
}

// A Step is where the data stands after one pass.
type Step struct {
	Placement plane.Placement
	// Halt keeps the pods down, and the place unclaimed.
	Halt bool
	// Verdict is Unknown unless something is to be done.
	Verdict plane.Verdict
}

// A move is one pass over a placement that is not as wanted.
type move struct {
	*Mover
	*keyring.Slate
	p    *plane.Plane
	pods *plane.Pods
}

// Step does what can be done now. The pods are nil if they could not be looked at.
func (m *Mover) Step(ctx context.Context, p *plane.Plane, keys keyring.Keys, pods *plane.Pods) (Step, error) {
	if isSettled(p, keys.Placement) && m.Jobs.of(p.Key(p.Name)) == nil {
		return Step{Placement: keys.Placement}, nil
	}
	slate, err := m.Keyring.Slate(ctx, p.Identity)
	if err != nil {
		return Step{}, err
	}
	verdict := plane.VerdictOf(move{Mover: m, Slate: slate, p: p, pods: pods}.advance(ctx))
	now := slate.Placement
	return Step{Placement: now, Verdict: verdict, Halt: now.Transfer.Stopping || now.Damaged || PendingRestore(p, now) != "" && !HasData(p, now)}, nil
}

// HasData says whether an empty place would be a loss.
func HasData(p *plane.Plane, now plane.Placement) bool {
	return p.Record.Served || len(now.Restored) > 0
}

func isSettled(p *plane.Plane, now plane.Placement) bool {
	return now.Store == p.DataStore && len(renamed(p, now)) == 0 && maps.Equal(now.Overrides, p.WantedPlacement("").Overrides) && PendingRestore(p, now) == "" &&
		now.Transfer == plane.Transfer{} && now.Failed == plane.Failure{} && !now.Damaged && len(now.Leftovers) == 0
}

// renamed lets a name be left out of the spec once it is in the placement.
func renamed(p *plane.Plane, now plane.Placement) (problems field.ErrorList) {
	for name, values := range map[string][2]string{"dataStoreSchema": {p.Spec.DataStoreSchema, now.Schema}, "dataStoreUsername": {p.Spec.DataStoreUsername, now.User}} {
		if values[0] != "" && values[0] != values[1] {
			problems = append(problems, field.Invalid(field.NewPath("spec", name), values[0], "cannot be changed from "+values[1]+", because the cluster's data would stay behind"))
		}
	}
	return problems
}

func (m move) advance(ctx context.Context) error {
	restore := PendingRestore(m.p, m.Placement)
	if transfer := m.Placement.Transfer; transfer.ID != "" && (transfer.To != m.p.DataStore || transfer.Restore != restore || len(renamed(m.p, m.Placement)) > 0) {
		if err := m.abandon(ctx, plane.Failure{}); err != nil {
			return err
		}
	}
	if m.Placement.Transfer.ID != "" {
		return m.transfer(ctx)
	}
	if err := m.replaceUnused(ctx); err != nil {
		return err
	}
	if err := m.followOverrides(ctx); err != nil {
		return err
	}
	uncleared := m.dropLeftovers(ctx) // it holds nothing else up
	if problems := renamed(m.p, m.Placement); len(problems) > 0 {
		return plane.InvalidSpec(problems)
	}
	if restore != "" {
		return m.beginRestore(ctx, restore)
	}
	m.Jobs.Stop(m.p.Key(m.p.Name))
	switch {
	case m.Placement.Damaged:
		return plane.Stall(v1alpha2.ReasonDataMissing, "A restore was given up after it had begun to replace the data. Set spec.restore again.")
	case m.Placement.Store != m.p.DataStore:
		return m.beginMigration(ctx)
	case m.Placement.Failed != plane.Failure{}:
		return m.edit(ctx, func(next *plane.Placement) { next.Failed = plane.Failure{} })
	}
	return uncleared
}

func (m move) edit(ctx context.Context, change func(*plane.Placement)) error {
	next := m.Placement
	next.Leftovers, next.Restored = slices.Clone(next.Leftovers), slices.Clone(next.Restored)
	change(&next)
	return m.Write(ctx, next)
}

// replaceUnused follows a corrected spec while there is nothing to take along.
func (m move) replaceUnused(ctx context.Context) error {
	if HasData(m.p, m.Placement) || m.Placement.Store == m.p.DataStore && len(renamed(m.p, m.Placement)) == 0 {
		return nil
	}
	tenant := m.tenant()
	if store, err := m.Stores.Ready(ctx, m.Placement.Store); err == nil {
		if holds, err := store.Holds(ctx, tenant); holds || err != nil {
			return err
		}
		if err := store.Drop(ctx, tenant); err != nil {
			return err
		}
	} else if empty, _ := m.Stores.HoldsNothing(ctx, m.Placement.Store); !empty {
		return err
	}
	return m.edit(ctx, func(next *plane.Placement) {
		next.Store, next.Schema, next.User = m.p.DataStore, cmp.Or(m.p.Spec.DataStoreSchema, next.Schema), cmp.Or(m.p.Spec.DataStoreUsername, next.User)
	})
}

func (m move) followOverrides(ctx context.Context) error {
	wanted := m.p.WantedPlacement("")
	if maps.Equal(wanted.Overrides, m.Placement.Overrides) {
		return nil
	}
	if HasData(m.p, m.Placement) && !maps.Equal(wanted.LastingOverrides(), m.Placement.LastingOverrides()) {
		return plane.InvalidSpec(field.ErrorList{field.Forbidden(field.NewPath("spec", "dataStoreOverrides"), "can be changed only for events, because other objects would stay behind")})
	}
	return m.edit(ctx, func(next *plane.Placement) {
		for _, store := range slices.Sorted(maps.Values(next.Overrides)) {
			next.Leftovers = append(next.Leftovers, plane.Leftover{Store: store, Incoming: OverrideClaim})
		}
		next.Overrides = wanted.Overrides
		next.Leftovers = slices.DeleteFunc(slices.Compact(next.Leftovers), func(left plane.Leftover) bool {
			return left.Incoming == OverrideClaim && slices.Contains(slices.Collect(maps.Values(next.Overrides)), left.Store)
		})
	})
}

// dropLeftovers keeps a former place until the pods serve from the new one, or are asleep on it.
func (m move) dropLeftovers(ctx context.Context) (trouble error) {
	hasArrived := sync.OnceValue(func() bool { return m.hasArrived(ctx) })
	for _, left := range m.Placement.Leftovers {
		// The pods do not stop for a new override, so those that look settled may still have the old one.
		if left.Incoming == OverrideClaim && (m.pods == nil || m.pods.OverrideStores != m.Placement.OverrideStores()) {
			continue
		}
		if wasInUse := left.Incoming == "" || left.Incoming == OverrideClaim; !wasInUse || hasArrived() {
			trouble = cmp.Or(trouble, m.drop(ctx, left))
		}
	}
	return trouble
}

func (m move) hasArrived(ctx context.Context) bool {
	if pods := m.pods; pods != nil && pods.Available > 0 && !pods.RollingOut && pods.Leaving == 0 {
		return true
	}
	if m.p.Replicas > 0 && HasData(m.p, m.Placement) {
		return false
	}
	source, err := m.source(ctx)
	return err == nil && source.isHeld(ctx)
}

func (m move) drop(ctx context.Context, left plane.Leftover) error {
	err := m.Stores.With(ctx, left.Store, func(store catalog.Store) error {
		former := site{store, m.tenant()}
		former.tenant.Incoming, former.tenant.Replacing = left.Incoming, true
		if left.Store == m.Placement.Store && left.Incoming != OverrideClaim {
			return nil
		}
		// A store that was down during a restore has not been fenced.
		if holds, err := store.Holds(ctx, former.tenant); err != nil {
			return err
		} else if holds && left.Incoming == "" {
			if err := former.fence(ctx); err != nil {
				return err
			}
		}
		return store.Drop(ctx, former.tenant)
	})
	if err != nil && !m.Stores.IsGivenUp(ctx, left.Store) {
		return plane.Retry(v1alpha2.ReasonWaitingForDataStore, "An old copy of the data cannot be erased from DataStore %s. If that store is lost, delete it. %v", left.Store, err)
	}
	return m.edit(ctx, func(next *plane.Placement) {
		next.Leftovers = slices.DeleteFunc(next.Leftovers, func(other plane.Leftover) bool { return other == left })
	})
}

func (m move) tenant() datastore.Tenant { return m.Keyring.Tenant(m.p.Identity, m.Keys) }
