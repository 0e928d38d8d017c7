package workload

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/args"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/kine"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/podspec"
)

const (
	trustdContainer    = "trustd"
	nodeProxyContainer = "node-proxy"
	tunnelContainer    = "konnectivity-server"
)

func apiServer(p *plane.Plane, in Inputs) corev1.Container {
	c := program(p, plane.APIServerContainer, p.Images.APIServer, apiServerFlags(p, in).With(p.Spec.APIServer.ExtraArgs))
	c.Resources = podspec.Resources(p.Spec.APIServer.Resources, "25m", "256Mi")
	// The published program carries this capability as a file attribute, and cannot be executed without it.
	c.SecurityContext = confined(p, "NET_BIND_SERVICE")
	c.Env = []corev1.EnvVar{{Name: "POD_IP", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "status.podIP"}}}}
	c.Ports = []corev1.ContainerPort{{Name: "https", Protocol: corev1.ProtocolTCP, ContainerPort: plane.APIServerPort}}
	c.VolumeMounts = []corev1.VolumeMount{readOnly(apiServerPKIVolume, pkiDir)}
	if p.Spec.Addons.Konnectivity != nil {
		c.VolumeMounts = append(c.VolumeMounts, readOnly(egressVolume, egressDir), tunnelMount())
	}
	if in.Storage.NeedsKine() {
		c.VolumeMounts = append(c.VolumeMounts, kineMount())
	} else {
		c.VolumeMounts = append(c.VolumeMounts, readOnly(storageVolume, storageDir))
	}
	c.VolumeMounts = append(c.VolumeMounts, outputMounts(p, plane.APIServerContainer)...)
	// Ten minutes: restarting an API server that is merely short of CPU makes it worse.
	c.StartupProbe = probe(corev1.URISchemeHTTPS, plane.APIServerPort, "/readyz", 1, 600)
	// The kubelet runs this one as soon as the other has passed, so its period does not delay a start.
	c.ReadinessProbe = probe(corev1.URISchemeHTTPS, plane.APIServerPort, "/readyz", 4, 3)
	// A restart does not mend a datastore.
	c.LivenessProbe = probe(corev1.URISchemeHTTPS, plane.APIServerPort, "/livez?exclude=etcd", 10, 12)
	return customize(c, p, p.Spec.APIServer)
}

// kineSidecar comes before the API server, so that it is stopped after it.
func kineSidecar(p *plane.Plane, storage datastore.Connection) corev1.Container {
	c := kine.Container(p.Images.Kine, p.DataStoreSecret(), kineFlags(p, storage).With(p.Spec.Kine.ExtraArgs), p.Spec.Kine.Resources)
	c.SecurityContext = confined(p)
	c.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	c.VolumeMounts = []corev1.VolumeMount{readOnly(storageVolume, storageDir), kineMount()}
	return c
}

func controllerManager(p *plane.Plane) corev1.Container {
	c := program(p, "kube-controller-manager", p.Images.ControllerManager, controllerManagerFlags(p).With(p.Spec.ControllerManager.ExtraArgs))
	c.Resources = podspec.Resources(p.Spec.ControllerManager.Resources, "10m", "64Mi")
	c.VolumeMounts = []corev1.VolumeMount{readOnly(controllerManagerPKIVolume, pkiDir), readOnly(controllerManagerVolume, kubeconfigDir)}
	c.LivenessProbe = probe(corev1.URISchemeHTTPS, controllerManagerPort, "/healthz", 10, 12)
	return customize(c, p, p.Spec.ControllerManager)
}

func scheduler(p *plane.Plane) corev1.Container {
	c := program(p, "kube-scheduler", p.Images.Scheduler, schedulerFlags().With(p.Spec.Scheduler.ExtraArgs))
	c.Resources = podspec.Resources(p.Spec.Scheduler.Resources, "5m", "32Mi")
	c.VolumeMounts = []corev1.VolumeMount{readOnly(schedulerVolume, kubeconfigDir)}
	// A configuration file has to name the kubeconfig, and those written for kubeadm or Kamaji name this path.
	_, isCovered := mountOf(p.Spec.Scheduler.ExtraVolumeMounts, usualSchedulerConf)
	if args.Value(p.Spec.Scheduler.ExtraArgs, "config") != "" && !isCovered {
		c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: schedulerVolume, MountPath: usualSchedulerConf, SubPath: schedulerConf, ReadOnly: true})
	}
	c.LivenessProbe = probe(corev1.URISchemeHTTPS, schedulerPort, "/healthz", 10, 12)
	return customize(c, p, p.Spec.Scheduler)
}

// konnectivityServer is a native sidecar that comes before the API server, so that it carries that server's calls to the last.
func konnectivityServer(p *plane.Plane) corev1.Container {
	server := p.Spec.Addons.Konnectivity.Server
	c := program(p, tunnelContainer, p.Images.KonnectivityServer, konnectivityFlags(p).With(server.ExtraArgs))
	c.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	c.Command, c.SecurityContext = []string{"/proxy-server"}, cmp.Or(server.SecurityContext, c.SecurityContext)
	c.Resources = podspec.Resources(server.Resources, "5m", "32Mi")
	c.Ports = []corev1.ContainerPort{{Name: "agents", Protocol: corev1.ProtocolTCP, ContainerPort: plane.KonnectivityPort}}
	c.VolumeMounts = []corev1.VolumeMount{readOnly(konnectivityVolume, kubeconfigDir), tunnelMount()}
	c.VolumeMounts = append(c.VolumeMounts, outputMounts(p, tunnelContainer)...)
	// Its /readyz fails until an agent connects, which would keep the first worker out.
	c.LivenessProbe = probe(corev1.URISchemeHTTP, plane.KonnectivityHealthPort, "/healthz", 10, 12)
	return c
}

