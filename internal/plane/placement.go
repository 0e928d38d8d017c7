package plane

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/hangar-capi/hangar/api/v1alpha2"
)

// GeneratedPrefix starts the schema and the user of a control plane that names none.
const GeneratedPrefix = "hangar_"

var (
	storageNamePattern = regexp.MustCompile(`^[A-Za-z0-9_-]{1,63}$`)
	resourcePattern    = regexp.MustCompile(`^[a-z0-9.-]*/[a-z0-9]+$`)
)

// A Placement says where a control plane's data is, and how far it has come on its way to where the spec wants it.
// It is kept with the keys, so that it is lost only if they are. storage.PhaseOf names its state, and storage.Next changes it.
type Placement struct {
	Schema string `json:"schema"`
	User   string `json:"user"`
	// Store is the one in use. The spec may ask for another.
	Store string `json:"dataStore"`
	// Overrides name another store, by the resource that it keeps.
	Overrides map[string]string `json:"overrides,omitempty"`

	Transfer Transfer `json:"transfer,omitzero"`
	// Damaged is set just before a restore erases the data in Store, and cleared once one has ended.
	Damaged bool `json:"damaged,omitempty"`
	// Failed is the last transfer, if it was given up.
	Failed Failure `json:"failed,omitzero"`
	// Leftovers are yet to be erased.
	Leftovers []Leftover `json:"leftovers,omitempty"`
	// Restored are digests of the URLs that have been acted on.
	Restored []string `json:"restored,omitempty"`
	// LastRestore is the one that the data has come from.
	LastRestore RestoredFile `json:"lastRestore,omitzero"`
	// SafetyBackup names the Backup of the data that was last replaced by a restore.
	SafetyBackup string `json:"safetyBackup,omitempty"`
}

// A RestoredFile is a backup that has been restored, or is being.
type RestoredFile struct {
	URL string `json:"url"`
	// Content is a digest of its checksum and of the URL's fragment. It stays the same if the file is moved.
	Content string `json:"content"`
}

// A Transfer is a migration or a restore that is under way.
type Transfer struct {
	ID string `json:"id"`
	To string `json:"to"`
	// Restore is the digest of a backup's URL, and Checksum is what that backup was verified to hold.
	Restore  string `json:"restore,omitempty"`
	Checksum string `json:"checksum,omitempty"`
	// EarlierRestore is the digest of the backup that a migration's data has come from, if it has.
	EarlierRestore string `json:"earlierRestore,omitempty"`
	// File is the one that was chosen.
	File RestoredFile `json:"file,omitzero"`
	// HasNewKeys is true if the control plane has other keys than the backup's cluster.
	HasNewKeys bool `json:"newKeys,omitempty"`
	// SaveAt names the backup that has yet to be taken of the present data. It is zero once that is done, or if there is nothing to save.
	SaveAt metav1.Time `json:"saveAt,omitzero"`
	// Floor is the revision to be passed. It is zero if the user has accepted a lower one.
	Floor int64 `json:"floor,omitempty"`
	// IsLive is true for a migration that copies while the API serves. IsPrepared is set once that copy may begin.
	IsLive     bool `json:"live,omitempty"`
	IsPrepared bool `json:"prepared,omitempty"`
	// Followed is the source's revision that such a copy had come to when the pods were told to stop.
	Followed int64 `json:"followed,omitempty"`
	// IsSecondCopy is true once such a copy has turned out too old to be brought up to date.
	IsSecondCopy bool `json:"secondCopy,omitempty"`
	// Stopping keeps the pods down.
	Stopping bool `json:"stopping,omitempty"`
}

// A Failure is not tried again until what was asked changes, since each try takes the API down.
type Failure struct {
	Asked   string `json:"asked"`
	Message string `json:"message"`
}

// A Leftover is a place that is no longer used.
type Leftover struct {
	Store string `json:"dataStore"`
	// Purpose is that of its claim, as in datastore.Place.
	Purpose string `json:"incoming,omitempty"`
}

// WantedPlacement is where the spec puts a new control plane.
func (p *Plane) WantedPlacement(storageID string) Placement {
	generated := GeneratedPrefix + storageID
	wanted := Placement{Schema: cmp.Or(p.Spec.DataStoreSchema, generated), User: cmp.Or(p.Spec.DataStoreUsername, generated), Store: p.DataStore}
	for _, override := range p.Spec.DataStoreOverrides {
		if wanted.Overrides == nil {
			wanted.Overrides = map[string]string{}
		}
		wanted.Overrides[override.Resource] = override.DataStore
	}
	return wanted
}

// IsTransferring says whether a migration or a restore has begun, and not ended.
func (p Placement) IsTransferring() bool { return p.Transfer.ID != "" }

