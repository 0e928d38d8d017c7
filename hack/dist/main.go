// Command dist builds a release into dist/, and with -push publishes its image.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"

	"github.com/hangar-capi/hangar/hack/release"
	"github.com/hangar-capi/hangar/hack/toolbox"
)

func main() {
	if err := run(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "dist:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	image := flag.String("image", "", "the image's name and tag")
	arch := flag.String("arch", "", "the processor, as Go names it")
	push := flag.Bool("push", false, "publish the image")
	layer := flag.String("layer", "", "write only the image's files, as a tar archive of this name")
	flag.Parse()
	if *push && *image == "" {
		return errors.New("set IMAGE to where the image goes, such as registry.example.com/hangar:" + release.Version)
	}
	source, err := toolbox.RepositoryRoot()
	if err != nil {
		return err
	}
	r := release.Default(source)
	r.Image, r.Arch = cmp.Or(*image, r.Image), cmp.Or(*arch, r.Arch)
	if *layer != "" {
		return r.WriteLayer(ctx, *layer)
	}
	if err := r.Build(ctx); err != nil {
		return err
	}
	fmt.Printf("Built %s for %s in %s\n", r.Image, r.Arch, r.Dir)
	if !*push {
		return nil
	}
	return r.Push(ctx)
}
