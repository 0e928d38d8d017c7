package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	etcdutl "go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.uber.org/zap"

	"github.com/hangar-capi/hangar/internal/dial"
	"github.com/hangar-capi/hangar/internal/plane"
)

// doneFile, in a member's data, holds the id of the Fill that made it.
const doneFile = "hangar-filled"

// A Fill makes one member's data. All three get the same snapshot and the same revision.
type Fill struct {
	// ID tells this rebuild from others. A volume that has had it is left alone, since its member may have served since.
	ID string
	// Snapshot is the name of the one to restore. Without it, the store starts empty.
	Snapshot string
	// Revision is where the store starts. All before it counts as compacted, so that every watcher lists again.
	Revision int64
	// KeepsOld sets the former data aside, and does not delete it.
	KeepsOld bool

	// DataDir is etcd's, and ScratchDir has room for the snapshot. FilesDir has the member's certificates.
	DataDir, ScratchDir, FilesDir string
	// Member, PeerURL, Cluster and Token are as in etcd's flags.
	Member, PeerURL, Cluster, Token string

	Keeper  plane.Endpoint
	Network dial.Network
}

// Run replaces the member's data. It touches the former data only once the new is whole, and can be cut short at any moment.
func (f Fill) Run(ctx context.Context) error {
	if done, _ := os.ReadFile(filepath.Join(f.DataDir, doneFile)); string(done) == f.ID {
		return nil
	}
	file, incoming := filepath.Join(f.ScratchDir, "snapshot.db"), f.DataDir+".incoming"
	if err := errors.Join(os.RemoveAll(file), os.RemoveAll(incoming)); err != nil {
		return err
	}
	if err := f.fetch(ctx, file); err != nil {
		return err
	}
	if err := f.restore(file, incoming); err != nil {
		return fmt.Errorf("restoring snapshot %q: %w", f.Snapshot, err)
	}
	if err := writeFile(filepath.Join(incoming, doneFile), strings.NewReader(f.ID)); err != nil {
		return err
	}
	// etcd's library leaves some of its files to the kernel.
	if err := filepath.WalkDir(incoming, func(path string, _ fs.DirEntry, err error) error { return errors.Join(err, syncPath(path)) }); err != nil {
		return err
	}
	if err := f.clearOld(); err != nil {
		return err
	}
	return rename(incoming, f.DataDir)
}

func (f Fill) fetch(ctx context.Context, file string) error {
	if f.Snapshot == "" {
		return writeEmpty(file)
	}
	credential, err := readCredential(f.FilesDir, PeerCAFile, PeerPair)
	if err != nil {
		return err
	}
	return Client{Network: f.Network, Keeper: f.Keeper, Credential: credential}.download(ctx, f.Snapshot, file)
}

// writeEmpty makes the database of a store that has no key.
func writeEmpty(file string) error {
	database := backend.NewDefaultBackend(zap.NewNop(), file, backend.WithMmapSize(1<<20))
	tx := database.BatchTx()
	tx.LockOutsideApply()
	for _, bucket := range []backend.Bucket{schema.Key, schema.Meta, schema.Members, schema.MembersRemoved} {
		tx.UnsafeCreateBucket(bucket)
	}
	tx.Unlock()
	return database.Close()
}

func (f Fill) restore(file, into string) error {
	tool := etcdutl.NewV3(zap.NewNop())
	status, err := tool.Status(file)
	if err != nil {
		return err
	}
	return tool.Restore(etcdutl.RestoreConfig{
		SnapshotPath: file, OutputDataDir: into, SkipHashCheck: f.Snapshot == "",
		Name: f.Member, PeerURLs: []string{f.PeerURL}, InitialCluster: f.Cluster, InitialClusterToken: f.Token,
		RevisionBump: uint64(max(f.Revision-status.Revision, 1)), MarkCompacted: true,
	})
}

// clearOld makes way for the new data. Data that an earlier rebuild has set aside is replaced only by other data.
func (f Fill) clearOld() error {
	hasData := true
	if _, err := os.Stat(filepath.Join(f.DataDir, "member", "wal")); errors.Is(err, fs.ErrNotExist) {
		hasData = false
	}
	if !f.KeepsOld || !hasData {
		return os.RemoveAll(f.DataDir)
	}
	aside := f.DataDir + ".replaced"
	if err := os.RemoveAll(aside); err != nil {
		return err
	}
	return rename(f.DataDir, aside)
}
