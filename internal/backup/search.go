package backup

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/bucket"
	"github.com/hangar-capi/hangar/internal/keyring"
	"github.com/hangar-capi/hangar/internal/plane"
)

// A File is a backup in an object store, with what its path tells of it.
type File struct {
	Location
	Size int64
	// ControlPlane and ClusterID are empty if the file has been moved out of its cluster's folder.
	ControlPlane types.NamespacedName
	ClusterID    string
	// At is when it was due or asked for. It is zero if the file has been renamed.
	At time.Time
	// IsSafetyBackup is true if it holds what a restore has replaced.
	IsSafetyBackup bool
}

// Search finds the backup that the location is, or all those at any depth below it. The newest is first. It opens none of them.
func (l Location) Search(ctx context.Context) (files []File, err error) {
	isFile := strings.HasSuffix(l.url.Path, fileSuffix)
	start := l.url.Path
	if !isFile {
		start = strings.TrimPrefix(l.url.Path+"/", "/")
	}
	err = l.withBucket(ctx, func(opened *bucket.Bucket) error {
		for found, err := range opened.Files(ctx, start) {
			if err != nil {
				return err
			}
			if strings.HasSuffix(found.Path, fileSuffix) {
				files = append(files, l.describe(found))
			}
		}
		return nil
	})
	if err == nil && len(files) == 0 {
		return nil, plane.Retry(v1alpha2.ReasonDestinationFails, "There is no backup at %s, or its bucket does not exist.", l)
	}
	slices.SortFunc(files, func(a, b File) int { return cmp.Or(b.At.Compare(a.At), strings.Compare(a.URL, b.URL)) })
	return files, err
}

// describe reads a path that ends as FolderOf and the three kinds of file name have it.
func (l Location) describe(found bucket.File) File {
	file := File{Location: l.at(found.Path), Size: found.Size}
	folder, name := path.Dir(found.Path), path.Base(found.Path)
	file.At, _ = parseFileName(name)
	if at, isSafety := strings.CutPrefix(name, safetyPrefix); isSafety {
		file.IsSafetyBackup = true
		file.At, _ = time.Parse(secondsLayout, strings.TrimSuffix(at, fileSuffix))
	}
	id := clusterIDIn(file.URL)
	if controlPlane, hasID := strings.CutSuffix(path.Base(folder), "-"+id); hasID && keyring.IsStorageID(id) {
		file.ClusterID = id
		file.ControlPlane = types.NamespacedName{Namespace: path.Base(path.Dir(folder)), Name: controlPlane}
	}
	return file
}

// IsSafetyBackup says whether a Backup holds what a restore has replaced.
func IsSafetyBackup(one hangarv1.Backup) bool {
	file, _ := bucket.Parse(one.Status.URL) // an unfinished one has none
	return strings.HasPrefix(path.Base(file.Path), safetyPrefix)
}
