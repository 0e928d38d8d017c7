package backup

import (
	"context"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/bucket"
	"github.com/hangar-capi/hangar/internal/plane"
)

// A cluster's folder holds three kinds of file. Each has a time in its name:
//
//	scheduled-<due>.zst.age
//	<created>-<Backup's name>.zst.age
//	before-restore-<time>.zst.age

const (
	scheduledPrefix = "scheduled-"
	safetyPrefix    = "before-restore-"
	fileSuffix      = ".zst.age"
	secondsLayout   = "20060102T150405Z"
)

// FolderOf is where a control plane's backups go below a destination. It has the cluster's lasting id in its name,
// so that a clone with the same destination never removes the original's backups.
func FolderOf(destination Location, id plane.Identity, clusterID string) Location {
	return destination.Join(id.Namespace, id.Name+"-"+clusterID)
}

// clusterIDIn reads that id from a file's URL.
func clusterIDIn(url string) string {
	file, _ := bucket.Parse(url) // a bad one has no folder
	folder := path.Base(path.Dir(file.Path))
	return folder[strings.LastIndexByte(folder, '-')+1:]
}

// parseFileName gives the time in the name of a scheduled backup, or of one on demand, which also has its Backup's name. The time is zero for any other file.
func parseFileName(file string) (at time.Time, backupName string) {
	name, isBackup := strings.CutSuffix(file, fileSuffix)
	if !isBackup {
		return time.Time{}, ""
	}
	if due, isScheduled := strings.CutPrefix(name, scheduledPrefix); isScheduled {
		at, _ = time.Parse(DueLayout, due)
		return at, ""
	}
	created, backupName, _ := strings.Cut(name, "-")
	at, _ = time.Parse(secondsLayout, created)
	return at, backupName
}

// files lists the backups that lie in the folder itself, newest first. It leaves out those that a restore has taken of what it replaced.
func (l Location) files(ctx context.Context) (names []string, err error) {
	start := strings.TrimPrefix(l.url.Path+"/", "/")
	err = l.withBucket(ctx, func(opened *bucket.Bucket) error {
		paths, err := opened.List(ctx, start)
		for _, found := range paths {
			name := strings.TrimPrefix(found, start)
			if at, _ := parseFileName(name); !at.IsZero() && !strings.Contains(name, "/") {
				names = append(names, name)
			}
		}
		return err
	})
	slices.SortStableFunc(names, func(a, b string) int {
		first, _ := parseFileName(a)
		second, _ := parseFileName(b)
		return second.Compare(first)
	})
	return names, err
}

// Candidates are the files that a restore from the location may take, in the order to try them: itself, or the backups in it.
func (l Location) Candidates(ctx context.Context) (files []Location, err error) {
	if !l.url.IsFolder {
		return []Location{l}, nil
	}
	names, err := l.files(ctx)
	if err == nil && len(names) == 0 {
		return nil, plane.Retry(v1alpha2.ReasonDestinationFails, "The folder %s holds no backup, or its bucket does not exist. Each cluster has one of its own, <namespace>/<name>-<id>/, below its destination.", l)
	}
	for _, name := range names {
		files = append(files, l.Join(name))
	}
	return files, err
}

// SafetyFile is where a restore at that time saves what it replaces.
func SafetyFile(folder Location, at time.Time) Location {
	return folder.Join(safetyPrefix + at.UTC().Format(secondsLayout) + fileSuffix)
}

// SafetyName is the name of the Backup that stands for that file.
func SafetyName(controlPlane string, at time.Time) string {
	return controlPlane + "-" + safetyPrefix + strings.ToLower(at.UTC().Format(secondsLayout))
}

// ProveWritable writes a small file beside this one.
func (l Location) ProveWritable(ctx context.Context) error {
	probe := l.url.Path + ".probe"
	return l.withBucket(ctx, func(opened *bucket.Bucket) error {
		err := opened.Upload(ctx, probe, func(to io.Writer) error {
			_, err := io.WriteString(to, "Hangar has checked that it may write here.\n")
			return err
		})
		if err == nil {
			_ = opened.Delete(ctx, probe) // a bucket may well take no deletion
		}
		return err
	})
}
