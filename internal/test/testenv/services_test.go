package testenv

import (
	"errors"
	"os"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/internal/plane"
)

func TestMariaDBLeavesOtherServersTemporaryTables(t *testing.T) {
	g := NewWithT(t)
	others, err := os.CreateTemp("", "#sql-temptable-*.MAI")
	g.Expect(err).NotTo(HaveOccurred())
	t.Cleanup(func() { g.Expect(errors.Join(others.Close(), os.Remove(others.Name()))).To(Succeed()) })
	if os.Geteuid() == 0 {
		g.Expect(others.Chown(nobody, nobody)).To(Succeed())
	}

	server := &Server{Address: plane.Endpoint{Host: "127.0.0.1"}}
	t.Cleanup(func() { g.Expect(server.Stop()).To(Succeed()) })
	_, err = server.StartDatabase(t.Context(), hangarv1.DriverMySQL)
	if errors.Is(err, ErrNotInstalled) {
		t.Skip(err)
	}
	g.Expect(err).NotTo(HaveOccurred())
	g.Eventually(server.Log, time.Minute, 50*time.Millisecond).Should(ContainSubstring("ready for connections"))
	g.Expect(others.Name()).To(BeAnExistingFile())
}
