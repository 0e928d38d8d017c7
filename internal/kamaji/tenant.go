package kamaji

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/args"
	"github.com/hangar-capi/hangar/internal/plane"
)

// DefaultIssuer is that of a tenant's tokens, whatever its domain, unless a flag names another.
const DefaultIssuer = plane.InternalIssuerPrefix + "cluster.local"

// A Tenant is a TenantControlPlane in this cluster, as a backup or a conversion needs to know it.
type Tenant struct {
	object *unstructured.Unstructured
	seen   *observed
}

// ReadTenant returns the one of that name. It is nil if there is none, or Kamaji's CRD is not installed.
func ReadTenant(ctx context.Context, reader client.Reader, key types.NamespacedName) (*Tenant, error) {
	object := home{key: key}.blank()
	err := reader.Get(ctx, key, object)
	if apierrors.IsNotFound(err) || meta.IsNoMatchError(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading TenantControlPlane %s: %w", key, err)
	}
	return tenantOf(object)
}

// MustReadTenant is ReadTenant, and stalls if there is none.
func MustReadTenant(ctx context.Context, reader client.Reader, key types.NamespacedName) (*Tenant, error) {
	tenant, err := ReadTenant(ctx, reader, key)
	if tenant == nil && err == nil {
		return nil, plane.Stall(v1alpha2.ReasonDataMissing, "TenantControlPlane %s is missing.", key)
	}
	return tenant, err
}

// CachedTenant is ReadTenant for a control plane, from the cache. A hosting cluster has no cache, and is asked only while the store's fields are held.
func (e *Engine) CachedTenant(ctx context.Context, id plane.Identity, record plane.Record) (*Tenant, error) {
	if record.Remote && !record.Conversion.HoldsStoreFields {
		return nil, nil
	}
	// A hosting cluster that is added to the spec is refused. The tenant stays here, where it may have to be resumed.
	if !record.Remote {
		id.Hosting = nil
	}
	h, err := e.home(ctx, id, record)
	if plane.VerdictOf(err).Reason == v1alpha2.ReasonKamajiMissing {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	object, err := h.read(ctx, id.Name, false)
	if object == nil {
		return nil, err
	}
	return tenantOf(object)
}

func tenantOf(object *unstructured.Unstructured) (*Tenant, error) {
	seen, err := observe(object)
	if err != nil {
		return nil, err
	}
	return &Tenant{object: object, seen: seen}, nil
}

func (t *Tenant) key(name string) types.NamespacedName {
	return types.NamespacedName{Namespace: t.object.GetNamespace(), Name: name}
}

// Name is the TenantControlPlane's.
func (t *Tenant) Name() string { return t.object.GetName() }

// Storage says where Kamaji keeps a tenant's data.
type Storage struct {
	DataStore    string
	Driver       hangarv1.Driver
	Schema, User string
}

// Storage is the one in use. It is empty until Kamaji has set one up.
func (t *Tenant) Storage() Storage {
	stored := t.seen.Status.Storage
	return Storage{DataStore: stored.DataStoreName, Driver: hangarv1.Driver(stored.Driver), Schema: stored.Setup.Schema, User: stored.Setup.User}
}

// Version is that of Kubernetes which every pod was last seen to run.
func (t *Tenant) Version() string { return t.seen.Status.KubernetesResources.Version.Version }

// APIServerArgs are the user's.
func (t *Tenant) APIServerArgs() []string {
	return t.seen.Spec.ControlPlane.Deployment.ExtraArgs.APIServer
}

// APIServerMounts are the user's.
func (t *Tenant) APIServerMounts() []corev1.VolumeMount {
	return t.seen.Spec.ControlPlane.Deployment.AdditionalVolumeMounts.APIServer
}

// Volumes are the user's.
func (t *Tenant) Volumes() []corev1.Volume {
	return t.seen.Spec.ControlPlane.Deployment.AdditionalVolumes
}

// Prefix is the one that its API servers write under. Kamaji sets one only on etcd.
func (t *Tenant) Prefix() string {
	if t.Storage().Driver == hangarv1.DriverEtcd {
		return "/" + t.Storage().Schema
	}
	return "/" + strings.Trim(cmp.Or(args.Value(t.APIServerArgs(), "etcd-prefix"), "registry"), "/")
}

// HasOwnEncryption says whether a configuration of the user's encrypts its data. Otherwise that is plain.
func (t *Tenant) HasOwnEncryption() bool {
	return args.Value(t.APIServerArgs(), "encryption-provider-config") != ""
}

// WhyUnreadable says why Hangar cannot read all of its data. It follows the object's name in a sentence, and is empty if it can.
func (t *Tenant) WhyUnreadable() string {
	drivers := []hangarv1.Driver{hangarv1.DriverEtcd, hangarv1.DriverPostgreSQL, hangarv1.DriverMySQL}
	if driver := t.Storage().Driver; driver != "" && !slices.Contains(drivers, driver) {
		return fmt.Sprintf("keeps its data in %s, which Hangar has no driver for", driver)
	}
	for _, override := range t.seen.Spec.DataStoreOverrides {
		if !plane.IsEvents(override.Resource) {
			return fmt.Sprintf("keeps %s in another DataStore, and only events can be left behind", override.Resource)
		}
	}
	return ""
}

// WhyBusy says what Kamaji is in the middle of. It follows the object's name in a sentence, and is empty if that is nothing.
func (t *Tenant) WhyBusy() string {
	phase := t.seen.Status.KubernetesResources.Version.Status
	switch {
	case t.object.GetDeletionTimestamp() != nil:
		return "is being deleted"
	case t.Storage().Schema == "":
		return "has no storage yet"
	case phase == "Migrating" || (t.seen.Spec.DataStore != "" && t.seen.Spec.DataStore != t.Storage().DataStore):
		return "is being migrated to another DataStore"
	case phase == "CertificateAuthorityRotating":
		return "is being given a new CA"
	case t.Version() != t.seen.Spec.Kubernetes.Version:
		return "does not run " + t.seen.Spec.Kubernetes.Version + " in every pod yet"
	default:
		return ""
	}
}

// OtherStoreFields names those of the spec's fields about stores that ask for something else than the TenantControlPlane has.
func (t *Tenant) OtherStoreFields(asked v1alpha2.Settings) (fields []string) {
	for _, one := range [][3]string{
		{"spec.dataStoreName", asked.DataStoreName, t.seen.Spec.DataStore},
		{"spec.dataStoreSchema", asked.DataStoreSchema, t.seen.Spec.DataStoreSchema},
		{"spec.dataStoreUsername", asked.DataStoreUsername, t.seen.Spec.DataStoreUsername},
	} {
		if name, wanted, running := one[0], one[1], one[2]; wanted != "" && wanted != running {
			fields = append(fields, fmt.Sprintf("%s (Kamaji has %q)", name, running))
		}
	}
	if !slices.Equal(asked.DataStoreOverrides, t.seen.Spec.DataStoreOverrides) {
		fields = append(fields, "spec.dataStoreOverrides")
	}
	return fields
}
