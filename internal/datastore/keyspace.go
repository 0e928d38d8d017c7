package datastore

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// LargestReply is what a client of a Keyspace must limit replies to. It bounds the memory that a scan takes.
	LargestReply = 12 << 20
	// usualReply is what a scan aims at.
	usualReply = 2 << 20
	// namesPerPage is large because kine counts the whole range for each page.
	namesPerPage = 10_000
	callTimeout  = time.Minute
	callAttempts = 4
)

// A Record is one key of a tenant, without the tenant's prefix.
type Record struct {
	Key   string
	Value []byte
	// TTL is the seconds that its lease has left, or zero if it has none.
	TTL int64
}

// A Reader gives one tenant's keys as they were at one moment.
type Reader interface {
	// Snapshot gives the present revision, and the number of keys at it.
	Snapshot(ctx context.Context) (revision, keys int64, err error)
	// Scan visits every key as it was at the revision that Snapshot has given.
	Scan(ctx context.Context, revision int64, visit func(Record) error) error
	// IsWrittenAfter says whether a key has been written since that revision.
	IsWrittenAfter(ctx context.Context, revision int64) (bool, error)
}

// A Keyspace is one tenant's keys. This file asks only what both etcd and kine serve: plain ranges, and writes of one key.
type Keyspace struct {
	Client *clientv3.Client
	// Prefix ends in a slash.
	Prefix string
	// IsKine is true if kine serves it, which has no leases to look up: the id of one is its TTL.
	IsKine bool
	// Close gives back what was opened for it.
	Close func()
	// IsUnhurried keeps its revision from being compacted, however slowly it is read.
	IsUnhurried atomic.Bool

	// moved counts the bytes that have been read or written.
	moved  atomic.Int64
	mutex  sync.Mutex
	leases map[int64]clientv3.LeaseID
	// ttls are those of the leases that have been read, by their ids.
	ttls map[int64]int64
}

// Moved counts the bytes of the keys that have been read or written so far.
func (k *Keyspace) Moved() int64 { return k.moved.Load() }

// Snapshot gives the present revision, and the number of keys at it.
func (k *Keyspace) Snapshot(ctx context.Context) (revision, keys int64, err error) {
	reply, err := k.get(ctx, k.Prefix, clientv3.WithPrefix(), clientv3.WithCountOnly())
	if err != nil {
		return 0, 0, fmt.Errorf("counting the keys: %w", err)
	}
	return reply.Header.Revision, reply.Count, nil
}

// IsWrittenAfter implements Reader, for an etcd.
func (k *Keyspace) IsWrittenAfter(ctx context.Context, revision int64) (bool, error) {
	reply, err := k.get(ctx, k.Prefix, clientv3.WithPrefix(), clientv3.WithKeysOnly(), clientv3.WithMinModRev(revision+1), clientv3.WithLimit(1))
	if err != nil {
		return false, fmt.Errorf("looking for later writes: %w", err)
	}
	return len(reply.Kvs) > 0, nil
}

// Scan visits every key as it was at the revision. It lists the names first, and then reads the values between two of them:
// kine on MySQL would read every later value for each page of a plain listing.
func (k *Keyspace) Scan(ctx context.Context, revision int64, visit func(Record) error) error {
	from, end := k.Prefix, clientv3.GetPrefixRangeEnd(k.Prefix)
	scan := scan{Keyspace: k, revision: revision, visit: visit, batch: 16}
	for {
		page, err := k.get(ctx, from, clientv3.WithRange(end), clientv3.WithRev(revision), clientv3.WithKeysOnly(), clientv3.WithLimit(namesPerPage))
		if err != nil {
			return fmt.Errorf("listing keys at revision %d: %w", revision, err)
		}
		// Each bound is a key that exists, so the database's own order holds, whatever that is.
		names, bound := page.Kvs, end
		if page.More && len(names) > 1 {
			names, bound = names[:len(names)-1], string(names[len(names)-1].Key)
		}
		err = scan.values(ctx, names, bound)
		if err != nil || bound == end {
			return err
		}
		from = bound
	}
}

// ScanAll visits every key that a login reaches, as it is now.
func ScanAll(ctx context.Context, store Bulk, login Login, visit func(Record) error) error {
	keys, err := store.Open(ctx, login)
	if err != nil {
		return err
	}
	defer keys.Close()
	revision, _, err := keys.Snapshot(ctx)
	if err != nil {
		return err
	}
	return keys.Scan(ctx, revision, visit)
}

type scan struct {
	*Keyspace
	revision int64
	visit    func(Record) error
	// batch is how many values the next request asks for.
	batch int
}

