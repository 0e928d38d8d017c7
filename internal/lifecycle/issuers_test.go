package lifecycle_test

import (
	"cmp"
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/lifecycle"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/planetest"
)

func TestAnIssuerSignsOnlyOnceEveryPodAcceptsIt(t *testing.T) {
	g, random := NewWithT(t), planetest.Random()
	spec := planetest.Valid(t, "", "")
	inForce := func(record plane.Record) []string {
		if len(record.Issuers) == 0 {
			return []string{spec.DefaultIssuer()}
		}
		return record.Issuers
	}
	record := plane.Record{Engine: v1alpha2.EngineBuiltin, Served: true}
	g.Expect(lifecycle.BeforePass(record, spec).Issuers).To(BeEmpty(), "a control plane without the field keeps its pods")
	running := inForce(record)
	for range 2000 {
		if random.IntN(4) == 0 {
			spec.Spec.ServiceAccounts.Issuer = planetest.Pick(random, "", fmt.Sprint("https://example.com/", random.IntN(12)))
		}
		record = lifecycle.BeforePass(record, spec)
		wanted := cmp.Or(spec.Spec.ServiceAccounts.Issuer, spec.DefaultIssuer())
		g.Expect(inForce(record)).To(ContainElement(wanted))
		g.Expect(running).To(ContainElement(inForce(record)[0]))
		g.Expect(len(record.Issuers)).To(BeNumerically("<=", 8))
		if random.IntN(2) == 0 {
			running = inForce(record)
			record, _ = lifecycle.AfterPass(record, lifecycle.Findings{RolledOut: &lifecycle.RolledOut{Spec: spec}}, time.Time{})
			g.Expect(inForce(record)).To(And(ConsistOf(running), WithTransform(func(all []string) string { return all[0] }, Equal(wanted))))
		}
	}
}

func TestANewClusterSignsWithItsIssuerFromTheStart(t *testing.T) {
	spec := planetest.Valid(t, "serviceAccounts: {issuer: 'https://example.com'}", "")
	NewWithT(t).Expect(lifecycle.IssuersOf(plane.Record{Issuers: []string{"https://typo.example.com"}}, spec)).To(HaveExactElements("https://example.com", spec.DefaultIssuer()))
}

func TestAMistakeInTheFlagCanBeTakenBack(t *testing.T) {
	record := plane.Record{Engine: v1alpha2.EngineBuiltin, Served: true}
	record = lifecycle.BeforePass(record, planetest.Valid(t, "apiServer: {extraArgs: [--service-account-issuer=a, --service-account-issuer=a]}", ""))
	NewWithT(t).Expect(lifecycle.BeforePass(record, planetest.Valid(t, "", "")).Issuers).To(BeEmpty())
}
