package workload_test

import (
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/test/planetest"
	"github.com/hangar-capi/hangar/internal/workload"
)

func podOf(t *testing.T, spec string) corev1.PodSpec {
	t.Helper()
	NewWithT(t).Expect(workload.Check(planetest.Valid(t, spec, ""))).To(BeEmpty())
	return render(t, spec).Spec.Template.Spec
}

func containersOf(pod corev1.PodSpec) map[string]corev1.Container {
	byName := map[string]corev1.Container{}
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		byName[container.Name] = container
	}
	return byName
}

func TestUsersSidecarStartsWithTheAPIServerAndOutlivesIt(t *testing.T) {
	g := NewWithT(t)
	pod := podOf(t, `deployment: {extraContainers: [{name: kms}, {name: own-hook, lifecycle: {preStop: {exec: {command: [flush]}}}}]}`)
	g.Expect(pod.InitContainers).To(BeEmpty(), "nothing is waited for")
	g.Expect(containersOf(pod)).To(HaveKey("kube-apiserver"))
	g.Expect(containersOf(pod)["kms"].Lifecycle.PreStop.Sleep.Seconds).To(BeNumerically(">", 10))
	g.Expect(containersOf(pod)["own-hook"].Lifecycle.PreStop.Sleep).To(BeNil())
}

func TestOnlyTheUsersContainersGetTheToken(t *testing.T) {
	const containers = `extraInitContainers: [{name: first}], extraContainers: [{name: sidecar}]`
	withToken := func(spec string) (names []string) {
		for name, container := range containersOf(podOf(t, spec)) {
			if slices.ContainsFunc(container.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == "/var/run/secrets/kubernetes.io/serviceaccount" }) {
				names = append(names, name)
			}
		}
		return names
	}
	g := NewWithT(t)
	g.Expect(withToken(`deployment: {serviceAccountName: planes, ` + containers + `}`)).To(ConsistOf("first", "sidecar"))
	g.Expect(withToken(`deployment: {` + containers + `}`)).To(BeEmpty())
}

func TestEveryContainerTakesResourcesAndThePodsSecurityContext(t *testing.T) {
	const limits = `{resources: {limits: {memory: 1Gi}}}`
	g, in := NewWithT(t), inputs
	in.Storage.Files = pki.Files{datastore.KineFile: []byte("postgres://")}
	p := planetest.Valid(t, `{apiServer: `+limits+`, controllerManager: `+limits+`, scheduler: `+limits+`, kine: `+limits+`,
  addons: {talos: `+limits+`, konnectivity: {server: `+limits+`}}, deployment: {priorityClassName: high, podSecurityContext: {runAsUser: 0}}}`, "")
	deployment, err := workload.Deployment(p, in, &appsv1.Deployment{})
	g.Expect(err).NotTo(HaveOccurred())
	pod := deployment.Spec.Template.Spec
	g.Expect(pod.PriorityClassName).To(Equal("high"))
	g.Expect(pod.SecurityContext.RunAsUser).To(HaveValue(BeZero()))
	g.Expect(containersOf(pod)).To(HaveLen(6))
	for name, container := range containersOf(pod) {
		g.Expect(container.Resources.Limits.Memory().String()).To(Equal("1Gi"), name)
		g.Expect(container.SecurityContext).To(And(HaveField("RunAsUser", BeNil()), HaveField("RunAsNonRoot", BeNil())), name)
	}
}

func TestVolumesBelongToTheContainersGroup(t *testing.T) {
	for spec, group := range map[string]int{
		`{}`: 65532,
		`deployment: {podSecurityContext: {runAsGroup: 7}}`:             7,
		`deployment: {podSecurityContext: {runAsGroup: 7, fsGroup: 8}}`: 8,
	} {
		NewWithT(t).Expect(podOf(t, spec).SecurityContext.FSGroup).To(HaveValue(BeEquivalentTo(group)), spec)
	}
}

