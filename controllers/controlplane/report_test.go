package controlplane

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/status"
)

func TestNextPass(t *testing.T) {
	const interval, resync = 5 * time.Second, 5 * time.Minute
	silent, waiting := plane.Retry(v1alpha2.ReasonTimedOut, ""), plane.Wait(v1alpha2.ReasonPodsStarting, "")
	remote := status.Recorded{Saved: plane.Record{Remote: true}}
	for name, tt := range map[string]struct {
		results     status.Results
		maxAttempts int32
		want        requeue
	}{
		"settled":                         {want: requeue{longest: resync}},
		"a watched wait":                  {results: status.Results{Expose: waiting}, want: requeue{longest: resync}},
		"the same in a hosting cluster":   {results: status.Results{Expose: waiting, Record: remote}, want: requeue{waiting.Reason, interval}},
		"settled there":                   {results: status.Results{Record: remote}, want: requeue{longest: unwatchedPause}},
		"a stall":                         {results: status.Results{Resolve: plane.Stall("Any", "")}, want: requeue{longest: unwatchedPause}},
		"a transfer beside a stall":       {results: status.Results{Resolve: plane.Stall("Any", ""), Claim: silent}, want: requeue{silent.Reason, interval}},
		"a silent API server":             {results: status.Results{Prove: status.Proof{APIServer: silent}}, want: requeue{silent.Reason, silentPause}},
		"whose attempts are counted":      {results: status.Results{Prove: status.Proof{APIServer: silent}}, maxAttempts: 3, want: requeue{silent.Reason, interval}},
		"an endpoint that nothing awaits": {results: status.Results{Prove: status.Proof{Reachable: silent}}, want: requeue{silent.Reason, optionalPause}},
		"a closed gate":                   {results: status.Results{Record: status.Recorded{Gate: &silent}}, want: requeue{longest: gatePause}},
	} {
		NewWithT(t).Expect(nextPass(tt.results, plane.Policy{Interval: interval, MaxAttempts: tt.maxAttempts}, resync)).To(Equal(tt.want), name)
	}
}
