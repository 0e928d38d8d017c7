package workload

import (
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/args"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/kine"
	"github.com/hangar-capi/hangar/internal/plane"
)

const (
	controllerManagerPort = 10257
	schedulerPort         = 10259
)

var apiServerArgsPath = field.NewPath("spec", "apiServer", "extraArgs")

// Check refuses the settings, extra arguments and mounts that would break the control plane or its isolation.
func Check(p *plane.Plane) (problems field.ErrorList) {
	spec := field.NewPath("spec")
	problems = append(problems, apiServerFlags(p, Inputs{}).Check(p.Spec.APIServer.ExtraArgs, apiServerArgsPath)...)
	problems = append(problems, controllerManagerFlags(p).Check(p.Spec.ControllerManager.ExtraArgs, spec.Child("controllerManager", "extraArgs"))...)
	problems = append(problems, schedulerFlags().Check(p.Spec.Scheduler.ExtraArgs, spec.Child("scheduler", "extraArgs"))...)
	problems = append(problems, kineFlags(p, datastore.Connection{}).Check(p.Spec.Kine.ExtraArgs, spec.Child("kine", "extraArgs"))...)
	if tunnel := p.Spec.Addons.Konnectivity; tunnel != nil {
		problems = append(problems, konnectivityFlags(p).Check(tunnel.Server.ExtraArgs, spec.Child("addons", "konnectivity", "server", "extraArgs"))...)
	}
	return slices.Concat(problems, checkOutputs(p), checkNestedFiles(p), checkSources(p), checkPodSecurity(p), checkIssuer(p))
}

func apiServerFlags(p *plane.Plane, in Inputs) args.Flags {
	serving := args.Flags{
		args.Default(encryptionFlag, pkiFile(encryptionFile)),

		args.Fixed("secure-port", strconv.Itoa(plane.APIServerPort)),
		args.Only("bind-address", "0.0.0.0", "::"),
		args.Fixed("tls-cert-file", pkiFile(servingPair+".crt")),
		args.Fixed("tls-private-key-file", pkiFile(servingPair+".key")),
		args.Fixed("service-cluster-ip-range", p.Network.Services.String()),
		// Hangar writes the kubernetes Service's backends, so the advertised address only has to be a valid one.
		args.Fixed("endpoint-reconciler-type", "none"),
		args.Default("advertise-address", "$(POD_IP)"),
		args.Default("external-hostname", in.Exposure.API.String()), // what discovery shows to clients

		args.Fixed("client-ca-file", pkiFile(caFile)),
		args.Fixed("enable-bootstrap-token-auth", "true"),
		args.Only("anonymous-auth", "true"), // joining workers and the probes are anonymous
		args.Default("authorization-mode", "Node,RBAC", "authorization-config"),
		args.Default("allow-privileged", "true"),
	}
	others := args.Flags{
		args.Also("service-account-key-file", pkiFile(tokenPublicFile)),
		args.Fixed("service-account-signing-key-file", pkiFile(tokenKeyFile)),
		args.Only("service-account-signing-endpoint"), // Kubernetes refuses it beside a key file

		args.Fixed("kubelet-client-certificate", pkiFile(kubeletClientPair+".crt")),
		args.Fixed("kubelet-client-key", pkiFile(kubeletClientPair+".key")),
		args.Default("kubelet-preferred-address-types", strings.Join(p.Spec.Kubelet.PreferredAddressTypes, ",")),

		args.Fixed("requestheader-client-ca-file", pkiFile(frontProxyCAFile)),
		args.Also("requestheader-allowed-names", frontProxyPair),
		args.Default("requestheader-username-headers", "X-Remote-User"),
		args.Default("requestheader-group-headers", "X-Remote-Group"),
		args.Default("requestheader-extra-headers-prefix", "X-Remote-Extra-"),
		args.Fixed("proxy-client-cert-file", pkiFile(frontProxyPair+".crt")),
		args.Fixed("proxy-client-key-file", pkiFile(frontProxyPair+".key")),

		// A pod that is told to stop goes on serving while kube-proxy drops it, and then ends its watches gently.
		args.Default("shutdown-delay-duration", "5s"),
		args.Default("shutdown-send-retry-after", "true"),
		args.Default("shutdown-watch-termination-grace-period", "5s"),
	}
	flags := slices.Concat(storageFlags(in.Storage), serving, issuerFlags(p, in.Issuers), others)
	if !args.Lists(p.Spec.APIServer.ExtraArgs, "disable-admission-plugins", "NodeRestriction") {
		flags = append(flags, args.Also("enable-admission-plugins", "NodeRestriction"))
	}
	if plugins := p.Spec.AdmissionControllers; len(plugins) > 0 {
		flags = append(flags, args.Also("enable-admission-plugins", strings.Join(plugins, ",")))
	}
	return append(flags, fileFlags(p)...)
}