// IsWhole says whether a placement that was read can be used. Whoever may edit the keys may have edited its names.
func (p Placement) IsWhole() bool {
	return storageNamePattern.MatchString(p.Schema) && storageNamePattern.MatchString(p.User) && p.Store != ""
}

// StoresWith are all that hold something of the control plane, and those that are to.
func (p Placement) StoresWith(wanted []string) []string {
	stores := slices.Concat(wanted, slices.Collect(maps.Values(p.Overrides)), []string{p.Store, p.Transfer.To})
	for _, leftover := range p.Leftovers {
		stores = append(stores, leftover.Store)
	}
	return union(stores)
}

// StoresInUse are those that the pods connect to.
func (p Placement) StoresInUse() []string {
	return union(append(slices.Collect(maps.Values(p.Overrides)), p.Store))
}

// OverrideStores names the stores of the overrides, as one text.
func (p Placement) OverrideStores() string {
	return strings.Join(union(slices.Collect(maps.Values(p.Overrides))), ",")
}

// LastingOverrides leaves out the events, which a cluster can do without.
func (p Placement) LastingOverrides() map[string]string {
	lasting := maps.Clone(p.Overrides)
	maps.DeleteFunc(lasting, func(resource, _ string) bool { return IsEvents(resource) })
	return lasting
}

// IsEvents says whether an override's resource is the events.
func IsEvents(resource string) bool {
	return resource == "/events" || resource == "events.k8s.io/events"
}

// DataStores are those that a control plane wants, and those that its record says it may still have data in.
func (id Identity) DataStores(record Record) []string {
	return union(slices.Concat(id.WantedStores, record.Stores))
}

// DataStoresOf is DataStores for the object.
func DataStoresOf(kcp *v1alpha2.KamajiControlPlane) []string {
	record, _ := ReadRecord(kcp.Annotations) // without the record, the spec still names most
	return Identify(kcp, nil).DataStores(record)
}

// wantedStores leaves the default one out for a cluster that has served and names none, since that stays where it is.
func wantedStores(kcp *v1alpha2.KamajiControlPlane) []string {
	stores := []string{DataStoreName(kcp)}
	if kcp.Spec.DataStoreName == "" {
		record, _ := ReadRecord(kcp.Annotations) // a damaged one stops the pass
		if record.Served && len(record.Stores) > 0 {
			stores = nil
		}
	}
	for _, override := range kcp.Spec.DataStoreOverrides {
		stores = append(stores, override.DataStore)
	}
	return union(stores)
}

func union(names []string) []string {
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(names))), func(name string) bool { return name == "" })
}

// CheckStorage refuses names that could not stay text in a key, a flag or SQL.
func CheckStorage(p *Plane) (problems field.ErrorList) {
	path := field.NewPath("spec")
	for name, value := range map[string]string{"dataStoreSchema": p.Spec.DataStoreSchema, "dataStoreUsername": p.Spec.DataStoreUsername} {
		if value != "" && !storageNamePattern.MatchString(value) {
			problems = append(problems, field.Invalid(path.Child(name), value, "must be at most 63 letters, digits, dashes and underscores"))
		}
	}
	if strings.HasPrefix(p.Spec.DataStoreUsername, GeneratedPrefix) {
		problems = append(problems, field.Invalid(path.Child("dataStoreUsername"), p.Spec.DataStoreUsername, "must not start with "+GeneratedPrefix+", as generated names do"))
	}
	problems = append(problems, checkSelector(p.Spec, path.Child("dataStoreSelector"))...)
	seen := map[string]bool{}
	for i, override := range p.Spec.DataStoreOverrides {
		at := path.Child("dataStoreOverrides").Index(i)
		switch {
		case !resourcePattern.MatchString(override.Resource) || seen[override.Resource]:
			problems = append(problems, field.Invalid(at.Child("resource"), override.Resource, "must be a group and a resource, such as /events, and be listed once"))
		case override.DataStore == "":
			problems = append(problems, field.Required(at.Child("dataStore"), ""))
		case !IsEvents(override.Resource) && (p.Spec.Backup != nil || p.Restore != nil):
			problems = append(problems, field.Forbidden(at, "a backup is one revision of one store, so beside spec.backup or spec.restore only events may be kept elsewhere"))
		}
		seen[override.Resource] = true
	}
	return problems
}

func checkSelector(spec v1alpha2.Settings, path *field.Path) field.ErrorList {
	switch {
	case spec.DataStoreSelector == nil:
		return nil
	case spec.DataStoreName != "":
		return field.ErrorList{field.Forbidden(path, "cannot be set beside dataStoreName")}
	case len(spec.DataStoreOverrides) > 0:
		return field.ErrorList{field.Forbidden(path, "cannot be set beside dataStoreOverrides, whose stores must have the CA of the main one")}
	default:
		return metavalidation.ValidateLabelSelector(spec.DataStoreSelector, metavalidation.LabelSelectorValidationOptions{}, path)
	}
}
