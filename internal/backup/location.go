// Package backup takes, finds and reads backups, and holds the rules of their schedule. Restoring one is up to the package storage.
package backup

import (
	"context"
	"errors"
	"io"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/archive"
	"github.com/hangar-capi/hangar/internal/bucket"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/dial"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// encryptionEntry is the key's place in its Secret.
const encryptionEntry = "key"

// A Location is a file or a folder in an object store, with the credentials and the key that its Secrets hold.
type Location struct {
	url         bucket.URL
	key         archive.Key
	credentials bucket.Credentials
	// credentialsFrom says where those are, as the start of a sentence.
	credentialsFrom string
	network         dial.Network
	// Location is as the user gave it. DataStore is the one whose spec.backup that is, if it is not a neighbour's.
	hangarv1.Location
	DataStore string
	// SecretVersions changes when one of its Secrets does.
	SecretVersions string
}

// Open gives a location whose credentials and key come from no Secret.
func Open(url bucket.URL, credentials bucket.Credentials, credentialsFrom string, key archive.Key, network dial.Network) Location {
	return Location{url: url, key: key, credentials: credentials, credentialsFrom: credentialsFrom, network: network, Location: hangarv1.Location{URL: url.String()}}
}

// A SecretWatcher reads a Secret, which is nil if it does not exist. The manager's also has the dependent woken when that changes.
type SecretWatcher interface {
	GetAndWatch(ctx context.Context, h kube.Host, dependent, key types.NamespacedName) (*corev1.Secret, error)
}

// A Finder reads the Secrets of locations for one object.
type Finder struct {
	Host      kube.Host
	Watcher   SecretWatcher
	Dependent types.NamespacedName
}

// Locate opens a location whose Secrets are the dependent's neighbours.
func (f Finder) Locate(ctx context.Context, at hangarv1.Location) (Location, error) {
	return f.locateIn(ctx, f.Dependent.Namespace, at)
}

// LocateOfStore opens the destination of a DataStore's spec.backup.
func (f Finder) LocateOfStore(ctx context.Context, name string) (Location, error) {
	store, err := kube.GetCached[hangarv1.DataStore](ctx, f.Host, types.NamespacedName{Name: name})
	if err != nil {
		return Location{}, err
	}
	if store == nil || store.Spec.Backup == nil {
		return Location{}, plane.Stall(v1alpha2.ReasonInvalidSpec, "DataStore %s has no spec.backup, whose Secrets open this backup.", name)
	}
	located, err := f.locateIn(ctx, hangarv1.StorageNamespace, store.Spec.Backup.Destination)
	located.DataStore = name
	return located, err
}

func (f Finder) locateIn(ctx context.Context, namespace string, at hangarv1.Location) (Location, error) {
	url, err := bucket.Parse(at.URL)
	if err != nil {
		return Location{}, plane.Stall(v1alpha2.ReasonInvalidSpec, "The url %v.", err)
	}
	var secrets []*corev1.Secret
	for _, name := range []string{at.SecretName, at.EncryptionSecretName} {
		key := types.NamespacedName{Namespace: namespace, Name: name}
		secret, err := f.Watcher.GetAndWatch(ctx, f.Host, f.Dependent, key)
		if err != nil {
			return Location{}, err
		}
		secrets = append(secrets, secret)
		if secret == nil {
			return Location{}, plane.Stall(v1alpha2.ReasonSecretMissing, "Secret %s, which the backup's secretName or encryptionSecretName names, does not exist.", key)
		}
	}
	key, err := archive.ParseKey(string(secrets[1].Data[encryptionEntry]))
	if err != nil {
		return Location{}, plane.Stall(v1alpha2.ReasonKeysInvalid, "The entry %q of Secret %s cannot be used: %v.", encryptionEntry, at.EncryptionSecretName, err)
	}
	located := Open(url, secrets[0].Data, "Secret "+at.SecretName, key, f.Host.Network)
	located.Location = at
	located.SecretVersions = secrets[0].ResourceVersion + " " + secrets[1].ResourceVersion
	return located, nil
}

// at is another path of the same bucket.
func (l Location) at(path string) Location {
	l.url.Path, l.url.IsFolder = path, false
	l.URL = l.url.String()
	return l
}

// Join names something in the folder.
func (l Location) Join(names ...string) Location { return l.at(l.url.Join(names...).Path) }

// Folder is the location itself if it was written as a folder, and otherwise the one that holds it.
func (l Location) Folder() Location {
	if l.url.IsFolder {
		return l
	}
	return l.at(strings.TrimPrefix(path.Dir("/"+l.url.Path), "/"))
}

// Chosen is the file in the folder that has the name of that URL's. A location that is a file stays as it is.
func (l Location) Chosen(url string) Location {
	chosen, err := bucket.Parse(url)
	if !l.url.IsFolder || err != nil {
		return l
	}
	return l.Join(path.Base(chosen.Path))
}

// String is the URL, for messages.
func (l Location) String() string { return l.url.String() }

func (l Location) withBucket(ctx context.Context, use func(*bucket.Bucket) error) error {
	opened, err := bucket.Open(ctx, l.network, l.url, l.credentials)
	if err != nil {
		return plane.Stall(v1alpha2.ReasonKeysInvalid, "%s cannot be used: %v.", l.credentialsFrom, err)
	}
	defer opened.Close()
	return l.explain(use(opened))
}

// explain turns a failure of the bucket or the file into a verdict.
func (l Location) explain(err error) error {
	if _, isVerdict := errors.AsType[plane.Verdict](err); err == nil || isVerdict {
		return err
	}
	if refusal, ok := errors.AsType[archive.Refusal](err); ok {
		verdict := plane.Stall(v1alpha2.ReasonBackupRefused, "The backup %s is refused: %v.", l, refusal)
		if refusal.IsWrongKey {
			return verdict
		}
		return errors.Join(verdict, ErrNotWhole)
	}
	if advice := bucket.Advice(err); advice != "" {
		return plane.Retry(v1alpha2.ReasonDestinationFails, "%s cannot be used: %s. %s", l, strings.TrimSpace(bucket.Describe(err)), advice)
	}
	return plane.Retry(v1alpha2.ReasonDestinationFails, "%s cannot be used: %s", l, bucket.Describe(err))
}

// ErrNotWhole comes with the verdict on a file that is cut off or altered.
var ErrNotWhole = errors.New("the backup is not whole")

// Exists says whether the file does. An error means that the object store has not told.
func (l Location) Exists(ctx context.Context) (exists bool, err error) {
	err = l.withBucket(ctx, func(opened *bucket.Bucket) error {
		size, err := opened.Size(ctx, l.url.Path)
		exists = size >= 0
		return err
	})
	return exists, err
}

// Read visits the records of the backup.
func (l Location) Read(ctx context.Context, visit func(datastore.Record) error) (summary archive.Summary, err error) {
	err = l.withBucket(ctx, func(opened *bucket.Bucket) error {
		return opened.Download(ctx, l.url.Path, func(from io.Reader) (err error) {
			summary, err = archive.Read(from, l.key, func(record datastore.Record) error { return inStore(visit(record)) })
			return err
		})
	})
	return summary, err
}

// Header reads no further than the backup's header.
func (l Location) Header(ctx context.Context) (archive.Header, error) {
	enough := plane.Succeed(v1alpha2.ReasonComplete, "The header has been read.")
	summary, err := l.Read(ctx, func(datastore.Record) error { return enough })
	if errors.Is(err, enough) {
		err = nil
	}
	return summary.Header, err
}

// inStore makes a verdict of a datastore's failure, so that explain does not blame the bucket for it.
func inStore(err error) error {
	if err == nil {
		return nil
	}
	return plane.VerdictOf(err)
}
