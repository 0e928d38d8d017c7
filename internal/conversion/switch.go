package conversion

import (
	"context"
	"slices"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/args"
	"github.com/hangar-capi/hangar/internal/kamaji"
	"github.com/hangar-capi/hangar/internal/lifecycle"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/status"
	"github.com/hangar-capi/hangar/internal/storage"
	"github.com/hangar-capi/hangar/internal/workload"
)

// This file has the last look before the switch, and the work after it.

var switching = underWay("The API is down. The built-in engine is taking over.")

// inherit gathers what the built-in engine goes on with. It stalls if Kamaji's pods may have run since they were stopped for the copy.
func (s step) inherit(ctx context.Context, tenant *kamaji.Tenant, halt kamaji.Halt) (*Inheritance, error) {
	hosts, err := s.Kamaji.ServingHosts(ctx, tenant)
	if plane.VerdictOf(err).Reason == v1alpha2.ReasonSecretMissing {
		return nil, plane.Stall(v1alpha2.ReasonSecretMissing, "%v", err) // Kamaji makes it again only once it is resumed
	}
	if err != nil {
		return nil, err
	}
	// What would hold up the handover must show while Kamaji can still serve again.
	if err := s.Kamaji.TryHandOver(ctx, s.ID, tenant); err != nil {
		return nil, err
	}
	hasStayedDown, err := s.Kamaji.HasStayedDown(ctx, tenant, halt)
	if err != nil {
		return nil, err
	}
	if !hasStayedDown {
		return nil, plane.Stall(v1alpha2.ReasonConversionFailed, "Kamaji was resumed, or its Deployment changed, during the copy.")
	}
	inheritance := s.inheritanceOf(tenant.Version(), tenant.APIServerArgs())
	fromSpec := workload.ServingHosts(s.Spec, plane.Exposure{})
	inheritance.Hosts = slices.DeleteFunc(hosts, func(host string) bool { return host == "" || slices.Contains(fromSpec, host) })
	return inheritance, nil
}

// inheritanceOf is that of a tenant whose API servers had that version, and those arguments of the user's.
func (s step) inheritanceOf(version string, apiServerArgs []string) *Inheritance {
	inheritance := &Inheritance{At: s.Now(), Version: version, Network: lifecycle.NetworkOf(s.Spec), Issuers: args.Values(apiServerArgs, "service-account-issuer")}
	inheritance.Encryption, _ = workload.WantedEncryption(s.Spec)
	if len(inheritance.Issuers) == 0 && s.Spec.DefaultIssuer() != kamaji.DefaultIssuer {
		inheritance.Issuer = kamaji.DefaultIssuer
		inheritance.Issuers = []string{kamaji.DefaultIssuer}
	}
	return inheritance
}

// switchToRestore hands a cluster whose TenantControlPlane is lost to the built-in engine, which then restores the backup in its spec.
func (s step) switchToRestore(ctx context.Context) Facts {
	if _, err := (storage.Import{Reconciler: s.Storage, Spec: s.Spec}).Target(ctx); err != nil {
		return Facts{Verdict: polled(err, plane.Verdict{})}
	}
	// Keys that are lost too come from the backup, with the spec's place in them.
	if _, err := s.place(ctx); err != nil && plane.VerdictOf(err).Reason != v1alpha2.ReasonKeysMissing {
		return Facts{Verdict: plane.VerdictOf(err)}
	}
	return Facts{Inheritance: s.inheritanceOf(s.Record.Ran, s.Spec.Spec.APIServer.ExtraArgs), Verdict: switching}
}

// Finish is the work of Switching. It returns the record to save, and what to report. Until IsDown is false, the built-in engine must do nothing.
func (r *Reconciler) Finish(ctx context.Context, id plane.Identity, record plane.Record) (plane.Record, status.Conversion) {
	r.Tasks.Stop(id.Self())
	result := status.Conversion{Transfer: &v1alpha2.TransferStatus{Kind: v1alpha2.TransferConversion, Phase: v1alpha2.TransferSwitching}}
	tenant, err := kamaji.ReadTenant(ctx, r.Host.Live, id.Self())
	if tenant != nil {
		err = r.Kamaji.HandOver(ctx, id, tenant)
	}
	result.IsDown = err != nil
	if tenant != nil && err == nil {
		err = r.Kamaji.Remove(ctx, tenant)
	}
	if err != nil {
		result.Verdict = plane.VerdictOf(err)
		return record, result
	}
	record.Conversion.Stage = ""
	return record, status.Conversion{}
}

// Abandon undoes an attempt whose control plane is being deleted. A paused TenantControlPlane could neither serve on, nor be deleted.
func (r *Reconciler) Abandon(ctx context.Context, id plane.Identity, record plane.Record) error {
	r.Tasks.Stop(id.Self())
	tenant, err := kamaji.ReadTenant(ctx, r.Host.Live, id.Self())
	if tenant != nil {
		err = r.Kamaji.Resume(ctx, tenant)
	}
	if err != nil {
		return err
	}
	return r.Storage.DropImports(ctx, id, record.Stores)
}
