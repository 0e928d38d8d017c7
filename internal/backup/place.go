package backup

import (
	"context"
	"errors"
	"io"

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

// A Place is a location with what its Secrets hold.
type Place struct {
	url         bucket.URL
	key         archive.Key
	credentials *corev1.Secret
	network     dial.Network
	// Digest changes when the location or one of its Secrets does.
	Digest string
}

// Locate reads a location's Secrets, which are the dependent's neighbours, and has it woken when they change.
func Locate(ctx context.Context, h kube.Host, follower *kube.SecretWatcher, dependent types.NamespacedName, at hangarv1.Location) (Place, error) {
	url, err := bucket.Parse(at.URL)
	if err != nil {
		return Place{}, plane.Stall(v1alpha2.ReasonInvalidSpec, "The url %v.", err)
	}
	var secrets []*corev1.Secret
	for _, name := range []string{at.SecretName, at.EncryptionSecretName} {
		secret, err := follower.GetAndWatch(ctx, h, dependent, types.NamespacedName{Namespace: dependent.Namespace, Name: name})
		if err != nil {
			return Place{}, err
		}
		if secrets = append(secrets, secret); secret == nil {
			return Place{}, plane.Stall(v1alpha2.ReasonSecretMissing, "Secret %s, which the backup's secretName or encryptionSecretName names, does not exist.", name)
		}
	}
	key, err := archive.ParseKey(string(secrets[1].Data[encryptionEntry]))
	if err != nil {
		return Place{}, plane.Stall(v1alpha2.ReasonKeysInvalid, "The entry %q of Secret %s cannot be used: %v.", encryptionEntry, at.EncryptionSecretName, err)
	}
	digest := kube.Digest([]byte(at.URL), []byte(secrets[0].ResourceVersion), []byte(secrets[1].ResourceVersion))
	return Place{url: url, key: key, credentials: secrets[0], network: h.Network, Digest: digest}, nil
}

func (p Place) with(ctx context.Context, use func(*bucket.Bucket) error) error {
	opened, err := bucket.Open(ctx, p.network, p.url, p.credentials.Data)
	if err != nil {
		return plane.Stall(v1alpha2.ReasonKeysInvalid, "Secret %s cannot be used: %v.", p.credentials.Name, err)
	}
	defer opened.Close()
	return p.explain(use(opened))
}

func (p Place) explain(err error) error {
	if _, isVerdict := errors.AsType[plane.Verdict](err); err == nil || isVerdict {
		return err
	}
	if refusal, ok := errors.AsType[archive.Refusal](err); ok {
		return plane.Stall(v1alpha2.ReasonBackupRefused, "The backup %s is refused: %v.", p.url, refusal)
	}
	return plane.Retry(v1alpha2.ReasonDestinationFails, "%s cannot be used: %s", p.url, bucket.Describe(err))
}

func (p Place) exists(ctx context.Context) error {
	return p.with(ctx, func(opened *bucket.Bucket) error {
		size, err := opened.Size(ctx, p.url.Path)
		if size < 0 {
			return plane.Retry(v1alpha2.ReasonDestinationFails, "%s does not exist, or its bucket does not.", p.url)
		}
		return err
	})
}

// read visits the records of the backup at the place.
func (p Place) read(ctx context.Context, visit func(datastore.Record) error) (summary archive.Summary, err error) {
	err = p.with(ctx, func(opened *bucket.Bucket) error {
		return opened.Download(ctx, p.url.Path, func(from io.Reader) (err error) {
			summary, err = archive.Read(from, p.key, func(record datastore.Record) error { return inStore(visit(record)) })
			return err
		})
	})
	return summary, err
}

// verify reads the whole backup, and keeps none of it but the header.
func (p Place) verify(ctx context.Context) (archive.Summary, error) {
	if err := p.exists(ctx); err != nil {
		return archive.Summary{}, err
	}
	return p.read(ctx, func(datastore.Record) error { return nil })
}

// inStore keeps a datastore's failure from being laid at the bucket's door.
func inStore(err error) error {
	if err == nil {
		return nil
	}
	return plane.VerdictOf(err)
}
