package workload_test

import (
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	appsv1 "k8s.io/api/apps/v1"

	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/planetest"
	"github.com/hangar-capi/hangar/internal/workload"
)

var inputs = workload.Inputs{
	Exposure: plane.NewExposure(plane.Endpoint{Host: "192.0.2.1", Port: 6443}, nil, plane.Offer{}, ""),
	Replicas: 2,
	Storage:  datastore.Connection{Endpoints: []string{"https://store.example:2379"}, Prefix: "/schema"},
}

func render(t *testing.T, spec string) *appsv1.Deployment {
	t.Helper()
	deployment, err := workload.Deployment(planetest.Valid(t, spec, ""), inputs, &appsv1.Deployment{})
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	return deployment
}

// A change to this file's pod template rolls every tenant when the manager is upgraded, and belongs in the changelog.
func TestDeploymentIsAsReleased(t *testing.T) {
	planetest.Golden(t, "deployment", render(t, `addons: {konnectivity: {}}`))
}

// If this digest changed, an upgrade would pass for an edit of every spec, and roll all tenants at once.
func TestDigestOfWhatWasAskedNeverChanges(t *testing.T) {
	for spec, want := range map[string]string{
		`addons: {konnectivity: {}}`: "5e04da792609648b127fc9ca",
		`{addons: {talos: {}}, apiServer: {extraArgs: [--v=2], probes: {liveness: {}}}, deployment: {extraContainers: [{name: a}], extraVolumes: [{name: a}]}}`: "d814c3ea1cb56242aa9920bb",
	} {
		_, note, err := workload.Notes(planetest.Valid(t, spec, ""), inputs, &appsv1.Deployment{}, render(t, spec))
		NewWithT(t).Expect(note.Asked, err).To(Equal(want), spec)
	}
}

func TestTunnelStartsBeforeTheAPIServerAndOutlivesIt(t *testing.T) {
	g := NewWithT(t)
	pod := render(t, `addons: {konnectivity: {}}`).Spec.Template.Spec
	isSidecar := func(name string) types.GomegaMatcher {
		return And(HaveField("Name", name), HaveField("RestartPolicy", HaveValue(BeEquivalentTo("Always"))))
	}
	g.Expect(pod.InitContainers).To(HaveExactElements(isSidecar("konnectivity-server"), isSidecar("kube-apiserver")))
	g.Expect(pod.ReadinessGates).To(HaveLen(1))
	g.Expect(render(t, `addons: {konnectivity: {server: {waitForAgents: false}}}`).Spec.Template.Spec.ReadinessGates).To(BeEmpty())
}

func TestSchedulingAndResourcesReachThePod(t *testing.T) {
	g := NewWithT(t)
	pod := render(t, `
scheduler: {resources: {limits: {memory: 1Gi}}}
deployment:
  runtimeClassName: gvisor
  tolerations: [{key: dedicated}]
  affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone}]}}
  topologySpreadConstraints: [{topologyKey: zone}]`).Spec.Template.Spec

	g.Expect(pod.RuntimeClassName).To(HaveValue(Equal("gvisor")))
	g.Expect(pod.Tolerations).To(ConsistOf(HaveField("Key", "dedicated")))
	g.Expect(pod.Affinity.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution).To(BeEmpty())
	g.Expect(pod.TopologySpreadConstraints[0].LabelSelector.MatchLabels).To(Equal(map[string]string{plane.PodLabel: "demo-cp"}))
	g.Expect(pod.Containers[1].Resources.Requests).To(BeEmpty())
	g.Expect(pod.Containers[1].Resources.Limits.Memory().String()).To(Equal("1Gi"))
}

func TestScalingKeepsThePodsAndANewNameReplacesThem(t *testing.T) {
	g := NewWithT(t)
	template := render(t, `addons: {konnectivity: {}}`).Spec.Template
	g.Expect(render(t, `{replicas: 5, addons: {konnectivity: {}}}`).Spec.Template).To(Equal(template))
	g.Expect(render(t, `{network: {certSANs: [a.example]}, addons: {konnectivity: {}}}`).Spec.Template).NotTo(Equal(template))
}

