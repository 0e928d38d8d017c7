package datastore

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"

	. "github.com/onsi/gomega"
)

func TestBatchesKeepTheirBoundsAndEndAsTheChangesDo(t *testing.T) {
	g := NewWithT(t)
	values := make([]byte, 2*mostBatchBytes)
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		wanted, sent := map[string]Change{}, map[string]Change{}
		batches := Batcher{Send: func(batch Batch) error {
			size := 0
			for key, change := range batch.changes {
				size += len(key) + len(change.Value)
			}
			g.Expect(len(batch.changes)).To(And(BeNumerically(">", 0), BeNumerically("<=", mostBatchKeys)), "seed %d", seed)
			g.Expect(size <= mostBatchBytes || len(batch.changes) == 1).To(BeTrue(), "seed %d", seed)
			maps.Copy(sent, batch.changes)
			return nil
		}}
		largest := 1 + len(values)>>random.IntN(16)
		for range random.IntN(500) {
			record := Record{Key: fmt.Sprint("key-", random.IntN(300)), Value: values[:random.IntN(largest)]}
			wanted[record.Key] = Change{Record: record, IsDeletion: random.IntN(4) == 0}
			g.Expect(batches.Add(wanted[record.Key])).To(Succeed())
		}
		g.Expect(batches.Flush()).To(Succeed())
		isSame := func(a, b Change) bool { return len(a.Value) == len(b.Value) && a.IsDeletion == b.IsDeletion }
		g.Expect(maps.EqualFunc(sent, wanted, isSame)).To(BeTrue(), "seed %d", seed)
	}
}
