package backup

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// mostRestored bounds the URLs that are remembered, at about 30 bytes each.
const mostRestored = 1000

// asked changes with whatever makes a failed migration worth another try.
func (m move) asked() string { return kube.Digest([]byte(m.p.DataStore), []byte(m.p.Retry)) }

func (m move) beginMigration(ctx context.Context) error {
	if failed := m.Placement.Failed; failed.Asked == m.asked() {
		return plane.Stall(v1alpha2.ReasonMigrationFailed, "The migration to DataStore %s failed, and %s serves on. To try again, give the annotation %s a new value. The cause: %s",
			m.p.DataStore, m.Placement.Store, v1alpha2.RetryAnnotation, failed.Message)
	}
	if len(m.Placement.LastingOverrides()) > 0 && HasData(m.p, m.Placement) {
		return plane.Stall(v1alpha2.ReasonInvalidSpec, "spec.dataStoreName cannot be changed while spec.dataStoreOverrides keeps more than events elsewhere.")
	}
	target, err := m.target(ctx)
	if err != nil {
		return err
	}
	source, err := m.source(ctx)
	if err != nil {
		return err
	}
	// A source whose last transfer was cut short is still fenced, and one that is empty must not pass for the data.
	source.tenant.HasData = HasData(m.p, m.Placement)
	if err := source.prove(ctx); err != nil {
		return err
	}
	revision, err := source.store.Revision(ctx, source.tenant)
	if err != nil {
		return err
	}
	return m.begin(ctx, target, plane.Transfer{}, max(revision, 1), 0)
}

func (m move) target(ctx context.Context) (catalog.Store, error) {
	target, err := m.Stores.For(ctx, m.p.Identity, m.p.DataStore, false)
	if err == nil {
		_, err = m.Stores.Overrides(ctx, m.p.Identity, target, m.Placement)
	}
	return target, err
}

func (m move) source(ctx context.Context) (site, error) {
	store, err := m.Stores.Ready(ctx, m.Placement.Store)
	tenant := m.tenant()
	tenant.HasData = true
	return site{store, tenant}, err
}

// incoming is the place that the transfer fills.
func (m move) incoming(ctx context.Context) (target site, err error) {
	target.tenant = m.tenant()
	if target.tenant.Replacing = m.Placement.Transfer.To == m.Placement.Store; !target.tenant.Replacing {
		target.tenant.Incoming = m.Placement.Transfer.ID
	}
	target.store, err = m.target(ctx)
	return target, err
}

// begin records a transfer whose target must pass that revision, and should pass it by the margin.
func (m move) begin(ctx context.Context, target catalog.Store, transfer plane.Transfer, revision, margin int64) error {
	// A full store takes no fence, so the pods would be stopped for nothing.
	for _, name := range slices.Compact([]string{m.Placement.Store, target.Name}) {
		if space := m.Stores.WithSpace(ctx, name, plane.Verdict{}); space.State == plane.Stalled && (name == target.Name || transfer.Restore == "") {
			return space
		}
	}
	// The source has just answered, or the backup has been verified, so an older copy in the target can go.
	for _, left := range m.Placement.Leftovers {
		if left.Store == target.Name {
			if err := m.drop(ctx, left); err != nil {
				return err
			}
		}
	}
	ceiling, err := target.Ceiling(ctx)
	switch {
	case err != nil:
		return err
	case revision <= ceiling:
		transfer.Floor = min(revision+margin, ceiling)
	case m.p.AcceptLowerRevision != target.Name:
		return plane.Stall(v1alpha2.ReasonRevisionTooLow, "The revision of DataStore %s is too far behind this cluster's to be raised, so watchers would go stale in silence. "+
			"To go on, set the annotation %s to %[1]s, and afterwards restart every kubelet and pod of the cluster.", target.Name, v1alpha2.AcceptLowerRevisionAnnotation)
	}
	transfer.ID, transfer.To = rand.Text(), target.Name
	if err := m.edit(ctx, func(next *plane.Placement) { next.Transfer, next.Failed = transfer, plane.Failure{} }); err != nil {
		return err
	}
	return m.transfer(ctx)
}

