package datastore

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

// ErrFull is the answer of a database that takes only deletions.
var ErrFull = errors.New("the database is full")

// A Backend is what a Ledger needs of a database. Each of its operations is safe to repeat.
type Backend interface {
	// Attempt runs operations under a deadline, and explains their failure.
	Attempt(ctx context.Context, operations func(context.Context) error) error
	Read(ctx context.Context, schema string) (Entry, error)
	List(ctx context.Context) ([]Entry, error)
	// Write returns the new version, or zero if the claim was no longer at the entry's.
	Write(ctx context.Context, entry Entry) (version int64, err error)
	// CheckNames refuses a schema or a user that this kind of database cannot give a tenant.
	CheckNames(tenant Tenant) error
	// IsLost says whether the place has gone from under its claim.
	IsLost(ctx context.Context, tenant Tenant) (bool, error)
	// InUse says whether the tenant's names, or any keys in its place, exist.
	InUse(ctx context.Context, tenant Tenant) (bool, error)
	// LoginOf is the name that the tenant logs in by.
	LoginOf(tenant Tenant) string
	// Revoke removes a login, and leaves its place.
	Revoke(ctx context.Context, login string) error
	// Grant makes the place and the login, and puts up or takes down the fence.
	Grant(ctx context.Context, login Login) error
	// IsRevisionShared is true if all tenants have one revision, and false if each has its own.
	IsRevisionShared() bool
	// OwnRevision is the tenant's revision. It is zero if that is shared, or if the tenant has never started.
	OwnRevision(ctx context.Context, login Login) (int64, error)
	// Pass succeeds once the revision that a fenced login sees is past the floor. It raises one that is the tenant's own, and keeps the data.
	Pass(ctx context.Context, login Login, floor int64) error
	// Erase removes the login, then the data, then the claim.
	Erase(ctx context.Context, schema, user, login string) error
}

// Owners tells a Ledger which control planes exist in this management cluster.
type Owners interface {
	// Gone returns those of the control planes that do not exist. Each is a Tenant.Name, by its UID.
	Gone(ctx context.Context, names map[types.UID]string) ([]types.UID, error)
	// Home is the DataStore object's UID, if other management clusters can reach its database, and otherwise empty.
	Home() types.UID
}

// A Ledger holds the rules on who may have a place, which are the same for every database. It implements Claims and Marks.
type Ledger struct {
	backend Backend
	owners  Owners
	// logins makes changes to logins take turns: in etcd, each one fails the others that are under way.
	logins     *semaphore.Weighted
	maxTenants atomic.Int32
	// schemas has the schema of each control plane, by its name, as HasTenant last listed them. It only says where to look first.
	schemas atomic.Pointer[map[string]string]
}

// NewLedger keeps claims in a database.
func NewLedger(backend Backend, owners Owners) *Ledger {
	return &Ledger{backend: backend, owners: owners, logins: semaphore.NewWeighted(1)}
}

// SetMaxTenants implements Claims.
func (l *Ledger) SetMaxTenants(most int32) { l.maxTenants.Store(most) }

// Claim implements Claims.
func (l *Ledger) Claim(ctx context.Context, place Place) error {
	return l.take(ctx, request{Place: place})
}

// Reclaim implements Claims.
func (l *Ledger) Reclaim(ctx context.Context, place Place) error {
	return l.take(ctx, request{Place: place, mustExist: true})
}

// FenceToRead implements Claims.
func (l *Ledger) FenceToRead(ctx context.Context, place Place) (Login, error) {
	login := Login{Tenant: place.Tenant, Fence: rand.Text()}
	return login, l.take(ctx, request{Place: place, fence: login.Fence, mustExist: true})
}

// FenceToErase implements Claims.
func (l *Ledger) FenceToErase(ctx context.Context, place Place) (Login, error) {
	login := Login{Tenant: place.Tenant, Fence: rand.Text()}
	return login, l.take(ctx, request{Place: place, fence: login.Fence, mayChangeKey: true, mayBeBehind: true})
}

