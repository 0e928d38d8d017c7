package backup

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/archive"
	"github.com/hangar-capi/hangar/internal/bucket"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/keyring"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/task"
)

// A Subject is the cluster that a backup is taken of.
type Subject struct {
	Keyring keyring.Keyring
	ID      plane.Identity
	Record  plane.Record
	// HasOwnEncryption is true if the user's configuration encrypts its data.
	HasOwnEncryption bool
}

// ErrNoData comes with the verdict on a place that holds no key.
var ErrNoData = errors.New("there is nothing to back up")

// Write backs up the origin's keys. The file is made only if the last check passes too.
func (s Subject) Write(ctx context.Context, file Location, from Origin, progress *task.Progress, lastCheck func() error) (Note, error) {
	header, err := s.header(ctx, from)
	if err != nil {
		return Note{}, plane.AsRetry(err)
	}
	header.Revision, header.Records, err = from.Data.Snapshot(ctx)
	if err != nil {
		return Note{}, inStore(err)
	}
	if header.Records == 0 { // it would push a good one out
		return Note{}, errors.Join(plane.Retry(v1alpha2.ReasonDataMissing, "DataStore %s holds no keys of this cluster.", from.Store), ErrNoData)
	}
	progress.Total.Store(header.Records)
	var dataSize int64
	records := func(visit func(datastore.Record) error) error {
		return inStore(from.Data.Scan(ctx, header.Revision, func(record datastore.Record) error {
			dataSize += datastore.SizeOf(record.Key, record.Value)
			progress.Done.Add(1)
			return visit(record)
		}))
	}

	var summary archive.Summary
	err = file.withBucket(ctx, func(opened *bucket.Bucket) error {
		return opened.Upload(ctx, file.url.Path, func(to io.Writer) (err error) {
			summary, err = archive.Write(to, file.key, header, records)
			if err != nil {
				return err
			}
			return lastCheck()
		})
	})
	if err != nil {
		return Note{}, err
	}
	return s.noteOn(ctx, file, summary, dataSize)
}

// An Origin is the data that a backup reads.
type Origin struct {
	Data datastore.Reader
	// Close gives back what was opened for it.
	Close func()
	// Store names the DataStore. StoreUID is empty for one of Kamaji's.
	Store    string
	StoreUID types.UID
	// Prefix is the one that the API server writes under.
	Prefix string
	Keys   keyring.LiveKeys
	// At is the moment that it stands for.
	At time.Time
}

// OpenOrigin opens what the login reaches in one of Hangar's stores.
func OpenOrigin(ctx context.Context, store catalog.Store, login datastore.Login, keys keyring.LiveKeys, at time.Time) (Origin, error) {
	data, err := store.Open(ctx, login)
	if err != nil {
		return Origin{}, plane.AsRetry(err)
	}
	return Origin{Data: data, Close: data.Close, Store: store.Name, StoreUID: store.UID, Prefix: login.Prefix(), Keys: keys, At: at}, nil
}

func (s Subject) header(ctx context.Context, from Origin) (archive.Header, error) {
	secrets, err := s.Keyring.Export(ctx, s.ID, s.Record, from.Keys)
	return archive.Header{
		Taken:         from.At.UTC(),
		ControlPlane:  s.ID.Self().String(),
		Version:       s.Record.Ran,
		ClusterID:     from.Keys.StorageID,
		Endpoint:      s.Record.Endpoint,
		Network:       s.Record.Network,
		Prefix:        from.Prefix,
		OwnEncryption: s.HasOwnEncryption,
		DataStore:     from.StoreUID,
		Secrets:       secrets,
	}, err
}

func (s Subject) noteOn(ctx context.Context, file Location, summary archive.Summary, dataSize int64) (Note, error) {
	var size int64
	err := file.withBucket(ctx, func(opened *bucket.Bucket) (err error) {
		size, err = opened.Size(ctx, file.url.Path)
		return err
	})
	note := noteOn(file, summary, size, cmp.Or(summary.ClusterID, s.Record.Storage))
	note.DataSize = dataSize
	return note, err
}
