// Package snapshot has the two programs that run beside a managed etcd, from Hangar's own image.
// The keeper copies the whole store to a volume of its own, and serves those copies. The filler makes a member's volume from one.
package snapshot

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	timeLayout = "20060102T150405Z"
	fileSuffix = ".db"
	// partFile is the snapshot that is being written.
	partFile = "incoming.part"
	// beforeRebuild ends the name of a snapshot that was taken because the data was about to be replaced.
	beforeRebuild = "-before-rebuild"
	// forRaise ends the name of one that the store was rebuilt from, to raise its revision. It undoes nothing.
	forRaise = "-for-raise"
)

var namePattern = regexp.MustCompile(`^\d{8}T\d{6}Z(` + beforeRebuild + `|` + forRaise + `)?$`)

// NameBeforeRebuild is the name of the snapshot that saves a store's data at that time.
func NameBeforeRebuild(now time.Time) string { return nameAt(now) + beforeRebuild }

// NameForRaise is the name of the snapshot from which a raise at that time rebuilds the store.
func NameForRaise(now time.Time) string { return nameAt(now) + forRaise }

func nameAt(now time.Time) string { return now.UTC().Format(timeLayout) }

// TakenAt reads the time in a snapshot's name. It is zero for any other text.
func TakenAt(name string) time.Time {
	if !namePattern.MatchString(name) {
		return time.Time{}
	}
	stamp, _, _ := strings.Cut(name, "-")
	taken, _ := time.Parse(timeLayout, stamp)
	return taken
}

// A shelf is the folder that holds the snapshots.
type shelf string

func (s shelf) path(name string) string { return filepath.Join(string(s), name+fileSuffix) }

// names lists the snapshots, newest first.
func (s shelf) names() (names []string, err error) {
	entries, err := os.ReadDir(string(s))
	for _, entry := range slices.Backward(entries) {
		name, isSnapshot := strings.CutSuffix(entry.Name(), fileSuffix)
		if isSnapshot && namePattern.MatchString(name) {
			names = append(names, name)
		}
	}
	return names, err
}

// add writes a snapshot. It has its name only once it is whole, and on the disk.
func (s shelf) add(name string, content io.Reader) error {
	part := filepath.Join(string(s), partFile)
	if err := writeFile(part, content); err != nil {
		return errors.Join(err, os.Remove(part))
	}
	return rename(part, s.path(name))
}

// prune removes snapshots until at most that many are left, and there is room for that many bytes.
func (s shelf) prune(keep int, room int64, needed string) error {
	names, err := s.names()
	if err != nil {
		return err
	}
	ordinary, valued := byValue(names, needed, time.Now())
	for i, name := range slices.Concat(ordinary, valued) {
		free, err := s.freeBytes()
		if err != nil {
			return err
		}
		left := len(names) - i
		isSurplus := i < len(ordinary) && left > keep
		if left == 1 || (!isSurplus && free >= room) {
			return nil
		}
		if err := os.Remove(s.path(name)); err != nil {
			return err
		}
	}
	return nil
}

// undoFor is how long a snapshot that undoes a rebuild is valued. After two mistakes in a row, the older one has the real data.
const undoFor = 7 * 24 * time.Hour

// byValue sorts the names, which come newest first, into the order in which they may go. The valued ones go only for room.
// Of those, the newest goes first, since the room is for one that takes its place. Then go the ones that undo a recent rebuild, and last the one that a rebuild needs.
func byValue(names []string, needed string, now time.Time) (ordinary, valued []string) {
	var newest, undos, neededOnes []string
	for _, name := range slices.Backward(names) {
		switch {
		case name == needed:
			neededOnes = append(neededOnes, name)
		case strings.HasSuffix(name, beforeRebuild) && now.Sub(TakenAt(name)) < undoFor:
			undos = append(undos, name)
		case name == names[0]:
			newest = append(newest, name)
		default:
			ordinary = append(ordinary, name)
		}
	}
	return ordinary, slices.Concat(newest, undos, neededOnes)
}

func (s shelf) freeBytes() (int64, error) {
	var disk syscall.Statfs_t
	if err := syscall.Statfs(string(s), &disk); err != nil {
		return 0, fmt.Errorf("measuring the volume: %w", err)
	}
	return int64(disk.Bavail * uint64(disk.Bsize)), nil
}

// writeFile returns once the content is on the disk.
func writeFile(path string, content io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Sync(), file.Close())
}

// rename returns once the new name is on the disk.
func rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return syncPath(filepath.Dir(to))
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
