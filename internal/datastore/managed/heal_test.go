package managed

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/plane"
)

func TestNextRepair(t *testing.T) {
	const (
		ready    = `conditions: [{type: Ready, status: "True"}]`
		starting = `{}`
		crashed  = `containerStatuses: [{name: etcd, restartCount: 1, lastState: {terminated: {reason: Error, exitCode: 1}}}]`
		damaged  = `containerStatuses: [{name: etcd, restartCount: 1, lastState: {terminated: {reason: Error, exitCode: 1, message: "walpb: crc mismatch"}}}]`
		starved  = `containerStatuses: [{name: etcd, restartCount: 1, lastState: {terminated: {reason: OOMKilled, exitCode: 137}}}]`
	)
	store := Etcd{Store: "default"}
	name := func(i int) string { return fmt.Sprint(store.Name(), "-", i) }
	voter := &etcd.Member{ID: 3, ClientURL: "url"}
	announced, learning := &etcd.Member{ID: 3, IsLearner: true}, &etcd.Member{ID: 3, IsLearner: true, ClientURL: "url"}
	for about, tt := range map[string]struct {
		statuses []string
		// last is how etcd lists the last pod's member, if it does.
		last *etcd.Member
		// isRolling gives the last pod another template.
		isRolling bool
		want      repairStep
	}{
		"all is well":                      {statuses: []string{ready, ready, ready}, last: voter},
		"a member is starting":             {statuses: []string{ready, ready, starting}, last: voter},
		"it is short of memory":            {statuses: []string{ready, ready, starved}, last: voter},
		"it crashes on a new template":     {statuses: []string{ready, ready, damaged}, last: voter, isRolling: true},
		"two crash":                        {statuses: []string{ready, damaged, damaged}, last: voter},
		"a pod is missing":                 {statuses: []string{ready, damaged}, last: voter},
		"it crashes, and does not say why": {statuses: []string{ready, ready, crashed}, last: voter},
		"it alone is damaged":              {statuses: []string{ready, ready, damaged}, last: voter, want: removeMember},
		"it has been removed":              {statuses: []string{ready, ready, crashed}, want: addLearner},
		"it has been announced":            {statuses: []string{ready, ready, crashed}, last: announced, want: emptyVolume},
		"it starts on an empty volume":     {statuses: []string{ready, ready, starting}, last: announced, want: awaitLearner},
		"it has joined":                    {statuses: []string{ready, ready, starting}, last: learning, want: promote},
		"it has joined, and is ready":      {statuses: []string{ready, ready, ready}, last: learning, want: promote},
		"it has joined, and crashes too":   {statuses: []string{ready, ready, damaged}, last: learning, want: removeMember},
	} {
		t.Run(about, func(t *testing.T) {
			g := NewWithT(t)
			pods := make([]corev1.Pod, len(tt.statuses))
			for i, status := range tt.statuses {
				pods[i].Name = name(i)
				g.Expect(yaml.UnmarshalStrict([]byte(status), &pods[i].Status)).To(Succeed())
			}
			if tt.isRolling {
				pods[2].Labels = map[string]string{appsv1.StatefulSetRevisionLabel: "new"}
			}
			members := []etcd.Member{{ID: 1, PeerURL: store.memberURL(name(0), peerPort)}, {ID: 2, PeerURL: store.memberURL(name(1), peerPort)}}
			if tt.last != nil {
				members = append(members, *tt.last)
				members[2].PeerURL = store.memberURL(name(2), peerPort)
			}
			next := store.nextRepair(pods, members)
			g.Expect(next.step).To(Equal(tt.want))
			g.Expect(next.peerURL).To(BeElementOf("", store.memberURL(name(2), peerPort)), "no other member is touched")
		})
	}
}

func TestAMemberIsPausedOnlyWhileAllAreWell(t *testing.T) {
	g := NewWithT(t)
	g.Expect(MayPauseMember(Members, false, plane.Verdict{})).To(BeTrue())
	g.Expect(MayPauseMember(Members, true, plane.Verdict{})).To(BeFalse())
	g.Expect(MayPauseMember(Quorum, false, plane.Verdict{})).To(BeFalse())
	g.Expect(MayPauseMember(Members, false, plane.Retry(v1alpha2.ReasonReplacingMember, ""))).To(BeFalse())
}