func storageFlags(storage datastore.Connection) args.Flags {
	if storage.NeedsKine() {
		return args.Flags{compactionFlag(storage), args.Fixed("etcd-servers", kineSocket), args.Fixed("etcd-prefix", storage.Prefix)}
	}
	var overrides []string
	for _, resource := range slices.Sorted(maps.Keys(storage.Overrides)) {
		overrides = append(overrides, resource+"#"+strings.Join(storage.Overrides[resource], ";"))
	}
	override := args.Only("etcd-servers-overrides")
	if len(overrides) > 0 {
		override = args.Fixed("etcd-servers-overrides", strings.Join(overrides, ","))
	}
	return args.Flags{
		compactionFlag(storage),
		args.Fixed("etcd-servers", strings.Join(storage.Endpoints, ",")), override,
		args.Fixed("etcd-prefix", storage.Prefix),
		args.Fixed("etcd-cafile", storageDir+"/"+datastore.CAFile),
		args.Fixed("etcd-certfile", storageDir+"/"+datastore.ClientPair+".crt"),
		args.Fixed("etcd-keyfile", storageDir+"/"+datastore.ClientPair+".key"),
	}
}

// compactionFlag depends on the store. Check does not know that, so checkCompaction follows it.
func compactionFlag(storage datastore.Connection) args.Flag {
	if isEtcd := len(storage.Endpoints) > 0; isEtcd {
		// The history is all tenants', so the manager compacts it. A century stands for never: with 0, the API server would
		// not follow that compaction either, and its cache would keep an idle resource's history for good.
		return args.Fixed("etcd-compaction-interval", "876000h", "0")
	}
	// An SQL database is this tenant's alone, so its API servers compact it, and know what they may no longer serve.
	return args.Default("etcd-compaction-interval", "4m")
}

func checkCompaction(p *plane.Plane, storage datastore.Connection) error {
	problems := args.Flags{compactionFlag(storage)}.Check(p.Spec.APIServer.ExtraArgs, apiServerArgsPath)
	if len(problems) > 0 {
		return plane.Stall(v1alpha2.ReasonInvalidSpec, "%v", problems.ToAggregate())
	}
	return nil
}

func kineFlags(p *plane.Plane, storage datastore.Connection) args.Flags {
	flags := kine.Flags(storage, storageDir, kineSocket)
	interval, err := time.ParseDuration(args.Value(p.Spec.APIServer.ExtraArgs, "etcd-compaction-interval"))
	if isTurnedOff := err == nil && interval == 0; isTurnedOff {
		return append(flags, args.Default("compact-interval", "5m"))
	}
	// The API server asks only for a revision that is a whole interval old. kine would keep a thousand more, which in a quiet cluster is most of them.
	return append(flags, args.Default("compact-min-retain", "0", "compact-interval"))
}

// clientFlags are shared by the controller manager and the scheduler.
func clientFlags(kubeconfig string, port int) args.Flags {
	return args.Flags{
		args.Fixed("kubeconfig", kubeconfig),
		args.Fixed("authentication-kubeconfig", kubeconfig),
		args.Fixed("authorization-kubeconfig", kubeconfig),
		args.Only("master"),
		args.Fixed("secure-port", strconv.Itoa(port)),
		args.Only("bind-address", "0.0.0.0", "::"),
		// With these, a start neither waits for a ConfigMap of the API server's nor generates an RSA key.
		args.Default("authentication-skip-lookup", "true"),
		args.Default("client-ca-file", kubeconfigDir+"/"+caFile),
		args.Default("tls-cert-file", kubeconfigDir+"/"+metricsPair+".crt"),
		args.Default("tls-private-key-file", kubeconfigDir+"/"+metricsPair+".key"),
		// Twice Kubernetes' lease rides out a busy node or an etcd election. Failover takes as long.
		args.Fixed("leader-elect", "true"),
		args.Default("leader-elect-lease-duration", "30s"),
		args.Default("leader-elect-renew-deadline", "20s"),
		// Renewals are nearly all that an idle cluster writes. A start does not wait for this: its first try wins.
		// It gives way to a user's deadline, which the period has to fit into.
		args.Default("leader-elect-retry-period", "5s", "leader-elect-renew-deadline"),
	}
}

