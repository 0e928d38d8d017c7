package backup

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/archive"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/plane"
)

const (
	// writers share the wait for the store's disk.
	writers = 16
	// stopTimeout gives up on pods that do not go, such as those of a dead node.
	stopTimeout = 10 * time.Minute
)

// A tally sums up records in any order, since stores sort differently. It leaves out those that may expire meanwhile.
type tally struct {
	count int64
	sum   [sha256.Size]byte
}

func (t *tally) add(record datastore.Record) error {
	if record.TTL == 0 {
		value := sha256.Sum256(record.Value)
		both := sha256.Sum256(append(value[:], record.Key...))
		subtle.XORBytes(t.sum[:], t.sum[:], both[:])
		t.count++
	}
	return nil
}

// A site is a tenant's place in one store.
type site struct {
	store  catalog.Store
	tenant datastore.Tenant
}

// claim queues for as long as it takes: a migration that fails is given up, perhaps with the pods already stopped.
func (s site) claim(ctx context.Context) (datastore.Connection, error) {
	for {
		connection, err := s.store.Claim(ctx, s.tenant, nil, time.Now())
		if plane.VerdictOf(err).Reason != v1alpha2.ReasonDataStoreBusy {
			return connection, err
		}
	}
}

// prove claims the place, and shows that its login works.
func (s site) prove(ctx context.Context) error {
	connection, err := s.claim(ctx)
	if err != nil {
		return err
	}
	return s.store.Prove(ctx, s.tenant, connection)
}

// isHeld is false if that is not known.
func (s site) isHeld(ctx context.Context) bool {
	holds, _ := s.store.Holds(ctx, s.tenant)
	return holds
}

// fence locks out the tenant's pods, and whatever an earlier try has left running.
func (s *site) fence(ctx context.Context) error {
	s.tenant.Fence = rand.Text()
	_, err := s.claim(ctx)
	return err
}

// clear fences the place, and opens it empty.
func (s *site) clear(ctx context.Context, floor int64) (*datastore.Keyspace, error) {
	if err := s.fence(ctx); err != nil {
		return nil, err
	}
	if err := s.store.Empty(ctx, s.tenant, floor); err != nil {
		return nil, err
	}
	return s.store.Open(ctx, s.tenant)
}

// awaitStop has the control plane's pods stopped, and returns once they have gone.
func (j *Job) awaitStop(ctx context.Context) error {
	j.wantsStop.Store(true)
	j.wake()
	select {
	case <-j.stopped:
		return nil
	case <-time.After(stopTimeout):
		return plane.Retry(v1alpha2.ReasonTimedOut, "The control plane's pods do not stop.")
	case <-ctx.Done():
		return ctx.Err()
	}
}

// pour writes each record, and then reads all back.
func pour(ctx context.Context, job *Job, into *datastore.Keyspace, records archive.Source) error {
	var written, found tally
	group, writing := errgroup.WithContext(ctx)
	// When writes overlap, kine may fill the gap in its ids that one of them is about to take, and on MySQL that write then fails.
	if group.SetLimit(writers); into.IsKine {
		group.SetLimit(1)
	}
	err := records(func(record datastore.Record) error {
		group.Go(func() error {
			job.Keys.Add(1)
			return into.Put(writing, record)
		})
		return cmp.Or(written.add(record), writing.Err())
	})
	if err = cmp.Or(group.Wait(), err); err != nil {
		return err
	}
	revision, _, err := into.Snapshot(ctx)
	if err == nil {
		err = into.Scan(ctx, revision, found.add)
	}
	if err == nil && found != written {
		return fmt.Errorf("%d keys were written, and the %d that were read back differ from them", written.count, found.count)
	}
	return err
}

// migrate is the work of a migration. All that can be done while the source serves comes first.
func migrate(ctx context.Context, job *Job, source, target site, floor int64) error {
	if err := target.prove(ctx); err != nil {
		return err
	}
	if err := target.fence(ctx); err != nil {
		return err
	}
	if err := target.store.Empty(ctx, target.tenant, floor); err != nil {
		return err
	}
	if err := job.awaitStop(ctx); err != nil {
		return err
	}
	if err := source.fence(ctx); err != nil {
		return err
	}
	from, err := source.store.Open(ctx, source.tenant)
	if err != nil {
		return err
	}
	defer from.Close()
	revision, total, err := from.Snapshot(ctx)
	if err != nil {
		return err
	}
	if job.Total.Store(total); floor != 0 {
		floor = revision
	}
	into, err := target.clear(ctx, floor)
	if err != nil {
		return err
	}
	defer into.Close()
	err = pour(ctx, job, into, func(visit func(datastore.Record) error) error { return from.Scan(ctx, revision, visit) })
	if err == nil && job.Keys.Load() != total {
		return fmt.Errorf("the source counted %d keys, and gave %d", total, job.Keys.Load())
	}
	return err
}

// restore is the work of a restore.
func restore(ctx context.Context, job *Job, from Place, target site, transfer plane.Transfer) error {
	if target.tenant.Incoming != "" {
		if err := target.prove(ctx); err != nil {
			return err
		}
	}
	if err := job.awaitStop(ctx); err != nil {
		return err
	}
	// Time has passed since it was verified.
	if err := from.exists(ctx); err != nil {
		return err
	}
	into, err := target.clear(ctx, transfer.Floor)
	if err != nil {
		return err
	}
	defer into.Close()
	return pour(ctx, job, into, func(visit func(datastore.Record) error) error {
		summary, err := from.read(ctx, visit)
		if err == nil && summary.Checksum != transfer.Checksum {
			return plane.Stall(v1alpha2.ReasonBackupRefused, "The backup %s has changed since it was verified.", from.url)
		}
		return err
	})
}
