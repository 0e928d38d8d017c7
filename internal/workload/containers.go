package workload

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// APIServerContainer is the name of the API server's container.
const APIServerContainer = "kube-apiserver"

// apiServer is a native sidecar. The other programs start once it answers, so none of them exits while waiting for it.
func apiServer(p *plane.Plane, storage datastore.Connection) corev1.Container {
	c := program(APIServerContainer, p.Images.APIServer, apiServerFlags(p, storage).With(p.Spec.APIServer.ExtraArgs))
	c.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	c.Resources = kube.Resources(p.Spec.APIServer.Resources, "25m", "256Mi")
	// The published program carries this capability as a file attribute, and cannot be executed without it.
	c.SecurityContext = kube.Confined("NET_BIND_SERVICE")
	c.Env = []corev1.EnvVar{{Name: "POD_IP", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "status.podIP"}}}}
	c.Ports = []corev1.ContainerPort{{Name: "https", Protocol: corev1.ProtocolTCP, ContainerPort: plane.APIServerPort}}
	c.VolumeMounts = []corev1.VolumeMount{readOnly(pkiVolume, pkiDir), readOnly(storageVolume, storageDir)}
	if p.Spec.Addons.Konnectivity != nil {
		c.VolumeMounts = append(c.VolumeMounts, readOnly(egressVolume, egressDir), tunnelMount())
	}
	// Ten minutes: restarting an API server that is merely short of CPU makes it worse.
	c.StartupProbe = probe(corev1.URISchemeHTTPS, plane.APIServerPort, "/readyz", 1, 600)
	c.ReadinessProbe = probe(corev1.URISchemeHTTPS, plane.APIServerPort, "/readyz", 2, 3)
	// A restart does not mend a datastore.
	c.LivenessProbe = probe(corev1.URISchemeHTTPS, plane.APIServerPort, "/livez?exclude=etcd", 10, 12)
	return c
}

func controllerManager(p *plane.Plane) corev1.Container {
	c := program("kube-controller-manager", p.Images.ControllerManager, controllerManagerFlags(p).With(p.Spec.ControllerManager.ExtraArgs))
	c.Resources = kube.Resources(p.Spec.ControllerManager.Resources, "10m", "64Mi")
	c.VolumeMounts = []corev1.VolumeMount{readOnly(pkiVolume, pkiDir), readOnly(controllerManagerVolume, kubeconfigDir)}
	c.LivenessProbe = probe(corev1.URISchemeHTTPS, controllerManagerPort, "/healthz", 10, 12)
	return c
}

func scheduler(p *plane.Plane) corev1.Container {
	c := program("kube-scheduler", p.Images.Scheduler, schedulerFlags().With(p.Spec.Scheduler.ExtraArgs))
	c.Resources = kube.Resources(p.Spec.Scheduler.Resources, "5m", "32Mi")
	c.VolumeMounts = []corev1.VolumeMount{readOnly(schedulerVolume, kubeconfigDir)}
	c.LivenessProbe = probe(corev1.URISchemeHTTPS, schedulerPort, "/healthz", 10, 12)
	return c
}

func konnectivityServer(p *plane.Plane) corev1.Container {
	server := p.Spec.Addons.Konnectivity.Server
	c := program("konnectivity-server", p.Images.KonnectivityServer, konnectivityFlags().With(server.ExtraArgs))
	c.Command = []string{"/proxy-server"}
	c.Resources = kube.Resources(server.Resources, "5m", "32Mi")
	c.Ports = []corev1.ContainerPort{{Name: "agents", Protocol: corev1.ProtocolTCP, ContainerPort: plane.KonnectivityPort}}
	c.VolumeMounts = []corev1.VolumeMount{readOnly(konnectivityVolume, kubeconfigDir), tunnelMount()}
	// Its /readyz fails until an agent connects, which would keep the first worker out.
	c.LivenessProbe = probe(corev1.URISchemeHTTP, konnectivityHealth, "/healthz", 10, 12)
	return c
}

func program(name, image string, arguments []string) corev1.Container {
	return corev1.Container{
		Name: name, Image: image, Command: []string{name}, Args: arguments,
		SecurityContext:          kube.Confined(),
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
}

func probe(scheme corev1.URIScheme, port int32, path string, period, failures int32) *corev1.Probe {
	return &corev1.Probe{
		ProbeHandler:  corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Scheme: scheme, Port: intstr.FromInt32(port), Path: path}},
		PeriodSeconds: period, FailureThreshold: failures, TimeoutSeconds: 5,
	}
}
