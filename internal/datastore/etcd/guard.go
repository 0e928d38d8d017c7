package etcd

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/hangar-capi/hangar/internal/quota"
)

// A guard holds each tenant to its quota. It runs beside the DataStore's passes, since a tenant can fill a store between two of those.

const (
	// reaction is how soon a round follows much writing, and roundEvery is the longest pause between two.
	reaction   = 100 * time.Millisecond
	roundEvery = 5 * time.Second
	// figuresPerRound bounds the writes that only update a figure, so that they delay no limit.
	figuresPerRound = 10
)

// GuardSettings are what a guard needs from the DataStore's controller.
type GuardSettings struct {
	// TenantQuota is that of the DataStore, or zero.
	TenantQuota int64
	Now         func() time.Time
	// Announce is given the name of each tenant whose standing has changed. It must not block.
	Announce func(tenant string)
}

// A Report is what a guard has found in its last round.
type Report struct {
	// Limited are the names of the tenants that are over their quota, in order.
	Limited []string
	// IsPressed is true if a tenant needs its history compacted.
	IsPressed bool
}

type guard struct {
	settings atomic.Pointer[GuardSettings]
	// report is nil until the tenants have been counted.
	report atomic.Pointer[Report]

	mutex sync.Mutex
	// stop is nil while the guard does not run.
	stop context.CancelFunc
}

// Guard starts the store's guard, or gives the running one these settings. It runs until StopGuard or Close.
// The report is nil until the tenants have been counted.
func (s *Store) Guard(ctx context.Context, settings GuardSettings) *Report {
	g := &s.guard
	g.settings.Store(&settings)
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if g.stop == nil {
		ctx, g.stop = context.WithCancel(log.IntoContext(s.client.Ctx(), log.FromContext(ctx)))
		go wait.UntilWithContext(ctx, func(ctx context.Context) {
			if err := s.keepGuard(ctx); ctx.Err() == nil {
				log.FromContext(ctx).Error(err, "Counting the tenants' bytes starts again")
			}
		}, time.Second)
	}
	return g.report.Load()
}

// StopGuard leaves the tenants to another manager.
func (s *Store) StopGuard() {
	g := &s.guard
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if g.stop != nil {
		g.stop()
		g.stop = nil
		g.report.Store(nil)
	}
}

// Capacity is what the tenants' quotas are parts of. It is zero if only the DataStore's tenantQuota bounds them.
func (s Space) Capacity(tenantQuota int64) int64 {
	if s.Quota > 0 || tenantQuota > 0 {
		return s.Quota
	}
	return quota.AssumedCapacity(s.Size, s.Alarm)
}

// keepGuard counts and judges until the count is lost.
func (s *Store) keepGuard(ctx context.Context) error {
	// A connection of its own, so that no request queues behind the store's writes.
	client, err := Dial(s.network, s.endpoints, s.access.Credential)
	if err != nil {
		return err
	}
	defer func() { _ = client.Close() }() // every call has returned
	counted, err := s.scan(ctx)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.keepFollowing(ctx, client, counted) })
	group.Go(func() error {
		j := &judge{Store: s, counted: counted, standings: map[*account]quota.Standing{}}
		wait.UntilWithContext(ctx, j.roundIfDue, reaction)
		return nil
	})
	return group.Wait()
}

// A judge gives each account of one meter its standing.
type judge struct {
	*Store
	counted *meter
	// standings are those of the last round. The store has them too, but for a LeastTotal that has fallen.
	standings map[*account]quota.Standing
	// periodAt is when the meter's open period began.
	periodAt time.Time
	// hasWorkLeft is true if the last round has put off some figures.
	hasWorkLeft bool
}

func (j *judge) roundIfDue(ctx context.Context) {
	isPeriodOver := time.Since(j.periodAt) > roundEvery
	if !isPeriodOver && !j.hasWorkLeft && !j.counted.hasNews() {
		return
	}
	var err error
	if isPeriodOver {
		j.periodAt = time.Now()
		j.counted.closePeriod()
		err = j.forgetCompacted(ctx, j.counted)
	}
	j.hasWorkLeft = false
	if err = errors.Join(err, j.round(ctx)); err != nil && ctx.Err() == nil {
		log.FromContext(ctx).Error(err, "Cannot hold every tenant to its quota")
	}
}