func controllerManagerFlags(p *plane.Plane) args.Flags {
	flags := append(clientFlags(kubeconfigDir+"/"+controllerManagerConf, controllerManagerPort),
		// The first entry that names a controller decides, so these two stay on whatever the user lists.
		args.Also("controllers", "bootstrapsigner,tokencleaner"),
		args.Default("controllers", "*"),
		args.Default("cluster-name", p.Cluster),
		args.Fixed("cluster-signing-cert-file", pkiFile(signerFile)),
		args.Fixed("cluster-signing-key-file", pkiFile(caKeyFile)),
		args.Default("root-ca-file", pkiFile(caFile)),
		args.Fixed("service-account-private-key-file", pkiFile(tokenKeyFile)),
		args.Fixed("use-service-account-credentials", "true"),
		args.Fixed("service-cluster-ip-range", p.Network.Services.String()),
		args.Default("allocate-node-cidrs", "true"),
		args.Default("cluster-cidr", p.Network.Pods.String()),
		// At the default rate, making each controller's service account takes seconds.
		args.Default("kube-api-qps", "200"),
		args.Default("kube-api-burst", "300"),
	)
	// Kubernetes refuses a CA for one signer beside the CA for all.
	for _, signer := range []string{"kubelet-serving", "kubelet-client", "kube-apiserver-client", "legacy-unknown"} {
		flags = append(flags, args.Only("cluster-signing-"+signer+"-cert-file"), args.Only("cluster-signing-"+signer+"-key-file"))
	}
	for _, pods := range p.Network.Pods {
		name := "node-cidr-mask-size-ipv6"
		if pods.Addr().Is4() {
			name = "node-cidr-mask-size-ipv4"
		}
		flags = append(flags, args.Default(name, strconv.Itoa(nodeMask(pods)), "node-cidr-mask-size"))
	}
	return flags
}

// nodeMask is the size of each node's share of a pod range: Kubernetes' default wherever that fits.
func nodeMask(pods netip.Prefix) int {
	const mostNodeBits = 16 // the controller manager refuses more for IPv6
	switch bits := pods.Bits(); {
	case pods.Addr().Is4():
		return max(24, bits)
	case bits < 64:
		return min(64, bits+mostNodeBits)
	default:
		return max(bits, min(120, bits+mostNodeBits))
	}
}

func schedulerFlags() args.Flags {
	return append(clientFlags(kubeconfigDir+"/"+schedulerConf, schedulerPort),
		args.Only("write-config-to")) // it would exit at once
}

func konnectivityFlags(p *plane.Plane) args.Flags {
	flags := args.Flags{
		args.Fixed("mode", "grpc"),
		args.Fixed("uds-name", tunnelSocket),
		args.Fixed("delete-existing-uds-file", "true"),
		args.Fixed("server-port", "0"),
		args.Fixed("agent-port", strconv.Itoa(plane.KonnectivityPort)),
		args.Fixed("health-port", strconv.Itoa(plane.KonnectivityHealthPort)),
		args.Fixed("cluster-cert", kubeconfigDir+"/"+servingPair+".crt"),
		args.Fixed("cluster-key", kubeconfigDir+"/"+servingPair+".key"),
		args.Only("cluster-ca-cert"),
		args.Fixed("kubeconfig", kubeconfigDir+"/"+konnectivityConf),
		args.Fixed("agent-namespace", "kube-system"),
		args.Fixed("agent-service-account", plane.KonnectivityAgent),
		args.Fixed("authentication-audience", plane.KonnectivityAudience),
		// Each agent dials every five seconds, and each dial costs a TokenReview. The client's own default allows 25 agents.
		args.Default("kubeconfig-qps", "250"),
		args.Default("kubeconfig-burst", "500"),
	}
	const firstMinorWithMetricsOnHealthPort = 34
	if p.Version.Minor < firstMinorWithMetricsOnHealthPort {
		flags = append(flags, args.Default("admin-bind-address", "0.0.0.0"))
	}
	return flags
}
