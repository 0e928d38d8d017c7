package backup

import (
	"context"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/bucket"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/keyring"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/task"
)

// An Order is one Backup to be taken.
type Order struct {
	Subject
	Stores *catalog.Catalog
	Now    func() time.Time
	// Engine is nil for the built-in one.
	Engine Engine

	Backup *hangarv1.Backup
	// Destination is the folder that the user named.
	Destination Location
	// Keep is how many scheduled files stay. Zero removes none.
	Keep int
	// Spared is the URL of the file that spec.restore names, if it names one.
	Spared string
}

func (o Order) folder() Location { return FolderOf(o.Destination, o.ID, o.Record.Storage) }

// ownFile depends only on the Backup object, so that a second try finds the work of the first.
func (o Order) ownFile() Location {
	if due := dueOf(*o.Backup); due != "" {
		return o.folder().Join(scheduledPrefix + due + fileSuffix)
	}
	return o.folder().Join(o.Backup.CreationTimestamp.UTC().Format(secondsLayout) + "-" + o.Backup.Name + fileSuffix)
}

// Take writes the backup, or reads it to its end if it has been written before. It is the work of a task.
func (o Order) Take(ctx context.Context, progress *task.Progress) (note Note, err error) {
	file, err := o.existingFile(ctx)
	if err != nil {
		return Note{}, err
	}
	switch {
	case file != nil:
		note, err = o.read(ctx, *file)
	case o.Engine != nil:
		note, err = o.writeForeign(ctx, progress)
	default:
		note, err = o.write(ctx, progress)
	}
	if err != nil {
		return Note{}, err
	}
	if err := o.prune(ctx); err != nil {
		log.FromContext(ctx).Error(err, "Cannot remove old backups")
	}
	return note, nil
}

// existingFile is the Backup's own, or that of an earlier Backup of its name. It is nil if there is neither.
func (o Order) existingFile(ctx context.Context) (*Location, error) {
	own := o.ownFile()
	exists, err := own.Exists(ctx)
	if exists {
		return &own, nil
	}
	if err != nil || dueOf(*o.Backup) != "" {
		return nil, err
	}
	names, err := o.folder().files(ctx)
	for _, name := range names {
		if _, backupName := parseFileName(name); backupName == o.Backup.Name {
			return new(o.folder().Join(name)), nil
		}
	}
	return nil, err
}

func (o Order) read(ctx context.Context, file Location) (Note, error) {
	var dataSize int64
	summary, err := file.Read(ctx, func(record datastore.Record) error {
		dataSize += datastore.SizeOf(record.Key, record.Value)
		return nil
	})
	if err != nil {
		return Note{}, err
	}
	note, err := o.noteOn(ctx, file, summary, dataSize)
	note.IsEarlier = file.URL != o.ownFile().URL
	return note, err
}

func (o Order) write(ctx context.Context, progress *task.Progress) (Note, error) {
	keys, err := o.settledKeys(ctx)
	if err != nil {
		return Note{}, err
	}
	store, err := o.Stores.Ready(ctx, keys.Placement.Store)
	if err != nil {
		return Note{}, plane.AsRetry(err)
	}
	tenant := keys.Tenant(o.ID)
	holds, err := store.Holds(ctx, tenant)
	if err == nil && !holds {
		err = datastore.Missing(tenant)
	}
	if err != nil {
		return Note{}, plane.AsRetry(err)
	}
	from, err := OpenOrigin(ctx, store, tenant.Login(), keys, o.Now())
	if err != nil {
		return Note{}, err
	}
	defer from.Close()
	return o.Write(ctx, o.ownFile(), from, progress, func() error { return o.checkUnreplaced(ctx, keys.Placement) })
}

// checkUnreplaced fails if a transfer has begun or ended meanwhile. It may have emptied the place before the revision was taken.
func (o Order) checkUnreplaced(ctx context.Context, before plane.Placement) error {
	after, err := o.settledKeys(ctx)
	if err != nil {
		return err
	}
	if after.Placement.Store != before.Store || !slices.Equal(after.Placement.Restored, before.Restored) {
		return plane.Retry(v1alpha2.ReasonBackingUp, "The cluster's data was replaced during the backup, which starts again.")
	}
	return nil
}

// settledKeys reads the keys, and fails unless their placement is one that can be backed up.
func (o Order) settledKeys(ctx context.Context) (keyring.LiveKeys, error) {
	keys, err := o.Keyring.ReadLive(ctx, o.ID)
	switch {
	case err != nil:
		return keys, plane.Retry(v1alpha2.ReasonKeysMissing, "%v", err)
	case keys.Placement.Transfer.Stopping || keys.Placement.Damaged:
		return keys, plane.Retry(v1alpha2.ReasonBackingUp, "Waiting for a migration or a restore to end.")
	case len(keys.Placement.LastingOverrides()) > 0:
		return keys, plane.Stall(v1alpha2.ReasonInvalidSpec, "A backup is one revision of one store, and spec.dataStoreOverrides keeps more than events elsewhere.")
	}
	return keys, nil
}

// prune removes the scheduled files that this one pushes out, and spares one that is to be restored.
// It goes by the files, and not by the Backup objects, which a move leaves behind.
func (o Order) prune(ctx context.Context) error {
	if o.Keep == 0 {
		return nil
	}
	keys, err := o.Keyring.ReadLive(ctx, o.ID)
	if err != nil {
		return err
	}
	var spared []string
	for _, url := range []string{o.ownFile().URL, o.Spared, keys.Placement.Transfer.File.URL} {
		file, _ := bucket.Parse(url) // a bad one names no file
		spared = append(spared, file.Path)
	}
	return o.folder().withBucket(ctx, func(opened *bucket.Bucket) error {
		paths, err := opened.List(ctx, o.folder().Join(scheduledPrefix).url.Path)
		slices.Sort(paths)
		for _, path := range paths[:max(0, len(paths)-o.Keep)] {
			if err == nil && !slices.Contains(spared, path) {
				err = opened.Delete(ctx, path)
			}
		}
		return err
	})
}
