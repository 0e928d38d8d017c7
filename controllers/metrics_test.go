package controllers_test

import (
	"fmt"
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

func TestMetricsFollowAControlPlane(t *testing.T) {
	s := env.NewSite(t)
	series := func() (found []string) {
		for _, family := range must(metrics.Registry.Gather()) {
			for _, metric := range family.GetMetric() {
				values := []string{}
				for _, label := range metric.GetLabel() {
					values = append(values, label.GetValue())
				}
				if i := slices.Index(values, s.Namespace); i >= 0 {
					found = append(found, fmt.Sprint(family.GetName(), slices.Delete(values, i, i+1), metric.GetGauge().GetValue()))
				}
			}
		}
		return found
	}
	tenant := s.Draft("demo").Apply()
	s.Eventually(series).Should(ContainElements("hangar_control_plane_stage[demo EndpointAllocated] 1", "hangar_control_plane_condition[Available demo] 0"))
	tenant.Serve()
	s.Eventually(series).Should(And(Not(ContainElement(ContainSubstring("EndpointAllocated"))), ContainElements(
		"hangar_control_plane_stage[demo Done] 1", "hangar_control_plane_condition[Available demo] 1", HavePrefix("hangar_control_plane_time_to_ready_seconds"), HavePrefix("hangar_certificate_expiry"))))
	deleteTenant(tenant)
	s.Eventually(series).Should(BeEmpty())
}
