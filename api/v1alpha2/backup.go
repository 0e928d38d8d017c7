package v1alpha2

import hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"

// BackupSchedule has Hangar take backups, and remove old ones.
type BackupSchedule struct {
	// Schedule is a cron expression of five fields, in UTC. Without it, backups are taken only on demand.
	// +kubebuilder:validation:MaxLength=256
	Schedule string `json:"schedule,omitempty"`

	// Keep is how many scheduled backups are kept. Unset means 24.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000
	Keep int32 `json:"keep,omitempty"`

	// Destination is the folder to write to. Each cluster gets a folder of its own in it.
	Destination hangarv1.Location `json:"destination"`
}

// Restore replaces the cluster's data with a backup's, once for each new URL.
type Restore struct {
	// Source is one backup, as a Backup's status.url names it.
	Source hangarv1.Location `json:"source"`
}
