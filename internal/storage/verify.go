package storage

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/clientcmd"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/archive"
	"github.com/hangar-capi/hangar/internal/backup"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/lifecycle"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/task"
	"github.com/hangar-capi/hangar/internal/workload"
)

// Where a cluster stores the ConfigMap that tells joining nodes its address, the Service of its API server, and its Nodes.
const (
	clusterInfoKey = "configmaps/kube-public/cluster-info"
	apiServiceKey  = "services/specs/default/kubernetes"
	nodesPrefix    = "minions/"
)

// A VerifiedBackup is one that has been read to its end.
type VerifiedBackup struct {
	archive.Summary
	// URL is the file's.
	URL string
	// NodesHost is the host that the nodes of its cluster dial, and APIAddress that of its kubernetes Service. Each is empty if it could not be read.
	NodesHost, APIAddress string
	HasNodes              bool
	bulk                  bulk
}

func (v *VerifiedBackup) add(record datastore.Record) {
	v.bulk.add(record)
	switch {
	case record.Key == clusterInfoKey:
		v.NodesHost = hostInClusterInfo(record.Value)
	case record.Key == apiServiceKey:
		var service corev1.Service
		if _, _, err := scheme.Codecs.UniversalDeserializer().Decode(record.Value, nil, &service); err == nil {
			v.APIAddress = service.Spec.ClusterIP
		}
	case strings.HasPrefix(record.Key, nodesPrefix):
		v.HasNodes = true
	}
}

func (r *Reconciler) finder(spec *plane.Plane) backup.Finder {
	return backup.Finder{Host: r.Keyring.Host, Watcher: r.Keyring.SecretWatcher, Dependent: spec.Self()}
}

// locate opens what spec.restore names, which may be a folder.
func (r *Reconciler) locate(ctx context.Context, spec *plane.Plane) (backup.Location, error) {
	return r.finder(spec).LocateSource(ctx, *spec.Restore)
}

// locateChosen opens the file that the transfer restores.
func (s step) locateChosen(ctx context.Context) (backup.Location, error) {
	source, err := s.locate(ctx, s.Spec)
	return source.Chosen(s.placement().Transfer.File.URL), err
}

// verify returns the backup once a task has read all of it, if the control plane could serve it from that schema.
func (r *Reconciler) verify(ctx context.Context, in Inputs, schema string) (VerifiedBackup, error) {
	spec := in.Spec
	from, err := r.locate(ctx, spec)
	if err != nil {
		return VerifiedBackup{}, err
	}
	reading := r.Tasks.Run(spec.Self(), task.Task[Outcome]{
		Name:    "verify a backup",
		ID:      kube.Digest([]byte(from.URL), []byte(spec.Retry)),
		Inputs:  from.SecretVersions,
		Retries: true,
		Work: func(ctx context.Context, _ *task.Progress) (Outcome, error) {
			verified, err := readNewestWhole(ctx, from)
			return Outcome{Verified: verified}, err
		},
	})
	if reading.Err != nil {
		return VerifiedBackup{}, reading.Err
	}
	if !reading.HasEnded {
		return VerifiedBackup{}, plane.Wait(v1alpha2.ReasonVerifyingBackup, "The backup is being read to its end, before anything is touched.")
	}
	verified := reading.Result.Verified
	return verified, cmp.Or(mayServe(spec, in.Record, schema, verified.Header), hasSameNetwork(spec, verified))
}

// readNewestWhole reads the file, or the newest in the folder that is whole. If none is, the error is the newest one's.
func readNewestWhole(ctx context.Context, from backup.Location) (VerifiedBackup, error) {
	files, firstErr := from.Candidates(ctx)
	if firstErr != nil {
		return VerifiedBackup{}, firstErr
	}
	for _, file := range files {
		verified, err := readWhole(ctx, file)
		if !errors.Is(err, backup.ErrNotWhole) {
			return verified, err
		}
		firstErr = cmp.Or(firstErr, err)
	}
	return VerifiedBackup{}, plane.VerdictOf(firstErr)
}

func readWhole(ctx context.Context, from backup.Location) (VerifiedBackup, error) {
	exists, err := from.Exists(ctx)
	if err != nil {
		return VerifiedBackup{}, err
	}
	if !exists {
		return VerifiedBackup{}, missing(from)
	}
	verified := VerifiedBackup{URL: from.String()}
	summary, err := from.Read(ctx, func(record datastore.Record) error {
		verified.add(record)
		return nil
	})
	verified.Summary = summary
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
func mayServe(spec *plane.Plane, record plane.Record, schema string, header archive.Header) error {
	if err := spec.Version.MayFollow(header.Version); err != nil {
		return plane.Stall(v1alpha2.ReasonBackupRefused, "The backup is of Kubernetes %s, so spec.version %v.", header.Version, err)
	}
	// Format 1 also says so of a cluster whose flag named Hangar's own file.
	if header.OwnEncryption && workload.EncryptionFile(spec.Spec) == "" {
		return plane.Stall(v1alpha2.ReasonBackupRefused, "The backup's cluster had its own --encryption-provider-config. Give spec.apiServer.extraArgs the same one.")
	}
	// The file of a cluster that has served is checked by Inputs.ReadsHangarsKeys.
	if !header.OwnEncryption && workload.HasOwnEncryption(spec.Spec) && !record.Served {
		return plane.Stall(v1alpha2.ReasonBackupRefused, "The backup's Secrets are under Hangar's key. Take --encryption-provider-config out of spec.apiServer.extraArgs, and add it once the cluster serves.")
	}
	if header.OwnEncryption && header.Prefix != "/"+schema {
		return plane.Stall(v1alpha2.ReasonBackupRefused, "The backup's cluster had its own encryption, which may bind each value to its key. Set spec.dataStoreSchema to %.63s.",
			strings.TrimPrefix(header.Prefix, "/"))
	}
	return nil
}

// hasSameNetwork refuses a backup whose objects hold another addressing than the control plane has.
func hasSameNetwork(spec *plane.Plane, verified VerifiedBackup) error {
	wanted, stored := lifecycle.NetworkOf(spec), verified.Network
	problems := lifecycle.CheckNetwork(wanted, stored)
	if verified.HasNodes && !wanted.Pods.Covers(stored.Pods) {
		problems = append(problems, lifecycle.RefusePodRange(spec, stored.Pods, "the cluster's Nodes have parts of that range")...)
	}
	if len(problems) > 0 {
		return plane.Stall(v1alpha2.ReasonBackupRefused, "The backup's cluster had another network. %s.", plane.ListProblems(problems))
	}
	// A header of format 1 has no network.
	if address := verified.APIAddress; address != "" && address != wanted.APIAddresses()[0].String() {
		return plane.Stall(v1alpha2.ReasonBackupRefused, "The backup's kubernetes Service has the address %.40s, which must be the first of the Cluster's spec.clusterNetwork.services.cidrBlocks.", address)
	}
	return nil
}
