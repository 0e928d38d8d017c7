package tenant

import (
	"cmp"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/args"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/podspec"
)

const (
	agentTokenDir   = "/var/run/secrets/konnectivity"
	agentHealthPort = 8093
	// agentOverlapSeconds is how long a new agent runs beside the one that it replaces, to find every API server.
	agentOverlapSeconds = 30
)

func checkAgent(p *plane.Plane) field.ErrorList {
	tunnel := cmp.Or(p.Spec.Addons.Konnectivity, &v1alpha2.Konnectivity{})
	return agentFlags(plane.Endpoint{}, "").Check(tunnel.Agent.ExtraArgs, field.NewPath("spec", "addons", "konnectivity", "agent", "extraArgs"))
}

func agentFlags(server plane.Endpoint, healthHost string) args.Flags {
	return args.Flags{
		args.Default("proxy-server-host", server.Host),
		args.Default("proxy-server-port", strconv.Itoa(int(server.Port))),
		args.Default("ca-cert", accountDir+"/ca.crt"),
		args.Fixed("service-account-token-path", agentTokenDir+"/token"),
		args.Default("health-server-host", healthHost),
		args.Fixed("health-server-port", strconv.Itoa(agentHealthPort)),
		// Agents go on dialling, so they find each new API server without being told how many there are.
		args.Default("sync-forever", "true"),
		// Each dial costs the server a TokenReview, for as long as the agent runs. The interval may not exceed a user's cap.
		args.Default("sync-interval", "5s", "sync-interval-cap"),
		args.Default("sync-interval-cap", "10s"),
	}
}

// addAgent takes the generation of the node proxies that carry the tunnel, which is zero without any.
func (c *Contents) addAgent(p *plane.Plane, server plane.Endpoint, proxies int64) {
	tunnel := cmp.Or(p.Spec.Addons.Konnectivity, &v1alpha2.Konnectivity{})
	agent := tunnel.Agent
	hostNetwork, healthHost := ptr.Deref(agent.HostNetwork, true), ""
	if hostNetwork {
		healthHost = "127.0.0.1" // a worker's own addresses may be public
	}

	account, _ := serviceAccount(plane.KonnectivityAgent)
	isOn := p.Spec.Addons.Konnectivity != nil
	c.add(isOn, []client.Object{account, clusterBinding(plane.KonnectivityAudience, "system:auth-delegator", user(plane.KonnectivityAudience))})
	c.add(isOn, keepAvailable())
	daemons := onEveryNode(plane.KonnectivityAgent, placed(corev1.PodSpec{
		HostNetwork: hostNetwork,
		DNSPolicy:   corev1.DNSDefault,
		Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
		Containers: []corev1.Container{{
			Name: plane.KonnectivityAgent, Image: p.Images.KonnectivityAgent, Command: []string{"/proxy-agent"},
			Args:            agentFlags(server, healthHost).With(agent.ExtraArgs),
			Resources:       podspec.Resources(corev1.ResourceRequirements{}, "10m", "32Mi"),
			SecurityContext: podspec.Confined(),
			VolumeMounts:    []corev1.VolumeMount{{Name: "token", MountPath: agentTokenDir, ReadOnly: true}},
		}},
		Volumes: []corev1.Volume{{Name: "token", VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{
			Sources: []corev1.VolumeProjection{{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token", Audience: plane.KonnectivityAudience}}},
		}}}},
	}, agent.AddonPods))
	if proxies != 0 {
		daemons.Spec.Template.Annotations = map[string]string{proxiesAnnotation: strconv.FormatInt(proxies, 10)}
	}
	// An agent is replaced by starting the new one first. On the host's network, that one cannot have the health port, and runs without.
	if !hostNetwork {
		daemons.Spec.Template.Spec.Containers[0].LivenessProbe = &corev1.Probe{
			ProbeHandler:        corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt32(agentHealthPort), Path: "/healthz"}},
			InitialDelaySeconds: 15, TimeoutSeconds: 15,
		}
	}
	surge, none := intstr.FromString("25%"), intstr.FromInt32(0)
	daemons.Spec.MinReadySeconds = agentOverlapSeconds
	daemons.Spec.UpdateStrategy.RollingUpdate = &appsv1.RollingUpdateDaemonSet{MaxSurge: &surge, MaxUnavailable: &none}

	few := &appsv1.Deployment{ObjectMeta: daemons.ObjectMeta, Spec: appsv1.DeploymentSpec{
		Replicas: agent.Replicas, Selector: daemons.Spec.Selector, Template: *daemons.Spec.Template.DeepCopy(),
		MinReadySeconds: agentOverlapSeconds,
		Strategy:        appsv1.DeploymentStrategy{RollingUpdate: &appsv1.RollingUpdateDeployment{MaxSurge: &surge, MaxUnavailable: &none}},
	}}
	few.Spec.Template.Spec.Affinity = podspec.PreferApart(nil, few.Spec.Selector.MatchLabels)
	if len(tunnel.Agent.Tolerations) == 0 { // with every taint tolerated for good, it would stay on a node that has died
		few.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule}}
	}
	c.add(isOn && agent.Mode != "Deployment", []client.Object{daemons})
	c.add(isOn && agent.Mode == "Deployment", []client.Object{few})
}
