// Package plane holds a control plane's spec, defaulted and checked into one plain value, and the terms that
// every step shares: names, endpoints and verdicts. It does no I/O.
package plane

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/api/v1alpha2"
)

// The ports that the pods listen on, whatever the Service's ports are.
const (
	APIServerPort    = 6443
	KonnectivityPort = 8132
	// The tunnel's server has its metrics on the health port from its release 0.34 on, and before that on the admin port alone.
	KonnectivityHealthPort = 8134
	KonnectivityAdminPort  = 8095
	// TrustdPort is fixed in Talos, on the Service too.
	TrustdPort = 50001
)

// The names of the Service's ports, which are Kamaji's.
const (
	APIPortName    = "kube-apiserver"
	TunnelPortName = "konnectivity-server"
)

// KonnectivityAudience is the audience of the agents' tokens, and the user name of the server that reviews them.
const KonnectivityAudience = "system:konnectivity-server"

// KonnectivityAgent names the agents' workload and service account.
const KonnectivityAgent = "konnectivity-agent"

// APIServerContainer is the name of the API server's container.
const APIServerContainer = "kube-apiserver"

// AgentsGate is the readiness gate that keeps a new pod out of the Service until the tunnel's agents have reached it.
const AgentsGate corev1.PodConditionType = "hangar.cluster.x-k8s.io/agents-connected"

// TokenKeysAnnotation lists the ids of the token keys that a pod accepts, first the one that it signs with.
// Pods have it from the first rotation of the keys on.
const TokenKeysAnnotation = "hangar.cluster.x-k8s.io/token-keys"

// KubeletClient is the user as which the API server calls kubelets.
const KubeletClient = "kube-apiserver-kubelet-client"

// The users of the administrators' kubeconfigs. Hangar calls a tenant as the second.
const (
	Admin      = "kubernetes-admin"
	SuperAdmin = "kubernetes-super-admin"
)

// MonitoringGroup may read an API server's metrics and health.
const MonitoringGroup = "system:monitoring"

// NamePrefix starts the name of each user and group that Hangar has brought to a tenant, and kubeadm does not have.
const NamePrefix = "hangar:"

const defaultGraceSeconds = 24 * 60 * 60

var kubeconfigKeys = []string{"admin.conf", "super-admin.conf", "admin.svc", "super-admin.svc"}

// A Plane is the resolved spec: what the user asks of one control plane, with its defaults. Nothing changes it after Resolve.
// What Hangar has found and decided is in the Record.
type Plane struct {
	Identity

	Version Version
	// Replicas is what the spec asks for. The package scale decides how many run.
	Replicas int32
	Network  Network
	Images   Images
	// Routed is the hostname of the Ingress or the Gateway, if there is one.
	Routed    Endpoint
	NodeProxy NodeProxy
	// Stated is the endpoint in the control plane's spec, if there is one.
	Stated Endpoint

	// KubeconfigKey is the user's choice of the kubeconfig that Cluster API gets, if any.
	KubeconfigKey string
	// RotateCertificates, RotateCA, RotateKeys and Retry are the values of the annotations that act once for each new value.
	RotateCertificates, RotateCA, RotateKeys, Retry string
	// Sleep and Wake are those of two more.
	Sleep, Wake string
	// TokenGrace is how long a token key that has been replaced is still accepted.
	TokenGrace time.Duration
	// AcceptLowerRevision names the DataStore that the user has accepted although its revision is too low.
	AcceptLowerRevision string
	// IsMovedByDrain is true if DataStore is the one that a drain moves the data to.
	IsMovedByDrain bool
	// Restore is nil if the spec has none.
	Restore *v1alpha2.Restore
	// RolloutAfter is zero if the spec has none.
	RolloutAfter time.Time
	// Passed are the control plane's labels, and those of its annotations that are meant for Kamaji.
	Passed v1alpha2.Metadata

	// Spec has its defaults filled in. What the fields above hold is to be taken from them.
	Spec v1alpha2.Settings
	// Written is the whole spec as the user has it.
	Written v1alpha2.KamajiControlPlaneSpec

	mirror Mirror
}