// Refill implements Claims. A store that is being raised meanwhile may come back from a snapshot that lacks some of the keys, so that fails it.
func (l *Ledger) Refill(ctx context.Context, login Login, restore string, work func() error) error {
	var floor int64
	err := l.with(ctx, login.Schema, func(ctx context.Context, entry Entry, held claim) error {
		floor = held.Floor
		held.IsPartial = true
		held.EncryptedWith = ""
		_, err := l.write(ctx, entry, held)
		return err
	})
	if err != nil {
		return err
	}
	if err := work(); err != nil {
		return err
	}
	filled, err := l.backend.OwnRevision(ctx, login)
	if err != nil {
		return err
	}
	return l.with(ctx, login.Schema, func(ctx context.Context, entry Entry, held claim) error {
		if held.Floor != floor || !held.IsPartial {
			return plane.Retry(v1alpha2.ReasonWentBack, "The store was raised, or went back in time, during the copy.")
		}
		held.IsPartial = false
		held.Filled = filled
		held.Reached = max(held.Reached, filled)
		held.addRestored(restore)
		_, err := l.write(ctx, entry, held)
		return err
	})
}

// Holds implements Claims.
func (l *Ledger) Holds(ctx context.Context, tenant Tenant) (holds bool, err error) {
	err = l.with(ctx, tenant.Schema, func(_ context.Context, _ Entry, have claim) error {
		holds = have.Stage == granted && have.Purpose == ForData && !have.IsPartial && have.belongsTo(tenant)
		return nil
	})
	return holds, err
}

// HoldsWholeCopy implements Claims.
func (l *Ledger) HoldsWholeCopy(ctx context.Context, place Place) (holds bool, err error) {
	err = l.with(ctx, place.Schema, func(_ context.Context, _ Entry, have claim) error {
		isThatPlace := have.Stage == granted && have.Purpose == place.Purpose && have.belongsTo(place.Tenant)
		holds = isThatPlace && !have.IsPartial && have.Floor == 0
		return nil
	})
	return holds, err
}

// Restores implements Claims.
func (l *Ledger) Restores(ctx context.Context, tenant Tenant) (restores Restores, err error) {
	err = l.with(ctx, tenant.Schema, func(_ context.Context, _ Entry, have claim) error {
		if have.Holder == holderOf(tenant) && !have.Fenced {
			restores = strings.Fields(have.Restored)
		}
		return nil
	})
	return restores, err
}

// NoteRestored implements Claims.
func (l *Ledger) NoteRestored(ctx context.Context, tenant Tenant, digest string) error {
	return l.with(ctx, tenant.Schema, func(ctx context.Context, entry Entry, held claim) error {
		if held.Holder != holderOf(tenant) {
			return Missing(tenant)
		}
		held.addRestored(digest)
		_, err := l.write(ctx, entry, held)
		return err
	})
}

// claimsWhere lists the claims that match, by their schemas.
func (l *Ledger) claimsWhere(ctx context.Context, matches func(claim) bool) (map[string]claim, error) {
	found := map[string]claim{}
	return found, l.withEach(ctx, func(_ context.Context, entry Entry, held claim) error {
		if matches(held) {
			found[entry.Schema] = held
		}
		return nil
	})
}

func (l *Ledger) with(ctx context.Context, schema string, use func(context.Context, Entry, claim) error) error {
	return l.backend.Attempt(ctx, func(ctx context.Context) error {
		entry, err := l.backend.Read(ctx, schema)
		if err != nil {
			return fmt.Errorf("reading the claim on schema %s: %w", schema, err)
		}
		entry.Schema = schema
		have, err := entry.claim()
		if err != nil {
			return err
		}
		return use(ctx, entry, have)
	})
}

// withEach visits all claims, in one attempt.
func (l *Ledger) withEach(ctx context.Context, use func(context.Context, Entry, claim) error) error {
	return l.backend.Attempt(ctx, func(ctx context.Context) error {
		return l.each(ctx, func(entry Entry, held claim) error { return use(ctx, entry, held) })
	})
}

// each passes over the entries that it cannot read as claims: the marks, and what a later Hangar has written.
func (l *Ledger) each(ctx context.Context, visit func(Entry, claim) error) error {
	entries, err := l.backend.List(ctx)
	if err != nil {
		return fmt.Errorf("listing claims: %w", err)
	}
	for _, entry := range entries {
		if held, err := entry.claim(); err == nil {
			if err := visit(entry, held); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *Ledger) write(ctx context.Context, entry Entry, value claim) (_ Entry, err error) {
	value.Format = claimFormat
	entry.Text, err = json.Marshal(value)
	if err != nil {
		return entry, err
	}
	entry.Version, err = l.backend.Write(ctx, entry)
	if err != nil {
		return entry, fmt.Errorf("writing the claim on schema %s: %w", entry.Schema, err)
	}
	if entry.Version == 0 {
		return entry, fmt.Errorf("the claim on schema %s changed meanwhile", entry.Schema)
	}
	return entry, nil
}
