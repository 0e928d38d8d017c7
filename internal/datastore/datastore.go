// Package datastore is the seam between a control plane and whatever holds its data.
package datastore

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/quota"
)

// A Store holds the data of many tenants, each under a login that reaches no other's.
type Store interface {
	Claims
	Logins
	Bulk
	Marks
	// Standing says how much room the tenant takes, and what it is refused for that. The quota is the DataStore's tenantQuota, or zero.
	Standing(ctx context.Context, tenant Tenant, tenantQuota int64, now time.Time) (quota.Standing, error)
	// Secure returns once the store has shown that it answers, and that it keeps tenants apart.
	Secure(ctx context.Context) error
	Close() error
}

// Logins are how a tenant's pods get into a place that has been claimed.
type Logins interface {
	// Connection makes what an API server needs, and keeps the current files for as long as they fit. It does no I/O.
	Connection(tenant Tenant, current pki.Files, now time.Time) (Connection, error)
	// ProveLogin writes and reads with the tenant's own login.
	ProveLogin(ctx context.Context, tenant Tenant, connection Connection) error
	// ProveData is ProveLogin for a place that must not be empty.
	ProveData(ctx context.Context, tenant Tenant, connection Connection) error
}

// Bulk is Hangar's own access to a tenant's keys, whether or not the tenant runs.
type Bulk interface {
	// Open gives the keys.
	Open(ctx context.Context, login Login) (*Keyspace, error)
	// Delete deletes those keys, which are given without the tenant's prefix. None of its pods may run.
	Delete(ctx context.Context, tenant Tenant, keys []string) error
	// Revision is the newest that the tenant's watchers can have seen.
	Revision(ctx context.Context, tenant Tenant) (int64, error)
	// Ceiling is the highest revision that Empty can be asked for.
	Ceiling(ctx context.Context) (int64, error)
	// Empty deletes a fenced tenant's keys, and raises the revision past the floor. It never lowers it.
	Empty(ctx context.Context, login Login, floor int64) error
}

// Claims are a store's record of who holds each place.
type Claims interface {
	// Claim gives the tenant its place and its login, or finds them again. It takes down a fence.
	Claim(ctx context.Context, place Place) error
	// Reclaim is Claim for a place that has data. It stalls if the place has gone, and never makes an empty one.
	Reclaim(ctx context.Context, place Place) error
	// RetireFormerLogin removes the login that the tenant's present one has replaced, if there is one. No pod may still use it.
	RetireFormerLogin(ctx context.Context, tenant Tenant) error
	// SetMaxTenants bounds the claims that are made from now on. Zero lifts the bound.
	SetMaxTenants(most int32)
	// FenceToRead locks the tenant's pods out of a place that has data, and so does with whatever held an earlier fence.
	FenceToRead(ctx context.Context, place Place) (Login, error)
	// FenceToErase is FenceToRead for data that is about to be replaced. So the place may be new, and its present owner may bring a new key.
	FenceToErase(ctx context.Context, place Place) (Login, error)

	// Refill runs the work that replaces a fenced place's keys. Until that has succeeded, the place counts as having no data.
	// The digest is that of the backup that the new keys have come from, and is empty if there is none.
	Refill(ctx context.Context, login Login, restore string, work func() error) error
	// CatchUp frees a place whose store has gone back, once its revision has passed the floor. None of the tenant's pods may run.
	CatchUp(ctx context.Context, place Place) error

	// Holds says whether the tenant has its place.
	Holds(ctx context.Context, tenant Tenant) (bool, error)
	// HoldsWholeCopy says whether the last Refill of a transfer's place has ended, and the store has not gone back in time since.
	HoldsWholeCopy(ctx context.Context, place Place) (bool, error)
	// Restores lists the backups that the tenant's place has been given, which keys that are themselves restored may not know. A fenced place lists none.
	Restores(ctx context.Context, tenant Tenant) (Restores, error)
	// NoteRestored adds another digest for the backup that the data has come from.
	NoteRestored(ctx context.Context, tenant Tenant, digest string) error
	// EncryptedWith is the name of the key that all of the tenant's Secrets were last shown to be under. It goes back in time with the data.
	EncryptedWith(ctx context.Context, tenant Tenant) (keyName string, err error)
	// NoteEncryptedWith replaces it.
	NoteEncryptedWith(ctx context.Context, tenant Tenant, keyName string) error
	// Drop erases the place that the tenant no longer uses, or that its transfer had begun to fill.
	Drop(ctx context.Context, place Place) error
	// DropImports erases the places that the owner has for the purpose ForImport. It needs no key.
	DropImports(ctx context.Context, owner types.UID) error
	// Release erases the data and the login of every claim that the owner holds, but for those that it has only inherited.
	// It says whether it has erased the data that a cluster served from.
	Release(ctx context.Context, owner types.UID) (hasErased bool, err error)
	// LetGo ends this management cluster's hold on the places whose control planes have left it, so that they can be opened from another.
	LetGo(ctx context.Context) error
	// Leave keeps the owner's data for a Cluster that lives on without its control plane.
	Leave(ctx context.Context, owner types.UID, cluster KeptFor) error
	// Left lists the owners that have left, and whose data no control plane has claimed since.
	Left(ctx context.Context) (map[types.UID]KeptFor, error)
	// Tenants gives the name of each claim's control plane, by its schema.
	Tenants(ctx context.Context) (map[string]string, error)
	// HasTenant says whether the control plane of that name has a claim.
	HasTenant(ctx context.Context, name string) (bool, error)
}

