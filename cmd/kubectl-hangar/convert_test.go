package main

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/api/resource"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

func TestConvertPrintsTheManagersFindingsAndFollowsToTheEnd(t *testing.T) {
	env.InstallKamajisCRDs(t)
	s := env.NewSite(t)
	kamajis := s.KamajiStore(&testenv.Server{}, hangarv1.DriverEtcd)
	target, _ := testenv.ExternalEtcd(s, &testenv.Server{})
	_, destination := s.ObjectStore()
	sound, edited := s.Draft("sound").UnderKamaji(kamajis), s.Draft("edited").UnderKamaji(kamajis)
	s.Patch(edited.TenantControlPlane(), `{"spec": {"controlPlane": {"deployment": {"runtimeClassName": "kata"}}}}`)
	to := " --to " + target.Name

	fleet := hangar(s, "convert --dry-run"+to)
	s.Expect(fleet.Code).To(Equal(1), fleet.Err)
	s.Expect(fleet.Out).To(And(ContainSubstring("/sound can be converted, into DataStore "+target.Name), ContainSubstring("/edited would be refused"), ContainSubstring("has no Backup")))
	s.Expect(hangar(s, "convert edited --yes"+to).Code).To(Equal(1))
	s.Expect(edited.Current().Spec.Engine).To(Equal(v1alpha2.EngineKamaji))
	s.Patch(edited.Plane, `{"spec": {"engine": "Builtin", "dataStoreName": "`+target.Name+`"}}`)
	edited.AwaitStall(v1alpha2.ReasonConversionRefused)
	s.Expect(fleet.Out).To(ContainSubstring(edited.Current().Status.Storage.Transfer.Findings[0]))

	t.Log("A cluster that cannot be checked does not hide the findings on the others.")
	orphan := s.Draft("orphan").UnderKamaji(kamajis)
	s.Delete(orphan.Cluster)
	s.Expect(hangar(s, "convert --dry-run"+to)).To(exits(1, "(?s)/edited would be refused.*/sound can be converted", "checking .*orphan: reading its Cluster"))

	t.Log("The room is judged by the newest Backup.")
	sound.RunPod()
	for i := range 24 {
		must(kamajis.Root.Put(t.Context(), "/"+sound.KamajisSchema()+"/large/"+strings.Repeat("x", i+1), strings.Repeat("x", 1<<20)))
	}
	testenv.BackUp(sound, "sized", destination)
	testenv.Edit(s, target, func(store *hangarv1.DataStore) { store.Spec.TenantQuota = new(resource.MustParse("16Mi")) })
	s.Eventually(func() string { return hangar(s, "convert sound --dry-run"+to).Out }).Should(ContainSubstring("over the quota"))
	testenv.Edit(s, target, func(store *hangarv1.DataStore) { store.Spec.TenantQuota = nil })

	s.Expect(hangar(s, "convert sound"+to).Err).To(ContainSubstring("no way back"))
	converted := start(t.Context(), s, "convert sound --yes"+to, "").wait(sound)
	s.Expect(converted.Code).To(BeZero(), converted.Err)
	s.Expect(converted.Err).To(ContainSubstring("Note: spec.admissionControllers"))
	s.Expect(sound.Current().Status).To(And(HaveField("Ready", true), HaveField("DataStoreName", target.Name)))
}
