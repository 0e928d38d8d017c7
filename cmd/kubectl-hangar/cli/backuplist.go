package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/internal/archive"
	"github.com/hangar-capi/hangar/internal/backup"
	"github.com/hangar-capi/hangar/internal/status"
)

// A backupEntry is what is shown of one backup. Its JSON is public interface. What the source does not tell is left out.
type backupEntry struct {
	Namespace    string `json:"namespace,omitempty"`
	ControlPlane string `json:"controlPlane,omitempty"`
	ClusterID    string `json:"clusterID,omitempty"`
	// Backup is the object's name.
	Backup  string       `json:"backup,omitempty"`
	State   string       `json:"state,omitempty"`
	Problem string       `json:"problem,omitempty"`
	TakenAt *metav1.Time `json:"takenAt,omitempty"`
	Version string       `json:"version,omitempty"`
	Keys    int64        `json:"keys,omitempty"`
	Bytes   int64        `json:"bytes,omitempty"`
	URL     string       `json:"url,omitempty"`
}

func entryOfObject(one *hangarv1.Backup) backupEntry {
	complete := status.Find(one.Status.Conditions, hangarv1.CompleteCondition)
	entry := backupEntry{
		Namespace: one.Namespace, ControlPlane: one.Spec.ControlPlaneName, ClusterID: one.Labels[hangarv1.ClusterIDLabel],
		Backup: one.Name, State: complete.Reason, TakenAt: one.Status.TakenAt, Keys: one.Status.Keys, URL: one.Status.URL,
	}
	if !status.Holds(complete) {
		entry.Problem = complete.Message
	}
	if one.Status.Size != nil {
		entry.Bytes = one.Status.Size.Value()
	}
	return entry
}

func entryOfFile(file backup.File) backupEntry {
	entry := backupEntry{Namespace: file.ControlPlane.Namespace, ControlPlane: file.ControlPlane.Name, ClusterID: file.ClusterID, Bytes: file.Size, URL: file.String()}
	if !file.At.IsZero() {
		entry.TakenAt = new(metav1.NewTime(file.At))
	}
	return entry
}

// with adds what reading the file has shown.
func (e backupEntry) with(header archive.Header, state string, err error) backupEntry {
	if err != nil {
		e.State, e.Problem = "Unreadable", err.Error()
		return e
	}
	e.Namespace, e.ControlPlane, _ = strings.Cut(header.ControlPlane, "/")
	e.State, e.TakenAt, e.Version, e.Keys = state, new(metav1.NewTime(header.Taken)), header.Version, header.Records
	return e
}

// cells are the columns that every table of backups starts with.
func (e backupEntry) cells() []string {
	var taken, keys string
	if e.TakenAt != nil {
		taken = e.TakenAt.UTC().Format(time.RFC3339)
	}
	if e.Keys > 0 {
		keys = fmt.Sprint(e.Keys)
	}
	return []string{oneLine(e.Namespace), oneLine(e.ControlPlane), taken, ageText(e.TakenAt), e.State, keys, bytesText(e.Bytes)}
}

const backupHeader = "NAMESPACE\tNAME\tTAKEN\tAGE\tSTATE\tKEYS\tSIZE"

func (a *app) backupListCommand() *cobra.Command {
	var flags sourceFlags
	var isEverywhere bool
	cmd := a.controlPlaneCommand(&cobra.Command{
		Use:   "list [NAME]",
		Short: "List backups, the newest first",
		Long: "List the Backup objects, or with --from the files in an object store, the newest first. Without a key, a file's time is the one in its name.\n\n" +
			sourceHelp,
		Example: "  kubectl hangar backup list demo\n  kubectl hangar backup list --from s3://bucket/prefix --key-file backup.key",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, names []string) error {
			name := cmp.Or(names...)
			switch {
			case flags.URL != "":
				return a.listFiles(cmd.Context(), flags, name)
			case flags.hasKey():
				return usageError("a key or a Secret needs --from")
			default:
				return a.listBackups(cmd.Context(), name, isEverywhere)
			}
		},
	})
	flags.addTo(cmd)
	cmd.Flags().BoolVarP(&isEverywhere, "all-namespaces", "A", false, "List the Backups of every namespace.")
	return cmd
}

