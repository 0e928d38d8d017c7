package release

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/hack/toolbox"
)

// versionVariable is where the linker puts the version.
const versionVariable = "github.com/hangar-capi/hangar/internal/version.stamped"

// VersionOf is the git tag of a checkout that is at one, and unchanged. Any other gets a pre-release of the version after its last tag,
// such as v0.2.1-dev.412.g1a2b3c4, which rises with each commit.
func VersionOf(checkout string) (string, error) {
	git := func(arguments ...string) (string, error) {
		out, err := toolbox.Output(exec.Command("git", append([]string{"-C", checkout}, arguments...)...))
		return strings.TrimSpace(out), err
	}
	count, err := git("rev-list", "--count", "HEAD")
	if err != nil {
		return "", fmt.Errorf("the version comes from git. Without that, set VERSION: %w", err)
	}
	tags, tagsErr := git("tag", "--merged", "HEAD", "--list", "v*")
	here, hereErr := git("tag", "--points-at", "HEAD", "--list", "v*")
	commit, commitErr := git("rev-parse", "--short=7", "HEAD")
	changes, changesErr := git("status", "--porcelain", "--untracked-files=no")
	series, seriesErr := seriesOf(checkout)
	if err := errors.Join(tagsErr, hereErr, commitErr, changesErr, seriesErr); err != nil {
		return "", err
	}

	if tag := newest(here); tag != nil && changes == "" {
		return "v" + tag.String(), nil
	}
	suffix := "dev." + count + ".g" + commit
	if changes != "" {
		suffix += ".dirty"
	}
	last := newest(tags)
	next := series[len(series)-1]
	switch {
	case last == nil || (last.LessThan(next) && !isOfSeries(last, next)):
		return "v" + next.String() + "-" + suffix, nil
	case last.PreRelease() != "":
		return "v" + last.String() + "." + suffix, nil
	default:
		return "v" + last.WithPatch(last.Patch()+1).String() + "-" + suffix, nil
	}
}

// newest is the highest version among some tags, or nil.
func newest(tags string) (highest *version.Version) {
	for tag := range strings.FieldsSeq(tags) {
		parsed, err := version.ParseSemantic(tag)
		if err == nil && (highest == nil || highest.LessThan(parsed)) {
			highest = parsed
		}
	}
	return highest
}

// seriesOf reads the release series in clusterctl's metadata, which lists the oldest first. Each is given as its first release.
func seriesOf(checkout string) (series []*version.Version, err error) {
	text, err := os.ReadFile(filepath.Join(checkout, "metadata.yaml"))
	if err != nil {
		return nil, err
	}
	var metadata struct {
		ReleaseSeries []struct{ Major, Minor uint }
	}
	if err := yaml.Unmarshal(text, &metadata); err != nil {
		return nil, fmt.Errorf("reading metadata.yaml: %w", err)
	}
	for _, one := range metadata.ReleaseSeries {
		series = append(series, version.MustParseSemantic(fmt.Sprintf("%d.%d.0", one.Major, one.Minor)))
	}
	if len(series) == 0 {
		return nil, errors.New("metadata.yaml has no releaseSeries")
	}
	return series, nil
}

func isOfSeries(release, series *version.Version) bool {
	return release.Major() == series.Major() && release.Minor() == series.Minor()
}

// checkSeries refuses a version that clusterctl would not install, or that cannot be an image's tag.
func checkSeries(checkout, text string) error {
	release, err := version.ParseSemantic(text)
	if err != nil || text != "v"+release.String() || release.BuildMetadata() != "" {
		return fmt.Errorf("the version must be like v1.2.3 or v1.2.3-rc.1, not %q", text)
	}
	series, err := seriesOf(checkout)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(series, func(one *version.Version) bool { return isOfSeries(release, one) }) {
		return fmt.Errorf("metadata.yaml has no release series for %s: add it, and tag that commit", text)
	}
	return nil
}
