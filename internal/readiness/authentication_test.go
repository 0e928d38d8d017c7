package readiness

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	. "github.com/onsi/gomega"
)

func TestAnOlderAPIServerLacksItsFileWhileItsReloadsFail(t *testing.T) {
	const name = "apiserver_authentication_config_controller_automatic_reload_last_timestamp_seconds"
	now := time.Unix(1_800_000_000, 0)
	ago := func(status string, seconds float64) string {
		return fmt.Sprintf("%s{apiserver_id_hash=\"sha256:a\",status=%q} %g\n", name, status, float64(now.Unix())-seconds)
	}
	for samples, want := range map[string]bool{
		"":                   false,
		ago("success", 30):   false,
		ago("failure", 30.5): true,
		ago("failure", 30) + ago("success", 9000): true,
		ago("failure", 90) + ago("success", 30):   false,
		ago("failure", 600):                       false, // the change was taken back
	} {
		text := "# TYPE apiserver_audit_event_total counter\n# TYPE " + name + " gauge\n" + samples + "# TYPE apiserver_cache_list_total counter\n"
		found, err := readLoaded(io.MultiReader(strings.NewReader(text), iotest.ErrReader(io.ErrUnexpectedEOF)))
		NewWithT(t).Expect(found.lacks(nil, now), err).To(Equal(want), samples)
	}
}
