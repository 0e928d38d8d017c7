package managed

import (
	"cmp"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/internal/podspec"
)

const (
	dataVolume = "data"
	dataDir    = "/var/lib/etcd"
	pkiDir     = "/etc/etcd/pki"

	// largestQuota is the most that etcd's makers advise.
	largestQuota = 8 << 30
	// history is what the members keep while the manager does not compact: when it is down, and while a backup reads.
	history = "15m"
)

// A layout is a DataStore's spec together with what its volumes already settle.
type layout struct {
	spec  hangarv1.ManagedEtcd
	image string
	// class and size are those of the claim template, which cannot change.
	class string
	size  resource.Quantity
	// capacity is what the smallest volume really holds.
	capacity resource.Quantity
	// isNew is true while there is no StatefulSet.
	isNew bool
	// runningImage is the image that the StatefulSet has now.
	runningImage string
}

// quota leaves room for the log, and for the second copy of the database that defragmenting makes.
func quota(spec hangarv1.ManagedEtcd, capacity resource.Quantity) int64 {
	most := min(capacity.Value()/5*2, largestQuota)
	if spec.Quota != nil {
		return min(most, spec.Quota.Value())
	}
	return most
}

// Quota is the quota that a spec asks for.
func Quota(spec hangarv1.ManagedEtcd) int64 { return quota(spec, *cmp.Or(spec.Size, &defaultVolume)) }

// fixtures are the objects around the members. The peers' Service comes first, since members look each other up in it.
func (e Etcd) fixtures() []client.Object {
	port := func(name string, number int32) corev1.ServicePort {
		return corev1.ServicePort{Name: name, Protocol: corev1.ProtocolTCP, Port: number, TargetPort: intstr.FromInt32(number)}
	}
	return []client.Object{
		&corev1.Service{ObjectMeta: e.owned(e.peerService()), Spec: corev1.ServiceSpec{
			ClusterIP: corev1.ClusterIPNone, PublishNotReadyAddresses: true, Selector: e.labels(),
			Ports: []corev1.ServicePort{port("client", ClientPort), port("peer", peerPort), port("metrics", metricsPort)},
		}},
		&corev1.Service{ObjectMeta: e.owned(e.Name()), Spec: corev1.ServiceSpec{
			Selector: e.labels(), Ports: []corev1.ServicePort{port("client", ClientPort)},
		}},
		&policyv1.PodDisruptionBudget{ObjectMeta: e.owned(e.Name()), Spec: policyv1.PodDisruptionBudgetSpec{
			MaxUnavailable: new(intstr.FromInt32(Members - Quorum)), Selector: &metav1.LabelSelector{MatchLabels: e.labels()},
		}},
	}
}

func (e Etcd) statefulSet(l layout) *appsv1.StatefulSet {
	container := e.container(l)
	return &appsv1.StatefulSet{ObjectMeta: e.owned(e.Name()), Spec: appsv1.StatefulSetSpec{
		Replicas:            new(int32(Members)),
		ServiceName:         e.peerService(),
		PodManagementPolicy: appsv1.ParallelPodManagement,
		Selector:            &metav1.LabelSelector{MatchLabels: e.labels()},
		VolumeClaimTemplates: []corev1.PersistentVolumeClaim{{
			ObjectMeta: metav1.ObjectMeta{Name: dataVolume},
			Spec: corev1.PersistentVolumeClaimSpec{
				AccessModes:      []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
				StorageClassName: &l.class,
				Resources:        corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: l.size}},
			},
		}},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: e.labels()}, Spec: corev1.PodSpec{
			Containers:                   []corev1.Container{container},
			Volumes:                      []corev1.Volume{{Name: "pki", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: e.FilesSecret()}}}},
			AutomountServiceAccountToken: new(false),
			EnableServiceLinks:           new(false), // etcd reads every variable that starts with ETCD_
			SecurityContext: &corev1.PodSecurityContext{
				FSGroup: container.SecurityContext.RunAsGroup, FSGroupChangePolicy: new(corev1.FSGroupChangeOnRootMismatch),
			},
			NodeSelector:              l.spec.NodeSelector,
			Affinity:                  podspec.PreferApart(l.spec.Affinity, e.labels()),
			Tolerations:               l.spec.Tolerations,
			TopologySpreadConstraints: podspec.Spread(l.spec.TopologySpreadConstraints, e.labels()),
		}},
	}}
}

