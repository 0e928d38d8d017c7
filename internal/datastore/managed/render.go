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
	"github.com/hangar-capi/hangar/internal/datastore/trimmer"
	"github.com/hangar-capi/hangar/internal/podspec"
	"github.com/hangar-capi/hangar/internal/quota"
)

const (
	dataVolume = "data"
	pkiVolume  = "pki"
	dataDir    = "/var/lib/etcd"
	pkiDir     = "/etc/etcd/pki"
	// memberDataDir is etcd's own folder on the volume.
	memberDataDir = dataDir + "/member-data"

	// history is what the members keep while the manager does not compact: when it is down, and while a backup reads.
	history = "15m"

	// caAnnotation replaces the members when their CAs are renewed, since etcd reads those only as it starts.
	caAnnotation = "hangar.cluster.x-k8s.io/authorities"
)

// etcd bounds its log in entries, so the bound in bytes follows from the largest entry.
const (
	largestEntry = 3 << 19
	// fixedLog is taken by the files that stay whatever their age, and the one that is made ahead of time.
	fixedLog = (trimmer.KeptFiles + 1) * 64 << 20
	// leastLogEntries and mostLogEntries bound how many are written between two releases of the log.
	leastLogEntries, mostLogEntries = 100, 1000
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
	// wantedSize is the spec's.
	wantedSize resource.Quantity
	ownImage   OwnImage
	// rebuild, isSpread and authorities come from the keys. The last is a digest.
	rebuild     Rebuild
	isSpread    bool
	authorities string
	// isNew is true while there is no StatefulSet.
	isNew bool
	// runningImage is the image that the StatefulSet has now.
	runningImage string
}

// withRunningImage keeps the image that the members have, since a new one may not have passed its trial. A new store has nothing to lose by it.
func (l layout) withRunningImage() layout {
	if l.rebuild.From != "" {
		l.image = cmp.Or(l.runningImage, l.image)
	}
	return l
}

// backendQuota leaves room for the log, and for the second copy of the database that defragmenting makes.
func backendQuota(spec hangarv1.ManagedEtcd, capacity resource.Quantity) int64 {
	const leastLog = fixedLog + leastLogEntries*largestEntry
	most := min(capacity.Value()/5*2, (capacity.Value()-leastLog)/2, quota.LargestCapacity)
	if spec.Quota != nil {
		return min(most, spec.Quota.Value())
	}
	return most
}

// logEntries is how many of the largest entries fit beside two full databases.
func logEntries(l layout) int64 {
	room := l.capacity.Value() - 2*backendQuota(l.spec, l.capacity) - fixedLog
	return min(room/largestEntry, mostLogEntries)
}

func servicePort(name string, number int32) corev1.ServicePort {
	return corev1.ServicePort{Name: name, Protocol: corev1.ProtocolTCP, Port: number, TargetPort: intstr.FromInt32(number)}
}

// fixtures are the objects around the members. The peers' Service comes first, since members look each other up in it.
func (e Etcd) fixtures() []client.Object {
	return []client.Object{
		&corev1.Service{ObjectMeta: e.owned(e.peerService()), Spec: corev1.ServiceSpec{
			ClusterIP: corev1.ClusterIPNone, PublishNotReadyAddresses: true, Selector: e.labels(),
			Ports: []corev1.ServicePort{servicePort("client", ClientPort), servicePort("peer", peerPort), servicePort("metrics", metricsPort)},
		}},
		&corev1.Service{ObjectMeta: e.owned(e.Name()), Spec: corev1.ServiceSpec{
			Selector: e.labels(), Ports: []corev1.ServicePort{servicePort("client", ClientPort)},
		}},
		e.networkPolicy(),
		&policyv1.PodDisruptionBudget{ObjectMeta: e.owned(e.Name()), Spec: policyv1.PodDisruptionBudgetSpec{
			MaxUnavailable: new(intstr.FromInt32(Members - Quorum)), Selector: &metav1.LabelSelector{MatchLabels: e.labels()},
		}},
	}
}

func (e Etcd) statefulSet(l layout, replicas int32) *appsv1.StatefulSet {
	pod := e.podSpec(l, e.FilesSecret())
	pod.Containers = []corev1.Container{e.container(l), trimmerOf(l)}
	pod.ImagePullSecrets = e.pullSecretsOf(l)
	pod.PriorityClassName = podspec.StorePriorityClass
	if l.isSpread {
		pod.TopologySpreadConstraints = e.withSpread(pod.TopologySpreadConstraints)
	}
	return &appsv1.StatefulSet{ObjectMeta: e.owned(e.Name()), Spec: appsv1.StatefulSetSpec{
		Replicas:             &replicas,
		ServiceName:          e.peerService(),
		PodManagementPolicy:  appsv1.ParallelPodManagement,
		Selector:             &metav1.LabelSelector{MatchLabels: e.labels()},
		VolumeClaimTemplates: []corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: dataVolume}, Spec: claimSpec(l.class, l.size)}},
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: e.labels(), Annotations: map[string]string{caAnnotation: l.authorities, "kubectl.kubernetes.io/default-container": containerName}},
			Spec:       pod,
		},
	}}
}

