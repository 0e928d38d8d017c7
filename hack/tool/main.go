// Command tool runs one of the toolbox's programs, building it first if need be: tool NAME [ARGUMENT...].
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/hangar-capi/hangar/hack/toolbox"
)

func main() {
	fmt.Fprintln(os.Stderr, "tool:", run(os.Args[1:]))
	os.Exit(1)
}

// run returns only if the program could not be started.
func run(args []string) error {
	if len(args) == 0 {
		return errors.New("name the program to run")
	}
	for _, program := range toolbox.Programs {
		if program.Name != args[0] {
			continue
		}
		path, err := program.Path(context.Background())
		if err != nil {
			return err
		}
		return syscall.Exec(path, args, os.Environ())
	}
	return fmt.Errorf("no program named %q", args[0])
}
