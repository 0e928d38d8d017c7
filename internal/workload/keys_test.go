package workload_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/keyring"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/test/planetest"
	"github.com/hangar-capi/hangar/internal/workload"
)

// secretsOf lists what a container can read of the Secrets, but for certificates and public keys. A whole Secret goes by its name.
func secretsOf(pod corev1.PodSpec, container string) (names []string) {
	for _, mount := range containersOf(pod)[container].VolumeMounts {
		source := pod.Volumes[slices.IndexFunc(pod.Volumes, func(volume corev1.Volume) bool { return volume.Name == mount.Name })].Secret
		if source == nil {
			continue
		}
		if len(source.Items) == 0 {
			names = append(names, source.SecretName)
		}
		for _, item := range source.Items {
			if !strings.HasSuffix(item.Key, ".crt") && item.Key != "sa.pub" && item.Key != "egress-selector-configuration.yaml" {
				names = append(names, item.Key)
			}
		}
	}
	return names
}

func TestEachContainerSeesOnlyItsOwnKeys(t *testing.T) {
	g := NewWithT(t)
	pod := render(t, `addons: {konnectivity: {}}`).Spec.Template.Spec
	ownKeys := []string{"sa.key", "encryption.yaml", "apiserver.key", "apiserver-kubelet-client.key", "front-proxy-client.key"}
	g.Expect(secretsOf(pod, "kube-apiserver")).To(ConsistOf(append(ownKeys, "demo-cp-hangar-datastore")))
	g.Expect(secretsOf(pod, "kube-controller-manager")).To(ConsistOf("ca.key", "sa.key", "controller-manager.conf", "metrics.key"))
	g.Expect(secretsOf(pod, "kube-scheduler")).To(ConsistOf("scheduler.conf", "metrics.key"))
	g.Expect(secretsOf(pod, "konnectivity-server")).To(ConsistOf("konnectivity-server.conf", "apiserver.key"))

	onSQL := inputs
	onSQL.Storage = datastore.Connection{Files: pki.Files{datastore.KineFile: []byte("postgres://store.example")}}
	deployment, err := workload.Deployment(planetest.Valid(t, "", ""), onSQL, &appsv1.Deployment{})
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(secretsOf(deployment.Spec.Template.Spec, "kube-apiserver")).To(ConsistOf(ownKeys), "the database's password is kine's alone")
}

func TestAKeyThatTheUserAsksForIsThere(t *testing.T) {
	g := NewWithT(t)
	pod := render(t, `
controllerManager: {extraArgs: [--tls-private-key-file=/etc/kubernetes/pki/apiserver.key]}
deployment: {extraContainers: [{name: signer, volumeMounts: [{name: etc-kubernetes-pki, mountPath: /pki}]}]}`).Spec.Template.Spec
	g.Expect(secretsOf(pod, "kube-controller-manager")).To(ContainElement("apiserver.key"))
	g.Expect(secretsOf(pod, "signer")).To(ConsistOf("demo-cp-hangar-pki"))
}

func fileInputs(t *testing.T) workload.FileInputs {
	ca, err := pki.NewAuthority("ca", time.Now())
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	return workload.FileInputs{Exposure: inputs.Exposure, Keys: keyring.Keys{Authorities: keyring.Authorities{CA: ca, ClientSigner: ca}, FrontProxy: ca}}
}

func TestWebhooksTakeTheTunnelUnlessTheUserHasServersOfTheirOwn(t *testing.T) {
	g := NewWithT(t)
	for spec, want := range map[string]bool{
		`audit: {}`: true,
		`audit: {webhook: {kubeconfigSecretName: sink}}`: false,
		``: true,
		`deployment: {extraInitContainers: [{name: once}]}`:                            true,
		`deployment: {extraInitContainers: [{name: sidecar, restartPolicy: Always}]}`:  false,
		`deployment: {extraContainers: [{name: sidecar}]}`:                             false,
		`apiServer: {extraArgs: [--authorization-webhook-config-file=/etc/a]}`:         false,
		`apiServer: {extraArgs: [--authentication-token-webhook-config-file, /etc/a]}`: false,
	} {
		p := planetest.Valid(t, "addons: {konnectivity: {}}\n"+spec, "")
		files, err := workload.Files(p, fileInputs(t), nil, time.Now())
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(strings.Contains(string(files["egress-selector-configuration.yaml"]), "name: controlplane")).To(Equal(want), spec)
	}
}
