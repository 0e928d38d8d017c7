package v1alpha2

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
)

// BackupSchedule has Hangar take backups, and remove old ones.
type BackupSchedule struct {
	// Schedule is a cron expression of five fields, in UTC. Without it, backups are taken only on demand.
	// +kubebuilder:validation:MaxLength=256
	// +kubebuilder:validation:XValidation:rule=`self.matches('^(@(yearly|annually|monthly|weekly|daily|midnight|hourly))?$') || self.trim().matches('^([-0-9*?,/]+[[:space:]]+){3}[-0-9A-Za-z*?,/]+[[:space:]]+[-0-9A-Za-z*?,/]+$')`,message="must be a cron expression of five fields, such as '0 * * * *', or a word such as @hourly or @daily"
	Schedule string `json:"schedule,omitempty"`

	// Keep is how many scheduled backups are kept. Unset means 24.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000
	Keep int32 `json:"keep,omitempty"`

	// Destination is the folder to write to. Each cluster gets a folder of its own in it.
	Destination hangarv1.Location `json:"destination"`
}

// Restore replaces the cluster's data with a backup's, once for each backup that it names.
//
// +kubebuilder:validation:XValidation:rule="has(self.source) != has(self.backupName)",message="needs either source or backupName"
type Restore struct {
	// Source is one backup, as a Backup's status.url names it. A path that ends in a slash means the newest backup in that folder, chosen once.
	// +optional
	Source hangarv1.Location `json:"source,omitempty,omitzero"`

	// BackupName is a complete Backup in this namespace, in place of source. To restore one again, add #2.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	BackupName string `json:"backupName,omitempty"`

	// Identity says whose keys a new control plane gets. Keep takes the backup's, so the original's workers, kubeconfigs and tokens are accepted.
	// New makes its own. Unset means Keep if the endpoint is the backup's, and otherwise stalls.
	Identity RestoreIdentity `json:"identity,omitempty"`

	// SkipSafetyBackup erases the present data without saving it first.
	SkipSafetyBackup bool `json:"skipSafetyBackup,omitempty"`
}

// A RestoreIdentity says whose keys a restored cluster has.
// +kubebuilder:validation:Enum=Keep;New
type RestoreIdentity string

// The identities.
const (
	IdentityKeep RestoreIdentity = "Keep"
	IdentityNew  RestoreIdentity = "New"
)

// LastBackup is a cluster's newest complete Backup.
type LastBackup struct {
	// Name is the Backup's.
	Name string `json:"name"`
	// TakenAt is the moment that it holds.
	TakenAt metav1.Time `json:"takenAt"`
	// URL is its file's.
	URL string `json:"url"`
}

// Backup is the name in BackupName, without what follows a #.
func (r Restore) Backup() string {
	name, _, _ := strings.Cut(r.BackupName, "#")
	return name
}
