// Package trimmer is the program beside each member of a managed etcd that deletes the spent files of its write-ahead log.
//
// etcd does that itself, but only every 30 seconds, and it logs even the writes that it turns down.
// No quota counts those, and in that time one tenant can send more of them than a volume holds.
package trimmer

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Command is the subcommand of Hangar's program.
const Command = "trim-log"

const (
	// KeptFiles of the log stay whatever their age.
	KeptFiles = 2

	interval = 200 * time.Millisecond
)

// Run is Command. No failure to trim ends it, since the member's pod is ready only while it runs.
func Run(ctx context.Context, arguments []string) error {
	flags := flag.NewFlagSet("hangar "+Command, flag.ContinueOnError)
	dataDir := flags.String("data-dir", "", "etcd's folder.")
	if err := flags.Parse(arguments); err != nil {
		return err
	}
	nowAndThen := rate.Sometimes{Interval: time.Minute}
	wait.Until(func() {
		if err := Trim(*dataDir); err != nil {
			nowAndThen.Do(func() { slog.Error("Cannot trim etcd's log", "error", err) })
		}
	}, interval, ctx.Done())
	return nil
}

// Trim deletes the files that two signs show to be spent: their names say so, and an etcd that runs has let go of them.
// Neither is enough alone. A crash can leave a snapshot that etcd will not start from, and an etcd that is stopping lets go of every file.
func Trim(dataDir string) error {
	logDir := filepath.Join(dataDir, "member", "wal")
	logs, err := list(logDir, ".wal")
	if err != nil || len(logs) <= KeptFiles {
		return err
	}
	snapshots, err := list(filepath.Join(dataDir, "member", "snap"), ".snap")
	if err != nil {
		return err
	}
	newest := logs[len(logs)-1]
	if isRunning, err := isLocked(newest); !isRunning { // one that is starting must find every lock free
		return err
	}
	for _, log := range spent(logs, snapshots) {
		if isGone, err := removeIfReleased(log, newest); !isGone {
			return err // the files that stay must have no gap
		}
	}
	return nil
}

// A file is part of the log, or one of Raft's snapshots. Its name is two hexadecimal numbers, of which the second is the index.
type file struct {
	path string
	// index is that of a log's first entry, or of the last entry that a snapshot covers.
	index uint64
}

// list gives a folder's files with that ending, oldest first. A member that has yet to start has none.
func list(dir, ending string) ([]file, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var files []file
	for _, entry := range entries {
		var first, index uint64
		_, unreadable := fmt.Sscanf(entry.Name(), "%016x-%016x", &first, &index)
		if unreadable == nil && filepath.Ext(entry.Name()) == ending {
			files = append(files, file{path: filepath.Join(dir, entry.Name()), index: index})
		}
	}
	return files, err
}

// spent picks the logs that lie wholly before the newest snapshot, which is where a member starts from.
func spent(logs, snapshots []file) []file {
	if len(snapshots) == 0 {
		return nil
	}
	start := snapshots[len(snapshots)-1].index
	count := 0
	for count < len(logs)-KeptFiles && logs[count+1].index < start {
		count++
	}
	return logs[:count]
}

// removeIfReleased deletes a log that etcd has no lock on, while it has one on the newest.
func removeIfReleased(log, newest file) (isGone bool, err error) {
	lock, err := fileutil.TryLockFile(log.path, os.O_WRONLY, fileutil.PrivateFileMode)
	if errors.Is(err, fileutil.ErrLocked) || errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	if isRunning, err := isLocked(newest); !isRunning {
		return false, errors.Join(err, lock.Close())
	}
	// etcd's own purge opens a file, locks it and removes it, and exits if it cannot remove it.
	// So the lock outlasts the file: a purge that has just opened it fails to lock, which is harmless.
	time.AfterFunc(interval/2, func() { _ = lock.Close() }) // nothing was written
	err = os.Remove(log.path)
	return err == nil, err
}

// isLocked only asks, and takes no lock.
func isLocked(log file) (bool, error) {
	opened, err := os.Open(log.path)
	if err != nil {
		return false, err
	}
	defer func() { _ = opened.Close() }() // nothing was written
	lock := syscall.Flock_t{Type: syscall.F_WRLCK}
	if err := syscall.FcntlFlock(opened.Fd(), syscall.F_GETLK, &lock); err != nil {
		return false, fmt.Errorf("asking for the lock of %s: %w", log.path, err)
	}
	return lock.Type != syscall.F_UNLCK, nil
}
