package datastore

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

const (
	claimFormat = 1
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
	// Restored are the latest of the tenant's, joined by spaces.
	Restored string `json:"restored,omitempty"`
	// KeptFor is set once the owner has been deleted without its Cluster.
	KeptFor KeptFor `json:"heir,omitzero"`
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
	// fence is empty unless the pods are to be locked out.
	fence string
	// mustExist forbids making the place.
	mustExist bool
	// mayChangeKey lets the place's present owner bring a new key.
	mayChangeKey bool
}

// claim is what the store holds once the request is met.
func (r request) claim() claim {
	return claim{
		Format: claimFormat, Holder: holderOf(r.Tenant), Owner: r.Owner, Name: r.Name, User: r.User,
		Stage: granted, Fenced: r.fence != "", Purpose: r.Purpose,
	}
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
	if err == nil && held.Format != claimFormat {
		err = fmt.Errorf("it has format %d, and this Hangar reads format %d", held.Format, claimFormat)
	}
	if err != nil {
		return claim{}, plane.Stall(v1alpha2.ReasonStorageTaken, "The claim on the schema %s cannot be read: %v.", e.Schema, err)
	}
	return held, nil
}

// mayTake is the rule that keeps tenants apart: it says why the request must not have the place, if it must not.
func mayTake(r request, have claim) error {
	exists := have != claim{}
	hasKey := have.Holder == holderOf(r.Tenant)
	isOwnerWithNewKey := r.mayChangeKey && have.Owner == r.Owner
	isHolder := (hasKey || isOwnerWithNewKey) && have.User == r.User
	hasOtherPurpose := r.Purpose != ForData && have.Purpose != r.Purpose
	switch {
	case exists && !isHolder:
		return plane.Stall(v1alpha2.ReasonStorageTaken, "The schema %s belongs to another control plane.", r.Schema)
	case exists && hasOtherPurpose:
		return plane.Stall(v1alpha2.ReasonStorageTaken, "The target holds this cluster's schema %s already. Two DataStores may name one database.", r.Schema)
	case r.mustExist && have.Stage != granted:
		return Missing(r.Tenant)
	case have.Stage == erasing:
		return plane.Stall(v1alpha2.ReasonStorageTaken, "The schema %s is being erased, because its control plane was deleted.", r.Schema)
	}
	return nil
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
	return plane.Stall(v1alpha2.ReasonDataMissing,
		"The store does not hold this cluster's data (schema %s). Hangar does not start it empty. Restore the store, or set spec.restore.", tenant.Schema)
}
