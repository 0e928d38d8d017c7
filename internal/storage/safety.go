package storage

import (
	"cmp"
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/backup"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/task"
)

// A restore first saves the data that it replaces, so that a wrong file name can be undone.

// locateSafetyFile opens where that data goes: to the control plane's own destination, or else beside the backup that is restored.
// It is empty if there is nothing to save.
func (s step) locateSafetyFile(ctx context.Context) (backup.Location, error) {
	at := s.placement().Transfer.SaveAt.Time
	if at.IsZero() {
		return backup.Location{}, nil
	}
	if own := s.Spec.Spec.Backup; own != nil {
		destination, err := s.finder(s.Spec).Locate(ctx, own.Destination)
		return backup.SafetyFile(backup.FolderOf(destination, s.Spec.Identity, s.keys.StorageID), at), err
	}
	source, err := s.locate(ctx, s.Spec)
	return backup.SafetyFile(source.Folder(), at), err
}

// proveSafetyFile shows, while the cluster serves, that the file could be written.
func (s step) proveSafetyFile(ctx context.Context, file backup.Location) error {
	if s.placement().Transfer.SaveAt.Time.IsZero() {
		return nil
	}
	if err := file.ProveWritable(ctx); err != nil {
		return plane.AsRetry(cannotSave(err))
	}
	return nil
}

func cannotSave(cause error) plane.Verdict {
	return plane.Stall(v1alpha2.ReasonSafetyBackupFailed, "The restore must first save the present data, and cannot. "+
		"Give it a spec.backup.destination that takes writes, or set spec.restore.skipSafetyBackup. The cause: %s", plane.VerdictOf(cause).Message)
}

// saveFirst backs up the fenced place, and makes a Backup for the file. It returns that one's name, or nothing if there was nothing to save.
func (s step) saveFirst(ctx context.Context, file backup.Location, login datastore.Login, progress *task.Progress) (string, error) {
	at := s.placement().Transfer.SaveAt.Time
	if at.IsZero() {
		return "", nil
	}
	store, err := s.storeInUse(ctx)
	if err != nil {
		return "", err
	}
	keys, err := s.Keyring.ReadLive(ctx, s.Spec.Identity)
	if err != nil {
		return "", err
	}
	subject := backup.Subject{Keyring: s.Keyring, ID: s.Spec.Identity, Record: s.Record, HasOwnEncryption: s.Record.Encryption == plane.OwnEncryption}
	subject.Record.Ran = cmp.Or(s.Record.Ran, s.Spec.Version.Text)
	from, err := backup.OpenOrigin(ctx, store, login, keys, s.Now())
	if err != nil {
		return "", cannotSave(err)
	}
	defer from.Close()
	// A try that was cut short may have saved it all.
	name := backup.SafetyName(s.Spec.Name, at)
	earlier, err := kube.GetLive[hangarv1.Backup](ctx, s.Keyring.Host, s.Spec.Key(name))
	if err != nil {
		return "", err
	}
	if holdsData(ctx, earlier, from.Data) {
		return name, nil
	}
	note, err := subject.Write(ctx, file, from, progress, func() error { return nil })
	if errors.Is(err, backup.ErrNoData) {
		return "", nil
	}
	if err != nil {
		return "", cannotSave(err)
	}
	err = s.noteSaved(ctx, name, earlier, note)
	if plane.VerdictOf(err).State == plane.Stalled {
		return "", cannotSave(err)
	}
	return name, err
}

// holdsData says whether a Backup, which may be nil, has all that is in the place now. A store that cannot tell has its data saved again.
func holdsData(ctx context.Context, saved *hangarv1.Backup, data datastore.Reader) bool {
	if saved == nil || !saved.DeletionTimestamp.IsZero() {
		return false
	}
	note, err := backup.NoteOf(saved)
	if note == nil || err != nil {
		return false
	}
	isWritten, err := data.IsWrittenAfter(ctx, note.Revision)
	return !isWritten && err == nil
}

// noteSaved makes the Backup for a file that has just been written. An earlier one gets the new note, since its file has been replaced.
func (s step) noteSaved(ctx context.Context, name string, earlier *hangarv1.Backup, note backup.Note) error {
	saved := cmp.Or(earlier.DeepCopy(), &hangarv1.Backup{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.Spec.Namespace, Name: name},
		Spec:       hangarv1.BackupSpec{ControlPlaneName: s.Spec.Name},
	})
	if err := note.WriteTo(saved); err != nil {
		return err
	}
	if earlier == nil {
		return kube.WriteError(s.Keyring.Host.Client.Create(ctx, saved), saved)
	}
	return kube.WriteError(s.Keyring.Host.Client.Patch(ctx, saved, client.MergeFrom(earlier)), saved)
}