// A change is a standing that has yet to be written.
type change struct {
	owner    *account
	name     string
	from, to quota.Standing
}

func (j *judge) round(ctx context.Context) error {
	space, err := j.Space(ctx)
	if err != nil {
		return err
	}
	settings, accounts := j.guard.settings.Load(), j.counted.read()
	if err := j.loadStandings(ctx, accounts); err != nil {
		return err
	}
	var sum int64
	for _, one := range accounts {
		sum += one.usage.Total()
	}
	store := quota.Store{Capacity: space.Capacity(settings.TenantQuota), InUse: max(space.InUse, sum), Tenants: len(accounts), TenantQuota: settings.TenantQuota}

	var limits, figures []change
	var report Report
	for owner, one := range accounts {
		if one.isBeingFilled { // the transfer has checked that its data fits, and what that replaces is no growth
			one.usage = quota.Usage{}
		}
		from, allowed := j.standings[owner], store.QuotaFor(one.usage.Total())
		to := from.Next(one.usage, allowed, settings.Now())
		switch {
		case to.Limit != from.Limit:
			limits = append(limits, change{owner, one.name, from, to})
		case !to.LooksLike(from):
			figures = append(figures, change{owner, one.name, from, to})
		default:
			j.standings[owner] = to
		}
		if to.Limit != quota.None {
			report.Limited = append(report.Limited, one.name)
		}
		report.IsPressed = report.IsPressed || one.usage.Presses(allowed)
	}
	for _, one := range slices.Concat(limits, figures[:min(len(figures), figuresPerRound)]) {
		err = errors.Join(err, j.apply(ctx, one))
	}
	j.hasWorkLeft = err == nil && !space.Alarm && len(figures) > figuresPerRound
	slices.Sort(report.Limited)
	j.guard.report.Store(&report)
	return err
}

// loadStandings reads those of the accounts that are new to the judge, and forgets those that have gone.
func (j *judge) loadStandings(ctx context.Context, accounts map[*account]account) error {
	for owner := range j.standings {
		if _, exists := accounts[owner]; !exists {
			delete(j.standings, owner)
		}
	}
	for owner := range accounts {
		if _, isKnown := j.standings[owner]; isKnown {
			continue
		}
		stored, err := j.readStanding(ctx, owner.schema)
		if err == nil && stored.Limit != quota.None { // a manager may have died between the standing and the rights
			err = j.setRights(ctx, owner.schema, stored.Limit)
		}
		if err != nil {
			return err
		}
		j.standings[owner] = stored
	}
	return nil
}

// apply writes a standing, and gives the tenant's role the rights that go with it.
// The order leaves no role short of rights without a standing that says so.
func (j *judge) apply(ctx context.Context, c change) error {
	schema, hasNewLimit := c.owner.schema, c.to.Limit != c.from.Limit
	if hasNewLimit && c.to.Limit == quota.None {
		if err := j.setRights(ctx, schema, quota.None); err != nil {
			return err
		}
	}
	isWritten, err := j.writeStanding(ctx, schema, c.to)
	if err != nil {
		return err
	}
	if !isWritten { // a full store takes only deletions, so the tenant may as well make them
		return j.reopen(ctx, c)
	}
	if hasNewLimit && c.to.Limit != quota.None {
		if err := j.setRights(ctx, schema, c.to.Limit); err != nil {
			return err
		}
	}
	if hasNewLimit {
		log.FromContext(ctx).Info("A tenant's limit has changed", "tenant", c.name, "formerLimit", c.from.Limit, "limit", c.to.Limit, "used", c.to.Used, "quota", c.to.Quota)
	}
	j.standings[c.owner] = c.to
	j.guard.settings.Load().Announce(c.name)
	return nil
}

// reopen gives a tenant its right to write without a standing that says so. Each round asks for the change again, until that is written.
func (j *judge) reopen(ctx context.Context, c change) error {
	if !c.from.Limit.RefusesWrites() || c.to.Limit != quota.NoNewObjects {
		return nil
	}
	return j.setRights(ctx, c.owner.schema, c.to.Limit)
}
