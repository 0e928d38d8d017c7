package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"sync/atomic"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/internal/archive"
	"github.com/hangar-capi/hangar/internal/backup"
	"github.com/hangar-capi/hangar/internal/bucket"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/kube"
)

// This file opens an object store from this machine.

// locationFlags name a place in an object store, and the Secrets that open it.
type locationFlags struct{ hangarv1.Location }

func (f *locationFlags) addTo(cmd *cobra.Command, urlFlag, usage string) {
	cmd.Flags().StringVar(&f.URL, urlFlag, "", usage)
	cmd.Flags().StringVar(&f.SecretName, "secret", "", "The Secret with the object store's credentials.")
	cmd.Flags().StringVar(&f.EncryptionSecretName, "encryption-secret", "", "The Secret with the key that backups are encrypted with.")
}

// over lays the flags over the control plane's spec.backup.destination.
func (f locationFlags) over(kcp *controlPlane) hangarv1.Location {
	var own hangarv1.Location
	if kcp.Spec.Backup != nil {
		own = kcp.Spec.Backup.Destination
	}
	return hangarv1.Location{
		URL: cmp.Or(f.URL, own.URL), SecretName: cmp.Or(f.SecretName, own.SecretName), EncryptionSecretName: cmp.Or(f.EncryptionSecretName, own.EncryptionSecretName),
	}
}

func isComplete(at hangarv1.Location) bool {
	return at.URL != "" && at.SecretName != "" && at.EncryptionSecretName != ""
}

// sourceFlags say where to look for files, with the Secrets of a cluster or with none.
type sourceFlags struct {
	locationFlags
	keyFile string
}

const sourceHelp = `With --from it needs no cluster. The key comes from --key-file, and the credentials from these variables:
  s3://       AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, and perhaps AWS_SESSION_TOKEN and AWS_REGION
  gs://       GOOGLE_APPLICATION_CREDENTIALS, the path of a service account's key
  azblob://   AZURE_STORAGE_ACCOUNT, AZURE_STORAGE_KEY
HANGAR_BUCKET_CA is the path of a private endpoint's CA. --secret and --encryption-secret take it all from a cluster instead.`

func (f *sourceFlags) addTo(cmd *cobra.Command) {
	f.locationFlags.addTo(cmd, "from", "Look in the object store at this URL: a destination, a cluster's folder, or one file.")
	cmd.Flags().StringVar(&f.keyFile, "key-file", "", "The file with the key that backups are encrypted with.")
	cmd.MarkFlagsRequiredTogether("secret", "encryption-secret")
	cmd.MarkFlagsMutuallyExclusive("secret", "key-file")
}

func (f sourceFlags) hasKey() bool { return f.keyFile != "" || f.EncryptionSecretName != "" }

// findFiles lists the files at --from. A name or a --namespace keeps only those of such clusters.
func (a *app) findFiles(ctx context.Context, flags sourceFlags, name string) ([]backup.File, error) {
	from, err := a.openSource(ctx, flags)
	if err != nil {
		return nil, err
	}
	all, err := a.search(ctx, from)
	if err != nil {
		return nil, err
	}
	// With Secrets, the namespace is theirs.
	namespace := *a.kubeFlags.Namespace
	if flags.SecretName != "" {
		namespace = ""
	}
	var files []backup.File
	for _, file := range all {
		of := file.ControlPlane
		if cmp.Or(name, of.Name) == of.Name && cmp.Or(namespace, of.Namespace) == of.Namespace {
			files = append(files, file)
		}
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("none of the %d backups at %s is of %s/%s", len(all), from, cmp.Or(namespace, "*"), cmp.Or(name, "*"))
	}
	return files, nil
}

func (a *app) search(ctx context.Context, from backup.Location) ([]backup.File, error) {
	defer a.whileSlow(says("Listing " + from.String()))()
	return from.Search(ctx)
}

func (a *app) openSource(ctx context.Context, flags sourceFlags) (backup.Location, error) {
	url, err := bucket.Parse(flags.URL)
	if err != nil {
		return backup.Location{}, usageError("--from %v", err)
	}
	if flags.SecretName != "" {
		namespace, err := a.connect()
		if err != nil {
			return backup.Location{}, err
		}
		return a.finder(namespace).Locate(ctx, flags.Location)
	}
	credentials, err := credentialsInEnvironment(flags.URL)
	if err != nil {
		return backup.Location{}, err
	}
	var key archive.Key
	if flags.keyFile != "" {
		text, err := os.ReadFile(flags.keyFile)
		if err != nil {
			return backup.Location{}, err
		}
		key, err = archive.ParseKey(string(text))
		if err != nil {
			return backup.Location{}, fmt.Errorf("--key-file cannot be used: %w", err)
		}
	}
	return backup.Open(url, credentials, "The environment", key, a.network), nil
}

// credentialsInEnvironment gathers what a destination's Secret would hold. It asks no cloud's metadata service.
func credentialsInEnvironment(url string) (bucket.Credentials, error) {
	const google = "GOOGLE_APPLICATION_CREDENTIALS"
	credentials := bucket.Credentials{}
	for _, name := range []string{"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_REGION", "AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_KEY"} {
		credentials[name] = []byte(os.Getenv(name))
	}
	files := map[string]string{}
	if os.Getenv("HANGAR_BUCKET_CA") != "" {
		files["ca.crt"] = "HANGAR_BUCKET_CA"
	}
	if strings.HasPrefix(url, "gs:") {
		files["credentials.json"] = google
	}
	for entry, variable := range files {
		content, err := os.ReadFile(os.Getenv(variable))
		if err != nil {
			return nil, fmt.Errorf("the variable %s must name a file: %w", variable, err)
		}
		credentials[entry] = content
	}
	return credentials, nil
}

// finder opens locations with the Secrets of a namespace, as the manager does for a control plane there.
func (a *app) finder(namespace string) backup.Finder {
	return backup.Finder{Host: kube.Host{Client: a.client, Network: a.network}, Watcher: unwatched{}, Dependent: types.NamespacedName{Namespace: namespace}}
}

// unwatched reads each Secret once.
type unwatched struct{}

func (unwatched) GetAndWatch(ctx context.Context, h kube.Host, _, key types.NamespacedName) (*corev1.Secret, error) {
	return kube.GetLive[corev1.Secret](ctx, h, key)
}

// readWhole reads a backup to its last byte, as the manager does before a restore.
func (a *app) readWhole(ctx context.Context, file backup.Location) (archive.Summary, error) {
	var count atomic.Int64
	defer a.whileSlow(func() string { return fmt.Sprintf("Reading %s: %d keys so far", file, count.Load()) })()
	return file.Read(ctx, func(datastore.Record) error {
		count.Add(1)
		return nil
	})
}