// Resolve defaults and checks a control plane. Each problem names its field.
func Resolve(kcp *v1alpha2.KamajiControlPlane, cluster *clusterv1.Cluster, mirror Mirror) (*Plane, field.ErrorList) {
	p := &Plane{
		Identity:            Identify(kcp, cluster),
		Replicas:            ptr.Deref(kcp.Spec.Replicas, 2),
		Stated:              Endpoint(kcp.Spec.ControlPlaneEndpoint),
		KubeconfigKey:       kcp.Annotations[v1alpha2.KubeconfigKeyAnnotation],
		RotateCertificates:  kcp.Annotations[v1alpha2.RotateCertificatesAnnotation],
		RotateCA:            kcp.Annotations[v1alpha2.RotateCAAnnotation],
		RotateKeys:          kcp.Annotations[v1alpha2.RotateKeysAnnotation],
		Sleep:               kcp.Annotations[v1alpha2.SleepAnnotation],
		Wake:                kcp.Annotations[v1alpha2.WakeAnnotation],
		TokenGrace:          TokenGraceOf(kcp.Spec.Settings),
		Retry:               kcp.Annotations[v1alpha2.RetryAnnotation],
		AcceptLowerRevision: kcp.Annotations[v1alpha2.AcceptLowerRevisionAnnotation],
		Restore:             kcp.Spec.Restore,
		RolloutAfter:        orZero(kcp.Spec.Rollout.After).Time,
		Passed:              v1alpha2.Metadata{Labels: kcp.Labels, Annotations: annotationsForKamaji(kcp.Annotations)},
		Spec:                withDefaults(kcp.Spec.Settings),
		Written:             kcp.Spec,
		mirror:              mirror,
	}
	path := field.NewPath("spec")

	var problems field.ErrorList
	p.Network, problems = resolveNetwork(cluster.Spec.ClusterNetwork, p.Spec)

	var err error
	p.Version, err = ParseVersion(kcp.Spec.Version)
	if err != nil {
		problems = append(problems, field.Invalid(path.Child("version"), kcp.Spec.Version, err.Error()))
	}
	p.Images = resolveImages(p.Spec, p.Version, mirror)

	if name, hostname := RoutedHostname(p.Spec.Network); name != "" {
		p.Routed, err = ParseRouted(hostname)
		if err != nil {
			problems = append(problems, field.Invalid(path.Child("network", name, "hostname"), hostname, err.Error()))
		}
	}
	if p.KubeconfigKey != "" && !slices.Contains(kubeconfigKeys, p.KubeconfigKey) {
		problems = append(problems, field.NotSupported(field.NewPath("metadata", "annotations").Key(v1alpha2.KubeconfigKeyAnnotation), p.KubeconfigKey, kubeconfigKeys))
	}
	var proxyProblems field.ErrorList
	p.NodeProxy, proxyProblems = resolveNodeProxy(p)
	return p, slices.Concat(problems, proxyProblems,
		checkPullSecrets(p.Spec.Deployment.ImagePullSecrets, path.Child("deployment", "imagePullSecrets")),
		checkNames(p.Identity),
		checkImages(p.Spec, path),
		checkExposure(p, kcp.Spec.ControlPlaneEndpoint, path),
		checkBootstrap(p, path),
		checkPodMetadata(p, path.Child("deployment")))
}

// TokenGraceOf is spec.keyRotation.graceSeconds, or its default.
func TokenGraceOf(spec v1alpha2.Settings) time.Duration {
	return time.Duration(ptr.Deref(spec.KeyRotation.GraceSeconds, defaultGraceSeconds)) * time.Second
}

func annotationsForKamaji(all map[string]string) map[string]string {
	passed := maps.Clone(all)
	maps.DeleteFunc(passed, func(key, _ string) bool { return !strings.HasPrefix(key, "kamaji.clastix.io/") })
	return passed
}