// podSpec is what the store's pods share: their placement, and a volume with the certificates in that Secret.
func (e Etcd) podSpec(l layout, secret string) corev1.PodSpec {
	return corev1.PodSpec{
		Volumes:                      []corev1.Volume{{Name: pkiVolume, VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: secret}}}},
		AutomountServiceAccountToken: new(false),
		EnableServiceLinks:           new(false), // etcd reads every variable that starts with ETCD_
		SecurityContext: &corev1.PodSecurityContext{
			FSGroup: new(int64(podspec.NonRootUser)), FSGroupChangePolicy: new(corev1.FSGroupChangeOnRootMismatch),
		},
		NodeSelector:              l.spec.NodeSelector,
		Affinity:                  podspec.PreferApart(l.spec.Affinity, e.labels()),
		Tolerations:               l.spec.Tolerations,
		TopologySpreadConstraints: podspec.Spread(l.spec.TopologySpreadConstraints, e.labels()),
	}
}

// nodeAffinityOf leaves out the user's rules on other pods.
func nodeAffinityOf(spec hangarv1.ManagedEtcd) *corev1.Affinity {
	if spec.Affinity == nil {
		return nil
	}
	return &corev1.Affinity{NodeAffinity: spec.Affinity.NodeAffinity}
}

func memberMounts() []corev1.VolumeMount {
	return []corev1.VolumeMount{{Name: dataVolume, MountPath: dataDir}, {Name: pkiVolume, MountPath: pkiDir, ReadOnly: true}}
}

// memberResources ask for memory by the quota, since a member keeps the index of all its keys there. A pod above its request is evicted first.
func memberResources(l layout) corev1.ResourceRequirements {
	mebibytes := 256 + backendQuota(l.spec, l.capacity)>>20/16
	return podspec.Resources(l.spec.Resources, "100m", fmt.Sprint(mebibytes, "Mi"))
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
		VolumeMounts:    memberMounts(),
		Resources:       memberResources(l),
		SecurityContext: podspec.Confined(),
		// A member serves no probe until it has replayed its log and, the first time, met its peers.
		StartupProbe:             probe("/livez", 1, 1800),
		ReadinessProbe:           probe("/readyz", 2, 3),
		LivenessProbe:            probe("/livez", 10, 12),
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
}

// identityFlags tell a member, or its filler, which one it is and where its data lies.
func (e Etcd) identityFlags(member string) []string {
	peers := make([]string, Members)
	for i := range peers {
		peers[i] = e.member(i) + "=" + e.memberURL(e.member(i), peerPort)
	}
	return []string{
		"--name=" + member,
		"--data-dir=" + memberDataDir,
		"--initial-cluster=" + strings.Join(peers, ","),
		"--initial-cluster-token=" + e.Name(),
		"--initial-advertise-peer-urls=" + e.memberURL(member, peerPort),
	}
}

func (e Etcd) flags(l layout) []string {
	return append(e.identityFlags("$(POD_NAME)"),
		"--advertise-client-urls="+e.memberURL("$(POD_NAME)", ClientPort),
		fmt.Sprintf("--listen-client-http-urls=https://127.0.0.1:%d", httpPort),
		fmt.Sprintf("--listen-client-urls=https://0.0.0.0:%d", ClientPort),
		fmt.Sprintf("--listen-peer-urls=https://0.0.0.0:%d", peerPort),
		fmt.Sprintf("--listen-metrics-urls=http://0.0.0.0:%d", metricsPort),

		"--client-cert-auth=true",
		"--trusted-ca-file="+pkiDir+"/"+caEntry+".crt",
		"--cert-file="+pkiDir+"/"+serverEntry+".crt",
		"--key-file="+pkiDir+"/"+serverEntry+".key",
		// The gateway would pass requests on under the server's own certificate.
		"--enable-grpc-gateway=false",

		"--peer-client-cert-auth=true",
		"--peer-trusted-ca-file="+pkiDir+"/"+peerCAEntry+".crt",
		"--peer-cert-file="+pkiDir+"/"+peerEntry+".crt",
		"--peer-key-file="+pkiDir+"/"+peerEntry+".key",
		// The peers' CA signs only for the members, the keeper and the manager, and the reverse look-up of a new pod's address lags behind it.
		"--peer-skip-client-san-verification=true",

		// Tenants may not compact, so the store does.
		"--auto-compaction-mode=periodic",
		"--auto-compaction-retention="+history,
		fmt.Sprintf("--quota-backend-bytes=%d", backendQuota(l.spec, l.capacity)),
		// Each API server has some sixty watches. Those that need a fresher revision ask for one.
		"--watch-progress-notify-interval=30s",
		// A write is safe once it is in the log. Copying it to the database less often spares the disk.
		"--backend-batch-interval=500ms",

		fmt.Sprint("--snapshot-count=", logEntries(l)),
		fmt.Sprint("--snapshot-catchup-entries=", logEntries(l)), // these stay in memory
		fmt.Sprint("--max-wals=", trimmer.KeptFiles),
		// A member that differs from its peers exits as it starts. etcd's periodic check would stop the whole store.
		"--feature-gates=InitialCorruptCheck=true",
	)
}
