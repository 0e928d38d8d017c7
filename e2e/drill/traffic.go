//go:build linux

package drill

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/hangar-capi/hangar/e2e/lab"
)

const requestPause = 100 * time.Millisecond

// A Report counts what the tenant's users did meanwhile.
type Report struct {
	Requests, Failed int
	// LogLines were read with no gap, and Resumed is how often their stream ended and was opened again.
	LogLines, Resumed int
}

func (r Report) String() string {
	return fmt.Sprintf("%d requests through the webhook and to the aggregated API, of which %d failed. logs -f gave %d lines, and was resumed %d times.",
		r.Requests, r.Failed, r.LogLines, r.Resumed)
}

// During keeps the workload in use throughout an action, and follows its log. The error holds the action's, and every failure of a request or of the log.
func During(ctx context.Context, tenant *rest.Config, action func() error) (Report, error) {
	clientset, err := kubernetes.NewForConfig(tenant)
	if err != nil {
		return Report{}, err
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	var (
		reader logReader
		logErr error
		group  sync.WaitGroup
	)
	group.Go(func() { logErr = reader.follow(running, clientset) })

	report, err := Requests(ctx, tenant, func() error {
		actionErr := action()
		lastBefore := reader.last.Load()
		return errors.Join(actionErr, lab.Await(ctx, 30*time.Second, func(context.Context) error {
			if reader.last.Load() == lastBefore {
				return errors.New("logs -f gives no more lines")
			}
			return nil
		}))
	})
	stop()
	group.Wait()
	report.LogLines, report.Resumed = int(reader.last.Load()), reader.resumed
	return report, errors.Join(err, logErr)
}

// Requests is During without the log, for an action that moves the workload.
// Nothing is retried here: a request has only the retries that every client-go program has.
func Requests(ctx context.Context, tenant *rest.Config, action func() error) (Report, error) {
	clientset, err := kubernetes.NewForConfig(tenant)
	if err != nil {
		return Report{}, err
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	var (
		report   Report
		failures []error
		group    sync.WaitGroup
	)
	group.Go(func() {
		for running.Err() == nil {
			for _, request := range []func(context.Context, kubernetes.Interface) error{callWebhook, callAggregatedAPI, discoverAggregatedAPI} {
				report.Requests++
				if err := request(ctx, clientset); err != nil {
					failures = append(failures, fmt.Errorf("at %s: %w", time.Now().Format(time.TimeOnly), err))
				}
			}
			time.Sleep(requestPause)
		}
	})
	actionErr := action()
	stop()
	group.Wait()
	report.Failed = len(failures)
	return report, errors.Join(actionErr, errors.Join(failures...))
}

func callWebhook(ctx context.Context, tenant kubernetes.Interface) error {
	wanted := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: name + "-", Labels: map[string]string{"app": name}}}
	created, err := tenant.CoreV1().ConfigMaps(name).Create(ctx, wanted, metav1.CreateOptions{})
	if err == nil && created.Data["admitted"] == "" {
		return errors.New("a ConfigMap was stored without the webhook")
	}
	return err
}

func callAggregatedAPI(ctx context.Context, tenant kubernetes.Interface) error {
	return tenant.Discovery().RESTClient().Get().AbsPath("/apis/lab.test/v1").Do(ctx).Error()
}

// discoverAggregatedAPI does what kubectl top does first.
func discoverAggregatedAPI(_ context.Context, tenant kubernetes.Interface) error {
	groups, err := tenant.Discovery().ServerGroups()
	if err == nil && !slices.Contains(metav1.ExtractGroupVersions(groups), "lab.test/v1") {
		return errors.New("discovery leaves the aggregated API out")
	}
	return err
}

// A logReader follows the workload's numbered lines, as kubectl logs -f does.
type logReader struct {
	last    atomic.Int64
	resumed int
}

// follow opens the log again whenever its stream ends, which it does when an API server stops. To be refused then is a failure.
func (r *logReader) follow(ctx context.Context, tenant kubernetes.Interface) error {
	for {
		stream, err := tenant.CoreV1().Pods(name).GetLogs(name, &corev1.PodLogOptions{Follow: true}).Stream(ctx)
		if err == nil {
			err = r.read(stream)
		}
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return fmt.Errorf("following the log: %w", err)
		}
		r.resumed++
	}
}

func (r *logReader) read(stream io.ReadCloser) error {
	defer func() { _ = stream.Close() }() // it has ended
	for lines := bufio.NewScanner(stream); lines.Scan(); {
		number, err := strconv.ParseInt(lines.Text(), 10, 64)
		if err != nil || number > r.last.Load()+1 {
			return fmt.Errorf("line %d is followed by %q", r.last.Load(), lines.Text())
		}
		r.last.Store(max(number, r.last.Load()))
	}
	return nil
}
