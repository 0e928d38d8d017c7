package plane

import "time"

// A ConversionStage is how far a cluster has come on its way from Kamaji to the built-in engine. It is empty while it is not on the way.
type ConversionStage string

// The stages, in their order.
const (
	// PreparingTarget makes the place for the data, while Kamaji serves.
	PreparingTarget ConversionStage = "Preparing"
	// CopyingData stops Kamaji's pods, and copies.
	CopyingData ConversionStage = "Copying"
	// SwitchingEngine is written together with the new engine. It lasts until the TenantControlPlane has gone.
	SwitchingEngine ConversionStage = "Switching"
)

// A ConversionRecord is the state of a conversion, and afterwards what the cluster keeps of Kamaji. The package conversion decides it.
type ConversionRecord struct {
	Stage ConversionStage `json:"stage,omitempty"`
	// Place is a digest of where the spec wanted the data when the stages began.
	Place string `json:"place,omitempty"`
	// ObstructedSince is set while requests that the copy needs keep failing.
	ObstructedSince time.Time `json:"obstructedSince,omitzero"`
	// Failed is the last attempt, if it was given up.
	Failed Failure `json:"failed,omitzero"`
	// HoldsStoreFields is true while the spec's dataStoreName and its neighbours may mean Hangar's stores. They are then not passed to Kamaji.
	HoldsStoreFields bool `json:"holdsStoreFields,omitempty"`

	// SwitchedAt is when the built-in engine took over.
	SwitchedAt time.Time `json:"switchedAt,omitzero"`
	// Hosts were in Kamaji's serving certificate, and follow from nothing in the spec.
	Hosts []string `json:"hosts,omitempty"`
	// Issuer is Kamaji's default for tokens, where that is not Hangar's. It stays the cluster's default.
	Issuer string `json:"issuer,omitempty"`
}

// HasSwitched says whether the cluster has left Kamaji.
func (r ConversionRecord) HasSwitched() bool { return !r.SwitchedAt.IsZero() }
