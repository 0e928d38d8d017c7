package managed

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/datastore/snapshot"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/podspec"
)

// The keeper is the pod that takes the store's snapshots, and keeps them on a fourth volume. Its program is in the package snapshot.

const (
	keeperApp    = "etcd-snapshots"
	snapshotsDir = "/var/lib/snapshots"

	defaultInterval = time.Hour
	defaultKeep     = 24
)

// OwnImage is Hangar's image, and how it is pulled.
type OwnImage struct {
	Name string
	// PullSecrets are those of the manager's pod.
	PullSecrets []types.NamespacedName
}

// keeperName is the name of the keeper's Deployment, its Service and its Secret.
func (e Etcd) keeperName() string { return e.Name() + "-snapshots" }

func (e Etcd) snapshotVolume() string { return dataVolume + "-" + e.keeperName() }

func (e Etcd) keeperAddress() plane.Endpoint {
	return plane.Endpoint{Host: serviceHost(e.keeperName()), Port: snapshot.KeeperPort}
}

func (e Etcd) keeperLabels() map[string]string {
	return map[string]string{plane.OwnerLabel: e.Store, appLabel: keeperApp}
}

func intervalOf(spec hangarv1.ManagedEtcd) time.Duration {
	return cmp.Or(time.Duration(spec.Snapshots.IntervalSeconds)*time.Second, defaultInterval)
}

// applyKeeper makes all that the keeper needs but its claim.
func (e Etcd) applyKeeper(ctx context.Context, h kube.Host, l layout, keys Keys, now time.Time) error {
	_, err := kube.SyncCertificates(ctx, h, e.owned(e.keeperName()), "", e.rotate, func(current pki.Files) (pki.Files, error) {
		files, err := pki.Renew(current, map[string]pki.Leaf{
			snapshot.RootPair:   {Issuer: keys.CA, User: etcd.RootUser},
			snapshot.KeeperPair: {Issuer: keys.PeerCA, User: e.keeperName(), Hosts: []string{e.keeperAddress().Host}},
		}, now)
		if err != nil {
			return nil, err
		}
		files[snapshot.StoreCAFile], files[snapshot.PeerCAFile] = keys.CA.Bundle(), keys.PeerCA.Bundle()
		return files, nil
	})
	if err != nil {
		return err
	}
	if err := e.copyPullSecrets(ctx, h, l); err != nil {
		return err
	}
	service := &corev1.Service{ObjectMeta: e.owned(e.keeperName()), Spec: corev1.ServiceSpec{
		Selector: e.keeperLabels(), Ports: []corev1.ServicePort{servicePort("snapshots", snapshot.KeeperPort)},
	}}
	if _, err := kube.Apply(ctx, h, service); err != nil {
		return err
	}
	_, err = kube.Apply(ctx, h, e.keeper(l))
	return err
}

func (e Etcd) keeper(l layout) *appsv1.Deployment {
	container := ownProgram(l, "keeper", []string{
		snapshot.KeepCommand,
		"--dir=" + snapshotsDir,
		"--files=" + pkiDir,
		"--etcd=" + e.Address().URL(),
		"--interval=" + intervalOf(l.spec).String(),
		fmt.Sprint("--keep=", cmp.Or(l.spec.Snapshots.Keep, defaultKeep)),
	})
	container.VolumeMounts = []corev1.VolumeMount{{Name: dataVolume, MountPath: snapshotsDir}, {Name: pkiVolume, MountPath: pkiDir, ReadOnly: true}}
	container.ReadinessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(snapshot.KeeperPort)}}}

	spec := e.podSpec(l, e.keeperName())
	spec.Containers = []corev1.Container{container}
	spec.Volumes = append(spec.Volumes, claimVolume(e.snapshotVolume()))
	spec.ImagePullSecrets = e.pullSecretsOf(l)
	// It prefers a node without a member. The user's rules between the members could leave none for a fourth pod.
	spec.Affinity = podspec.PreferApart(nodeAffinityOf(l.spec), e.labels())
	spec.TopologySpreadConstraints = nil
	return &appsv1.Deployment{ObjectMeta: e.owned(e.keeperName()), Spec: appsv1.DeploymentSpec{
		Replicas:             new(int32(1)),
		RevisionHistoryLimit: new(int32(2)),
		Strategy:             appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType},
		Selector:             &metav1.LabelSelector{MatchLabels: e.keeperLabels()},
		Template:             corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: e.keeperLabels()}, Spec: spec},
	}}
}

