package tenant

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestTheStepsOfCoreDNSsHandover(t *testing.T) {
	proxy := func(observed int64, updated, unavailable int32) *appsv1.DaemonSet {
		return &appsv1.DaemonSet{
			ObjectMeta: metav1.ObjectMeta{Generation: 2},
			Status:     appsv1.DaemonSetStatus{ObservedGeneration: observed, DesiredNumberScheduled: 3, UpdatedNumberScheduled: updated, NumberUnavailable: unavailable},
		}
	}
	hangars := func(total, updated, available int32) *appsv1.Deployment {
		return &appsv1.Deployment{
			ObjectMeta: named(metav1.NamespaceSystem, coreDNSName),
			Spec:       appsv1.DeploymentSpec{Replicas: new(int32(2))},
			Status:     appsv1.DeploymentStatus{Replicas: total, UpdatedReplicas: updated, AvailableReplicas: available},
		}
	}
	kamajis := func(available int32) *appsv1.Deployment {
		deployment := hangars(2, 2, available)
		deployment.ObjectMeta = metav1.ObjectMeta{ManagedFields: []metav1.ManagedFieldsEntry{{Manager: "kamaji"}}}
		return deployment
	}
	none, whole := &appsv1.Deployment{}, hangars(2, 2, 2)
	noProxy, newProxy, stuckProxy := &appsv1.DaemonSet{}, proxy(2, 3, 0), proxy(2, 2, 1)
	inherited, unobserved := kamajis(2), hangars(2, 2, 2)
	inherited.ManagedFields = nil
	unobserved.Generation++
	stuck := func(deployment *appsv1.Deployment) *appsv1.Deployment {
		deployment.Status.Conditions = []appsv1.DeploymentCondition{{Type: appsv1.DeploymentProgressing, Reason: "ProgressDeadlineExceeded"}}
		return deployment
	}
	usersOwn := hangars(2, 2, 2)
	usersOwn.Labels = nil

	for name, one := range map[string]struct {
		facts dnsFacts
		want  dnsStep
	}{
		"a new cluster":                    {dnsFacts{none, none, noProxy, 0}, dnsSettle},
		"a rollout of Hangar's own":        {dnsFacts{hangars(3, 1, 2), none, noProxy, 0}, dnsSettle},
		"no DNS that could be hit":         {dnsFacts{kamajis(0), none, stuckProxy, 0}, dnsSettle},
		"just after the outage":            {dnsFacts{kamajis(2), none, newProxy, time.Minute}, dnsWait},
		"another proxy, as early":          {dnsFacts{kamajis(2), none, noProxy, time.Minute}, dnsWait},
		"a rollout not yet seen":           {dnsFacts{kamajis(2), none, proxy(1, 3, 0), 3 * time.Minute}, dnsWait},
		"a node with the old proxy":        {dnsFacts{kamajis(2), none, proxy(2, 2, 0), 3 * time.Minute}, dnsWait},
		"a new proxy that is down":         {dnsFacts{kamajis(2), none, proxy(2, 3, 1), 3 * time.Minute}, dnsWait},
		"a second outage":                  {dnsFacts{kamajis(2), whole, newProxy, time.Minute}, dnsWait},
		"kube-proxy has rolled out":        {dnsFacts{kamajis(2), none, newProxy, 3 * time.Minute}, dnsStartInterim},
		"another proxy":                    {dnsFacts{kamajis(2), none, noProxy, 3 * time.Minute}, dnsStartInterim},
		"a dead node":                      {dnsFacts{kamajis(2), none, stuckProxy, 15 * time.Minute}, dnsStartInterim},
		"one interim pod of two":           {dnsFacts{kamajis(2), hangars(2, 2, 1), newProxy, 3 * time.Minute}, dnsStartInterim},
		"both interim pods":                {dnsFacts{kamajis(2), whole, newProxy, 3 * time.Minute}, dnsReplace},
		"Kamaji's pods have died":          {dnsFacts{kamajis(0), whole, newProxy, 3 * time.Minute}, dnsReplace},
		"inherited, and not yet applied":   {dnsFacts{inherited, whole, noProxy, 3 * time.Minute}, dnsReplace},
		"applied, and not yet seen":        {dnsFacts{unobserved, whole, noProxy, 3 * time.Minute}, dnsReplace},
		"one of Kamaji's pods is left":     {dnsFacts{hangars(3, 2, 2), hangars(2, 2, 1), noProxy, 3 * time.Minute}, dnsReplace},
		"the interim pods have died":       {dnsFacts{hangars(3, 1, 2), hangars(2, 2, 0), noProxy, 3 * time.Minute}, dnsSettle},
		"replaced":                         {dnsFacts{whole, whole, noProxy, 3 * time.Minute}, dnsSettle},
		"after a long pause":               {dnsFacts{kamajis(2), whole, newProxy, 24 * time.Hour}, dnsReplace},
		"no interim pod has started":       {dnsFacts{kamajis(2), stuck(hangars(2, 2, 0)), newProxy, time.Hour}, dnsSettle},
		"only one has":                     {dnsFacts{kamajis(2), stuck(hangars(2, 2, 1)), newProxy, time.Hour}, dnsReplace},
		"Kamaji's own rollout was stuck":   {dnsFacts{stuck(kamajis(1)), whole, newProxy, time.Hour}, dnsReplace},
		"no room beside the interim pods":  {dnsFacts{stuck(hangars(3, 1, 2)), whole, noProxy, time.Hour}, dnsSettle},
		"only the interim pods work":       {dnsFacts{stuck(hangars(3, 1, 0)), whole, noProxy, time.Hour}, dnsReplace},
		"a user's Deployment of that name": {dnsFacts{hangars(3, 1, 2), usersOwn, noProxy, 0}, dnsSettle},
	} {
		NewWithT(t).Expect(one.facts.nextStep()).To(Equal(one.want), name)
	}
}
