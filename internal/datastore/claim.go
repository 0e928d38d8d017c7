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
		return claim{}, plane.Stall(v1alpha2.ReasonStorageTaken, "The claim on the schema %s cannot be read: %v.", e.Schema, err)
	}
	return held, nil
}

func mayTake(tenant Tenant, have, want claim) error {
	exists, isHolder := have != claim{}, have.Holder == want.Holder || tenant.Replacing && have.Owner == want.Owner
	switch {
	case exists && (!isHolder || have.User != want.User):
		return plane.Stall(v1alpha2.ReasonStorageTaken, "The schema %s belongs to another control plane.", tenant.Schema)
	case exists && tenant.Incoming != "" && have.Incoming != tenant.Incoming:
		return plane.Stall(v1alpha2.ReasonStorageTaken, "The target holds this cluster's schema %s already. Two DataStores may name one database.", tenant.Schema)
	case tenant.HasData && have.Stage != granted:
		return Missing(tenant)
	case have.Stage == erasing:
		return plane.Stall(v1alpha2.ReasonStorageTaken, "The schema %s is being erased, because its control plane was deleted.", tenant.Schema)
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
