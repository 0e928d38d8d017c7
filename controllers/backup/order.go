package backup

import (
	"cmp"
	"context"

	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/backup"
	"github.com/hangar-capi/hangar/internal/keyring"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/lastgood"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/workload"
)

// orderFor gathers what taking the backup needs, or says why it cannot be taken. The control plane is nil if there is none.
func (r *Reconciler) orderFor(ctx context.Context, wanted *hangarv1.Backup, kcp *v1alpha2.KamajiControlPlane) (order backup.Order, err error) {
	if kcp == nil {
		return order, plane.Stall(v1alpha2.ReasonInvalidSpec, "spec.controlPlaneName names no KamajiControlPlane in this namespace.")
	}
	order = backup.Order{Stores: r.Stores, Now: r.Now, Backup: wanted}
	order.Subject, err = r.subjectOf(ctx, kcp)
	if err != nil {
		return order, err
	}
	if order.Record.Engine == v1alpha2.EngineKamaji && order.Record.Remote {
		return order, plane.Stall(v1alpha2.ReasonInvalidSpec, "spec.controlPlaneName names a control plane that Kamaji runs in a hosting cluster, which Hangar cannot back up.")
	}
	if order.Record.Engine == v1alpha2.EngineKamaji {
		order.Engine = kamajisTenant{host: r.Host, key: order.ID.Key(cmp.Or(order.Record.Tenant, order.ID.Name))}
	}
	order.Destination, order.Keep, err = r.locate(ctx, wanted, kcp)
	switch {
	case err != nil:
		return order, err
	case order.Record.Served && order.Record.Storage == "" && order.Record.Engine == v1alpha2.EngineKamaji:
		return order, plane.Wait(v1alpha2.ReasonBackingUp, "Waiting for Hangar to copy the cluster's keys from Kamaji. If it does not, the control plane's conditions say why.")
	// The id becomes part of a path, in a bucket that other namespaces may share.
	case !keyring.IsStorageID(order.Record.Storage) || order.ID.Cluster == "":
		return order, plane.Wait(v1alpha2.ReasonNotServed, "The control plane has to serve first.")
	case backup.IsOfAnother(*wanted, order.Record.Storage):
		return order, plane.Stall(v1alpha2.ReasonInvalidSpec, "Its label %s is that of an earlier cluster of this name, which it was never taken of. Delete it.", hangarv1.ClusterIDLabel)
	}
	order.Spared = r.fileToRestore(ctx, kcp)
	return order, nil
}

func (r *Reconciler) subjectOf(ctx context.Context, kcp *v1alpha2.KamajiControlPlane) (subject backup.Subject, err error) {
	subject = backup.Subject{Keyring: r.Keyring, ID: plane.Identify(kcp, nil)}
	subject.ID.Cluster = plane.ClusterName(kcp)
	subject.Record, err = plane.ReadRecord(kcp.Annotations)
	if err != nil {
		return subject, err
	}
	deployed, err := lastgood.DeployedSettings(ctx, r.Host, kcp)
	subject.HasOwnEncryption = workload.HasOwnEncryption(deployed)
	return subject, err
}

// locate opens the Backup's destination, and says how many scheduled files stay there. Only a scheduled Backup may use a DataStore's.
func (r *Reconciler) locate(ctx context.Context, wanted *hangarv1.Backup, kcp *v1alpha2.KamajiControlPlane) (destination backup.Location, keep int, err error) {
	finder := backup.Finder{Host: r.Host, Watcher: r.Keyring.SecretWatcher, Dependent: client.ObjectKeyFromObject(wanted)}
	if wanted.Spec.Destination != nil {
		destination, err = finder.Locate(ctx, *wanted.Spec.Destination)
		return destination, 0, err
	}
	own, err := lastgood.BackupSchedule(ctx, r.Host, kcp)
	if err != nil {
		return destination, 0, err
	}
	if wanted.Labels[hangarv1.ScheduledLabel] != "" {
		coverage, err := backup.CoverageOf(ctx, r.Host, own, kcp.Status.DataStoreName)
		if err != nil {
			return destination, 0, err
		}
		if coverage != nil {
			keep = backup.RetentionCount(coverage.BackupSchedule)
		}
		if coverage != nil && coverage.DataStore != "" {
			destination, err = finder.LocateOfStore(ctx, coverage.DataStore)
			return destination, keep, err
		}
	}
	if own == nil {
		return destination, 0, plane.Stall(v1alpha2.ReasonInvalidSpec, "spec.destination is needed, since the control plane has no valid spec.backup.")
	}
	destination, err = finder.Locate(ctx, own.Destination)
	return destination, keep, err
}

// destinationOf is where a complete Backup has most likely gone. It is empty if nothing tells. The control plane may be nil.
func destinationOf(wanted *hangarv1.Backup, kcp *v1alpha2.KamajiControlPlane) hangarv1.Location {
	switch {
	case wanted.Spec.Destination != nil:
		return *wanted.Spec.Destination
	case kcp != nil && kcp.Spec.Backup != nil:
		return kcp.Spec.Backup.Destination
	default:
		return hangarv1.Location{}
	}
}

// fileToRestore is the URL of the file that spec.restore names, if it names one.
func (r *Reconciler) fileToRestore(ctx context.Context, kcp *v1alpha2.KamajiControlPlane) string {
	restore := ptr.Deref(kcp.Spec.Restore, v1alpha2.Restore{})
	named, _ := kube.GetCached[hangarv1.Backup](ctx, r.Host, client.ObjectKey{Namespace: kcp.Namespace, Name: restore.Backup()}) // the cache does not fail
	if named != nil {
		return named.Status.URL
	}
	return restore.Source.URL
}