// backupsOf lists a control plane's Backups, or with no name all, the newest first.
func (a *app) backupsOf(ctx context.Context, namespace, name string) ([]hangarv1.Backup, error) {
	var list hangarv1.BackupList
	if err := a.list(ctx, &list, client.InNamespace(namespace)); err != nil {
		return nil, err
	}
	backups := slices.DeleteFunc(list.Items, func(one hangarv1.Backup) bool { return name != "" && one.Spec.ControlPlaneName != name })
	timeOf := func(one hangarv1.Backup) time.Time { return cmp.Or(one.Status.TakenAt, &one.CreationTimestamp).Time }
	slices.SortStableFunc(backups, func(a, b hangarv1.Backup) int { return timeOf(b).Compare(timeOf(a)) })
	return backups, nil
}

func (a *app) listBackups(ctx context.Context, name string, isEverywhere bool) error {
	namespace, err := a.connect()
	if err != nil {
		return err
	}
	if isEverywhere {
		namespace = ""
	}
	backups, err := a.backupsOf(ctx, namespace, name)
	if err != nil {
		return err
	}
	if len(backups) == 0 {
		a.say("No Backup was found. --from looks in an object store.")
	}
	entries := make([]backupEntry, len(backups))
	var text strings.Builder
	text.WriteString(row(backupHeader, "BACKUP"))
	for i := range backups {
		entries[i] = entryOfObject(&backups[i])
		text.WriteString(row(append(entries[i].cells(), entries[i].Backup)...))
	}
	return show(a, listOf[backupEntry]{entries}, text.String())
}

func (a *app) listFiles(ctx context.Context, flags sourceFlags, name string) error {
	files, err := a.findFiles(ctx, flags, name)
	if err != nil {
		return err
	}
	var entries []backupEntry
	if flags.hasKey() {
		for _, opened := range a.openEach(ctx, files) {
			entries = append(entries, opened.entry)
		}
		return a.showFiles(entries)
	}
	for _, file := range files {
		entries = append(entries, entryOfFile(file))
	}
	return a.showFiles(entries)
}

// An openedFile is one whose header has been read, or could not be.
type openedFile struct {
	backup.File
	entry backupEntry
}

// openEach reads the start of each file, a few at a time, and orders them by when they were taken. That may be long after the time in a name.
func (a *app) openEach(ctx context.Context, files []backup.File) []openedFile {
	var count atomic.Int64
	defer a.whileSlow(func() string { return fmt.Sprintf("Opened %d of %d files", count.Load(), len(files)) })()
	opened := make([]openedFile, len(files))
	var readers errgroup.Group
	readers.SetLimit(8)
	for i, file := range files {
		readers.Go(func() error {
			header, err := file.Header(ctx)
			if err == nil {
				file.At = header.Taken
			}
			opened[i] = openedFile{file, entryOfFile(file).with(header, "Opens", err)}
			count.Add(1)
			return nil
		})
	}
	_ = readers.Wait() // each failure is in its entry
	slices.SortStableFunc(opened, func(a, b openedFile) int { return b.At.Compare(a.At) })
	return opened
}

// showFiles prints them, and fails if one has a problem.
func (a *app) showFiles(entries []backupEntry) error {
	var text strings.Builder
	text.WriteString(row(backupHeader, "VERSION", "URL"))
	var problems []string
	for _, entry := range entries {
		text.WriteString(row(append(entry.cells(), oneLine(entry.Version), oneLine(entry.URL))...))
		if entry.Problem != "" {
			problems = append(problems, entry.Problem)
		}
	}
	if err := show(a, listOf[backupEntry]{entries}, text.String()); err != nil || len(problems) == 0 {
		return err
	}
	return fmt.Errorf("%d of %d cannot be read:\n  %s", len(problems), len(entries), strings.Join(problems, "\n  "))
}