func withDefaults(from v1alpha2.Settings) v1alpha2.Settings {
	spec := *from.DeepCopy()
	spec.Network.ServiceType = cmp.Or(spec.Network.ServiceType, corev1.ServiceTypeLoadBalancer)
	spec.Kubelet.CGroupFS = cmp.Or(spec.Kubelet.CGroupFS, "systemd")
	if len(spec.Kubelet.PreferredAddressTypes) == 0 {
		spec.Kubelet.PreferredAddressTypes = []string{"InternalIP", "ExternalIP", "Hostname"}
	}
	if tunnel := spec.Addons.Konnectivity; tunnel != nil {
		tunnel.Server.Port = cmp.Or(tunnel.Server.Port, KonnectivityPort)
		tunnel.Agent.Mode = cmp.Or(tunnel.Agent.Mode, "DaemonSet")
	}
	return spec
}

// WithIdentity returns a copy whose objects have those names.
func (p *Plane) WithIdentity(id Identity) *Plane {
	renamed := *p
	renamed.Identity = id
	return &renamed
}

// WithStore returns a copy that asks for the store which its selector has led to.
func (p *Plane) WithStore(name string) *Plane {
	placed := *p
	placed.DataStore = name
	placed.WantedStores = []string{name}
	return &placed
}

// WithDrainTarget returns a copy that asks for its data to be moved to that store.
func (p *Plane) WithDrainTarget(name string) *Plane {
	moved := p.WithStore(name)
	moved.IsMovedByDrain = true
	return moved
}

// WithVersion returns a copy at another version of Kubernetes, with the images of that version.
func (p *Plane) WithVersion(version Version) *Plane {
	held := *p
	held.Version = version
	held.Images = resolveImages(p.Spec, version, p.mirror)
	return &held
}

// RunsTrustd says whether Hangar signs Talos workers' certificates. A user who brings a signer takes its port.
func (p *Plane) RunsTrustd() bool {
	return p.Spec.Addons.Talos != nil &&
		!slices.ContainsFunc(p.Spec.Network.AdditionalServicePorts, func(port v1alpha2.ServicePort) bool { return port.Port == TrustdPort })
}

// WaitsForAgents says whether the pods have the AgentsGate. In another cluster, the manager neither watches nor reaches them.
func (p *Plane) WaitsForAgents() bool {
	tunnel := p.Spec.Addons.Konnectivity
	return tunnel != nil && ptr.Deref(tunnel.Server.WaitForAgents, true) && p.Hosting == nil
}

// InternalIssuerPrefix starts an issuer that is a name of the cluster's own API. The domain follows.
const InternalIssuerPrefix = "https://kubernetes.default.svc."

// DefaultIssuer is that of the service accounts' tokens, unless the user names another.
func (p *Plane) DefaultIssuer() string { return InternalIssuerPrefix + p.Network.Domain }

// OrDefaultIssuer gives a record's issuers, which are empty while the default is the only one.
func (p *Plane) OrDefaultIssuer(issuers []string) []string {
	if len(issuers) == 0 {
		return []string{p.DefaultIssuer()}
	}
	return issuers
}

// Source names the part of the spec that decides the endpoint. A published endpoint moves only when this changes.
func (p *Plane) Source() string {
	if p.Routed.IsSet() {
		return "Hostname " + p.Routed.String()
	}
	return strings.TrimSpace(fmt.Sprintf("%s:%d %s", p.Spec.Network.ServiceType, p.APIPort, p.Spec.Network.ServiceAddress))
}

// RoutedHostname gives the hostname as it is written, and the block that has it. Both are empty without a router.
func RoutedHostname(network v1alpha2.Network) (field, hostname string) {
	switch {
	case network.Ingress != nil:
		return "ingress", network.Ingress.Hostname
	case network.Gateway != nil:
		return "gateway", network.Gateway.Hostname
	}
	return "", ""
}

// InvalidSpec is the verdict on a spec that has problems.
func InvalidSpec(problems field.ErrorList) Verdict {
	return Stall(v1alpha2.ReasonInvalidSpec, "%s. Nothing is changed until this is corrected.", ListProblems(problems))
}

// ListProblems joins their messages. It sorts them, since some come from maps, and a message that changed would be written again.
func ListProblems(problems field.ErrorList) string {
	messages := make([]string, len(problems))
	for i, problem := range problems {
		messages[i] = problem.Error()
	}
	slices.Sort(messages)
	return strings.Join(messages, "; ")
}
