package lastgood

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/backup"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// A control plane has one revision, or two. The newest has passed Hangar's checks. An older one stays
// until Kubernetes too has accepted the newest, as a Deployment.

// ownerIndex finds cached ControllerRevisions by the UID of their controller.
const ownerIndex = "controllerUID"

// IndexByOwner adds the index that this package needs to a cache.
func IndexByOwner(ctx context.Context, indexer client.FieldIndexer) error {
	return indexer.IndexField(ctx, &appsv1.ControllerRevision{}, ownerIndex, func(revision client.Object) []string {
		if owner := metav1.GetControllerOf(revision); owner != nil {
			return []string{string(owner.UID)}
		}
		return nil
	})
}

func listCached(ctx context.Context, h kube.Host, id plane.Identity) ([]appsv1.ControllerRevision, error) {
	return list(ctx, h.Client, id, client.MatchingFields{ownerIndex: string(id.UID)})
}

func listLive(ctx context.Context, h kube.Host, id plane.Identity) ([]appsv1.ControllerRevision, error) {
	return list(ctx, h.Live, id, client.MatchingLabels{plane.OwnerLabel: id.Name})
}

// list gives the control plane's revisions, oldest first. Those of an earlier control plane of the same name are not its own.
func list(ctx context.Context, reader client.Reader, id plane.Identity, selector client.ListOption) ([]appsv1.ControllerRevision, error) {
	var all appsv1.ControllerRevisionList
	if err := reader.List(ctx, &all, client.InNamespace(id.Namespace), selector); err != nil {
		return nil, fmt.Errorf("listing ControllerRevisions: %w", err)
	}
	own := slices.DeleteFunc(all.Items, func(revision appsv1.ControllerRevision) bool {
		return !metav1.IsControlledBy(&revision, &metav1.ObjectMeta{UID: id.UID})
	})
	slices.SortFunc(own, func(a, b appsv1.ControllerRevision) int { return cmp.Compare(a.Revision, b.Revision) })
	return own, nil
}

// Newest returns the last valid spec, or nil. It does not ask the cache: an older spec would undo what has been done since.
func Newest(ctx context.Context, h kube.Host, id plane.Identity) (*Snapshot, error) {
	revisions, err := listLive(ctx, h, id)
	if len(revisions) == 0 {
		return nil, err
	}
	return parse(revisions[len(revisions)-1]), nil
}

// LastDeployed returns the last spec whose Deployment was accepted, or nil if there is none but the newest.
func LastDeployed(ctx context.Context, h kube.Host, id plane.Identity) (*Snapshot, error) {
	revisions, err := listLive(ctx, h, id)
	if len(revisions) < 2 {
		return nil, err
	}
	return parse(revisions[0]), nil
}

// DeployedSettings returns the settings that the pods were last given, which an invalid spec does not tell.
func DeployedSettings(ctx context.Context, h kube.Host, kcp *v1alpha2.KamajiControlPlane) (v1alpha2.Settings, error) {
	revisions, err := listCached(ctx, h, plane.Identify(kcp, nil))
	if len(revisions) == 0 {
		return kcp.Spec.Settings, err
	}
	if snapshot := parse(revisions[0]); snapshot != nil {
		return snapshot.Spec.Settings, nil
	}
	return kcp.Spec.Settings, nil
}

// BackupSchedule returns the control plane's spec.backup, or the last valid one if that cannot be used. It is nil if there is none.
func BackupSchedule(ctx context.Context, h kube.Host, kcp *v1alpha2.KamajiControlPlane) (*v1alpha2.BackupSchedule, error) {
	if len(backup.CheckSchedule(kcp.Spec.Backup)) == 0 {
		return kcp.Spec.Backup, nil
	}
	snapshot, err := Newest(ctx, h, plane.Identify(kcp, nil))
	if snapshot == nil || len(backup.CheckSchedule(snapshot.Spec.Backup)) > 0 {
		return nil, err
	}
	return snapshot.Spec.Backup, nil
}

// Save makes a valid spec the newest revision. It must come before anything acts on that spec.
// If it returns a stall, the revision was refused, and no outdated one is left.
func Save(ctx context.Context, h kube.Host, id plane.Identity, snapshot Snapshot) error {
	wanted, err := snapshot.render(id)
	if err != nil {
		return err
	}
	revisions, err := listCached(ctx, h, id)
	if err != nil {
		return err
	}
	if len(revisions) > 0 && revisions[len(revisions)-1].Name == wanted.Name {
		return nil
	}
	revisions, err = listLive(ctx, h, id)
	if err != nil {
		return err
	}
	// An edit that is taken back makes its old revision the newest again.
	if i := slices.IndexFunc(revisions, func(revision appsv1.ControllerRevision) bool { return revision.Name == wanted.Name }); i >= 0 {
		return deleteAll(ctx, h, revisions[i+1:])
	}

	wanted.Revision = 1
	if len(revisions) > 0 {
		wanted.Revision = revisions[len(revisions)-1].Revision + 1
	}
	createErr := kube.WriteError(h.Client.Create(ctx, wanted), wanted)
	var outdated []appsv1.ControllerRevision
	if plane.VerdictOf(createErr).State == plane.Stalled {
		outdated = revisions
	} else if createErr == nil && len(revisions) > 0 {
		outdated = revisions[1:] // those between the last deployed one and the newest
	}
	if err := deleteAll(ctx, h, outdated); err != nil {
		return err
	}
	return createErr
}

// NoteDeployed removes all but the newest revision, once its Deployment has been accepted.
func NoteDeployed(ctx context.Context, h kube.Host, id plane.Identity) error {
	revisions, err := listCached(ctx, h, id)
	if len(revisions) < 2 {
		return err
	}
	revisions, err = listLive(ctx, h, id)
	if len(revisions) < 2 {
		return err
	}
	return deleteAll(ctx, h, revisions[:len(revisions)-1])
}

func deleteAll(ctx context.Context, h kube.Host, revisions []appsv1.ControllerRevision) error {
	for _, revision := range revisions {
		if err := kube.Delete(ctx, h, &revision); err != nil {
			return err
		}
	}
	return nil
}

// BackupCoverage returns the schedule that backs the control plane up, or nil. It takes the store from the status, which only Hangar writes.
func BackupCoverage(ctx context.Context, h kube.Host, kcp *v1alpha2.KamajiControlPlane) (*backup.Coverage, error) {
	own, err := BackupSchedule(ctx, h, kcp)
	if err != nil {
		return nil, err
	}
	return backup.CoverageOf(ctx, h, own, kcp.Status.DataStoreName)
}
