package etcd_test

import (
	"errors"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
)

func TestAPlaceThatWasNotFilledToItsEndIsNotServed(t *testing.T) {
	r, ctx := start(t), t.Context()
	place := tenant("a").Place(datastore.ForData)
	login := must(r.store.FenceToErase(ctx, place))
	for name, work := range map[string]func() error{
		"the copy is cut short":         func() error { return errors.New("cut short") },
		"the store is raised meanwhile": func() error { return r.store.SetBehind(ctx, 1) },
	} {
		r.Expect(r.store.Refill(ctx, login, "", work)).NotTo(Succeed(), name)
		r.Expect(r.store.Reclaim(ctx, place)).To(HaveField("Reason", v1alpha2.ReasonDataMissing), name)
		r.Expect(r.store.Holds(ctx, place.Tenant)).To(BeFalse(), name)
	}

	r.Expect(r.store.Refill(ctx, login, "backup", func() error { return nil })).To(Succeed())
	r.Expect(r.store.CatchUp(ctx, place)).To(Succeed())
	r.Expect(r.store.Reclaim(ctx, place)).To(Succeed())
	r.Expect(r.store.Restores(ctx, place.Tenant)).To(HaveExactElements("backup"))
}

func TestOnlyItsHolderNotesARestoreOnAClaim(t *testing.T) {
	r, ctx := start(t), t.Context()
	place := tenant("a").Place(datastore.ForData)
	r.Expect(r.store.NoteRestored(ctx, place.Tenant, "early")).To(HaveField("Reason", v1alpha2.ReasonDataMissing))
	r.Expect(r.store.Claim(ctx, place)).To(Succeed())
	stranger := place.Tenant
	stranger.Key = []byte("another key")
	r.Expect(r.store.NoteRestored(ctx, stranger, "theirs")).NotTo(Succeed())
	r.Expect(r.store.NoteRestored(ctx, place.Tenant, "own")).To(Succeed())

	r.Expect(r.store.Reclaim(ctx, place)).To(Succeed())
	r.Expect(r.store.Restores(ctx, place.Tenant)).To(HaveExactElements("own"))
}
