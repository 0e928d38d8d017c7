// Package datastore is the seam between a control plane and whatever holds its data.
package datastore

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/hangar-capi/hangar/internal/pki"
)

// A Store holds the data of many tenants, each under a login that reaches no other's.
type Store interface {
	// Claim gives the tenant its place and its login, or finds them again.
	// The tenant's current files are kept for as long as they fit.
	Claim(ctx context.Context, tenant Tenant, current pki.Files, now time.Time) (Connection, error)
	// Prove writes and reads with the tenant's own login.
	Prove(ctx context.Context, connection Connection) error
	// Release erases the data and the login of every claim that the owner holds.
	Release(ctx context.Context, owner types.UID) error
	// Leave keeps the owner's data for a Cluster that lives on without its control plane.
	Leave(ctx context.Context, owner types.UID, heir Heir) error
	// Left lists the owners that have left, and whose data no control plane has claimed since.
	Left(ctx context.Context) (map[types.UID]Heir, error)
}

// An Heir is the Cluster for which data is kept. When it goes, so does the data.
type Heir struct {
	Namespace string `json:"namespace"`
	Cluster   string `json:"cluster"`
	// DataStore is the object through which the data was left, since only its management cluster knows that Cluster.
	DataStore types.UID `json:"dataStore"`
}

// A Tenant asks a store for a place.
type Tenant struct {
	// Schema names the place, and User the login.
	Schema, User string
	// Key proves that the place is this tenant's. It stays the same through a move or a restore.
	Key []byte

	// Owner is the control plane object that presents the key now, and Name tells people which one that is.
	Owner types.UID
	Name  string
	// HasData forbids an empty place.
	HasData bool
}

// The entries of a Connection's files.
const (
	CAFile     = "ca.crt"
	ClientPair = "client"
)

// A Connection is all that an API server needs in order to use its place.
type Connection struct {
	Endpoints []string
	Prefix    string
	Files     pki.Files
}

// Credential is the login in the connection's files.
func (c Connection) Credential() pki.Credential {
	return pki.Credential{CA: c.Files[CAFile], Client: c.Files.Pair(ClientPair)}
}