// ownProgram is a container that runs one of Hangar's subcommands.
func ownProgram(l layout, name string, arguments []string) corev1.Container {
	return corev1.Container{
		Name: name, Image: l.ownImage.Name, ImagePullPolicy: corev1.PullIfNotPresent, Command: []string{"/hangar"}, Args: arguments,
		Resources:                podspec.Resources(corev1.ResourceRequirements{}, "5m", "32Mi"),
		SecurityContext:          podspec.Confined(),
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
}

func (e Etcd) pullSecretsOf(l layout) (names []corev1.LocalObjectReference) {
	for i := range l.ownImage.PullSecrets {
		names = append(names, corev1.LocalObjectReference{Name: fmt.Sprint(e.Name(), "-pull-", i)})
	}
	return names
}

// copyPullSecrets lets the storage namespace pull Hangar's image as the manager's does.
func (e Etcd) copyPullSecrets(ctx context.Context, h kube.Host, l layout) error {
	for i, copied := range e.pullSecretsOf(l) {
		original, err := kube.GetLive[corev1.Secret](ctx, h, l.ownImage.PullSecrets[i])
		if err != nil {
			return err
		}
		if original == nil { // the kubelet too goes on without it
			continue
		}
		if _, err := kube.Apply(ctx, h, &corev1.Secret{ObjectMeta: e.owned(copied.Name), Type: original.Type, Data: original.Data}); err != nil {
			return err
		}
	}
	return nil
}

// Snapshots is what the keeper has told.
type Snapshots struct {
	// Verdict is that of the condition Snapshotted.
	Verdict plane.Verdict
	// Names are newest first. They say nothing unless HasAnswered.
	Names       []string
	HasAnswered bool
	// Failure is why the last one could not be taken, if it could not.
	Failure string
}

// Snapshots asks the keeper, if its pod is ready.
func (e Etcd) Snapshots(ctx context.Context, h kube.Host, spec hangarv1.ManagedEtcd, keys Keys, now time.Time) Snapshots {
	pods, err := e.podsOfApp(ctx, h, keeperApp)
	if err != nil {
		return Snapshots{Verdict: plane.VerdictOf(err)}
	}
	if !slices.ContainsFunc(pods, kube.IsReady) {
		trouble, _ := kube.PodTrouble(pods)
		if trouble.Reason == v1alpha2.ReasonPodUnschedulable {
			trouble.Message += fmt.Sprintf(" If its volume was on a node that is lost, delete the PersistentVolume of the claim %s with --wait=false, then that claim and the pod.", e.Key(e.snapshotVolume()))
		}
		return Snapshots{Verdict: cmp.Or(trouble, plane.Wait(v1alpha2.ReasonPodsStarting, "Waiting for the pod of Deployment %s.", e.Key(e.keeperName())))}
	}
	keeper, err := e.keeperClient(h, keys)
	if err != nil {
		return Snapshots{Verdict: plane.VerdictOf(err)}
	}
	report, err := keeper.Report(ctx)
	if err != nil {
		return Snapshots{Verdict: plane.VerdictOf(err)}
	}
	return Snapshots{Verdict: judgeSnapshots(report, intervalOf(spec), now), Names: report.Names, HasAnswered: true, Failure: report.Failure}
}

func judgeSnapshots(report snapshot.Report, interval time.Duration, now time.Time) plane.Verdict {
	const allowance = 5 * time.Minute // for taking one
	switch {
	case len(report.Names) == 0:
		return plane.Wait(v1alpha2.ReasonSnapshotOverdue, "There is no snapshot yet. %s", report.Failure)
	case now.Sub(snapshot.TakenAt(report.Names[0])) > interval+allowance:
		return plane.Wait(v1alpha2.ReasonSnapshotOverdue, "The newest snapshot is %s. %s", report.Names[0], report.Failure)
	default:
		return plane.Succeed(v1alpha2.ReasonComplete, "status.snapshots lists them.")
	}
}

// AskForSnapshot has the keeper save the data that the present rebuild replaces. It does not wait for that.
func (e Etcd) AskForSnapshot(ctx context.Context, h kube.Host, keys Keys) error {
	keeper, err := e.keeperClient(h, keys)
	if err != nil {
		return err
	}
	return keeper.Ask(ctx, keys.Rebuilds.Current.Saved, keys.Rebuilds.Current.From)
}

func (e Etcd) keeperClient(h kube.Host, keys Keys) (snapshot.Client, error) {
	own, err := pki.Leaf{Issuer: keys.PeerCA, User: kube.FieldManager}.Issue(time.Now())
	return snapshot.Client{Network: h.Network, Keeper: e.keeperAddress(), Credential: pki.Credential{CA: keys.PeerCA.Bundle(), Client: own}}, err
}
