package datastore

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/quota"
)

const (
	// claimFormat is the one that is written. Format 1 lacks Home and the fields after it, and is read as it is.
	claimFormat = 2
	// mostRestored bounds a claim, which is read in every pass.
	mostRestored = 8
)

// A claim is a store's note of who holds a place.
// It is written before the login is made and deleted after the data is, so that a crash leaks neither.
type claim struct {
	Format int `json:"format"`
	// Holder is the hash of the tenant's key.
	Holder string     `json:"holder"`
	Owner  types.UID  `json:"owner"`
	Name   string     `json:"name"`
	User   string     `json:"user"`
	Stage  claimStage `json:"stage"`
	// Fenced is set before the login is taken away, and cleared after it is back.
	Fenced bool `json:"fenced,omitempty"`
	// Purpose is that of the Place.
	Purpose string `json:"incoming,omitempty"`
	// Restored are digests of the last backups that the data has come from, joined by spaces. They go back in time with the data.
	Restored string `json:"restored,omitempty"`
	// KeptFor is set once the owner has been deleted without its Cluster.
	KeptFor KeptFor `json:"heir,omitzero"`
	// Home is the DataStore through which the owner holds the place. It is empty once the owner has left that management cluster.
	Home types.UID `json:"home,omitempty"`
	// IsInherited is true while the data is a former owner's, and the present one has yet to serve it. Its deletion then erases nothing.
	IsInherited bool `json:"inherited,omitempty"`
	// Floor is set when the store has gone back in time. It is the revision to be passed before the tenant's pods may log in again.
	Floor int64 `json:"floor,omitempty"`
	// Reached is the highest revision that a place with one of its own was seen at, and Filled the one at which the last copy into it ended.
	Reached int64 `json:"reached,omitempty"`
	Filled  int64 `json:"filled,omitempty"`
	// IsPartial is true while the keys are being replaced, so that a snapshot from that time does not pass for the data.
	IsPartial bool `json:"partial,omitempty"`
	// Login is the name that the pods log in by. FormerLogin still works too, until the pods that have it have been replaced.
	Login       string `json:"login,omitempty"`
	FormerLogin string `json:"formerLogin,omitempty"`
	// EncryptedWith names the key that all Secrets were last shown to be under.
	EncryptedWith string `json:"encryptedWith,omitempty"`
	// Standing is that of an SQL tenant.
	Standing quota.Standing `json:"standing,omitzero"`
}

type claimStage string

const (
	reserved claimStage = "Reserved"
	granted  claimStage = "Granted"
	erasing  claimStage = "Erasing"
)

// A request is one call of the Ledger's verbs.
type request struct {
	Place
	// login is the name that the store gives the tenant's.
	login string
	// fence is empty unless the pods are to be locked out.
	fence string
	// mustExist forbids making the place.
	mustExist bool
	// mayChangeKey lets the place's present owner bring a new key.
	mayChangeKey bool
	// mayBeBehind takes a place that has gone back in time, and leaves it marked as such.
	mayBeBehind bool
}

// claim is what the store holds once the request is met. It keeps of the present claim what outlasts a request.
func (r request) claim(have claim, home types.UID) claim {
	isFormerOwners := have.Owner != "" && have.Owner != r.Owner && have.KeptFor == KeptFor{}
	// The note holds only until another key may write, or until the data goes back in time, as an SQL tenant's can without its claim.
	if have.EncryptedWith != cmp.Or(r.EncryptionKeys...) || have.Floor != 0 {
		have.EncryptedWith = ""
	}
	return claim{
		Format: claimFormat, Holder: holderOf(r.Tenant), Owner: r.Owner, Name: r.Name, User: r.User,
		Stage: granted, Fenced: r.fence != "", Purpose: r.Purpose, Home: home,
		IsInherited: !r.HasServed && (have.IsInherited || isFormerOwners),
		Floor:       have.Floor, IsPartial: have.IsPartial, Restored: have.Restored,
		Reached: have.Reached, Filled: have.Filled, Standing: have.Standing, EncryptedWith: have.EncryptedWith,
		Login: r.login, FormerLogin: r.formerLogin(have),
	}
}

// formerLogin is the one that goes on working beside the request's. Behind a fence there is none.
func (r request) formerLogin(have claim) string {
	switch {
	case r.fence != "":
		return ""
	case have.login() != r.login:
		return have.login()
	default:
		return have.FormerLogin
	}
}