func (e Etcd) container(l layout) corev1.Container {
	probe := func(path string, period, failures int32) *corev1.Probe {
		return &corev1.Probe{
			ProbeHandler:  corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromInt32(metricsPort)}},
			PeriodSeconds: period, FailureThreshold: failures, TimeoutSeconds: 5,
		}
	}
	return corev1.Container{
		Name: containerName, Image: l.image, Command: []string{"etcd"}, Args: e.flags(l),
		Env: []corev1.EnvVar{
			{Name: "POD_NAME", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.name"}}},
			{Name: "ETCD_INITIAL_CLUSTER_STATE", ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{
				LocalObjectReference: corev1.LocalObjectReference{Name: e.KeysSecret()}, Key: stateEntry,
			}}},
		},
		VolumeMounts:    []corev1.VolumeMount{{Name: dataVolume, MountPath: dataDir}, {Name: "pki", MountPath: pkiDir, ReadOnly: true}},
		Resources:       podspec.Resources(l.spec.Resources, "50m", "128Mi"),
		SecurityContext: podspec.Confined(),
		// A member serves no probe until it has replayed its log and, the first time, met its peers.
		StartupProbe:             probe("/livez", 1, 1800),
		ReadinessProbe:           probe("/readyz", 2, 3),
		LivenessProbe:            probe("/livez", 10, 12),
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
}

func (e Etcd) flags(l layout) []string {
	url := e.memberURL
	peers := make([]string, Members)
	for i := range peers {
		peers[i] = e.member(i) + "=" + url(e.member(i), peerPort)
	}
	return []string{
		"--name=$(POD_NAME)",
		"--data-dir=" + dataDir + "/member-data",
		"--initial-cluster=" + strings.Join(peers, ","),
		"--initial-cluster-token=" + e.Name(),
		"--initial-advertise-peer-urls=" + url("$(POD_NAME)", peerPort),
		"--advertise-client-urls=" + url("$(POD_NAME)", ClientPort),
		fmt.Sprintf("--listen-client-urls=https://0.0.0.0:%d", ClientPort),
		fmt.Sprintf("--listen-peer-urls=https://0.0.0.0:%d", peerPort),
		fmt.Sprintf("--listen-metrics-urls=http://0.0.0.0:%d", metricsPort),

		"--client-cert-auth=true",
		"--trusted-ca-file=" + pkiDir + "/" + caEntry + ".crt",
		"--cert-file=" + pkiDir + "/" + serverEntry + ".crt",
		"--key-file=" + pkiDir + "/" + serverEntry + ".key",
		// The gateway would pass requests on under the server's own certificate.
		"--enable-grpc-gateway=false",

		"--peer-client-cert-auth=true",
		"--peer-trusted-ca-file=" + pkiDir + "/" + peerCAEntry + ".crt",
		"--peer-cert-file=" + pkiDir + "/" + peerEntry + ".crt",
		"--peer-key-file=" + pkiDir + "/" + peerEntry + ".key",
		// The peers' CA signs nothing else, and the reverse look-up of a new pod's address lags behind it.
		"--peer-skip-client-san-verification=true",

		// Tenants may not compact, so the store does.
		"--auto-compaction-mode=periodic",
		"--auto-compaction-retention=" + history,
		fmt.Sprintf("--quota-backend-bytes=%d", quota(l.spec, l.capacity)),
		// Each API server has some sixty watches. Those that need a fresher revision ask for one.
		"--watch-progress-notify-interval=30s",
		// A write is safe once it is in the log. Copying it to the database less often spares the disk.
		"--backend-batch-interval=500ms",
	}
}
