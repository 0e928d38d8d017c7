// Package seed has the roles, bindings and service accounts that Kubernetes makes in every new cluster. It does no I/O.
//
// Kubernetes writes some 170 of them one after the other, each waiting for etcd's disks, and that is a fifth of a start.
// If it finds them there, it only reads them. It adds what a seed lacks, but never takes a rule away. So each seed comes from
// an API server with default flags, and is used for no earlier release than that one. The tests write the files, with -update.
package seed

import (
	"bytes"
	"embed"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/hangar-capi/hangar/internal/args"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/plane"
)

// Extension follows the version in the name of each file, which has one object in each line.
const Extension = ".jsonl"

//go:embed *.jsonl
var files embed.FS

// unusualFlags change which objects the API server makes, or how it stores them.
var unusualFlags = []string{
	"feature-gates", "emulated-version", "min-compatibility-version", "runtime-config", "authorization-mode", "authorization-config",
	"storage-media-type", "encryption-provider-config",
}

// Versions are those of Kubernetes that the seeds were taken from.
func Versions() (versions []string) {
	names, _ := fs.Glob(files, "*"+Extension) // the pattern is valid
	for _, name := range names {
		versions = append(versions, strings.TrimSuffix(name, Extension))
	}
	return versions
}

// VersionFor is that of the seed which fits the control plane. It is empty if none does.
func VersionFor(p *plane.Plane) string {
	hasUnusualFlag := slices.ContainsFunc(unusualFlags, func(flag string) bool { return len(args.Values(p.Spec.APIServer.ExtraArgs, flag)) > 0 })
	if hasUnusualFlag || len(p.WantedPlacement("").LastingOverrides()) > 0 {
		return ""
	}
	for _, text := range Versions() {
		taken, _ := plane.ParseVersion(text) // the tests have checked it
		if taken.Minor == p.Version.Minor && plane.CompareVersions(text, p.Version.Text) <= 0 {
			return text
		}
	}
	return ""
}

// Records gives a seed's objects as an API server can read them from etcd. Each has a new UID, since tokens are bound to their account's.
func Records(version string, now time.Time) (records []datastore.Record, err error) {
	lines, err := files.ReadFile(version + Extension)
	if err != nil {
		return nil, err
	}
	for line := range bytes.Lines(lines) {
		var object unstructured.Unstructured
		if err := object.UnmarshalJSON(line); err != nil {
			return nil, fmt.Errorf("reading the seed of %s: %w", version, err)
		}
		object.SetUID(uuid.NewUUID())
		object.SetCreationTimestamp(metav1.NewTime(now))
		value, err := object.MarshalJSON()
		if err != nil {
			return nil, err
		}
		resource := strings.ToLower(object.GetKind()) + "s"
		records = append(records, datastore.Record{Key: path.Join(resource, object.GetNamespace(), object.GetName()), Value: value})
	}
	return records, nil
}