// Marks tell that a store has gone back in time. Each DataStore object keeps a counter in its store, and a copy of that outside.
type Marks interface {
	// ReadMark returns the counter of that DataStore.
	ReadMark(ctx context.Context, store types.UID) (Mark, error)
	// AdvanceMark raises it, and returns the new one. In etcd, that is a revision.
	AdvanceMark(ctx context.Context, store types.UID) (int64, error)
	// SetBehind refuses every tenant its place, until CatchUp finds the revision past the floor.
	SetBehind(ctx context.Context, floor int64) error
	// NoteRevision notes how far a tenant with a revision of its own has come.
	NoteRevision(ctx context.Context, tenant Tenant) error
	// FollowRevision does that too. If the revision has fallen, it does for this tenant what SetBehind does.
	FollowRevision(ctx context.Context, tenant Tenant, now time.Time) error
}

// Restores are the digests of backups, oldest first.
type Restores []string

// EndWith says whether that backup is the one that the data has come from.
func (r Restores) EndWith(digest string) bool { return len(r) > 0 && r[len(r)-1] == digest }

// A Mark is what a store knows of the DataStore objects that have tended it.
type Mark struct {
	// Count is zero if this one has not.
	Count int64
	// HasOnlyOthers is true if this one has not, and another has.
	HasOnlyOthers bool
}

// A KeptFor is the Cluster for which data is kept. When it goes, so does the data.
type KeptFor struct {
	Namespace string `json:"namespace"`
	Cluster   string `json:"cluster"`
	// DataStore is the object through which the data was left, since only its management cluster knows that Cluster.
	DataStore types.UID `json:"dataStore"`
}

// A Tenant is how a control plane presents itself to a store.
type Tenant struct {
	// Schema names the place, and User the login, or in an etcd its start.
	Schema, User string
	// Key proves that the place is this tenant's. It stays the same through a move or a restore.
	Key []byte
	// LoginKey gives the tenant another login with each value. It is empty for the first.
	LoginKey []byte
	// EncryptionKeys name all that the tenant can read its Secrets with. The first is the one that it writes with.
	EncryptionKeys []string

	// Owner is the control plane object that presents the key now, and Name tells people which one that is.
	Owner types.UID
	Name  string
	// HasServed is true if that owner is known to have served the data.
	HasServed bool
	// TakeOverFrom is the DataStore of another management cluster whose hold the user has ended, if there is one.
	TakeOverFrom types.UID
}

// The purposes of a place. Any other is the id of the transfer that is filling it.
const (
	// ForData is the place that the cluster serves from.
	ForData = ""
	// ForOverride is the place of a resource that spec.dataStoreOverrides keeps apart.
	ForOverride = "override"
	// ForImport is a place that is being filled from a store which is not Hangar's.
	ForImport = "import"
)

// A Place is a tenant's room in one store.
type Place struct {
	Tenant
	// Purpose keeps an override or a transfer from taking a place that it has not made itself, as when two DataStores name one database.
	Purpose string
}

// Place is the tenant's room for that purpose.
func (t Tenant) Place(purpose string) Place { return Place{Tenant: t, Purpose: purpose} }

// A Login is a way into a tenant's place.
type Login struct {
	Tenant
	// Fence is empty for the login that the pods have. Each fence has a random one, which only its holder knows.
	Fence string
}

// Login is the one that the tenant's pods have.
func (t Tenant) Login() Login { return Login{Tenant: t} }

// Prefix is the same in every store, because some ways to encrypt a value bind it to its whole key.
func (t Tenant) Prefix() string { return "/" + t.Schema }

// The entries of a Connection's files.
const (
	CAFile     = "ca.crt"
	ClientPair = "client"
	// KineFile is kine's address of an SQL database, with the password.
	KineFile = "kine-endpoint"
)

// A Connection is all that an API server needs in order to use its place.
type Connection struct {
	// Endpoints are etcd's. There are none if the way leads through kine.
	Endpoints []string
	Prefix    string
	Files     pki.Files
	// Overrides are the endpoints of other etcds, by the resource that each keeps.
	Overrides map[string][]string
	// Addresses are all that the pods dial, for either kind of store.
	Addresses []plane.Endpoint
}

// NeedsKine says whether the place is an SQL database.
func (c Connection) NeedsKine() bool { return len(c.Files[KineFile]) > 0 }

// Credential is the login in the connection's files.
func (c Connection) Credential() pki.Credential {
	return pki.Credential{CA: c.Files[CAFile], Client: c.Files.Pair(ClientPair)}
}

// Access is an administrator's way into a store.
type Access struct {
	Endpoints []plane.Endpoint
	// Credential verifies the store, and may hold the administrator's certificate. An SQL store without a CA is verified against the public ones.
	Credential pki.Credential
	// Issuer signs the tenants' certificates. An SQL store can do without.
	Issuer *pki.Authority
	// User and Password are for SQL.
	User, Password string
	// IsPlainText and VerifiesCAOnly are as in the DataStore's spec.sql.
	IsPlainText, VerifiesCAOnly bool
	// IsTLSOptional uses TLS if the server has it, and verifies nothing. It is for reading what a kine without a CA has written in the same way.
	IsTLSOptional bool
}

// Files are what a tenant needs for TLS. The current ones are kept for as long as they fit.
func (a Access) Files(user string, current pki.Files, now time.Time) (pki.Files, error) {
	leaves := map[string]pki.Leaf{}
	if a.Issuer != nil {
		leaves[ClientPair] = pki.Leaf{Issuer: *a.Issuer, User: user}
	}
	files, err := pki.Renew(current, leaves, now)
	if err == nil && len(a.Credential.CA) > 0 {
		files[CAFile] = a.Credential.CA
	}
	return files, err
}
