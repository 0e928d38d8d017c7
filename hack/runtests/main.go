// Command runtests runs go test with its arguments, and lists each test that was skipped, with the reason.
// When the variable CI is set, a skip is a failure. The one exception is the optional reference material, which no checkout can install.
package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
)

// optional is in the message of a test that skips because the reference material is absent.
const optional = "../shared"

// An event is one line of go test -json.
type event struct {
	Action, Package, Test, Output string
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "runtests:", err)
		os.Exit(1)
	}
}

func run() error {
	cmd := exec.Command("go", append([]string{"test", "-json"}, os.Args[1:]...)...)
	cmd.Stderr = os.Stderr
	events, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	skipped, err := report(events, os.Stdout)
	err = errors.Join(err, cmd.Wait())
	if err != nil {
		return err
	}
	if len(skipped) > 0 && os.Getenv("CI") != "" {
		return fmt.Errorf("CI is set, and these were skipped: %s", strings.Join(skipped, ", "))
	}
	return nil
}

// report prints each package's result, and the output of each test that did not pass. It returns the skipped tests that could have run.
func report(events io.Reader, out io.Writer) (skipped []string, err error) {
	type test struct{ inPackage, name string }
	said := map[test]*bytes.Buffer{}
	for decoder := json.NewDecoder(events); decoder.More(); {
		var e event
		if err := decoder.Decode(&e); err != nil {
			return skipped, err
		}
		key := test{e.Package, e.Test}
		said[key] = cmp.Or(said[key], &bytes.Buffer{})
		said[key].WriteString(e.Output)
		isResultOfPackage := e.Test == "" && e.Output != "PASS\n" && !strings.Contains(e.Output, "[no test files]")
		switch {
		case isResultOfPackage:
			_, err = io.WriteString(out, e.Output)
			delete(said, key)
		case e.Test == "":
			delete(said, key)
		case e.Action == "pass":
			delete(said, key)
		case e.Action == "fail" || e.Action == "skip":
			if e.Action == "skip" && !strings.Contains(said[key].String(), optional) {
				skipped = append(skipped, e.Test)
			}
			_, err = said[key].WriteTo(out)
		}
		if err != nil {
			return skipped, err
		}
	}
	// A test that panicked or timed out has no result.
	for _, text := range said {
		_, writeErr := text.WriteTo(out)
		err = errors.Join(err, writeErr)
	}
	return skipped, err
}
