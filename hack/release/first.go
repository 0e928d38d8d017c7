package release

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/hangar-capi/hangar/hack/toolbox"
)

// The first release, from which every later one can be upgraded.
const (
	firstCommit  = "92f6109"
	firstVersion = "v0.1.0"
)

// BuildFirst builds the first release from the checkout's history, with that commit's own Makefile, and copies its files into the folder.
func BuildFirst(ctx context.Context, checkout, dir string) (Release, error) {
	source, err := toolbox.Once("release-"+firstCommit, func(source string) error {
		for _, command := range [][]string{
			{"git", "-C", checkout, "archive", "--output", filepath.Join(source, "source.tar"), firstCommit},
			{"tar", "-C", source, "-xf", filepath.Join(source, "source.tar")},
			{"make", "-C", source, "dist"},
		} {
			if _, err := toolbox.Output(exec.CommandContext(ctx, command[0], command[1:]...)); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return Release{}, err
	}
	first := Release{Source: source, Dir: dir, Version: firstVersion, Image: "localhost/hangar:" + firstVersion}
	return first, os.CopyFS(dir, os.DirFS(filepath.Join(source, "dist")))
}
