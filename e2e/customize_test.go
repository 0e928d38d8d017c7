//go:build e2e && linux

package e2e_test

import (
	"context"
	"os"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/e2e/drill"
	"github.com/hangar-capi/hangar/e2e/lab"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
)

// draftWith is a cluster with those further settings, and with those objects in its namespace.
func draftWith(ctx context.Context, workers int, spec, objects string) *cluster {
	GinkgoHelper()
	c := draft(ctx, workers, func(kcp *v1alpha2.KamajiControlPlane) {
		Expect(yaml.UnmarshalStrict([]byte(spec), &kcp.Spec)).To(Succeed())
	})
	for _, object := range must(fixtures.Parse([]byte(objects))) {
		object.SetNamespace(c.Namespace)
		Expect(admin.Create(ctx, object)).To(Succeed())
	}
	return c
}

const restricted = `{runAsNonRoot: true, runAsUser: 1000, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}`

// The files are at the paths that kubeadm's and Cluster API's guides give them.
const (
	customSpec = `
apiServer:
  extraArgs:
  - --encryption-provider-config=/etc/kubernetes/enc/enc.yaml
  - --admission-control-config-file=/etc/kubernetes/kube-apiserver-admission-pss.yaml
  - --enable-admission-plugins=AlwaysPullImages,DefaultStorageClass
  - --audit-policy-file=/etc/kubernetes/enc/audit.yaml
  - --audit-log-path=/home/johndoe/audit.log
  extraVolumeMounts:
  - {name: files, mountPath: /etc/kubernetes/enc, readOnly: true}
  - {name: files, mountPath: /etc/kubernetes/kube-apiserver-admission-pss.yaml, subPath: pss.yaml, readOnly: true}
  - {name: kms, mountPath: /run/kms}
scheduler:
  extraArgs: [--config=/etc/kubernetes/scheduler-config.yaml]
  extraVolumeMounts: [{name: files, mountPath: /etc/kubernetes/scheduler-config.yaml, subPath: scheduler.yaml, readOnly: true}]
deployment:
  serviceAccountName: sidecars
  extraContainers:
  - name: kms
    image: "` + lab.AppImage + `"
    args: [kms, /run/kms/socket]
    securityContext: {runAsNonRoot: true, runAsUser: 65532, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}
    volumeMounts: [{name: kms, mountPath: /run/kms}]
  - name: tools
    image: "` + lab.ToolsImage + `"
    command: [sh, -c, "trap exit TERM; sleep 86400 & wait"]
    securityContext: ` + restricted + `
    volumeMounts: [{name: hangar-audit-log, mountPath: /audit}]
  extraVolumes:
  - {name: files, secret: {secretName: files, defaultMode: 0440}}
  - {name: kms, emptyDir: {}}
`
	customFiles = `
{apiVersion: v1, kind: ServiceAccount, metadata: {name: sidecars}}
---
apiVersion: v1
kind: Secret
metadata: {name: files}
stringData:
  enc.yaml: |
    apiVersion: apiserver.config.k8s.io/v1
    kind: EncryptionConfiguration
    resources: [{resources: [secrets], providers: [{kms: {apiVersion: v2, name: lab, endpoint: "unix:///run/kms/socket"}}]}]
  pss.yaml: |
    apiVersion: apiserver.config.k8s.io/v1
    kind: AdmissionConfiguration
    plugins:
    - name: PodSecurity
      configuration: {apiVersion: pod-security.admission.config.k8s.io/v1, kind: PodSecurityConfiguration, defaults: {enforce: baseline}, exemptions: {namespaces: [kube-system]}}
  audit.yaml: |
    apiVersion: audit.k8s.io/v1
    kind: Policy
    rules: [{level: Metadata, resources: [{resources: [secrets]}]}]
  scheduler.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    clientConnection: {kubeconfig: /etc/kubernetes/scheduler.conf}
    profiles: [{schedulerName: own}]
`
)