// nodeProxySidecar comes before the programs that it leads to, so that it carries their connections to the last.
func nodeProxySidecar(p *plane.Plane, image string) corev1.Container {
	c := program(p, nodeProxyContainer, image, []string{
		"sidecar",
		"--cert=" + nodeProxyDir + "/" + nodeProxyPair + ".crt",
		"--key=" + nodeProxyDir + "/" + nodeProxyPair + ".key",
		fmt.Sprint("--api-address=:", plane.NodeProxyPort),
		fmt.Sprint("--api-port=", plane.APIServerPort),
		fmt.Sprint("--tunnel-address=:", plane.NodeProxyTunnelPort),
		fmt.Sprint("--tunnel-port=", plane.KonnectivityPort),
		fmt.Sprint("--metrics-address=:", plane.NodeProxyMetricsPort),
		fmt.Sprint("--max-connections=", p.NodeProxy.MaxConnections),
	})
	c.Command = []string{plane.NodeProxyProgram}
	c.ImagePullPolicy = corev1.PullIfNotPresent
	c.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	c.Resources = podspec.Resources(p.Spec.Addons.NodeProxy.Resources, "10m", "16Mi")
	c.Ports = []corev1.ContainerPort{{Name: "proxy-metrics", Protocol: corev1.ProtocolTCP, ContainerPort: plane.NodeProxyMetricsPort}}
	c.VolumeMounts = []corev1.VolumeMount{readOnly(nodeProxyVolume, nodeProxyDir)}
	c.LivenessProbe = probe(corev1.URISchemeHTTP, plane.NodeProxyMetricsPort, "/metrics", 10, 12)
	return c
}

func trustd(p *plane.Plane, image string) corev1.Container {
	c := program(p, trustdContainer, image, []string{"trustd", "--dir=" + trustdDir})
	c.Command, c.ImagePullPolicy = []string{"/hangar"}, corev1.PullIfNotPresent
	c.Resources = podspec.Resources(p.Spec.Addons.Talos.Resources, "5m", "16Mi")
	c.Ports = []corev1.ContainerPort{{Name: "trustd", Protocol: corev1.ProtocolTCP, ContainerPort: plane.TrustdPort}}
	c.VolumeMounts = []corev1.VolumeMount{readOnly(trustdVolume, trustdDir)}
	return c
}

// customize adds the user's mounts, and lays the component's probe timings over the Deployment's, and those over ours.
func customize(c corev1.Container, p *plane.Plane, component v1alpha2.Component) corev1.Container {
	c.VolumeMounts = append(c.VolumeMounts, component.ExtraVolumeMounts...)
	for _, timings := range []*v1alpha2.Probes{p.Spec.Deployment.Probes, component.Probes} {
		if timings != nil {
			c.StartupProbe = retime(cmp.Or(c.StartupProbe, c.LivenessProbe), timings.Startup, c.StartupProbe)
			c.ReadinessProbe = retime(cmp.Or(c.ReadinessProbe, c.LivenessProbe), timings.Readiness, c.ReadinessProbe)
			c.LivenessProbe = retime(c.LivenessProbe, timings.Liveness, c.LivenessProbe)
		}
	}
	return c
}

// retime returns a copy of the probe with the timing, or the fallback if there is no timing.
func retime(probe *corev1.Probe, timing *v1alpha2.ProbeTiming, fallback *corev1.Probe) *corev1.Probe {
	if timing == nil {
		return fallback
	}
	return &corev1.Probe{
		ProbeHandler:        probe.ProbeHandler,
		InitialDelaySeconds: ptr.Deref(timing.InitialDelaySeconds, probe.InitialDelaySeconds),
		TimeoutSeconds:      ptr.Deref(timing.TimeoutSeconds, probe.TimeoutSeconds),
		PeriodSeconds:       ptr.Deref(timing.PeriodSeconds, probe.PeriodSeconds),
		SuccessThreshold:    ptr.Deref(timing.SuccessThreshold, probe.SuccessThreshold),
		FailureThreshold:    ptr.Deref(timing.FailureThreshold, probe.FailureThreshold),
	}
}

func program(p *plane.Plane, name, image string, arguments []string) corev1.Container {
	return corev1.Container{
		Name: name, Image: image, Command: []string{name}, Args: arguments,
		SecurityContext:          confined(p),
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
}

func probe(scheme corev1.URIScheme, port int32, path string, period, failures int32) *corev1.Probe {
	return &corev1.Probe{
		ProbeHandler:  corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Scheme: scheme, Port: intstr.FromInt32(port), Path: path}},
		PeriodSeconds: period, FailureThreshold: failures, TimeoutSeconds: 5,
	}
}
