package storage

import (
	"cmp"
	"context"
	"net/url"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/clientcmd"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/archive"
	"github.com/hangar-capi/hangar/internal/backup"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/task"
)

// clusterInfoKey is where a cluster stores the ConfigMap that tells joining nodes its address.
const clusterInfoKey = "configmaps/kube-public/cluster-info"

// A VerifiedBackup is one that has been read to its end.
type VerifiedBackup struct {
	archive.Summary
	// NodesHost is the host that the nodes of its cluster dial. It is empty if that could not be read.
	NodesHost string
}

// ImportKeys gives a control plane that lacks keys those of the backup in spec.restore. It must come before any key is made.
func (r *Reconciler) ImportKeys(ctx context.Context, in Inputs) error {
	spec := in.Spec
	if spec.Restore == nil || in.IsRestoreWithdrawn {
		return nil
	}
	// Keys that are lost long after a restore must not bring about another, since the placement's note of the first is lost with them.
	if in.Record.Restored == RestoreDigest(spec.Restore) {
		return nil
	}
	lacksKeys, err := r.Keyring.Lacks(ctx, spec.Identity, in.Record)
	if !lacksKeys || err != nil {
		return err
	}
	verified, err := r.verify(ctx, spec, cmp.Or(spec.Spec.DataStoreSchema, plane.GeneratedPrefix+in.Record.Storage))
	if err != nil {
		return err
	}
	log.FromContext(ctx).Info("Taking the missing keys from the backup")
	return r.Keyring.Import(ctx, spec, in.Record, verified.Secrets)
}

func (r *Reconciler) locate(ctx context.Context, spec *plane.Plane) (backup.Location, error) {
	return backup.Locate(ctx, r.Keyring.Host, r.Keyring.SecretWatcher, spec.Self(), spec.Restore.Source)
}

// verify returns the backup once a task has read all of it, if the control plane could serve it from that schema.
func (r *Reconciler) verify(ctx context.Context, spec *plane.Plane, schema string) (VerifiedBackup, error) {
	from, err := r.locate(ctx, spec)
	if err != nil {
		return VerifiedBackup{}, err
	}
	reading := r.Tasks.Run(spec.Self(), task.Task[VerifiedBackup]{
		Name:    "verify a backup",
		ID:      kube.Digest([]byte(from.URL), []byte(spec.Retry)),
		Inputs:  from.SecretVersions,
		Retries: true,
		Work:    func(ctx context.Context, _ *task.Progress) (VerifiedBackup, error) { return readWhole(ctx, from) },
	})
	if reading.Err != nil {
		return VerifiedBackup{}, reading.Err
	}
	if !reading.HasEnded {
		return VerifiedBackup{}, plane.Wait(v1alpha2.ReasonVerifyingBackup, "The backup is being read to its end, before anything is touched.")
	}
	return reading.Result, mayServe(spec, schema, reading.Result.Header)
}

func readWhole(ctx context.Context, from backup.Location) (verified VerifiedBackup, err error) {
	exists, err := from.Exists(ctx)
	if err != nil {
		return VerifiedBackup{}, err
	}
	if !exists {
		return VerifiedBackup{}, missing(from)
	}
	verified.Summary, err = from.Read(ctx, func(record datastore.Record) error {
		if record.Key == clusterInfoKey {
			verified.NodesHost = hostInClusterInfo(record.Value)
		}
		return nil
	})
	return verified, err
}

func missing(file backup.Location) plane.Verdict {
	return plane.Retry(v1alpha2.ReasonDestinationFails, "%s does not exist, or its bucket does not.", file)
}

// hostInClusterInfo reads that ConfigMap as the API server has stored it. It gives nothing if the value is encrypted, or is something else.
func hostInClusterInfo(stored []byte) string {
	var info corev1.ConfigMap
	if _, _, err := scheme.Codecs.UniversalDeserializer().Decode(stored, nil, &info); err != nil {
		return ""
	}
	config, err := clientcmd.Load([]byte(info.Data[bootstrapapi.KubeConfigKey]))
	if err != nil || config.Clusters[""] == nil {
		return ""
	}
	server, err := url.Parse(config.Clusters[""].Server)
	if err != nil {
		return ""
	}
	return server.Hostname()
}

// mayServe refuses a backup that this version, or this encryption, could not read.
func mayServe(spec *plane.Plane, schema string, header archive.Header) error {
	if err := spec.Version.MayFollow(header.Version); err != nil {
		return plane.Stall(v1alpha2.ReasonBackupRefused, "The backup is of Kubernetes %s, so spec.version %v.", header.Version, err)
	}
	if header.OwnEncryption && !backup.HasOwnEncryption(spec.Spec) {
		return plane.Stall(v1alpha2.ReasonBackupRefused, "The backup's cluster had its own --encryption-provider-config. Give spec.apiServer.extraArgs the same one.")
	}
	if header.OwnEncryption && header.Prefix != "/"+schema {
		return plane.Stall(v1alpha2.ReasonBackupRefused, "The backup's cluster had its own encryption, which may bind each value to its key. Set spec.dataStoreSchema to %.63s.",
			strings.TrimPrefix(header.Prefix, "/"))
	}
	return nil
}
