package release

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/hangar-capi/hangar/hack/image"
)

// PluginName is the program that kubectl runs for kubectl hangar.
const PluginName = "kubectl-hangar"

// A Platform is a system and a processor, as Go names them.
type Platform struct{ OS, Arch string }

// ThisPlatform is the one that the build runs on.
var ThisPlatform = Platform{OS: runtime.GOOS, Arch: runtime.GOARCH}

// ParsePlatforms reads a list such as "linux/amd64 darwin/arm64".
func ParsePlatforms(text string) (platforms []Platform, err error) {
	for word := range strings.FieldsSeq(text) {
		system, processor, _ := strings.Cut(word, "/")
		if system == "" || processor == "" {
			return nil, fmt.Errorf("each of PLATFORMS must be like linux/amd64, not %q", word)
		}
		platforms = append(platforms, Platform{OS: system, Arch: processor})
	}
	return platforms, nil
}

// Plugin builds that program, and returns it.
func (r Release) Plugin(ctx context.Context, platform Platform) ([]byte, error) {
	return r.compile(ctx, "./cmd/"+PluginName, platform)
}

// BuildPlugins writes an archive of the plugin for each platform, and their checksums as sha256sum does.
func (r Release) BuildPlugins(ctx context.Context, platforms ...Platform) error {
	licence, err := os.ReadFile(filepath.Join(r.Source, "LICENSE"))
	if err != nil {
		return err
	}
	if err := os.MkdirAll(r.Dir, 0o755); err != nil {
		return err
	}
	var checksums []byte
	for _, platform := range platforms {
		fmt.Fprintf(os.Stderr, "  building %s for %s/%s\n", PluginName, platform.OS, platform.Arch)
		program, err := r.Plugin(ctx, platform)
		if err != nil {
			return err
		}
		name := fmt.Sprintf("%s_%s_%s_%s.tar.gz", PluginName, r.Version, platform.OS, platform.Arch)
		if err := writeTarball(filepath.Join(r.Dir, name), map[string]image.File{
			PluginName: {Content: program, Executable: true}, "kubectl_complete-hangar": {LinkTo: PluginName}, "LICENSE": {Content: licence},
		}); err != nil {
			return err
		}
		packed, err := os.ReadFile(filepath.Join(r.Dir, name))
		if err != nil {
			return err
		}
		checksums = fmt.Appendf(checksums, "%x  %s\n", sha256.Sum256(packed), name)
	}
	return os.WriteFile(filepath.Join(r.Dir, "checksums.txt"), checksums, 0o644)
}
