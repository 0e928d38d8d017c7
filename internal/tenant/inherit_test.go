package tenant

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestKamajisCoreDNSStaysUntilKubeProxyHasRolledOut(t *testing.T) {
	proxy := func(observed int64, updated, unavailable int32) *appsv1.DaemonSet {
		return &appsv1.DaemonSet{
			ObjectMeta: metav1.ObjectMeta{Generation: 2},
			Status:     appsv1.DaemonSetStatus{ObservedGeneration: observed, DesiredNumberScheduled: 3, UpdatedNumberScheduled: updated, NumberUnavailable: unavailable},
		}
	}
	for name, one := range map[string]struct {
		dnsPods  int32
		proxy    *appsv1.DaemonSet
		readyFor time.Duration
		waits    bool
	}{
		"just after the outage":    {2, proxy(2, 3, 0), time.Minute, true},
		"another proxy, as early":  {2, nil, time.Minute, true},
		"a rollout not yet seen":   {2, proxy(1, 3, 0), 3 * time.Minute, true},
		"a node with the old pod":  {2, proxy(2, 2, 0), 3 * time.Minute, true},
		"a new pod that is down":   {2, proxy(2, 3, 1), 3 * time.Minute, true},
		"rolled out":               {2, proxy(2, 3, 0), 3 * time.Minute, false},
		"another proxy":            {2, nil, 3 * time.Minute, false},
		"a dead node":              {2, proxy(2, 2, 1), 15 * time.Minute, false},
		"no DNS that could be hit": {0, proxy(2, 2, 1), 0, false},
	} {
		dns := &appsv1.Deployment{Status: appsv1.DeploymentStatus{AvailableReplicas: one.dnsPods}}
		NewWithT(t).Expect(dnsMustWait(dns, one.proxy, one.readyFor)).To(Equal(one.waits), name)
	}
}
