package hibernation_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/hangar-capi/hangar/internal/hibernation"
	"github.com/hangar-capi/hangar/internal/test/planetest"
)

func TestOnlyPeoplesRequestsAreCountedWhateverLiesBetween(t *testing.T) {
	g, random := NewWithT(t), planetest.Random()
	for range 200 {
		var want hibernation.Activity
		hasWorkers := random.IntN(2) == 0
		lines := []string{"# HELP apiserver_flowcontrol_dispatched_requests_total Number of requests", `apiserver_request_total{flow_schema="global-default"} 7`}
		for schema, isPeoples := range map[string]bool{"global-default": true, "their-own": true, "service-accounts": !hasWorkers, "exempt": false, "hangar-background": false} {
			count := float64(random.IntN(1e7))
			lines = append(lines, fmt.Sprintf(`apiserver_flowcontrol_dispatched_requests_total{flow_schema=%q,priority_level="global-default"} %g`, schema, count))
			if isPeoples {
				want.Requests += count
			}
		}
		for _, subresource := range []string{"", "exec", "log"} {
			count := float64(random.IntN(3))
			lines = append(lines, fmt.Sprintf(`apiserver_longrunning_requests{resource="pods",subresource=%q,verb="GET"} %g`, subresource, count))
			if subresource != "" {
				want.Streams += count
			}
		}
		random.Shuffle(len(lines), func(i, j int) { lines[i], lines[j] = lines[j], lines[i] })
		g.Expect(hibernation.ReadActivity(strings.NewReader(strings.Join(lines, "\n")), hasWorkers)).To(Equal(want))
	}
}

func TestMetricsThatCannotTellAreAnError(t *testing.T) {
	const series = `apiserver_flowcontrol_dispatched_requests_total{flow_schema="global-default"} `
	for _, metrics := range []string{"", "up 1\n", series + "many\n", series + "1\n" + strings.Repeat("x", 1<<20)} {
		NewWithT(t).Expect(hibernation.ReadActivity(strings.NewReader(metrics), false)).Error().To(HaveOccurred())
	}
}

func TestAnyChangeOrOpenStreamEndsAQuiet(t *testing.T) {
	type sample = map[string]hibernation.Activity
	g, start := NewWithT(t), time.Unix(1_800_000_000, 0)
	lasts := func(first, second sample) bool {
		return hibernation.Quiet{}.After(first, start).After(second, start.Add(time.Hour)).HasLasted(time.Hour)
	}
	both := sample{"a": {Requests: 1}, "b": {Requests: 2}}
	g.Expect(lasts(both, both)).To(BeTrue())
	g.Expect(lasts(both, sample{"a": {Requests: 1}, "b": {Requests: 3}})).To(BeFalse())
	g.Expect(lasts(both, sample{"a": {Requests: 1}})).To(BeFalse())
	g.Expect(lasts(both, sample{"a": {Requests: 1}, "c": {Requests: 2}})).To(BeFalse())
	g.Expect(lasts(sample{"a": {Streams: 1}}, sample{"a": {Streams: 1}})).To(BeFalse())

	almost := hibernation.Quiet{}.After(both, start).After(both, start.Add(59*time.Minute))
	g.Expect(almost.NextSampleAt(time.Hour)).To(Equal(start.Add(time.Hour)))
}
