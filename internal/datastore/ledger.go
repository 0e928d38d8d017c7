package datastore

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/hangar-capi/hangar/internal/plane"
)

const (
	claimFormat = 1
	// mostRestored bounds a claim, which is read in every pass.
	mostRestored = 8
)

// ErrFull is the answer of a database that takes only deletions.
var ErrFull = errors.New("the database is full")

// A claim is written before the login is made and deleted after the data is, so that a crash leaks neither.
type claim struct {
	Format int `json:"format"`
	// Holder is the hash of the tenant's key.
	Holder string     `json:"holder"`
	Owner  types.UID  `json:"owner"`
	Name   string     `json:"name"`
	User   string     `json:"user"`
	Stage  claimStage `json:"stage"`
	// Fenced is set before the login is taken away, and cleared after it is back.
	Fenced   bool   `json:"fenced,omitempty"`
	Incoming string `json:"incoming,omitempty"`
	// Restored are the latest of the tenant's, joined by spaces.
	Restored string `json:"restored,omitempty"`
	// Heir is set once the owner has been deleted without its Cluster.
	Heir Heir `json:"heir,omitzero"`
}

type claimStage string

const (
	reserved claimStage = "Reserved"
	granted  claimStage = "Granted"
	erasing  claimStage = "Erasing"
)

func claimOf(tenant Tenant) claim {
	holder := sha256.Sum256(tenant.Key)
	return claim{
		Format: claimFormat, Holder: hex.EncodeToString(holder[:]), Owner: tenant.Owner, Name: tenant.Name, User: tenant.User,
		Stage: granted, Fenced: tenant.Fence != "", Incoming: tenant.Incoming,
	}
}

// An Entry is a claim as a database keeps it. Its version is zero if there is none.
type Entry struct {
	Schema  string
	Text    []byte
	Version int64
}

func (e Entry) claim() (held claim, err error) {
	if e.Version == 0 {
		return held, nil
	}
	if err = json.Unmarshal(e.Text, &held); err == nil && held.Format != claimFormat {
		err = fmt.Errorf("it has format %d, and this Hangar reads format %d", held.Format, claimFormat)
	}
	if err != nil {
		return claim{}, plane.Stall(plane.ReasonStorageTaken, "The claim on the schema %s cannot be read: %v.", e.Schema, err)
	}
	return held, nil
}

// A Backend is what a Ledger needs of a database. Each of its operations is safe to repeat.
type Backend interface {
	// Attempt runs operations under a deadline, and explains their failure.
	Attempt(ctx context.Context, operations func(context.Context) error) error
	Read(ctx context.Context, schema string) (Entry, error)
	List(ctx context.Context) ([]Entry, error)
	// Write returns the new version, or zero if the claim was no longer at the entry's.
	Write(ctx context.Context, entry Entry) (version int64, err error)
	// InUse says whether the tenant's names, or any keys in its place, exist.
	InUse(ctx context.Context, tenant Tenant) (bool, error)
	// Grant makes the place and the login, and puts up or takes down the fence.
	Grant(ctx context.Context, tenant Tenant) error
	// Erase removes the login, then the data, then the claim.
	Erase(ctx context.Context, schema, user string) error
}

// A Ledger holds the rules on who may have a place, which are the same for every database. It implements Claims.
type Ledger struct {
	backend Backend
	// logins makes changes to logins take turns: in etcd, each one fails the others that are under way.
	logins sync.Mutex
}

// NewLedger keeps claims in a database.
func NewLedger(backend Backend) *Ledger { return &Ledger{backend: backend} }

// Take gives the tenant its place and its login, or finds them again.
func (l *Ledger) Take(ctx context.Context, tenant Tenant) error {
	want := claimOf(tenant)
	return l.with(ctx, tenant.Schema, func(ctx context.Context, entry Entry, have claim) (err error) {
		want.Restored = mergeRestored(have.Restored, tenant.Restored)
		if err := mayTake(tenant, have, want); err != nil || have == want && !want.Fenced {
			return err
		}
		if err := refuseCopy(ctx, tenant, have); err != nil {
			return err
		}
		if have.Stage != granted || have.Fenced || want.Fenced {
			l.logins.Lock()
			defer l.logins.Unlock()
			if entry, err = l.prepare(ctx, tenant, entry, have); err != nil {
				return err
			}
			if err := l.backend.Grant(ctx, tenant); err != nil {
				return err
			}
		}
		_, err = l.write(ctx, entry, want)
		return err
	})
}

