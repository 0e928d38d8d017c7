package backup

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/archive"
	"github.com/hangar-capi/hangar/internal/bucket"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

const noteFormat = 1

// A Note describes a complete Backup's file. It is kept in an annotation, so the object names the same file after its status is lost.
// Users can edit it, so it is never authority over a DataStore's Secrets.
type Note struct {
	Format int `json:"format"`
	// Location has the file's URL. Its Secrets are those of that DataStore's spec.backup, or else the Backup's neighbours.
	Location  hangarv1.Location `json:"location"`
	DataStore string            `json:"dataStore,omitempty"`
	// ClusterID is the lasting id of the cluster that it is of.
	ClusterID string `json:"clusterID"`
	// IsEarlier is true if the file was taken for an earlier Backup of the same name.
	IsEarlier bool `json:"earlier,omitempty"`

	TakenAt  metav1.Time `json:"takenAt"`
	Keys     int64       `json:"keys"`
	Revision int64       `json:"revision"`
	Size     int64       `json:"size"`
	Checksum string      `json:"checksum"`
	// DataSize is zero if it is not known.
	DataSize int64 `json:"dataSize,omitempty"`
}

func noteOn(file Location, summary archive.Summary, size int64, clusterID string) Note {
	return Note{
		Format: noteFormat, Location: file.Location, DataStore: file.DataStore, ClusterID: clusterID,
		TakenAt: metav1.NewTime(summary.Taken), Keys: summary.Records, Revision: summary.Revision, Size: size, Checksum: summary.Checksum,
	}
}

// NoteOf reads a Backup's note. It is nil until the backup is complete.
func NoteOf(one *hangarv1.Backup) (*Note, error) {
	text, isThere := one.Annotations[hangarv1.FileAnnotation]
	if !isThere {
		return nil, nil
	}
	var note Note
	if json.Unmarshal([]byte(text), &note) != nil || note.Format != noteFormat {
		return nil, plane.Stall(v1alpha2.ReasonUnreadableRecord, "The annotation %s of Backup %s is damaged, or has a later format than %d.", hangarv1.FileAnnotation, one.Name, noteFormat)
	}
	return &note, nil
}

// NoteFromStatus is the note of a Backup that is complete, and has only its status to say so. The destination has its Secrets, if they are known.
func NoteFromStatus(one *hangarv1.Backup, destination hangarv1.Location) Note {
	status := one.Status
	destination.URL = status.URL
	return Note{
		Format: noteFormat, Location: destination, ClusterID: clusterIDIn(status.URL),
		TakenAt: ptr.Deref(status.TakenAt, metav1.Time{}), Keys: status.Keys, Revision: status.Revision, Size: cmp.Or(status.Size, &resource.Quantity{}).Value(), Checksum: status.Checksum,
	}
}

// WriteTo puts the note on a Backup.
func (n Note) WriteTo(one *hangarv1.Backup) error {
	text, err := json.Marshal(n)
	if err != nil {
		return fmt.Errorf("encoding the note of Backup %s: %w", one.Name, err)
	}
	metav1.SetMetaDataAnnotation(&one.ObjectMeta, hangarv1.FileAnnotation, string(text))
	metav1.SetMetaDataLabel(&one.ObjectMeta, hangarv1.ClusterIDLabel, n.ClusterID)
	return nil
}

// Figures are the part of the status that follows from the note.
func (n Note) Figures() hangarv1.BackupStatus {
	figures := hangarv1.BackupStatus{
		URL: n.Location.URL, Keys: n.Keys, TotalKeys: n.Keys, Revision: n.Revision, Checksum: n.Checksum, TakenAt: &n.TakenAt, Size: kibibytes(n.Size),
	}
	if n.DataSize > 0 {
		figures.DataSize = kibibytes(n.DataSize)
	}
	return figures
}

func kibibytes(bytes int64) *resource.Quantity {
	return resource.NewQuantity((bytes+1023)/1024*1024, resource.BinarySI)
}

// Verdict is that of Complete. A script that makes a Backup again under its old name expects today's data, and must not be told that it has that.
func (n Note) Verdict(one *hangarv1.Backup) plane.Verdict {
	if n.IsEarlier && !isPutBack(one) {
		return plane.Stall(v1alpha2.ReasonTakenBefore, "A Backup of this name was taken at %s. This one names that file, and can be restored. For a new backup, use another name.",
			n.TakenAt.UTC().Format(time.RFC3339))
	}
	return plane.Succeed(v1alpha2.ReasonComplete, "The backup is whole at its destination.")
}

// isPutBack says whether a tool keeps the Backup in existence. A hook does not count, since it is made anew in order to run again.
func isPutBack(one *hangarv1.Backup) bool {
	marks := kube.Merge(one.Labels, one.Annotations)
	has := func(name string) bool { return marks[name] != "" }
	keepers := []string{"velero.io/restore-name", "kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name", "argocd.argoproj.io/tracking-id"}
	return slices.ContainsFunc(keepers, has) && !slices.ContainsFunc([]string{"argocd.argoproj.io/hook", "helm.sh/hook"}, has)
}

// LocateSource opens what spec.restore names.
func (f Finder) LocateSource(ctx context.Context, restore v1alpha2.Restore) (Location, error) {
	if restore.BackupName == "" {
		return f.Locate(ctx, restore.Source)
	}
	note, err := f.noteOfNamed(ctx, restore.Backup())
	if err != nil {
		return Location{}, err
	}
	if note.DataStore == "" && note.Location.SecretName == "" {
		return Location{}, plane.Stall(v1alpha2.ReasonSecretMissing, "Backup %s does not say which Secrets open it. Name those, and its status.url, in spec.restore.source.", restore.Backup())
	}
	if note.DataStore == "" {
		return f.Locate(ctx, note.Location)
	}
	destination, err := f.LocateOfStore(ctx, note.DataStore)
	if err != nil {
		return Location{}, err
	}
	file, _ := bucket.Parse(note.Location.URL) // a bad one lies in no folder
	if !destination.url.Join(f.Dependent.Namespace).Holds(file) {
		return Location{}, plane.Stall(v1alpha2.ReasonBackupRefused, "The file of Backup %s is not among those that DataStore %s keeps for this namespace.", restore.Backup(), note.DataStore)
	}
	return destination.at(file.Path), nil
}

func (f Finder) noteOfNamed(ctx context.Context, name string) (*Note, error) {
	one, err := kube.GetCachedOrLive[hangarv1.Backup](ctx, f.Host, types.NamespacedName{Namespace: f.Dependent.Namespace, Name: name})
	if err != nil {
		return nil, err
	}
	if one == nil {
		return nil, plane.Stall(v1alpha2.ReasonBackupRefused, "spec.restore.backupName names no Backup in this namespace.")
	}
	note, err := NoteOf(one)
	if note == nil && err == nil {
		return nil, plane.Retry(v1alpha2.ReasonBackingUp, "Backup %s is not complete yet.", name)
	}
	return note, err
}
