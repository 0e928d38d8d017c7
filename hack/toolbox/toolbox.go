// Package toolbox installs the programs that Hangar's build, tests and lab need, into a cache of the user's.
package toolbox

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// CacheDir holds everything installed here: $HANGAR_CACHE, or hangar in the user's cache folder.
func CacheDir() string {
	if dir := os.Getenv("HANGAR_CACHE"); dir != "" {
		if absolute, err := filepath.Abs(dir); err == nil {
			return absolute
		}
	}
	base, err := os.UserCacheDir()
	if err != nil {
		base = os.TempDir()
	}
	return filepath.Join(base, "hangar")
}

// RepositoryRoot finds the checkout that the working directory is in.
func RepositoryRoot() (string, error) {
	file, err := Output(exec.Command("go", "env", "GOMOD"))
	if err != nil {
		return "", err
	}
	return filepath.Dir(strings.TrimSpace(file)), nil
}

// Shared returns a path in the optional folder of reference material beside the checkout, and whether it exists.
func Shared(path string) (string, bool) {
	root, err := RepositoryRoot()
	if err != nil {
		return "", false
	}
	full := filepath.Join(root, "..", "shared", path)
	_, err = os.Stat(full)
	return full, err == nil
}

// Once returns the cache folder of that name, and has fill make its content unless an earlier call finished doing so.
// Test packages run side by side, so callers in different processes take turns.
func Once(name string, fill func(dir string) error) (string, error) {
	dir := filepath.Join(CacheDir(), name)
	unlock, err := Lock(dir + ".lock")
	if err != nil {
		return "", err
	}
	defer unlock()

	complete := filepath.Join(dir, ".complete")
	if _, err := os.Stat(complete); err == nil {
		return dir, nil
	}
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	fmt.Fprintf(os.Stderr, "  preparing %s (once)\n", name)
	if err := fill(dir); err != nil {
		return "", fmt.Errorf("preparing %s: %w", name, err)
	}
	return dir, os.WriteFile(complete, nil, 0o644)
}

// Lock waits for an exclusive lock on a file, which it creates if need be.
func Lock(path string) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	lock := flock.New(path)
	if err := lock.Lock(); err != nil {
		return nil, fmt.Errorf("locking %s: %w", path, err)
	}
	return func() { _ = lock.Unlock() }, nil
}

// Output runs a command and returns what it printed. A failure carries the end of its output.
func Output(cmd *exec.Cmd) (string, error) {
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	cmd.WaitDelay = 5 * time.Second
	if err := cmd.Run(); err != nil {
		said := stdout.String() + stderr.String()
		return stdout.String(), fmt.Errorf("%s: %w\n%s", strings.Join(cmd.Args, " "), err, said[max(0, len(said)-3000):])
	}
	return stdout.String(), nil
}

// Go prepares a go command. Every program is built with the same settings, so that they share the build cache.
func Go(ctx context.Context, dir string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off", "GOFLAGS="+os.Getenv("GOFLAGS")+" -trimpath")
	return cmd
}
