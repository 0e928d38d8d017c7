package conversion_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/conversion"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/planetest"
)

func TestNoOrderOfEventsSwitchesWithoutACopyOrForgetsOne(t *testing.T) {
	g, random := NewWithT(t), planetest.Random()
	isTrue := func() bool { return planetest.Pick(random, true, false) }
	switches := 0
	for range 500 {
		record := plane.Record{Engine: v1alpha2.EngineKamaji}
		for step := 0; step < 40 && record.Engine == v1alpha2.EngineKamaji; step++ {
			store := planetest.Pick(random, "a", "a", "a", "a", "b")
			request := conversion.Request{IsAsked: random.IntN(8) > 0, Store: store, Place: store, Retry: planetest.Pick(random, "", "", "", "1")}
			facts := conversion.Facts{HasSucceeded: isTrue(), IsCopyErased: isTrue(), StoreFieldsAgree: isTrue(), HasFailed: random.IntN(8) == 0}
			before := record.Conversion
			if before.Stage == plane.CopyingData && facts.HasSucceeded && !facts.HasFailed {
				facts.Inheritance = &conversion.Inheritance{At: time.Unix(1, 0)}
			}
			next := conversion.Next(record, request, facts)
			after := next.Conversion

			if after.HasSwitched() {
				switches++
				g.Expect(request.IsAsked).To(BeTrue())
				g.Expect(next.Stores).To(And(Equal(record.Stores), ConsistOf(store)), "the copy is in the store that is asked for")
			} else {
				g.Expect(after.HoldsStoreFields).To(Equal(request.IsAsked || before.HoldsStoreFields && !facts.StoreFieldsAgree))
			}
			if len(record.Stores) > 0 && (before.Stage != "" || !facts.IsCopyErased) {
				g.Expect(next.Stores).To(Equal(record.Stores), "a store stays on record until its copy is erased")
			}
			if before.Stage != "" && after.Failed != before.Failed && after.Stage == "" {
				again := conversion.Next(next, request, conversion.Facts{IsCopyErased: true, HasSucceeded: true})
				g.Expect(again.Conversion.Stage).To(BeEmpty(), "what has failed is not tried again unasked")
			}
			record = next
		}
	}
	g.Expect(switches).To(BeNumerically(">", 100))
}
