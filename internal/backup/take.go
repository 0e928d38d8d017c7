package backup

import (
	"context"
	"io"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/archive"
	"github.com/hangar-capi/hangar/internal/args"
	"github.com/hangar-capi/hangar/internal/bucket"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/keyring"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/task"
)

const (
	scheduledPrefix = "scheduled-"
	fileSuffix      = ".zst.age"
)

// An Order is one backup to be taken.
type Order struct {
	Keyring keyring.Keyring
	Stores  *catalog.Catalog
	Now     func() time.Time

	Backup *hangarv1.Backup
	// Spec, ID and Record are the control plane's.
	Spec   v1alpha2.KamajiControlPlaneSpec
	ID     plane.Identity
	Record plane.Record
	// Destination is the folder that the user named.
	Destination Location
}

// A Result describes a backup that is whole at its destination.
type Result struct {
	archive.Summary
	// Size is the file's, in bytes.
	Size int64
}

// folder is where the control plane's backups go. It has the storage identity in its name,
// so that a clone with the same destination never removes the original's backups.
func (o Order) folder() bucket.URL {
	return o.Destination.url.Join(o.ID.Namespace, o.ID.Name+"-"+o.Record.Storage)
}

// File is where the backup goes. It depends only on the Backup object, so that a second try finds the work of the first.
func (o Order) File() bucket.URL {
	if due, isScheduled := o.Backup.Labels[hangarv1.ScheduledLabel]; isScheduled {
		return o.folder().Join(scheduledPrefix + due + fileSuffix)
	}
	return o.folder().Join(o.Backup.CreationTimestamp.UTC().Format("20060102T150405Z-") + o.Backup.Name + fileSuffix)
}

// Take writes the backup, or reads it to its end if an earlier attempt has written it. It is the work of a task.
func (o Order) Take(ctx context.Context, progress *task.Progress) (result Result, err error) {
	file := o.Destination
	file.url = o.File()
	exists, err := file.Exists(ctx)
	if err != nil {
		return Result{}, err
	}
	err = file.withBucket(ctx, func(opened *bucket.Bucket) (err error) {
		if exists {
			result.Summary, err = file.Read(ctx, func(datastore.Record) error { return nil })
		} else {
			result.Summary, err = o.upload(ctx, progress, opened)
		}
		if err != nil {
			return err
		}
		result.Size, err = opened.Size(ctx, file.url.Path)
		if err != nil {
			return err
		}
		if err := o.prune(ctx, opened); err != nil {
			log.FromContext(ctx).Error(file.explain(err), "Cannot remove old backups")
		}
		return nil
	})
	return result, err
}

func (o Order) upload(ctx context.Context, progress *task.Progress, opened *bucket.Bucket) (summary archive.Summary, err error) {
	before, err := o.settledKeys(ctx)
	if err != nil {
		return summary, err
	}
	header, keys, err := o.open(ctx, before)
	if err != nil {
		// Each of these can be mended without a change to the Backup, so none is final.
		verdict := plane.VerdictOf(err)
		verdict.State = plane.Retrying
		return summary, verdict
	}
	defer keys.Close()
	header.Taken = o.Now().UTC()
	header.Revision, header.Records, err = keys.Snapshot(ctx)
	if err != nil {
		return summary, inStore(err)
	}
	if header.Records == 0 { // it would push a good one out
		return summary, plane.Retry(v1alpha2.ReasonDataMissing, "DataStore %s holds no keys of this cluster.", before.Placement.Store)
	}
	progress.Total.Store(header.Records)
	err = opened.Upload(ctx, o.File().Path, func(to io.Writer) (err error) {
		summary, err = archive.Write(to, o.Destination.key, header, func(visit func(datastore.Record) error) error {
			return inStore(keys.Scan(ctx, header.Revision, func(record datastore.Record) error {
				progress.Done.Add(1)
				return visit(record)
			}))
		})
		if err != nil {
			return err
		}
		return o.checkUnreplaced(ctx, before.Placement)
	})
	return summary, err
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

// open begins the backup's header, and opens the tenant's keys in their store.
func (o Order) open(ctx context.Context, keys keyring.LiveKeys) (archive.Header, *datastore.Keyspace, error) {
	tenant := keys.Tenant(o.ID)
	secrets, err := o.Keyring.Export(ctx, o.ID, o.Record, keys)
	if err != nil {
		return archive.Header{}, nil, err
	}
	store, err := o.Stores.Ready(ctx, keys.Placement.Store)
	if err != nil {
		return archive.Header{}, nil, err
	}
	holds, err := store.Holds(ctx, tenant)
	if err != nil {
		return archive.Header{}, nil, err
	}
	if !holds {
		return archive.Header{}, nil, datastore.Missing(tenant)
	}
	header := archive.Header{
		ControlPlane:  tenant.Name,
		Version:       o.Record.Ran,
		Prefix:        tenant.Prefix(),
		OwnEncryption: HasOwnEncryption(o.Spec.Settings),
		DataStore:     store.UID,
		Secrets:       secrets,
	}
	keyspace, err := store.Open(ctx, tenant.Login())
	return header, keyspace, err
}

// HasOwnEncryption says whether the user's own configuration encrypts the cluster's data, in place of Hangar's keys.
func HasOwnEncryption(spec v1alpha2.Settings) bool {
	return args.Value(spec.APIServer.ExtraArgs, "encryption-provider-config") != ""
}

// prune removes the scheduled files that this one pushes out, and spares the one in spec.restore.
// It goes by the files, and not by the Backup objects, which a move leaves behind.
func (o Order) prune(ctx context.Context, opened *bucket.Bucket) error {
	_, isScheduled := o.Backup.Labels[hangarv1.ScheduledLabel]
	if !isScheduled || o.Spec.Backup == nil || o.Backup.Spec.Destination != nil {
		return nil
	}
	paths, err := opened.List(ctx, o.folder().Join(scheduledPrefix).Path)
	spared := []string{o.File().Path}
	if restore := o.Spec.Restore; restore != nil {
		source, _ := bucket.Parse(restore.Source.URL) // a bad one names no file
		spared = append(spared, source.Path)
	}
	slices.Sort(paths)
	for _, path := range paths[:max(0, len(paths)-RetentionCount(*o.Spec.Backup))] {
		if err == nil && !slices.Contains(spared, path) {
			err = opened.Delete(ctx, path)
		}
	}
	return err
}
