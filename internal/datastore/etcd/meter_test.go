package etcd

import (
	"fmt"
	"math/rand/v2"
	"testing"

	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/quota"
)

// Whatever is written, and however periods are joined, a meter that has dropped them all is left with the present values.
func TestAMeterAddsUp(t *testing.T) {
	g := NewWithT(t)
	for seed := range uint64(50) {
		random, counted := rand.New(rand.NewPCG(seed, 0)), newMeter(1)
		owner := counted.open("a", datastore.Summary{Name: "team/a"})
		present, written := map[string]*mvccpb.KeyValue{}, int64(0)
		for revision := range int64(500) {
			key := fmt.Sprint([]string{"pods/", "leases/"}[random.IntN(2)], random.IntN(5))
			event := &mvccpb.Event{Kv: &mvccpb.KeyValue{Key: []byte("/a/" + key), ModRevision: revision + 2}, PrevKv: present[key]}
			if present[key] != nil && random.IntN(4) == 0 {
				event.Type = mvccpb.DELETE
				delete(present, key)
			} else {
				event.Kv.Value = make([]byte, random.IntN(1000))
				present[key] = event.Kv
			}
			written += datastore.SizeOf(key, event.Kv.Value)
			counted.count(event)
			counted.count(&mvccpb.Event{Kv: &mvccpb.KeyValue{Key: []byte("/ab/" + key), ModRevision: revision + 2}})
			if random.IntN(3) == 0 {
				counted.closePeriod()
			}
		}
		g.Expect(owner.usage.Total()).To(Equal(written), "seed %d", seed)
		g.Expect(len(counted.periods)).To(BeNumerically("<=", mostPeriods))

		counted.closePeriod()
		for counted.oldestPeriod() > 0 {
			counted.dropOldestPeriod()
		}
		var want quota.Usage
		for key, entry := range present {
			want.Of(quota.IsVital(key)).Live += datastore.SizeOf(key, entry.Value)
		}
		g.Expect(owner.usage).To(Equal(want), "seed %d", seed)
	}
}
