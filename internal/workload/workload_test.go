package workload_test

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/plane/planetest"
	"github.com/hangar-capi/hangar/internal/workload"
)

var inputs = workload.Inputs{
	Reach:   plane.Reach{Endpoint: plane.Endpoint{Host: "192.0.2.1", Port: 6443}},
	Storage: datastore.Connection{Endpoints: []string{"https://store.example:2379"}, Prefix: "/schema"},
}

// A change to this file's pod template restarts every tenant when the manager is upgraded.
func TestDeploymentIsAsReleased(t *testing.T) {
	planetest.Golden(t, "deployment", workload.Deployment(planetest.Valid(t, `addons: {konnectivity: {}}`, ""), inputs))
}

func TestSchedulingAndResourcesReachThePod(t *testing.T) {
	g := NewWithT(t)
	pod := workload.Deployment(planetest.Valid(t, `
scheduler: {resources: {limits: {memory: 1Gi}}}
deployment:
  runtimeClassName: gvisor
  tolerations: [{key: dedicated}]
  affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone}]}}
  topologySpreadConstraints: [{topologyKey: zone}]`, ""), inputs).Spec.Template.Spec

	g.Expect(pod.RuntimeClassName).To(HaveValue(Equal("gvisor")))
	g.Expect(pod.Tolerations).To(ConsistOf(HaveField("Key", "dedicated")))
	g.Expect(pod.Affinity.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution).To(BeEmpty())
	g.Expect(pod.TopologySpreadConstraints[0].LabelSelector.MatchLabels).To(Equal(map[string]string{plane.PodLabel: "demo-cp"}))
	g.Expect(pod.Containers[1].Resources.Requests).To(BeEmpty())
	g.Expect(pod.Containers[1].Resources.Limits.Memory().String()).To(Equal("1Gi"))
}

func TestScalingKeepsThePodsAndANewNameReplacesThem(t *testing.T) {
	g := NewWithT(t)
	template := workload.Deployment(planetest.Valid(t, `addons: {konnectivity: {}}`, ""), inputs).Spec.Template
	g.Expect(workload.Deployment(planetest.Valid(t, `{replicas: 5, addons: {konnectivity: {}}}`, ""), inputs).Spec.Template).To(Equal(template))
	g.Expect(workload.Deployment(planetest.Valid(t, `{network: {certSANs: [a.example]}, addons: {konnectivity: {}}}`, ""), inputs).Spec.Template).NotTo(Equal(template))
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
