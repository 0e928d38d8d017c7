package gate_test

import (
	"testing"

	. "github.com/onsi/gomega"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/gate"
	"github.com/hangar-capi/hangar/internal/plane"
)

func TestAControlPlaneThatHasLostItsStatusIsDownIfItHasServed(t *testing.T) {
	g := NewWithT(t)
	for _, hasServed := range []bool{true, false} {
		g.Expect(gate.IsDown(&clusterv1.Cluster{}, &v1alpha2.KamajiControlPlane{}, plane.Record{Served: hasServed})).To(Equal(hasServed))
	}
}
