package keyring

import (
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

func TestKeysAreMadeInTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, reasons := newQueue(), make(chan v1alpha2.Reason)
		for range 3 {
			go func() {
				_, err := q.run(t.Context(), func() (pki.Files, error) {
					time.Sleep(longestQueue * 2 / 3)
					return pki.Files{}, nil
				})
				reasons <- plane.VerdictOf(err).Reason
			}()
		}
		NewWithT(t).Expect([]v1alpha2.Reason{<-reasons, <-reasons, <-reasons}).To(Equal([]v1alpha2.Reason{"", v1alpha2.ReasonKeysQueued, ""}))
	})
}
