package quota_test

import (
	"math/rand/v2"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/hangar-capi/hangar/internal/quota"
)

const mebibyte = 1 << 20

var (
	start = time.Unix(1_800_000_000, 0)
	fixed = quota.Quota{Bytes: 96 * mebibyte, IsFixed: true}
)

func TestQuotaFor(t *testing.T) {
	for name, tt := range map[string]struct {
		store quota.Store
		own   int64
		want  quota.Quota
	}{
		"alone":                        {quota.Store{Capacity: 1000, InUse: 100, Tenants: 1}, 100, quota.Quota{Bytes: 375}},
		"beside others":                {quota.Store{Capacity: 1000, InUse: 450, Tenants: 5}, 100, quota.Quota{Bytes: 200}},
		"in a full store":              {quota.Store{Capacity: 1000, InUse: 900, Tenants: 5}, 1, quota.Quota{Bytes: 20, IsScarce: true}},
		"a tenantQuota":                {quota.Store{Capacity: 1000, Tenants: 1, TenantQuota: 50}, 0, quota.Quota{Bytes: 50, IsFixed: true}},
		"a tenantQuota that is unsafe": {quota.Store{Capacity: 1000, Tenants: 1, TenantQuota: 5000}, 0, quota.Quota{Bytes: 375}},
		"no capacity and no setting":   {quota.Store{}, 100, quota.Quota{IsFixed: true}},
	} {
		NewWithT(t).Expect(tt.store.QuotaFor(tt.own)).To(Equal(tt.want), name)
	}
}

func TestTheLimitsComeInOrderAndEndByThemselves(t *testing.T) {
	var standing quota.Standing
	for _, step := range []struct {
		what                 string
		seconds              int
		live, history, vital int64
		want                 quota.Limit
	}{
		{"at its quota", 0, 96, 0, 0, quota.None},
		{"above it", 1, 97, 0, 0, quota.NoNewObjects},
		{"just below it again", 2, 90, 0, 0, quota.NoNewObjects},
		{"rewriting, up to the ceiling", 3, 97, 31, 0, quota.NoNewObjects},
		{"past the ceiling", 4, 97, 32, 0, quota.ReadOnly},
		{"renewing its leases", 5, 97, 32, 1, quota.ReadOnly},
		{"abusing its leases", 6, 97, 32, 13, quota.Closed},
		{"not yet compacted", 100, 97, 32, 13, quota.Closed},
		{"compacted", 101, 97, 0, 0, quota.NoNewObjects},
		{"deleting", 102, 1, 97, 0, quota.NoNewObjects},
		{"compacted again", 200, 1, 0, 0, quota.None},
	} {
		use := quota.Usage{Ordinary: quota.Bytes{Live: step.live * mebibyte, History: step.history * mebibyte}, Vital: quota.Bytes{History: step.vital * mebibyte}}
		standing = standing.Next(use, fixed, start.Add(time.Duration(step.seconds)*time.Second))
		NewWithT(t).Expect(standing.Limit).To(Equal(step.want), step.what)
	}
}

// A greedy tenant ignores NoNewObjects, and writes whatever the store takes.
type greedy struct {
	use      quota.Usage
	standing quota.Standing
}

func (g *greedy) write(random *rand.Rand, bytes int64) {
	isVital := random.IntN(4) == 0 || g.standing.Limit == quota.ReadOnly
	switch part := g.use.Of(isVital); {
	case g.standing.Limit == quota.Closed:
	case random.IntN(2) == 0:
		part.Live += bytes
	default:
		part.History += bytes
	}
}

func TestNoTenantsTogetherFillAStoreInADay(t *testing.T) {
	const capacity, round = 2 << 30, 10 * time.Second
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		tenants := make([]greedy, 1+random.IntN(12))
		inUse := func() (sum int64) {
			for _, one := range tenants {
				sum += one.use.Total()
			}
			return sum
		}
		for passed := time.Duration(0); passed < 24*time.Hour; passed += round {
			for i := range tenants {
				one := &tenants[i]
				if hasStarted := passed > time.Duration(i)*time.Duration(seed)*time.Minute; hasStarted {
					one.write(random, random.Int64N(2*mebibyte))
				}
				if passed%time.Minute == 0 {
					one.use.Ordinary.History, one.use.Vital.History = 0, 0
				}
				allowed := quota.Store{Capacity: capacity, InUse: inUse(), Tenants: len(tenants)}.QuotaFor(one.use.Total())
				one.standing = one.standing.Next(one.use, allowed, start.Add(passed))
			}
			if inUse() > capacity {
				t.Fatalf("seed %d: %d tenants have filled the store after %v", seed, len(tenants), passed)
			}
		}
	}
}

func TestASettledTenantsFiguresHoldStill(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		size, others := random.Int64N(200*mebibyte), random.Int64N(200*mebibyte)
		next := func(from quota.Standing, minute int) quota.Standing {
			use := quota.Usage{Ordinary: quota.Bytes{Live: size}, Vital: quota.Bytes{History: random.Int64N(mebibyte)}}
			store := quota.Store{Capacity: 2 << 30, InUse: use.Total() + others + random.Int64N(20*mebibyte), Tenants: 20}
			return from.Next(use, store.QuotaFor(use.Total()), start.Add(time.Duration(minute)*time.Minute))
		}
		first := next(quota.Standing{}, 0)
		for minute := range 100 {
			if later := next(first, minute); later != first {
				t.Fatalf("seed %d: %+v has become %+v", seed, first, later)
			}
		}
	}
}

func TestAFillerLeavesAQuietNeighbourUnlimitedForAWeek(t *testing.T) {
	const capacity, round = 2 << 30, 10 * time.Second
	quiet := quota.Usage{Ordinary: quota.Bytes{Live: capacity / 20}}
	for seed := range uint64(10) {
		random := rand.New(rand.NewPCG(seed, 0))
		var filler greedy
		for passed := time.Duration(0); passed < 7*24*time.Hour; passed += round {
			filler.write(random, random.Int64N(2*mebibyte))
			if passed%time.Minute == 0 {
				filler.use.Ordinary.History, filler.use.Vital.History = 0, 0
			}
			store := quota.Store{Capacity: capacity, InUse: filler.use.Total() + quiet.Total(), Tenants: 100}
			filler.standing = filler.standing.Next(filler.use, store.QuotaFor(filler.use.Total()), start.Add(passed))
			if quiet.Total() > store.QuotaFor(quiet.Total()).Bytes {
				t.Fatalf("seed %d: the neighbour is over its quota after %v, beside %+v", seed, passed, filler)
			}
		}
	}
}
