package backup

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/hangar-capi/hangar/internal/keyring"
	"github.com/hangar-capi/hangar/internal/plane"
)

func TestProgressSaysWhyNoKeyIsCopiedYet(t *testing.T) {
	g := NewWithT(t)
	restore := move{p: &plane.Plane{}, Slate: &keyring.Slate{}}
	restore.Placement.Transfer = plane.Transfer{Restore: "digest", Floor: 2_000_000, Stopping: true}
	job := &Job{}
	g.Expect(restore.progress(job, true).Message).To(ContainSubstring("revision is being raised to 2000000"))

	job.Keys.Store(7)
	g.Expect(restore.progress(job, true).Message).To(HaveSuffix("Keys copied: 7."))
}