func TestEachFileThatAFlagWritesHasAPlace(t *testing.T) {
	const policy = `extraVolumeMounts: [{name: a, mountPath: /etc/audit}]}, deployment: {extraVolumes: [{name: a, configMap: {name: a}}]}}`
	for spec, want := range map[string][]string{
		`apiServer: {extraArgs: [--audit-log-path=/home/johndoe/audit.log]}`:                                             {"/home/johndoe"},
		`apiServer: {extraArgs: [--audit-log-path=/var/a/audit.log, --debug-socket-path=/var/a/debug]}`:                  {"/var/a"},
		`{apiServer: {extraArgs: [--audit-log-path=/etc/audit/logs/audit.log], ` + policy:                                {"/etc/audit/logs"},
		`addons: {konnectivity: {server: {extraArgs: [--log-dir=/var/log/tunnel]}}}`:                                     {"/var/log/tunnel"},
		`apiServer: {extraArgs: [--audit-log-path=-]}`:                                                                   nil,
		`apiServer: {extraArgs: [--audit-log-path=/logs/a/audit.log], extraVolumeMounts: [{name: a, mountPath: /logs}]}`: nil,
	} {
		pod := podOf(t, spec)
		var got []string
		for _, container := range containersOf(pod) {
			for _, mount := range container.VolumeMounts {
				isOnDisk := func(v corev1.Volume) bool {
					return v.Name == mount.Name && v.EmptyDir != nil && v.EmptyDir.Medium == ""
				}
				if slices.ContainsFunc(pod.Volumes, isOnDisk) {
					got = append(got, mount.MountPath)
				}
			}
		}
		NewWithT(t).Expect(got).To(Equal(want), spec)
	}
	for _, spec := range []string{
		`apiServer: {extraArgs: [--audit-log-path=/audit.log]}`,
		`apiServer: {extraArgs: [--audit-log-path=audit.log]}`,
		`apiServer: {extraArgs: [--audit-log-path=/etc/kubernetes/pki/audit.log]}`,
		`{apiServer: {extraArgs: [--audit-log-path=/etc/audit/audit.log], ` + policy,
	} {
		NewWithT(t).Expect(workload.Check(planetest.Valid(t, spec, ""))).To(ConsistOf(MatchError(And(ContainSubstring("spec.apiServer.extraArgs"), ContainSubstring("--audit-log-path")))))
	}
}

func TestWhatCouldNeverStartIsRefusedByName(t *testing.T) {
	for spec, field := range map[string]string{
		`apiServer: {extraArgs: [--service-account-signing-endpoint=/a]}`:                                                                                                      "spec.apiServer.extraArgs[0]",
		`controllerManager: {extraArgs: [--cluster-signing-key-file=/home/johndoe/keys/ca.key]}`:                                                                               "spec.controllerManager.extraArgs[0]",
		`controllerManager: {extraArgs: [--cluster-signing-kubelet-serving-cert-file=/a]}`:                                                                                     "spec.controllerManager.extraArgs[0]",
		`{apiServer: {extraVolumeMounts: [{name: a, mountPath: /etc/kubernetes/pki/oidc.crt, subPath: a}]}, deployment: {extraVolumes: [{name: a, secret: {secretName: a}}]}}`: "spec.apiServer.extraVolumeMounts[0].mountPath",
	} {
		NewWithT(t).Expect(workload.Check(planetest.Valid(t, spec, ""))).To(ConsistOf(HaveField("Field", field)))
	}
}

func TestSchedulersConfigurationFindsItsKubeconfigAtTheUsualPath(t *testing.T) {
	pod := podOf(t, `scheduler: {extraArgs: [--config=/etc/kubernetes/scheduler-config.yaml]}`)
	NewWithT(t).Expect(containersOf(pod)["kube-scheduler"].VolumeMounts).To(ContainElement(HaveField("MountPath", "/etc/kubernetes/scheduler.conf")))
}

func TestAuthenticationFileIsFoundHoweverItIsMounted(t *testing.T) {
	for mounted, want := range map[[2]string]workload.Entry{
		{`mountPath: /etc/auth/`, `secret: {secretName: s}`}:                                                          {Source: workload.Source{Secret: "s"}, Key: "config.yaml"},
		{`mountPath: /etc/auth/config.yaml, subPath: k`, `configMap: {name: c}`}:                                      {Source: workload.Source{ConfigMap: "c"}, Key: "k"},
		{`mountPath: /etc`, `projected: {sources: [{secret: {name: s, items: [{key: k, path: auth/config.yaml}]}}]}`}: {Source: workload.Source{Secret: "s"}, Key: "k"},
	} {
		p := planetest.Valid(t, `{apiServer: {extraArgs: [--authentication-config=/etc/auth/config.yaml], extraVolumeMounts: [{name: a, `+mounted[0]+`}]},
  deployment: {extraVolumes: [{name: a, `+mounted[1]+`}]}}`, "")
		NewWithT(t).Expect(workload.AuthenticationConfig(p)).To(ConsistOf(want))
	}
}

func TestClosedPaths(t *testing.T) {
	for file, closed := range map[string]int{
		"jwt: []":                     0,
		"anonymous: {enabled: true}":  0,
		"anonymous: {enabled: false}": 3,
		"\ufeffanonymous:\r\n  enabled: true\r\n  conditions:\r\n  - path: /livez\r\n": 2,
	} {
		NewWithT(t).Expect(workload.ClosedPaths([]byte(file))).To(HaveLen(closed), file)
	}
}
