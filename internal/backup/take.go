package backup

import (
	"cmp"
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
)

const (
	scheduledPrefix = "scheduled-"
	fileSuffix      = ".zst.age"
)

// An Order is one backup to be taken.
type Order struct {
	Keyring keyring.Keyring
	Stores  *catalog.Catalog
	Plane   *v1alpha2.KamajiControlPlane
	ID      plane.Identity
	Backup  *hangarv1.Backup
	// Place is the destination.
	Place Place
	Now   func() time.Time
}

// folder has the storage identity in its name, so that a clone with the same destination never removes the original's backups.
func (o Order) folder() bucket.URL {
	return o.Place.url.Join(o.ID.Namespace, o.ID.Name+"-"+o.ID.Record.Storage)
}

// File depends only on the Backup object, so that a second try finds the work of the first.
func (o Order) File() bucket.URL {
	if due, isScheduled := o.Backup.Labels[hangarv1.ScheduledLabel]; isScheduled {
		return o.folder().Join(scheduledPrefix + due + fileSuffix)
	}
	return o.folder().Join(o.Backup.CreationTimestamp.UTC().Format("20060102T150405Z-") + o.Backup.Name + fileSuffix)
}

// Take is the work of a job.
func (o Order) Take(ctx context.Context, job *Job) (result Result, err error) {
	file := o.Place
	file.url = o.File()
	err = file.with(ctx, func(opened *bucket.Bucket) (err error) {
		if result.Size, err = opened.Size(ctx, file.url.Path); err != nil {
			return err
		}
		if result.Size >= 0 {
			result.Summary, err = file.verify(ctx)
		} else if result.Summary, err = o.upload(ctx, job, opened); err == nil {
			result.Size, err = opened.Size(ctx, file.url.Path)
		}
		if _, isScheduled := o.Backup.Labels[hangarv1.ScheduledLabel]; err == nil && isScheduled {
			if err := o.prune(ctx, opened); err != nil {
				log.FromContext(ctx).Error(file.explain(err), "Cannot remove old backups")
			}
		}
		return err
	})
	return result, err
}

func (o Order) upload(ctx context.Context, job *Job, opened *bucket.Bucket) (summary archive.Summary, err error) {
	slate, err := o.settled(ctx)
	if err != nil {
		return summary, err
	}
	header, keys, err := o.open(ctx, slate)
	if err != nil {
		return summary, inStore(err)
	}
	defer keys.Close()
	header.Taken = o.Now().UTC()
	if header.Revision, header.Records, err = keys.Snapshot(ctx); err != nil {
		return summary, inStore(err)
	}
	if header.Records == 0 { // it would push a good one out
		return summary, plane.Retry(v1alpha2.ReasonDataMissing, "DataStore %s holds no keys of this cluster.", slate.Placement.Store)
	}
	job.Total.Store(header.Records)
	err = opened.Upload(ctx, o.File().Path, func(to io.Writer) (err error) {
		summary, err = archive.Write(to, o.Place.key, header, func(visit func(datastore.Record) error) error {
			return inStore(keys.Scan(ctx, header.Revision, func(record datastore.Record) error {
				job.Keys.Add(1)
				return visit(record)
			}))
		})
		if err != nil {
			return err
		}
		// A restore that began meanwhile may have emptied the place before the revision was taken.
		after, err := o.settled(ctx)
		if err == nil && (after.Placement.Store != slate.Placement.Store || !slices.Equal(after.Placement.Restored, slate.Placement.Restored)) {
			return plane.Retry(v1alpha2.ReasonBackingUp, "The cluster's data was replaced during the backup, which starts again.")
		}
		return err
	})
	return summary, err
}

func (o Order) settled(ctx context.Context) (*keyring.Slate, error) {
	slate, err := o.Keyring.Slate(ctx, o.ID)
	switch {
	case err != nil:
		return nil, plane.Retry(v1alpha2.ReasonKeysMissing, "%v", err)
	case slate.Placement.Transfer.Stopping || slate.Placement.Damaged:
		return nil, plane.Retry(v1alpha2.ReasonBackingUp, "Waiting for a migration or a restore to end.")
	case len(slate.Placement.LastingOverrides()) > 0:
		return nil, plane.Stall(v1alpha2.ReasonInvalidSpec, "A backup is one revision of one store, and spec.dataStoreOverrides keeps more than events elsewhere.")
	}
	return slate, nil
}

func (o Order) open(ctx context.Context, slate *keyring.Slate) (header archive.Header, keys *datastore.Keyspace, err error) {
	// Each of these can be mended without a change to the Backup, so none is final.
	defer func() {
		if verdict := plane.VerdictOf(err); err != nil {
			err = plane.Retry(verdict.Reason, "%s", verdict.Message)
		}
	}()
	tenant := o.Keyring.Tenant(o.ID, slate.Keys)
	header = archive.Header{ControlPlane: tenant.Name, Version: o.ID.Record.Ran, Prefix: tenant.Prefix(), OwnEncryption: hasOwnEncryption(o.Plane.Spec.Settings)}
	if header.Secrets, err = o.Keyring.Export(ctx, o.ID, slate); err != nil {
		return header, nil, err
	}
	store, err := o.Stores.Ready(ctx, slate.Placement.Store)
	if err != nil {
		return header, nil, err
	}
	if holds, err := store.Holds(ctx, tenant); !holds {
		return header, nil, cmp.Or(err, error(datastore.Missing(tenant)))
	}
	header.DataStore = store.UID
	keys, err = store.Open(ctx, tenant)
	return header, keys, err
}

func hasOwnEncryption(spec v1alpha2.Settings) bool {
	return args.Value(spec.APIServer.ExtraArgs, "encryption-provider-config") != ""
}

// prune goes by the files, and not by the Backup objects, which a move leaves behind. It spares the one in spec.restore.
func (o Order) prune(ctx context.Context, opened *bucket.Bucket) error {
	if o.Plane.Spec.Backup == nil || o.Backup.Spec.Destination != nil {
		return nil
	}
	paths, err := opened.List(ctx, o.folder().Join(scheduledPrefix).Path)
	spared := []string{o.File().Path}
	if restore := o.Plane.Spec.Restore; restore != nil {
		source, _ := bucket.Parse(restore.Source.URL) // a bad one names no file
		spared = append(spared, source.Path)
	}
	slices.Sort(paths)
	for _, path := range paths[:max(0, len(paths)-Keep(*o.Plane.Spec.Backup))] {
		if err == nil && !slices.Contains(spared, path) {
			err = opened.Delete(ctx, path)
		}
	}
	return err
}
