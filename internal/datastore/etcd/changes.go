package etcd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/hangar-capi/hangar/internal/datastore"
)

const (
	// progressEvery is how often a watch is asked how far it has come. etcd answers only for one that has caught up.
	progressEvery = 20 * time.Millisecond
	// longestSilence ends a watch that gives neither changes nor that answer.
	longestSilence = time.Minute
)

// ErrHistoryGone is the end of Changes if the store has been compacted past where they begin.
var ErrHistoryGone = errors.New("the store no longer has all the changes since the copy")

// Changes visits, in their order, those of the keys after one revision, up to and including another.
func Changes(ctx context.Context, keys *datastore.Keyspace, after, until int64, visit func(datastore.Change) error) error {
	if until <= after {
		return nil
	}
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	silence := time.AfterFunc(longestSilence, cancel)
	defer silence.Stop()
	stream, err := watchFrom(ctx, keys, after+1)
	if err != nil {
		return fmt.Errorf("watching the changes: %w", err)
	}
	for isCreated := false; ; {
		reply, err := stream.Recv()
		switch {
		case err != nil:
			return fmt.Errorf("watching the changes: %w", err)
		case reply.CompactRevision != 0:
			return ErrHistoryGone
		case reply.Canceled:
			return fmt.Errorf("the store has ended the watch of the changes: %s", reply.CancelReason)
		}
		// etcd holds events back until it has confirmed the watch, and lets a report of progress overtake those.
		isProgress := isCreated && len(reply.Events) == 0
		isCreated = isCreated || reply.Created
		if isProgress && reply.Header.Revision >= until {
			return nil
		}
		for _, event := range reply.Events {
			if event.Kv.ModRevision > until {
				return nil
			}
			record, err := keys.RecordOf(ctx, event.Kv)
			if err != nil {
				return err
			}
			if err := visit(datastore.Change{Record: record, IsDeletion: event.Type == mvccpb.DELETE}); err != nil {
				return err
			}
			silence.Reset(longestSilence)
		}
	}
}

// watchFrom begins a watch, and keeps asking for its progress until the context ends.
func watchFrom(ctx context.Context, keys *datastore.Keyspace, revision int64) (etcdserverpb.Watch_WatchClient, error) {
	stream, err := watch(ctx, keys.Client, &etcdserverpb.WatchCreateRequest{
		Key: []byte(keys.Prefix), RangeEnd: []byte(clientv3.GetPrefixRangeEnd(keys.Prefix)), StartRevision: revision, Fragment: true,
	})
	if err != nil {
		return nil, err
	}
	progress := &etcdserverpb.WatchRequest{RequestUnion: &etcdserverpb.WatchRequest_ProgressRequest{ProgressRequest: &etcdserverpb.WatchProgressRequest{}}}
	go wait.UntilWithContext(ctx, func(context.Context) {
		_ = stream.Send(progress) // the reader learns of a stream that has failed
	}, progressEvery)
	return stream, nil
}

// watch uses the plain gRPC call. etcd's client would keep in memory all that has yet to be read, and one reply can hold the whole store.
func watch(ctx context.Context, client *clientv3.Client, request *etcdserverpb.WatchCreateRequest) (etcdserverpb.Watch_WatchClient, error) {
	stream, err := etcdserverpb.NewWatchClient(client.ActiveConnection()).Watch(ctx, grpc.MaxCallRecvMsgSize(largestEvent))
	if err != nil {
		return nil, err
	}
	return stream, stream.Send(&etcdserverpb.WatchRequest{RequestUnion: &etcdserverpb.WatchRequest_CreateRequest{CreateRequest: request}})
}