// isHeldElsewhere says whether a control plane of another management cluster has the place, as when the tenant is a copy of that one.
func (c claim) isHeldElsewhere(tenant Tenant, home types.UID) bool {
	hasOtherHome := c.Home != "" && c.Home != home
	return hasOtherHome && c.Owner != tenant.Owner && c.Home != tenant.TakeOverFrom
}

func holderOf(tenant Tenant) string {
	hash := sha256.Sum256(tenant.Key)
	return hex.EncodeToString(hash[:])
}

// belongsTo says whether the tenant has the claim's key, or is the control plane that last presented it.
func (c claim) belongsTo(tenant Tenant) bool {
	return c.Holder == holderOf(tenant) || c.Owner == tenant.Owner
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
	err = json.Unmarshal(e.Text, &held)
	if isKnown := held.Format >= 1 && held.Format <= claimFormat; err == nil && !isKnown {
		err = fmt.Errorf("it has format %d, and this Hangar reads up to format %d", held.Format, claimFormat)
	}
	if err != nil {
		return claim{}, plane.Stall(v1alpha2.ReasonStorageTaken, "The claim on the schema %s cannot be read: %v.", e.Schema, err)
	}
	return held, nil
}

// A Summary is what counting a tenant's bytes needs of its claim.
type Summary struct {
	// Name is the control plane's.
	Name string
	// IsPartial is true while its keys are being replaced.
	IsPartial bool
}

// Summary reports false for an entry that is no claim.
func (e Entry) Summary() (summary Summary, isClaim bool) {
	held, err := e.claim()
	return held.summary(), err == nil
}

func (c claim) summary() Summary { return Summary{Name: c.Name, IsPartial: c.IsPartial} }

// mayTake is the rule that keeps tenants apart: it says why the request must not have the place, if it must not.
func mayTake(r request, have claim, home types.UID) error {
	exists := have != claim{}
	hasKey := have.Holder == holderOf(r.Tenant)
	isOwnerWithNewKey := r.mayChangeKey && have.Owner == r.Owner
	isHolder := (hasKey || isOwnerWithNewKey) && have.User == r.User
	hasOtherPurpose := r.Purpose != ForData && have.Purpose != r.Purpose
	lacksEncryptionKey := have.EncryptedWith != "" && !slices.Contains(r.EncryptionKeys, have.EncryptedWith)
	switch {
	case exists && !isHolder:
		return plane.Stall(v1alpha2.ReasonStorageTaken, "The schema %s belongs to another control plane.", r.Schema)
	case have.isHeldElsewhere(r.Tenant, home):
		return plane.Stall(v1alpha2.ReasonHeldElsewhere, "The control plane %s of another management cluster has the same keys, and holds this data, so no pod runs here. "+
			"For a drill, restore a backup. If that management cluster is lost, and its pods have stopped, set the annotation %s to %s.",
			have.Name, v1alpha2.TakeOverDataAnnotation, have.Home)
	case lacksEncryptionKey && !r.mayChangeKey:
		return plane.Stall(v1alpha2.ReasonKeysChanged, "This cluster's Secrets are under an encryption key that its keys' Secret lacks, so that Secret is from before a rotation. "+
			"Put the later one back. If that is lost, set spec.restore, and rotate the keys again.")
	case exists && hasOtherPurpose:
		return plane.Stall(v1alpha2.ReasonStorageTaken, "The target holds this cluster's schema %s already. Two DataStores may name one database.", r.Schema)
	case r.mustExist && have.Stage != granted:
		return Missing(r.Tenant)
	case r.mustExist && have.IsPartial:
		return plane.Stall(v1alpha2.ReasonDataMissing, "The store has gone back to a time when this cluster's data was being copied into it, and holds only a part. Restore the store from another time, or set spec.restore.")
	case have.Stage == erasing:
		return plane.Stall(v1alpha2.ReasonStorageTaken, "The schema %s is being erased, because its control plane was deleted.", r.Schema)
	case have.Floor != 0 && !r.mayBeBehind:
		return wentBack()
	}
	return nil
}

// addRestored makes the digest of a backup the last, unless it is empty.
func (c *claim) addRestored(digest string) {
	if digest == "" {
		return
	}
	others := slices.DeleteFunc(strings.Fields(c.Restored), func(other string) bool { return other == digest })
	all := slices.Concat(others, []string{digest})
	c.Restored = strings.Join(all[max(0, len(all)-mostRestored):], " ")
}

// Missing is the verdict on a tenant whose data has gone.
func Missing(tenant Tenant) plane.Verdict {
	return plane.Stall(v1alpha2.ReasonDataMissing,
		"The store does not hold this cluster's data (schema %s). Hangar does not start it empty. Restore the store, or set spec.restore.", tenant.Schema)
}
