package backup

import (
	"context"

	"k8s.io/apimachinery/pkg/types"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/backup"
	"github.com/hangar-capi/hangar/internal/kamaji"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// kamajisTenant is the backup.Engine of a cluster that Kamaji runs.
type kamajisTenant struct {
	host kube.Host
	// key is the TenantControlPlane's.
	key types.NamespacedName
}

// Open connects to the tenant's store.
func (k kamajisTenant) Open(ctx context.Context) (backup.ForeignData, error) {
	tenant, err := k.read(ctx)
	if err != nil {
		return backup.ForeignData{}, err
	}
	data, err := tenant.OpenData(ctx, k.host)
	if err != nil {
		return backup.ForeignData{}, plane.AsRetry(err)
	}
	return backup.ForeignData{
		Origin:           backup.Origin{Data: data, Close: data.Close, Store: tenant.Storage().DataStore, Prefix: tenant.Prefix()},
		HasOwnEncryption: tenant.HasOwnEncryption(),
		CheckUnmoved:     func() error { return k.checkUnmoved(ctx, tenant.Storage()) },
	}, nil
}

func (k kamajisTenant) checkUnmoved(ctx context.Context, before kamaji.Storage) error {
	tenant, err := k.read(ctx)
	if err == nil && tenant.Storage() != before {
		return plane.Retry(v1alpha2.ReasonBackingUp, "Kamaji has moved the cluster's data during the backup, which starts again.")
	}
	return err
}

// read reads the TenantControlPlane, and fails unless its data can be backed up.
func (k kamajisTenant) read(ctx context.Context) (*kamaji.Tenant, error) {
	tenant, err := kamaji.MustReadTenant(ctx, k.host.Live, k.key)
	if err != nil {
		return nil, plane.AsRetry(err)
	}
	if why := tenant.WhyUnreadable(); why != "" {
		return nil, plane.Stall(v1alpha2.ReasonInvalidSpec, "The cluster cannot be backed up. Its TenantControlPlane %s.", why)
	}
	return tenant, nil
}