func mayTake(tenant Tenant, have, want claim) error {
	exists, isHolder := have != claim{}, have.Holder == want.Holder || tenant.Replacing && have.Owner == want.Owner
	switch {
	case exists && (!isHolder || have.User != want.User):
		return plane.Stall(plane.ReasonStorageTaken, "The schema %s belongs to another control plane.", tenant.Schema)
	case exists && tenant.Incoming != "" && have.Incoming != tenant.Incoming:
		return plane.Stall(plane.ReasonStorageTaken, "The target holds this cluster's schema %s already. Two DataStores may name one database.", tenant.Schema)
	case tenant.HasData && have.Stage != granted:
		return Missing(tenant)
	case have.Stage == erasing:
		return plane.Stall(plane.ReasonStorageTaken, "The schema %s is being erased, because its control plane was deleted.", tenant.Schema)
	}
	return nil
}

// refuseCopy keeps two control planes with the same keys from sharing data, which the deletion of either would erase.
func refuseCopy(ctx context.Context, tenant Tenant, have claim) error {
	if have.Owner == "" || have.Owner == tenant.Owner || tenant.IsAlive == nil {
		return nil
	}
	isAlive, err := tenant.IsAlive(ctx, have.Name, have.Owner)
	if isAlive {
		return plane.Stall(plane.ReasonStorageTaken, "The control plane %s has the same keys, and serves this data. To clone a cluster, restore a backup of it.", have.Name)
	}
	return err
}

func mergeRestored(have string, digests []string) string {
	all := strings.Fields(have)
	for _, digest := range digests[max(0, len(digests)-1):] {
		if !slices.Contains(all, digest) {
			all = append(all, digest)
		}
	}
	return strings.Join(all[max(0, len(all)-mostRestored):], " ")
}

// Missing is the verdict on a tenant whose data has gone.
func Missing(tenant Tenant) plane.Verdict {
	return plane.Stall(plane.ReasonDataMissing,
		"The store does not hold this cluster's data (schema %s). Hangar does not start it empty. Restore the store, or set spec.restore.", tenant.Schema)
}

// prepare writes down what Grant is about to do. A schema is not reserved if someone who made no claim uses its names or its keys.
func (l *Ledger) prepare(ctx context.Context, tenant Tenant, entry Entry, have claim) (Entry, error) {
	if entry.Version != 0 {
		if tenant.Fence == "" || have.Fenced {
			return entry, nil
		}
		have.Fenced = true
		return l.write(ctx, entry, have)
	}
	inUse, err := l.backend.InUse(ctx, tenant)
	if err == nil && !strings.HasPrefix(tenant.User, plane.GeneratedPrefix) {
		err = l.each(ctx, func(_ Entry, other claim) error {
			inUse = inUse || strings.EqualFold(other.User, tenant.User)
			return nil
		})
	}
	if err != nil {
		return entry, fmt.Errorf("checking that schema %s is free: %w", tenant.Schema, err)
	}
	if inUse {
		return entry, plane.Stall(plane.ReasonStorageTaken, "The user %s or the schema %s is taken, in this store or in one with the same CA.", tenant.User, tenant.Schema)
	}
	reservation := claimOf(tenant)
	reservation.Stage = reserved
	return l.write(ctx, entry, reservation)
}

// Holds implements Claims.
func (l *Ledger) Holds(ctx context.Context, tenant Tenant) (holds bool, err error) {
	err = l.with(ctx, tenant.Schema, func(_ context.Context, _ Entry, have claim) error {
		holds = have.Stage == granted && have.Incoming == "" && (have.Holder == claimOf(tenant).Holder || have.Owner == tenant.Owner)
		return nil
	})
	return holds, err
}

