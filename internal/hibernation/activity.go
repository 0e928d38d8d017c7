package hibernation

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/tenant"
)

// An API server counts the requests of each FlowSchema. So whether people call shows in its metrics, with no proxy and no audit log.

var (
	requestsSeries = regexp.MustCompile(`^apiserver_flowcontrol_dispatched_requests_total\{.*\bflow_schema="([^"]*)".*\} (\S+)$`)
	// These requests belong to no FlowSchema.
	streamsSeries = regexp.MustCompile(`^apiserver_longrunning_requests\{.*\bsubresource="(exec|attach|portforward|log|proxy)".*\} (\S+)$`)
)

// backgroundSchemas are Kubernetes' own for its programs, and Hangar's for the rest. Any other counts, the cluster's own too.
var backgroundSchemas = []string{
	"exempt", "probes", "system-leader-election", "endpoint-controller", "workload-leader-election", "system-node-high", "system-nodes",
	"kube-controller-manager", "kube-scheduler", "kube-system-service-accounts", tenant.BackgroundSchema,
}

// serviceAccountsSchema has the service accounts outside kube-system. They are people's and their tools', unless pods can run.
const serviceAccountsSchema = "service-accounts"

// Activity is what one API server has counted since it started.
type Activity struct {
	// Requests are people's. Streams are those that are open now, such as kubectl exec's.
	Requests, Streams float64
}

// ReadActivity reads an API server's metrics in Prometheus' text format, a line at a time.
func ReadActivity(metrics io.Reader, hasWorkers bool) (found Activity, err error) {
	hasCounters := false
	lines := bufio.NewScanner(metrics)
	for lines.Scan() {
		var requests, streams float64
		if match := requestsSeries.FindSubmatch(lines.Bytes()); match != nil {
			hasCounters = true
			schema := string(match[1])
			if isPods := hasWorkers && schema == serviceAccountsSchema; !isPods && !slices.Contains(backgroundSchemas, schema) {
				requests, err = strconv.ParseFloat(string(match[2]), 64)
			}
		} else if match := streamsSeries.FindSubmatch(lines.Bytes()); match != nil {
			streams, err = strconv.ParseFloat(string(match[2]), 64)
		}
		if err != nil {
			return Activity{}, errors.New("a metric has no number")
		}
		found.Requests += requests
		found.Streams += streams
	}
	if err := lines.Err(); err != nil {
		return Activity{}, fmt.Errorf("reading the metrics: %w", err)
	}
	if !hasCounters {
		return Activity{}, errors.New("it counts no requests, as with --enable-priority-and-fairness=false")
	}
	return found, nil
}

// A Quiet is a time in which no person is known to have called. The zero value is none.
type Quiet struct {
	// Since is when the counters were first seen as they are, and SampledAt when last.
	Since, SampledAt time.Time
	counters         string
}

// IsKnown says whether there has been a sample.
func (q Quiet) IsKnown() bool { return !q.SampledAt.IsZero() }

// HasLasted says whether two samples that far apart have shown the same.
func (q Quiet) HasLasted(period time.Duration) bool {
	return q.IsKnown() && q.SampledAt.Sub(q.Since) >= period
}

// NextSampleAt is when to look again. The counters add up, so a few samples in a period miss nothing.
func (q Quiet) NextSampleAt(period time.Duration) time.Time {
	const samplesPerPeriod, longestPause = 4, 5 * time.Minute
	if !q.IsKnown() {
		return time.Time{}
	}
	next := q.SampledAt.Add(min(period/samplesPerPeriod, longestPause))
	if q.HasLasted(period) {
		return next
	}
	return plane.Earliest(next, q.Since.Add(period))
}

// After gives the quiet after a sample, which has each API server by a name that no other run of it has.
// One that has come, gone or restarted ends the quiet, since it may have taken its count along.
func (q Quiet) After(sample map[string]Activity, now time.Time) Quiet {
	counters := fmt.Sprint(sample) // this sorts the keys
	hasStream := false
	for _, activity := range sample {
		hasStream = hasStream || activity.Streams > 0
	}
	if hasStream || counters != q.counters {
		return Quiet{Since: now, SampledAt: now, counters: counters}
	}
	q.SampledAt = now
	return q
}
