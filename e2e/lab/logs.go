//go:build linux

package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hangar-capi/hangar/hack/toolbox"
)

// LogDir outlasts the lab. It holds the logs of its last failure.
func (l Lab) LogDir() string { return filepath.Join(toolbox.CacheDir(), "logs", l.Name) }

// KeepLogs copies the logs of the cloud, the nodes and their pods into LogDir, and says so.
func (l Lab) KeepLogs() error {
	err := os.RemoveAll(l.LogDir())
	for _, pattern := range []string{"*.log", "nodes/*/*.log", "nodes/*/log/*.log", "nodes/*/log/pods/*/*/*.log"} {
		files, globErr := fs.Glob(os.DirFS(l.Dir()), pattern)
		err = errors.Join(err, globErr)
		for _, file := range files {
			err = errors.Join(err, keepFile(filepath.Join(l.Dir(), file), filepath.Join(l.LogDir(), file)))
		}
	}
	_, _ = fmt.Fprintln(l.Progress, "The lab's logs are kept in", l.LogDir())
	return err
}

// keepFile gives a file a second name. A pod's log may have gone meanwhile.
func keepFile(file, as string) error {
	if err := os.MkdirAll(filepath.Dir(as), 0o700); err != nil {
		return err
	}
	if err := os.Link(file, as); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
