package backup

import (
	"cmp"
	"context"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kamaji"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/task"
)

// writeFromKamaji backs up a cluster that Kamaji runs. The file is like any other, so the built-in engine restores it.
func (o Order) writeFromKamaji(ctx context.Context, progress *task.Progress) (Note, error) {
	keys, err := o.Keyring.ReadLive(ctx, o.ID)
	if err != nil {
		return Note{}, mendable(err)
	}
	tenant, err := o.kamajisTenant(ctx)
	if err != nil {
		return Note{}, err
	}
	data, err := tenant.OpenData(ctx, o.Keyring.Host)
	if err != nil {
		return Note{}, mendable(err)
	}
	defer data.Close()

	o.HasOwnEncryption = tenant.HasOwnEncryption()
	from := Origin{Data: data, Store: tenant.Storage().DataStore, Prefix: tenant.Prefix(), Keys: keys, At: o.Now()}
	return o.Write(ctx, o.ownFile(), from, progress, func() error {
		after, err := o.kamajisTenant(ctx)
		if err == nil && after.Storage() != tenant.Storage() {
			return plane.Retry(v1alpha2.ReasonBackingUp, "Kamaji has moved the cluster's data during the backup, which starts again.")
		}
		return err
	})
}

// kamajisTenant reads the TenantControlPlane, and fails unless its data can be backed up.
func (o Order) kamajisTenant(ctx context.Context) (*kamaji.Tenant, error) {
	tenant, err := kamaji.MustReadTenant(ctx, o.Keyring.Host.Live, o.ID.Key(cmp.Or(o.Record.Tenant, o.ID.Name)))
	if err != nil {
		return nil, mendable(err)
	}
	if why := tenant.WhyUnreadable(); why != "" {
		return nil, plane.Stall(v1alpha2.ReasonInvalidSpec, "The cluster cannot be backed up. Its TenantControlPlane %s.", why)
	}
	return tenant, nil
}
