// Command preflight says what this machine lacks for the lab, before anything large is compiled.
package main

import (
	"fmt"
	"os"

	"github.com/hangar-capi/hangar/e2e/preflight"
)

func main() {
	if err := preflight.Check(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