var _ = Describe("A control plane that is customised as under kubeadm or Kamaji", Ordered, func() {
	var c *cluster
	inSidecar := func(ctx context.Context, command ...string) (string, error) {
		return management.Run(ctx, append([]string{"kubectl", "--namespace", c.Namespace, "exec", "deployment/" + c.Name, "--container=tools", "--"}, command...)...)
	}

	BeforeAll(func(ctx context.Context) {
		needsLab()
		Expect(management.Load(ctx, must(lab.AppImages(ctx))...)).To(Succeed())
		c = draftWith(ctx, 0, customSpec, customFiles).create(ctx)
		c.mark(ctx)
	})

	It("stores a Secret through its KMS sidecar, and writes its audit log", func(ctx context.Context) {
		prefix := "/hangar_" + string(get(ctx, admin, c.key("-hangar-keys"), &corev1.Secret{}).Data["storage-id"])
		Expect(must(storeAs(ctx, nil).Get(ctx, prefix+"/secrets/default/marker")).Kvs).To(ConsistOf(HaveField("Value", HavePrefix("k8s:enc:kms:v2:lab:"))))
		Expect(inSidecar(ctx, "ls", "/audit")).To(ContainSubstring("audit.log"))
		Expect(c.plane(ctx).Status.Version).To(Equal(c.Version))
	})

	It("gives its sidecar the named account's token", func(ctx context.Context) {
		Expect(inSidecar(ctx, "kubectl", "auth", "whoami")).To(ContainSubstring(c.Namespace + ":sidecars"))
	})

	It("applies its Pod Security defaults, its admission plugins and its scheduler's configuration", func(ctx context.Context) {
		tenant := c.tenant(ctx)
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "probe"}, Spec: corev1.PodSpec{
			HostPID: true, SchedulerName: "own", Containers: []corev1.Container{{Name: "probe", Image: lab.ToolsImage}},
		}}
		Eventually(ctx, func() error { return tenant.Create(ctx, pod) }).Should(MatchError(ContainSubstring("baseline")))
		pod.Spec.HostPID = false
		Expect(tenant.Create(ctx, pod)).To(Succeed())
		Expect(pod.Spec.Containers[0].ImagePullPolicy).To(Equal(corev1.PullAlways))
		Eventually(ctx, func() []corev1.PodCondition {
			return get(ctx, tenant, client.ObjectKeyFromObject(pod), pod).Status.Conditions
		}).
			Should(ContainElement(HaveField("Reason", corev1.PodReasonUnschedulable)))
	})

	It("fails no request through a rollout", Label("slow"), func(ctx context.Context) {
		Expect(whileWriting(ctx, c.tenant(ctx), "rollout", func() { Expect(drill.Roll(ctx, admin, c.key(""))).To(Succeed()) })).To(BeEmpty())
		get(ctx, c.tenant(ctx), markerKey, &corev1.Secret{})
	})
})

var _ = Describe("A control plane with more to its pods", Label("slow"), func() {
	BeforeEach(needsLab)

	It("says what an audit log on root's host path needs, and then writes it", func(ctx context.Context) {
		c := draftWith(ctx, 0, `
apiServer:
  extraArgs: [--audit-policy-file=/etc/audit/policy.yaml, --audit-log-path=/var/log/audit/audit.log]
  extraVolumeMounts: [{name: policy, mountPath: /etc/audit}, {name: log, mountPath: /var/log/audit}]
deployment:
  extraVolumes: [{name: policy, configMap: {name: audit}}, {name: log, hostPath: {path: /var/log/tenant, type: DirectoryOrCreate}}]`, `
apiVersion: v1
kind: ConfigMap
metadata: {name: audit}
data:
  policy.yaml: |
    apiVersion: audit.k8s.io/v1
    kind: Policy
    rules: [{level: Metadata}]`)
		patch(ctx, admin, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: c.Namespace}}, `{"metadata": {"labels": {"`+enforce+`": "privileged"}}}`)
		c.create(ctx)
		Eventually(ctx, func() string {
			return c.await(ctx, v1alpha2.APIServerReadyCondition, metav1.ConditionFalse, v1alpha2.ReasonContainerFailing)
		}).
			Should(And(ContainSubstring("permission denied"), ContainSubstring("podSecurityContext")))

		patch(ctx, admin, c.plane(ctx), `{"spec": {"deployment": {"podSecurityContext": {"runAsUser": 0}}}}`)
		c.awaitSettled(ctx)
		Expect(os.Stat(management.Path("/var/log/tenant/audit.log"))).To(HaveField("Size()", BeNumerically(">", 0)))
	})

	It("is admitted by a quota on limits, with trustd, and takes a worker with anonymous access closed", func(ctx context.Context) {
		const limits = `resources: {limits: {memory: 1Gi}}`
		c := draftWith(ctx, 1, `
apiServer:
  `+limits+`
  extraArgs: [--authentication-config=/etc/authentication/config.yaml]
  extraVolumeMounts: [{name: authentication, mountPath: /etc/authentication}]
controllerManager: {`+limits+`}
scheduler: {`+limits+`}
addons: {talos: {`+limits+`}, konnectivity: {server: {`+limits+`}}}
deployment: {priorityClassName: tenants, extraVolumes: [{name: authentication, configMap: {name: authentication}}]}`, `
{apiVersion: v1, kind: ResourceQuota, metadata: {name: limits}, spec: {hard: {limits.memory: 16Gi}}}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: tenants}, value: 1000}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: authentication}
data:
  config.yaml: |
    apiVersion: apiserver.config.k8s.io/v1
    kind: AuthenticationConfiguration
    anonymous: {enabled: true, conditions: [{path: /livez}, {path: /readyz}, {path: /api/v1/namespaces/kube-public/configmaps/cluster-info}]}`).create(ctx)
		c.awaitSettled(ctx)
		Expect(c.pods(ctx)).To(ConsistOf(HaveField("Spec.Priority", HaveValue(BeEquivalentTo(1000)))))
		c.awaitWorker(ctx)
	})
})
