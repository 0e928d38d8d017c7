package backupschedule_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/bucket"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

func TestScheduledBackups(t *testing.T) {
	s := env.NewSite(t)
	_, destination := s.ObjectStore()
	store, _ := testenv.ExternalEtcd(s, &testenv.Server{})
	tenant := testenv.DraftOn(s, "demo", store)
	tenant.Plane.Spec.Backup = &v1alpha2.BackupSchedule{Schedule: "@daily", Keep: 2, Destination: destination}
	secret := testenv.Await(s, destination.SecretName, &corev1.Secret{})
	s.Patch(secret, `{"stringData": {"AWS_SECRET_ACCESS_KEY": "wrong-secret"}}`)
	tenant.Apply().Serve()
	s.Expect(tenant.AwaitCondition(v1alpha2.BackedUpCondition, isFalse, v1alpha2.ReasonDestinationFails)).To(And(ContainSubstring("403"), Not(ContainSubstring("wrong-secret"))))
	s.Patch(secret, `{"stringData": {"AWS_SECRET_ACCESS_KEY": "`+testenv.S3Secret+`"}}`)
	tenant.AwaitCondition(v1alpha2.BackedUpCondition, isTrue, v1alpha2.ReasonComplete)
	manual := testenv.BackUp(tenant, "manual", destination)

	complete := func() (paths []string) {
		var all hangarv1.BackupList
		s.Expect(s.Client.List(t.Context(), &all, client.InNamespace(s.Namespace), client.HasLabels{hangarv1.ScheduledLabel})).To(Succeed())
		for _, one := range all.Items {
			if meta.IsStatusConditionTrue(one.Status.Conditions, hangarv1.CompleteCondition) {
				paths = append(paths, must(bucket.Parse(one.Status.URL)).Path)
			}
		}
		return paths
	}
	for range 3 {
		before := complete()
		s.Advance(24 * time.Hour)
		tenant.Reconcile(1)
		s.Eventually(complete).Should(ContainElement(Not(BeElementOf(before))))
	}
	s.Eventually(complete).Should(HaveLen(2))
	opened, folder := testenv.OpenBucket(s, destination)
	s.Expect(opened.List(t.Context(), folder.Path)).To(ConsistOf(append(complete(), must(bucket.Parse(manual.URL)).Path)))

	t.Log("The manager's own files are no destination.")
	s.Patch(tenant.Plane, `{"spec": {"backup": {"destination": {"url": "file:///tmp"}}}}`)
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonInvalidSpec)).To(ContainSubstring("spec.backup.destination.url"))
}
