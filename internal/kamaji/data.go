package kamaji

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/datastore/sql"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// Hangar reads a tenant's data with the tenant's own login, and never with the administrator's. The address comes from the DataStore,
// which no namespace's user can edit. So no edit of a TenantControlPlane or of a Secret reaches more than the tenant's pods do.

// Data is a tenant's keys in Kamaji's store.
type Data struct {
	datastore.Reader
	Close func()
}

// Endpoints are the addresses of the tenant's DataStore.
func (t *Tenant) Endpoints(ctx context.Context, reader client.Reader) (endpoints []plane.Endpoint, err error) {
	name := t.Storage().DataStore
	if name == "" {
		return nil, plane.Retry(v1alpha2.ReasonWaitingForKamaji, "Kamaji has not given TenantControlPlane %s its storage yet.", t.Name())
	}
	store := &unstructured.Unstructured{}
	store.SetGroupVersionKind(Kind.GroupVersion().WithKind("DataStore"))
	if err := reader.Get(ctx, types.NamespacedName{Name: name}, store); err != nil {
		return nil, fmt.Errorf("reading Kamaji's DataStore %s: %w", name, err)
	}
	addresses, _, _ := unstructured.NestedStringSlice(store.Object, "spec", "endpoints") // Kamaji's schema demands one
	for _, address := range addresses {
		endpoint, err := plane.ParseEndpoint(address)
		if err != nil {
			return nil, plane.Stall(v1alpha2.ReasonInvalidSpec, "An endpoint of Kamaji's DataStore %s %v.", name, err)
		}
		endpoints = append(endpoints, endpoint)
	}
	if len(endpoints) == 0 {
		return nil, plane.Stall(v1alpha2.ReasonInvalidSpec, "Kamaji's DataStore %s has no endpoint.", name)
	}
	return endpoints, nil
}

// OpenData connects to the tenant's store. Nothing is ever written there.
func (t *Tenant) OpenData(ctx context.Context, h kube.Host) (Data, error) {
	access, err := t.access(ctx, h)
	if err != nil {
		return Data{}, err
	}
	stored, prefix := t.Storage(), t.Prefix()+"/"
	if stored.Driver == hangarv1.DriverEtcd {
		keys, err := etcd.OpenPrefix(ctx, h.Network, access, prefix)
		if err != nil {
			return Data{}, err
		}
		return Data{Reader: keys, Close: keys.Close}, nil
	}
	table, err := sql.OpenTable(ctx, h.Network, stored.Driver, access, stored.Schema, prefix)
	if err != nil {
		return Data{}, err
	}
	return Data{Reader: table, Close: table.Close}, nil
}

// access is the login that the tenant's pods have.
func (t *Tenant) access(ctx context.Context, h kube.Host) (access datastore.Access, err error) {
	access.Endpoints, err = t.Endpoints(ctx, h.Live)
	if err != nil {
		return access, err
	}
	stored := t.seen.Status.Storage
	login, loginErr := t.readSecret(ctx, h, stored.Config.SecretName)
	certificates, certificatesErr := t.readSecret(ctx, h, stored.Certificate.SecretName)
	access.User = string(login["DB_USER"])
	access.Password = string(login["DB_PASSWORD"])
	access.Credential = pki.Credential{CA: certificates["ca.crt"], Client: certificates.Pair("server")} // a client's pair, despite its name
	access.IsTLSOptional = len(access.Credential.CA) == 0
	return access, errors.Join(loginErr, certificatesErr)
}

// readSecret gives the entries of one that the status names. There are none if it names none.
func (t *Tenant) readSecret(ctx context.Context, h kube.Host, name string) (pki.Files, error) {
	if name == "" {
		return nil, nil
	}
	secret, err := kube.GetLive[corev1.Secret](ctx, h, t.key(name))
	if secret == nil {
		return nil, plane.VerdictOr(err, plane.Retry(v1alpha2.ReasonSecretMissing, "Kamaji's Secret %s is missing.", name))
	}
	return secret.Data, nil
}
