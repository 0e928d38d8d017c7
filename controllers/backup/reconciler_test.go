package backup_test

import (
	"fmt"
	"os"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/archive"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

var env *testenv.Environment

func TestMain(m *testing.M) { os.Exit(testenv.Run(&env, m.Run)) }

func TestABackupThatCannotBeTakenSaysWhy(t *testing.T) {
	s := env.NewSite(t)
	s.Draft("demo").Apply()
	for name, cause := range map[string]string{"absent": "spec.controlPlaneName", "demo": "spec.destination"} {
		backup := &hangarv1.Backup{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: name}, Spec: hangarv1.BackupSpec{ControlPlaneName: name}}
		s.Create(backup)
		s.Eventually(func() []metav1.Condition { return testenv.Await(s, name, backup).Status.Conditions }).Should(ContainElement(And(
			HaveField("Type", v1alpha2.StalledCondition), HaveField("Status", metav1.ConditionTrue), HaveField("Message", HavePrefix(cause)))))
	}
}

func TestABackupRecordsThePodsEncryptionAndNotAnInvalidSpecs(t *testing.T) {
	s := env.NewSite(t)
	_, destination := s.ObjectStore()
	store, _ := testenv.ExternalEtcd(s, &testenv.Server{})
	tenant := testenv.DraftOn(s, "demo", store)
	backUp := func(name string) archive.Summary {
		summary, _ := testenv.ReadBackup(s, testenv.BackUp(tenant, name, destination))
		return summary
	}
	tenant.Plane.Spec.APIServer.ExtraArgs = []string{"--encryption-provider-config=/etc/kubernetes/pki/encryption.yaml"}
	tenant.Apply().Serve()
	s.Expect(backUp("first").OwnEncryption).To(BeFalse(), "that file is Hangar's")

	const flag = "--encryption-provider-config=/etc/own/encryption.yaml"
	s.Create(&corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "own"},
		Data:       map[string][]byte{"encryption.yaml": tenant.Secret("demo-hangar-pki").Data["encryption.yaml"]},
	})
	s.Patch(tenant.Plane, `{"spec": {"apiServer": {"extraArgs": ["`+flag+`"], "extraVolumeMounts": [{"name": "own", "mountPath": "/etc/own"}]},
		"deployment": {"extraVolumes": [{"name": "own", "secret": {"secretName": "own"}}]}}}`)
	s.Eventually(func() []string { return tenant.Container("kube-apiserver").Args }).Should(ContainElement(flag))
	tenant.Reconcile(1)
	s.Patch(tenant.Plane, `{"spec": {"apiServer": {"extraArgs": ["--etcd-prefix=/someone-else"]}}}`)
	tenant.AwaitStall(v1alpha2.ReasonInvalidSpec)
	s.Expect(backUp("second").OwnEncryption).To(BeTrue())
}

func TestABackupThatIsPutBackNamesItsOwnFile(t *testing.T) {
	s := env.NewSite(t)
	_, destination := s.ObjectStore()
	store, _ := testenv.ExternalEtcd(s, &testenv.Server{})
	tenant := testenv.DraftOn(s, "demo", store).Apply().Serve()
	testenv.BackUp(tenant, "before-upgrade", destination)
	original := testenv.Await(s, "before-upgrade", &hangarv1.Backup{})
	// A file is named after the second in which its Backup was made.
	s.Eventually(time.Now).Should(BeTemporally(">", original.CreationTimestamp.Add(time.Second)))
	putBack := func(labels, annotations map[string]string, reason v1alpha2.Reason) {
		t.Helper()
		again := &hangarv1.Backup{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: original.Name, Labels: labels, Annotations: annotations}, Spec: original.Spec}
		s.Delete(again)
		s.Create(again)
		s.Eventually(func() []metav1.Condition { return testenv.Await(s, again.Name, again).Status.Conditions }).
			Should(ContainElement(And(HaveField("Type", hangarv1.CompleteCondition), HaveField("Reason", string(reason)))))
		s.Expect(again.Status).To(And(HaveField("URL", original.Status.URL), HaveField("Checksum", original.Status.Checksum), HaveField("TakenAt", original.Status.TakenAt)))
	}
	putBack(map[string]string{"kustomize.toolkit.fluxcd.io/name": "fleet"}, nil, v1alpha2.ReasonComplete)
	putBack(nil, nil, v1alpha2.ReasonTakenBefore)
	putBack(nil, map[string]string{"argocd.argoproj.io/tracking-id": "app", "argocd.argoproj.io/hook": "PreSync"}, v1alpha2.ReasonTakenBefore)

	t.Log("With its annotations, as Velero has it, it needs no cluster.")
	testenv.DeleteTenant(tenant)
	putBack(original.Labels, original.Annotations, v1alpha2.ReasonComplete)

	t.Log("One that has only its status, as from the first release, gets those.")
	s.Patch(original.DeepCopy(), `{"metadata": {"annotations": null, "labels": null}}`)
	s.Eventually(func() *hangarv1.Backup { return testenv.Await(s, original.Name, &hangarv1.Backup{}) }).
		Should(And(HaveField("Labels", original.Labels), HaveField("Annotations", HaveKeyWithValue(hangarv1.FileAnnotation, ContainSubstring(original.Status.Checksum)))))
}

func TestABackupStaysInItsNamespaceAndOpensNoStore(t *testing.T) {
	s := env.NewSite(t, "--namespace=")
	_, destination := s.ObjectStore()
	store, _ := testenv.ExternalEtcd(s, &testenv.Server{})
	tenant := testenv.DraftOn(s, "victim", store).Apply().Serve()
	summary, _ := testenv.ReadBackup(s, testenv.BackUp(tenant, "first", destination))
	s.Expect(summary.Secrets["keys"]).To(And(HaveKey("encryption-keys"), Not(HaveKey("claim-key"))), "the login follows from the claim key")

	other := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "other-"}}
	s.Create(other)
	for i, name := range []string{"victim", s.Namespace + "/victim", "../" + s.Namespace + "/kamajicontrolplanes/victim"} {
		backup := &hangarv1.Backup{
			ObjectMeta: metav1.ObjectMeta{Namespace: other.Name, Name: fmt.Sprint("try-", i)},
			Spec:       hangarv1.BackupSpec{ControlPlaneName: name, Destination: &destination},
		}
		if err := s.Client.Create(t.Context(), backup); err != nil {
			s.Expect(err).To(MatchError(ContainSubstring("spec.controlPlaneName")))
			continue
		}
		s.Eventually(func() ([]metav1.Condition, error) {
			err := s.Client.Get(t.Context(), client.ObjectKeyFromObject(backup), backup)
			return backup.Status.Conditions, err
		}).Should(ContainElement(And(HaveField("Type", v1alpha2.StalledCondition), HaveField("Message", HavePrefix("spec.controlPlaneName")))), name)
	}
}