// transfer runs the job, stops the pods when it asks, and records how it ends.
func (m move) transfer(ctx context.Context) error {
	transfer := m.Placement.Transfer
	job, err := m.job(ctx)
	if err != nil {
		return err
	}
	_, hasEnded, err := job.Outcome()
	switch {
	case hasEnded && err == nil:
		return m.finish(ctx)
	case hasEnded && transfer.Restore == "" && ctx.Err() == nil:
		if err := m.abandon(ctx, plane.Failure{Asked: m.asked(), Message: plane.Shorten(err.Error(), 1000)}); err != nil {
			return err
		}
		return m.beginMigration(ctx) // which says why it does not
	case job.wantsStop.Load() && !transfer.Stopping:
		if err := m.edit(ctx, func(next *plane.Placement) { next.Transfer.Stopping = true }); err != nil {
			return err
		}
	}
	isStopped := m.pods != nil && m.pods.Wanted+m.pods.Total+m.pods.Leaving == 0 && m.Placement.Transfer.Stopping
	if isStopped && transfer.To == m.Placement.Store && !m.Placement.Damaged {
		if err := m.edit(ctx, func(next *plane.Placement) { next.Damaged = true }); err != nil {
			return err
		}
	}
	if isStopped {
		job.proceed()
	}
	return cmp.Or(err, error(m.progress(job, isStopped)))
}

func (m move) progress(job *Job, isStopped bool) plane.Verdict {
	reason, what := v1alpha2.ReasonMigrating, fmt.Sprintf("The data is on its way from DataStore %s to %s.", m.Placement.Store, m.p.DataStore)
	if m.Placement.Transfer.Restore != "" {
		reason, what = v1alpha2.ReasonRestoring, "The backup is being restored into DataStore "+m.p.DataStore+"."
	}
	floor := m.Placement.Transfer.Floor
	isRaisingRevision := floor > 0 && job.Keys.Load() == 0
	switch {
	case isStopped && isRaisingRevision:
		return plane.Retry(reason, "%s The API is down. The store's revision is being raised to %d, which takes etcd one write for each.", what, floor)
	case isStopped:
		return plane.Retry(reason, "%s The API is down. Keys copied: %d.", what, job.Keys.Load())
	case m.Placement.Transfer.Stopping:
		return plane.Retry(reason, "%s Waiting for the pods to stop.", what)
	default:
		return plane.Retry(reason, "%s The target is being prepared, or other transfers come first.", what)
	}
}

func (m move) job(ctx context.Context) (*Job, error) {
	transfer, key := m.Placement.Transfer, m.p.Key(m.p.Name)
	// The job outlives the pass, so it gets copies.
	slate, p := *m.Slate, *m.p
	m.Slate, m.p = &slate, &p
	if transfer.Restore == "" {
		return m.Jobs.Run(key, transfer.ID, false, func(ctx context.Context, job *Job) (Result, error) {
			source, sourceErr := m.source(ctx)
			target, err := m.incoming(ctx)
			if err = cmp.Or(sourceErr, err); err != nil {
				return Result{}, err
			}
			return Result{}, migrate(ctx, job, source, target, transfer.Floor)
		}), nil
	}
	from, err := m.locate(ctx, m.p)
	if err != nil {
		return nil, err
	}
	return m.Jobs.Run(key, transfer.ID+from.Digest+m.p.Retry, true, func(ctx context.Context, job *Job) (Result, error) {
		target, err := m.incoming(ctx)
		if err != nil {
			return Result{}, plane.Retry(plane.VerdictOf(err).Reason, "%v", err)
		}
		return Result{}, restore(ctx, job, from, target, transfer)
	}), nil
}

// finish is the switch. Before this write a failure brings the source back, and after it nothing does.
func (m move) finish(ctx context.Context) error {
	err := m.edit(ctx, func(next *plane.Placement) {
		if next.Transfer.To != next.Store {
			next.Leftovers = append(next.Leftovers, plane.Leftover{Store: next.Store})
		}
		if next.Transfer.Restore != "" {
			next.Restored = append(next.Restored[max(0, len(next.Restored)-mostRestored):], next.Transfer.Restore)
		}
		next.Store, next.Transfer, next.Damaged = next.Transfer.To, plane.Transfer{}, false
	})
	if err == nil {
		m.Jobs.Stop(m.p.Key(m.p.Name))
	}
	return err
}

func (m move) abandon(ctx context.Context, why plane.Failure) error {
	m.Jobs.Stop(m.p.Key(m.p.Name))
	return m.edit(ctx, func(next *plane.Placement) {
		if next.Transfer.To != next.Store {
			next.Leftovers = append(next.Leftovers, plane.Leftover{Store: next.Transfer.To, Incoming: next.Transfer.ID})
		}
		next.Transfer, next.Failed = plane.Transfer{}, why
	})
}
