package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/plane"
)

// A Member is one of an etcd's servers. Its ClientURL is empty until it has started.
type Member struct {
	ID                 uint64
	PeerURL, ClientURL string
	IsLearner          bool
}

// Members lists the members.
func (s *Store) Members(ctx context.Context) ([]Member, error) {
	var members []Member
	err := s.attempt(ctx, func(ctx context.Context) error {
		reply, err := s.client.MemberList(ctx)
		if err != nil {
			return fmt.Errorf("listing members: %w", err)
		}
		for _, member := range reply.Members {
			members = append(members, Member{member.ID, append(member.PeerURLs, "")[0], append(member.ClientURLs, "")[0], member.IsLearner})
		}
		return nil
	})
	return members, err
}

// Remove takes a member out. etcd refuses if that would cost the quorum.
func (s *Store) Remove(ctx context.Context, id uint64) error {
	return s.attempt(ctx, func(ctx context.Context) error {
		_, err := s.client.MemberRemove(ctx, id)
		return ignoring(err, rpctypes.ErrMemberNotFound)
	})
}

// AddLearner announces a member that has no vote until it has caught up.
func (s *Store) AddLearner(ctx context.Context, peerURL string) error {
	return s.attempt(ctx, func(ctx context.Context) error {
		_, err := s.client.MemberAddAsLearner(ctx, []string{peerURL})
		return ignoring(err, rpctypes.ErrPeerURLExist)
	})
}

// Promote gives a learner its vote, if it has caught up. It asks the leader:
// another member would pass the request on without the certificate's user, and it would be refused.
func (s *Store) Promote(ctx context.Context, members []Member, id uint64) error {
	return s.attempt(ctx, func(ctx context.Context) error {
		status, err := s.status(ctx, s.endpoints[0])
		if err != nil {
			return fmt.Errorf("asking for the leader: %w", err)
		}
		i := slices.IndexFunc(members, func(m Member) bool { return m.ID == status.Leader })
		if i < 0 {
			return errors.New("it has no leader")
		}
		leader, err := Dial(s.network, []string{members[i].ClientURL}, s.access.Credential)
		if err != nil {
			return err
		}
		defer func() { _ = leader.Close() }() // the call has returned
		_, err = leader.MemberPromote(ctx, id)
		return ignoring(err, rpctypes.ErrMemberLearnerNotReady, rpctypes.ErrMemberNotLearner)
	})
}

// Agree says whether those members hold the same data. Each reads its whole database for that.
func (s *Store) Agree(ctx context.Context, members []Member) (bool, error) {
	const hashTimeout = time.Minute
	revision, err := s.Revision(ctx, datastore.Tenant{})
	if err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, hashTimeout)
	defer cancel()
	var first *clientv3.HashKVResponse
	for _, member := range members {
		reply, err := s.client.HashKV(ctx, member.ClientURL, revision)
		if err != nil {
			return false, fmt.Errorf("asking %s for its hash: %w", member.ClientURL, err)
		}
		first = cmp.Or(first, reply)
		if reply.CompactRevision != first.CompactRevision {
			return false, plane.Retry(v1alpha2.ReasonReplacingMember, "The members' data is being compared.")
		}
		if reply.Hash != first.Hash {
			return false, nil
		}
	}
	return true, nil
}
