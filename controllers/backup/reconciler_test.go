package backup_test

import (
	"io"
	"os"
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/archive"
	"github.com/hangar-capi/hangar/internal/datastore"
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
	tenant.Plane.Spec.APIServer.ExtraArgs = []string{"--encryption-provider-config=/etc/kubernetes/pki/encryption.yaml"}
	tenant.Apply().Serve()
	s.Patch(tenant.Plane, `{"spec": {"apiServer": {"extraArgs": ["--etcd-prefix=/someone-else"]}}}`)
	tenant.AwaitStall(v1alpha2.ReasonInvalidSpec)

	opened, file := testenv.OpenBucket(s, testenv.BackUp(tenant, "first", destination))
	key, err := archive.ParseKey(string(tenant.Secret(destination.EncryptionSecretName).Data["key"]))
	s.Expect(err).NotTo(HaveOccurred())
	var summary archive.Summary
	s.Expect(opened.Download(t.Context(), file.Path, func(from io.Reader) (err error) {
		summary, err = archive.Read(from, key, func(datastore.Record) error { return nil })
		return err
	})).To(Succeed())
	s.Expect(summary.OwnEncryption).To(BeTrue())
}