func (s *scan) values(ctx context.Context, names []*mvccpb.KeyValue, end string) error {
	for len(names) > 0 {
		count, bound := len(names), end
		if s.batch < count {
			count, bound = s.batch, string(names[s.batch].Key)
		}
		reply, err := s.get(ctx, string(names[0].Key), clientv3.WithRange(bound), clientv3.WithRev(s.revision))
		if status.Code(err) == codes.ResourceExhausted && count > 1 {
			s.batch = max(1, count/8)
			continue
		}
		if err != nil {
			return fmt.Errorf("reading keys at revision %d: %w", s.revision, err)
		}
		if len(reply.Kvs) != count {
			return fmt.Errorf("the store listed %d keys at revision %d, and then gave %d", count, s.revision, len(reply.Kvs))
		}
		size := 1
		for _, entry := range reply.Kvs {
			record, err := s.RecordOf(ctx, entry)
			if err != nil {
				return err
			}
			if err := s.visit(record); err != nil {
				return err
			}
			size += len(entry.Value)
		}
		names, s.batch = names[count:], max(1, min(2*s.batch, count*usualReply/size, namesPerPage))
	}
	return nil
}

// RecordOf turns an entry that was read under the prefix into a Record. Only one goroutine may read at a time.
func (k *Keyspace) RecordOf(ctx context.Context, entry *mvccpb.KeyValue) (Record, error) {
	k.moved.Add(int64(entry.Size()))
	ttl, err := k.ttl(ctx, entry.Lease)
	return Record{Key: string(entry.Key[len(k.Prefix):]), Value: entry.Value, TTL: ttl}, err
}

func (k *Keyspace) ttl(ctx context.Context, lease int64) (int64, error) {
	if lease == 0 || k.IsKine {
		return lease, nil
	}
	if ttl, isKnown := k.ttls[lease]; isKnown {
		return ttl, nil
	}
	reply, err := call(ctx, func(ctx context.Context) (*clientv3.LeaseTimeToLiveResponse, error) {
		return k.Client.TimeToLive(ctx, clientv3.LeaseID(lease))
	})
	if err != nil {
		return 0, fmt.Errorf("looking up a lease: %w", err)
	}
	if k.ttls == nil {
		k.ttls = map[int64]int64{}
	}
	k.ttls[lease] = max(reply.TTL, 1) // it may have run out since the revision
	return k.ttls[lease], nil
}

// Put writes one key. It is safe for concurrent use.
func (k *Keyspace) Put(ctx context.Context, record Record) error {
	k.moved.Add(SizeOf(record.Key, record.Value))
	lease, err := k.lease(ctx, record.TTL)
	if err == nil {
		_, err = call(ctx, func(ctx context.Context) (*clientv3.PutResponse, error) {
			return k.Client.Put(ctx, k.Prefix+record.Key, string(record.Value), clientv3.WithLease(lease))
		})
	}
	if err != nil {
		return fmt.Errorf("writing key %q: %w", record.Key, err)
	}
	return nil
}

// lease rounds up to ten seconds, so that keys share leases.
func (k *Keyspace) lease(ctx context.Context, ttl int64) (clientv3.LeaseID, error) {
	ttl = (ttl + 9) / 10 * 10
	if ttl == 0 {
		return clientv3.NoLease, nil
	}
	k.mutex.Lock()
	defer k.mutex.Unlock()
	// A lease is handed out for five seconds at most, so that none runs out before its key is written.
	slot := ttl<<32 | time.Now().Unix()/5
	if lease, ok := k.leases[slot]; ok {
		return lease, nil
	}
	reply, err := call(ctx, func(ctx context.Context) (*clientv3.LeaseGrantResponse, error) { return k.Client.Grant(ctx, ttl) })
	if err != nil {
		return 0, err
	}
	if k.leases == nil {
		k.leases = map[int64]clientv3.LeaseID{}
	}
	k.leases[slot] = reply.ID
	return reply.ID, nil
}

func (k *Keyspace) get(ctx context.Context, key string, options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	return call(ctx, func(ctx context.Context) (*clientv3.GetResponse, error) { return k.Client.Get(ctx, key, options...) })
}

// call repeats a request a few times. That rides out an election, a change to another tenant's login, or two writes that meet in SQL.
func call[T any](ctx context.Context, request func(context.Context) (T, error)) (reply T, err error) {
	backoff := wait.Backoff{Steps: callAttempts, Duration: 50 * time.Millisecond, Factor: 4}
	stopped := wait.ExponentialBackoffWithContext(ctx, backoff, func(ctx context.Context) (isFinal bool, _ error) {
		limited, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		reply, err = request(limited)
		return err == nil || limited.Err() != nil || status.Code(err) == codes.ResourceExhausted, nil
	})
	if err != nil {
		return reply, err
	}
	return reply, stopped
}