// HasRestored implements Claims.
func (l *Ledger) HasRestored(ctx context.Context, tenant Tenant, digest string) (has bool, err error) {
	err = l.with(ctx, tenant.Schema, func(_ context.Context, _ Entry, have claim) error {
		has = have.Holder == claimOf(tenant).Holder && !have.Fenced && slices.Contains(strings.Fields(have.Restored), digest)
		return nil
	})
	return has, err
}

// Login is the user that the tenant's own claim here has, if it has one.
func (l *Ledger) Login(ctx context.Context, tenant Tenant) (user string, err error) {
	err = l.with(ctx, tenant.Schema, func(_ context.Context, _ Entry, have claim) error {
		if have.Holder == claimOf(tenant).Holder || have.Owner == tenant.Owner {
			user = have.User
		}
		return nil
	})
	return user, err
}

// Drop implements Claims.
func (l *Ledger) Drop(ctx context.Context, tenant Tenant) error {
	return l.with(ctx, tenant.Schema, func(ctx context.Context, entry Entry, have claim) error {
		// A place that has held the tenant's data goes only if a transfer has fenced it off.
		isLive := have.Stage == granted && have.Incoming == "" && !have.Fenced
		if have.Holder != claimOf(tenant).Holder || have.Incoming != tenant.Incoming || isLive {
			return nil
		}
		return l.erase(ctx, entry, have)
	})
}

// Release implements Claims.
func (l *Ledger) Release(ctx context.Context, owner types.UID) error {
	return l.backend.Attempt(ctx, func(ctx context.Context) error {
		return l.each(ctx, func(entry Entry, held claim) error {
			if held.Owner != owner {
				return nil
			}
			return l.erase(ctx, entry, held)
		})
	})
}

// Leave implements Claims.
func (l *Ledger) Leave(ctx context.Context, owner types.UID, heir Heir) error {
	return l.backend.Attempt(ctx, func(ctx context.Context) error {
		return l.each(ctx, func(entry Entry, held claim) (err error) {
			if held.Owner == owner && held.Heir != heir {
				held.Heir = heir
				_, err = l.write(ctx, entry, held)
			}
			return err
		})
	})
}

// Left implements Claims.
func (l *Ledger) Left(ctx context.Context) (map[types.UID]Heir, error) {
	left := map[types.UID]Heir{}
	return left, l.backend.Attempt(ctx, func(ctx context.Context) error {
		return l.each(ctx, func(_ Entry, held claim) error {
			if held.Heir.Cluster != "" {
				left[held.Owner] = held.Heir
			}
			return nil
		})
	})
}

// Tenants implements Claims.
func (l *Ledger) Tenants(ctx context.Context) (map[string]string, error) {
	tenants := map[string]string{}
	return tenants, l.backend.Attempt(ctx, func(ctx context.Context) error {
		return l.each(ctx, func(entry Entry, held claim) error {
			tenants[entry.Schema] = held.Name
			return nil
		})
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

// each passes over the claims that it cannot read, which this Hangar did not write.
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

func (l *Ledger) erase(ctx context.Context, entry Entry, held claim) error {
	l.logins.Lock()
	defer l.logins.Unlock()
	held.Stage = erasing
	if _, err := l.write(ctx, entry, held); err != nil && !errors.Is(err, ErrFull) {
		return err
	}
	if err := l.backend.Erase(ctx, entry.Schema, held.User); err != nil {
		return fmt.Errorf("erasing schema %s: %w", entry.Schema, err)
	}
	return nil
}

func (l *Ledger) write(ctx context.Context, entry Entry, value claim) (_ Entry, err error) {
	if entry.Text, err = json.Marshal(value); err != nil {
		return entry, err
	}
	if entry.Version, err = l.backend.Write(ctx, entry); err != nil {
		return entry, fmt.Errorf("writing the claim on schema %s: %w", entry.Schema, err)
	}
	if entry.Version == 0 {
		return entry, fmt.Errorf("the claim on schema %s changed meanwhile", entry.Schema)
	}
	return entry, nil
}