func TestCheckNamesTheArgument(t *testing.T) {
	for spec, want := range map[string]string{
		`apiServer: {extraArgs: [--etcd-servers=]}`:                           "spec.apiServer.extraArgs[0]",
		`apiServer: {extraArgs: [--anonymous-auth=false]}`:                    "--anonymous-auth",
		`controllerManager: {extraArgs: [--v=1, --leader-elect=false]}`:       "spec.controllerManager.extraArgs[1]",
		`scheduler: {extraArgs: [--kubeconfig, /other]}`:                      "spec.scheduler.extraArgs[0]",
		`addons: {konnectivity: {server: {extraArgs: [--agent-namespace=]}}}`: "spec.addons.konnectivity.server.extraArgs[0]",
	} {
		NewWithT(t).Expect(workload.Check(planetest.Valid(t, spec, ""))).To(ConsistOf(MatchError(ContainSubstring(want))))
	}
}

func TestUsersAdditionsReachThePod(t *testing.T) {
	g := NewWithT(t)
	deployment := render(t, `
apiServer: {extraVolumeMounts: [{name: audit, mountPath: /audit}], probes: {liveness: {periodSeconds: 7}}}
addons: {konnectivity: {server: {securityContext: {runAsUser: 7}}}}
deployment:
  serviceAccountName: planes
  strategy: {type: Recreate}
  additionalMetadata: {labels: {a: b}}
  podAdditionalMetadata: {annotations: {c: d}}
  extraVolumes: [{name: audit}]
  extraInitContainers: [{name: first}]
  probes: {liveness: {periodSeconds: 3, timeoutSeconds: 9}, readiness: {failureThreshold: 2}}`)
	pod := deployment.Spec.Template.Spec
	apiServer, scheduler := pod.InitContainers[2], pod.Containers[1]

	g.Expect(deployment.Spec.Strategy).To(Equal(appsv1.DeploymentStrategy{Type: "Recreate"}))
	g.Expect(deployment.Labels).To(HaveKey("a"))
	g.Expect(deployment.Spec.Template.Annotations).To(HaveKey("c"))
	g.Expect(pod.ServiceAccountName).To(Equal("planes"))
	g.Expect(pod.InitContainers[0].Name).To(Equal("first"))
	g.Expect(pod.Volumes).To(ContainElement(HaveField("Name", "audit")))
	g.Expect(pod.InitContainers[1].SecurityContext.RunAsUser).To(HaveValue(BeEquivalentTo(7)))
	g.Expect(apiServer.VolumeMounts).To(ContainElement(HaveField("MountPath", "/audit")))
	g.Expect([]int32{apiServer.LivenessProbe.PeriodSeconds, apiServer.LivenessProbe.TimeoutSeconds, apiServer.StartupProbe.FailureThreshold}).To(Equal([]int32{7, 9, 600}))
	g.Expect([]int32{scheduler.LivenessProbe.PeriodSeconds, scheduler.ReadinessProbe.FailureThreshold}).To(Equal([]int32{3, 2}))
	g.Expect(scheduler.StartupProbe).To(BeNil())
}

func TestKineCompactsIfTheAPIServerDoesNot(t *testing.T) {
	onSQL := inputs
	onSQL.Storage = datastore.Connection{Files: pki.Files{datastore.KineFile: []byte("postgres://store.example")}}
	for interval, want := range map[string]bool{"0": true, "0s": true, "0m0s": true, "1m": false} {
		p := planetest.Valid(t, `apiServer: {extraArgs: [--etcd-compaction-interval=`+interval+`]}`, "")
		deployment, err := workload.Deployment(p, onSQL, &appsv1.Deployment{})
		NewWithT(t).Expect(err).NotTo(HaveOccurred())
		kine := containersOf(deployment.Spec.Template.Spec)["kine"]
		NewWithT(t).Expect(slices.Contains(kine.Args, "--compact-interval=5m")).To(Equal(want), interval)
	}
}

func TestOnEtcdTheUserMayOnlyTurnCompactionOff(t *testing.T) {
	g := NewWithT(t)
	g.Expect(render(t, `apiServer: {extraArgs: [--etcd-compaction-interval=0]}`)).NotTo(BeNil())
	p := planetest.Valid(t, `apiServer: {extraArgs: [--etcd-compaction-interval=5m]}`, "")
	g.Expect(workload.Check(p)).To(BeEmpty(), "on SQL it is the user's to set")
	g.Expect(workload.Deployment(p, inputs, &appsv1.Deployment{})).Error().To(MatchError(ContainSubstring("spec.apiServer.extraArgs[0]")))
}
