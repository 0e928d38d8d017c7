package controllers

import (
	"errors"
	"flag"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/pflag"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/component-base/featuregate"
	capiflags "sigs.k8s.io/cluster-api/util/flags"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// Flags binds the options to command-line flags, and gives them their defaults.
func (o *Options) Flags(flags *flag.FlagSet) {
	flags.BoolVar(&o.LeaderElect, "leader-elect", false, "Let only one of several managers work at a time.")
	flags.StringVar(&o.LeaderElectionNamespace, "leader-elect-namespace", "", "The namespace of the lease. The default is the manager's own.")
	o.diagnosticsFlags(flags)
	flags.StringVar(&o.HealthAddress, "health-probe-bind-address", ":8081", "Where to serve /healthz and /readyz.")
	flags.StringVar(&o.ProfilerAddress, "profiler-address", "", "Where to serve /debug/pprof, such as 127.0.0.1:6060. The default is nowhere.")
	flags.StringVar(&o.Namespace, "namespace", "", "Reconcile only the control planes in this namespace.")
	flags.StringVar(&o.WatchFilter, "watch-filter", "", "Reconcile only the control planes whose label cluster.x-k8s.io/watch-filter has this value.")
	flags.IntVar(&o.Concurrency, "max-concurrent-reconciles", 20, "How many control planes are worked on at a time.")
	flags.IntVar(&o.ConcurrentRollouts, "max-concurrent-rollouts", 3,
		"How many control planes have their pods replaced at a time, when their spec did not ask for it. With 0, each waits for its spec.rollout.after.")
	flags.DurationVar(&o.Resync, "resync-period", 5*time.Minute, "How often each cluster is checked for drift in Hangar's objects inside it.")
	flags.StringVar(&o.DefaultEngine, "default-engine", string(v1alpha2.EngineBuiltin), "The engine of a new control plane that names none: Builtin or Kamaji.")
	flags.StringVar(&o.KamajiProviderNamespace, "kamaji-provider-namespace", "kamaji-system",
		"Where Kamaji's own Cluster API provider runs, if it does. Hangar does nothing while that holds its lease there.")
	o.gates = newFeatureGates()
	flags.Func("feature-gates", "Kamaji's provider's feature gates, as Name=true,Name=false.", o.gates.Set)
	flags.String("dynamic-infrastructure-clusters", "", "Accepted for Kamaji's provider's sake. Every kind is served without it.")
	flags.StringVar(&o.SidecarImage, "sidecar-image", "", "Hangar's image, for the sidecars, the waker and the helpers of a managed etcd. The default is the image of the manager's own pod.")
	flags.Func("image-mirror", "A registry, with an optional path, that replaces the registry of every default image.", func(text string) error {
		o.ImageMirror = strings.TrimSpace(text) // clusterctl's variables cannot default to nothing
		return nil
	})
	// cluster-api-operator gives these names to the settings of a provider's spec.manager.
	for alias, name := range map[string]string{"health-addr": "health-probe-bind-address", "metrics-bind-addr": "diagnostics-address", "sync-period": "resync-period"} {
		flags.Var(flags.Lookup(name).Value, alias, "Another name for --"+name+".")
	}
}

// diagnosticsFlags are Cluster API's own, which its operator sets on every provider.
func (o *Options) diagnosticsFlags(flags *flag.FlagSet) {
	const defaultAddress = ":8080"
	theirs := pflag.NewFlagSet("", pflag.ContinueOnError)
	capiflags.AddManagerOptions(theirs, &o.Diagnostics)
	theirs.Lookup("diagnostics-address").DefValue = defaultAddress
	theirs.CopyToGoFlagSet(flags)
	flags.StringVar(&o.Diagnostics.DiagnosticsAddress, "metrics-bind-address", defaultAddress, "Another name for --diagnostics-address.")
}

// The feature gates have the names that Kamaji's provider gives them.
const (
	gateHosting       = "ExternalClusterReference"
	gateForeignSecret = "ExternalClusterReferenceCrossNamespace"
	gateSkipInfra     = "SkipInfraClusterPatch"
	gateAnyKind       = "DynamicInfrastructureClusterPatch" // always on
)

func newFeatureGates() featuregate.MutableFeatureGate {
	off := featuregate.FeatureSpec{PreRelease: featuregate.Alpha}
	gates := featuregate.NewFeatureGate()
	utilruntime.Must(gates.Add(map[featuregate.Feature]featuregate.FeatureSpec{gateHosting: off, gateForeignSecret: off, gateSkipInfra: off, gateAnyKind: off}))
	return gates
}

func (o *Options) check() error {
	switch {
	case o.Concurrency < 1:
		return errors.New("--max-concurrent-reconciles must be at least 1")
	case o.ConcurrentRollouts < 0:
		return errors.New("--max-concurrent-rollouts must be at least 0")
	case o.DefaultEngine != string(v1alpha2.EngineBuiltin) && o.DefaultEngine != string(v1alpha2.EngineKamaji):
		return fmt.Errorf("--default-engine must be Builtin or Kamaji, not %q", o.DefaultEngine)
	case o.Resync < time.Second:
		return errors.New("--resync-period must be at least 1s")
	case o.ImageMirror != "" && !plane.IsRepository(o.ImageMirror):
		return fmt.Errorf("--image-mirror must be a registry with an optional path, and no scheme, not %q", o.ImageMirror)
	case o.Namespace != "" && len(validation.IsDNS1123Label(o.Namespace)) > 0:
		return fmt.Errorf("--namespace must be the name of a namespace, not %q", o.Namespace)
	case len(validation.IsDNS1123Label(o.KamajiProviderNamespace)) > 0:
		return fmt.Errorf("--kamaji-provider-namespace must be the name of a namespace, not %q", o.KamajiProviderNamespace)
	case len(validation.IsValidLabelValue(o.WatchFilter)) > 0:
		return fmt.Errorf("--watch-filter must be a label's value, not %q", o.WatchFilter)
	}
	return nil
}

// leaseName differs between managers that share out the control planes, so that they work side by side.
func (o *Options) leaseName() string {
	if o.Namespace == "" && o.WatchFilter == "" {
		return "hangar"
	}
	return "hangar-" + kube.Digest([]byte(o.Namespace), []byte(o.WatchFilter))
}
