package isolation_test

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/hangar-capi/hangar/internal/isolation"
	"github.com/hangar-capi/hangar/internal/test/planetest"
)

func TestWhatLeadsOntoTheNodeIsRefusedByItsField(t *testing.T) {
	for spec, path := range map[string]string{
		`deployment: {extraVolumes: [{name: a, emptyDir: {}}, {name: b, hostPath: {path: /}}]}`:                              "spec.deployment.extraVolumes[1]",
		`deployment: {extraContainers: [{name: a, securityContext: {privileged: true}}]}`:                                    "spec.deployment.extraContainers[0]",
		`deployment: {extraContainers: [{name: a, ports: [{containerPort: 22, hostPort: 22}]}]}`:                             "spec.deployment.extraContainers[0]",
		`deployment: {extraContainers: [{name: a, livenessProbe: {httpGet: {host: 192.0.2.1, port: 80}}}]}`:                  "spec.deployment.extraContainers[0]",
		`deployment: {extraInitContainers: [{name: a, securityContext: {capabilities: {add: [SYS_ADMIN]}}}]}`:                "spec.deployment.extraInitContainers[0]",
		`deployment: {podSecurityContext: {seccompProfile: {type: Unconfined}}}`:                                             "spec.deployment.podSecurityContext",
		`deployment: {podSecurityContext: {sysctls: [{name: kernel.msgmax, value: "1"}]}}`:                                   "spec.deployment.podSecurityContext",
		`deployment: {podAdditionalMetadata: {annotations: {container.apparmor.security.beta.kubernetes.io/a: unconfined}}}`: "spec.deployment.podAdditionalMetadata.annotations",
		`deployment: {priorityClassName: system-node-critical}`:                                                              "spec.deployment.priorityClassName",
		`deployment: {priorityClassName: hangar-manager}`:                                                                    "spec.deployment.priorityClassName",
		`deployment: {priorityClassName: hangar-datastore}`:                                                                  "spec.deployment.priorityClassName",
		`addons: {konnectivity: {server: {securityContext: {privileged: true}}}}`:                                            "spec.addons.konnectivity.server.securityContext",
	} {
		problems := isolation.CheckBaseline(planetest.Valid(t, spec, ""))
		NewWithT(t).Expect(problems).To(ConsistOf(And(HaveField("Field", path), HaveField("Detail", ContainSubstring("enforce=privileged")))), spec)
	}
}

func TestAnOrdinarySidecarPassesEvenAsRoot(t *testing.T) {
	p := planetest.Valid(t, `deployment:
  priorityClassName: production
  podSecurityContext: {runAsUser: 0}
  extraContainers: [{name: a, image: a}]
  extraVolumes: [{name: a, persistentVolumeClaim: {claimName: a}}]`, "")
	NewWithT(t).Expect(isolation.CheckBaseline(p)).To(BeEmpty())
}

func TestAHostingClusterIsGuardedOnlyIfItsKubeconfigIsBorrowed(t *testing.T) {
	g := NewWithT(t)
	spec := func(namespace string) string {
		return `deployment:
  extraVolumes: [{name: a, hostPath: {path: /}}]
  externalClusterReference: {kubeconfigSecretName: a, kubeconfigSecretKey: a, deploymentNamespace: a, kubeconfigSecretNamespace: ` + namespace + `}`
	}
	g.Expect(isolation.CheckBaseline(planetest.Valid(t, spec("team"), ""))).To(BeEmpty())
	g.Expect(isolation.CheckBaseline(planetest.Valid(t, spec("platform"), ""))).To(HaveLen(1))
}
