package release

import (
	"os"
	"testing"

	"github.com/onsi/gomega"
)

func TestDockerfileRunsTheImageAsTheReleaseDoes(t *testing.T) {
	text, err := os.ReadFile("../../Dockerfile")
	gomega.NewWithT(t).Expect(string(text), err).To(gomega.HaveSuffix("FROM scratch\nCOPY --from=build /rootfs /\nUSER %s\nENTRYPOINT %q\n", imageConfig.User, imageConfig.Entrypoint))
}
