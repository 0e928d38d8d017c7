// Command dist builds a release into dist/, and with -push publishes its image.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"

	"github.com/hangar-capi/hangar/hack/release"
	"github.com/hangar-capi/hangar/hack/toolbox"
)

const everyArch = "amd64 arm64"

var (
	image        = flag.String("image", "", "the image's name, with a tag unless that is the version")
	archs        = flag.String("arch", "", "the image's processors, as Go names them; the default is "+everyArch)
	version      = flag.String("version", "", "the version, for a source without git")
	platforms    = flag.String("platforms", "", "those to build the plugin for, as in linux/amd64")
	pluginOnly   = flag.Bool("plugin-only", false, "build the plugin, and leave the other files as they are")
	push         = flag.Bool("push", false, "publish the image")
	layer        = flag.String("layer", "", "write only the image's files, as a tar archive of this name")
	printVersion = flag.Bool("print-version", false, "print the version, and build nothing")
)

func main() {
	flag.Parse()
	if err := run(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "dist:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	if *push && *image == "" {
		return errors.New("set IMAGE to where the image goes, such as registry.example.com/hangar")
	}
	wanted, err := release.ParsePlatforms(*platforms)
	if err != nil {
		return err
	}
	r, err := chosenRelease()
	switch {
	case err != nil:
		return err
	case *printVersion:
		fmt.Println(r.Version)
		return nil
	case *pluginOnly:
		return r.BuildPlugins(ctx, wanted...)
	case *layer != "":
		return r.WriteLayer(ctx, *layer)
	}
	if err := r.Build(ctx); err != nil {
		return err
	}
	if len(wanted) > 0 {
		if err := r.BuildPlugins(ctx, wanted...); err != nil {
			return fmt.Errorf("building the plugin: %w", err)
		}
	}
	fmt.Printf("Built %s in %s, with the image %s for %s\n", r.Version, r.Dir, r.Image, strings.Join(r.Archs, " and "))
	if !*push {
		return nil
	}
	return r.Push(ctx)
}

func chosenRelease() (release.Release, error) {
	source, err := toolbox.RepositoryRoot()
	if err != nil {
		return release.Release{}, err
	}
	r := release.Of(source, *version)
	if *version == "" {
		r, err = release.Default(source)
	}
	r.Archs = strings.Fields(cmp.Or(strings.TrimSpace(*archs), everyArch))
	return r.WithImage(cmp.Or(*image, r.Image)), err
}
