package lifecycle_test

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/lifecycle"
	"github.com/hangar-capi/hangar/internal/plane"
)

var (
	published = plane.Endpoint{Host: "192.0.2.1", Port: 6443}
	hosted    = &v1alpha2.ExternalClusterReference{DeploymentNamespace: "there"}
)

const builtin, kamaji = v1alpha2.EngineBuiltin, v1alpha2.EngineKamaji

func version(text string) plane.Version {
	parsed, err := plane.ParseVersion(text)
	if err != nil {
		panic(err)
	}
	return parsed
}

func TestChooseEngine(t *testing.T) {
	copied := plane.Record{Engine: builtin, Served: true, Endpoint: published, CA: "pin", Rotation: plane.Rotation{Value: "1"}}
	for name, tt := range map[string]struct {
		facts lifecycle.EngineFacts
		want  plane.Record
		stall v1alpha2.Reason
	}{
		"a new one gets the default": {facts: lifecycle.EngineFacts{Default: kamaji}, want: plane.Record{Engine: kamaji}},
		"or what it asks for":        {facts: lifecycle.EngineFacts{Default: kamaji, Asked: builtin}, want: plane.Record{Engine: builtin}},
		"a TenantControlPlane wins over both": {
			facts: lifecycle.EngineFacts{Default: builtin, Asked: builtin, TenantControlPlane: "old", IsClusterInitialized: true},
			want:  plane.Record{Engine: kamaji, Tenant: "old", Served: true},
		},
		"so does one in a hosting cluster": {
			facts: lifecycle.EngineFacts{Default: builtin, IsKamajiHosted: true, ID: plane.Identity{Hosting: hosted}},
			want:  plane.Record{Engine: kamaji, Remote: true},
		},
		"a hosted one gets its name there": {
			facts: lifecycle.EngineFacts{Default: builtin, ID: plane.Identity{Name: "demo", UID: "0123456789", Hosting: hosted}},
			want:  plane.Record{Engine: builtin, Remote: true, Tenant: "demo-01234567", HostNamespace: "there"},
		},
		"the copy comes back, whatever is asked": {facts: lifecycle.EngineFacts{Asked: kamaji, IsClusterInitialized: true, HasKeys: true, Copy: copied}, want: copied},
		"also if only the status tells":          {facts: lifecycle.EngineFacts{WasInitialized: true, HasKeys: true, Copy: copied}, want: copied},
		"or only the endpoint, after a move":     {facts: lifecycle.EngineFacts{ClusterEndpoint: published, HasKeys: true, Copy: copied}, want: copied},
		"keys that are brought to a new cluster bring no record": {
			facts: lifecycle.EngineFacts{Default: builtin, HasKeys: true, Copy: copied}, want: plane.Record{Engine: builtin},
		},
		"without a copy, no rotation is repeated": {
			facts: lifecycle.EngineFacts{Default: kamaji, IsClusterInitialized: true, HasKeys: true, RotateCA: "1"},
			want:  plane.Record{Engine: builtin, Served: true, Rotation: plane.Rotation{Value: "1"}},
		},
		"what has served and left no trace is not started": {
			facts: lifecycle.EngineFacts{Default: builtin, IsClusterInitialized: true}, want: plane.Record{Served: true}, stall: v1alpha2.ReasonServedElsewhere,
		},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			got, err := lifecycle.ChooseEngine(tt.facts)
			g.Expect(got).To(Equal(tt.want))
			g.Expect(plane.VerdictOf(err).Reason).To(Equal(tt.stall))
		})
	}
}

func TestCheckEngine(t *testing.T) {
	const hosting = "spec.deployment.externalClusterReference"
	here, there := plane.Record{Engine: builtin}, plane.Record{Engine: builtin, Remote: true, HostNamespace: "there"}
	for name, tt := range map[string]struct {
		asked   v1alpha2.Engine
		hosting *v1alpha2.ExternalClusterReference
		record  plane.Record
		refused []string
	}{
		"no engine is named":     {record: here},
		"the same engine":        {asked: builtin, hosting: hosted, record: there},
		"another engine":         {asked: kamaji, record: here, refused: []string{"spec.engine"}},
		"hosting is added":       {hosting: hosted, record: here, refused: []string{hosting}},
		"hosting is removed":     {record: there, refused: []string{hosting}},
		"the namespace is moved": {hosting: &v1alpha2.ExternalClusterReference{DeploymentNamespace: "other"}, record: there, refused: []string{hosting}},
	} {
		var refused []string
		for _, problem := range lifecycle.CheckEngine(tt.asked, tt.hosting, tt.record) {
			refused = append(refused, problem.Field)
		}
		NewWithT(t).Expect(refused).To(Equal(tt.refused), name)
	}
}

func TestDecideDisposal(t *testing.T) {
	for name, tt := range map[string]struct {
		facts lifecycle.DeletionFacts
		want  lifecycle.Disposal
	}{
		"the cluster ends":                  {lifecycle.DeletionFacts{}, lifecycle.Erase},
		"only the control plane is deleted": {lifecycle.DeletionFacts{ClusterLivesOn: true}, lifecycle.Leave},
		"Retain":                            {lifecycle.DeletionFacts{Retain: true}, lifecycle.Keep},
		"Retain outlasts the Cluster":       {lifecycle.DeletionFacts{Retain: true, ClusterLivesOn: true}, lifecycle.Keep},
		"a move":                            {lifecycle.DeletionFacts{IsMove: true}, lifecycle.HandOver},
		"a move with Retain":                {lifecycle.DeletionFacts{IsMove: true, Retain: true, ClusterLivesOn: true}, lifecycle.HandOver},
	} {
		NewWithT(t).Expect(lifecycle.DecideDisposal(tt.facts)).To(Equal(tt.want), name)
	}
}

func TestRangeIsCheckedOnlyWhenTheMinorVersionChanges(t *testing.T) {
	for _, tt := range []struct {
		wanted, ran string
		isRefused   bool
	}{
		{"v1.34.3", "", false},
		{"v1.30.9", "", true},
		{"v1.30.9", "v1.30.9", false},
		{"v1.30.10", "v1.30.9", false},
		{"v1.31.0", "v1.30.9", false},
		{"v1.37.0", "v1.36.1", true},
	} {
		problems := lifecycle.CheckRange(version(tt.wanted), plane.Record{Ran: tt.ran})
		NewWithT(t).Expect(len(problems) > 0).To(Equal(tt.isRefused), "%+v", tt)
	}
}

func TestHoldUpgrade(t *testing.T) {
	pods := func(deployed string, running ...string) *plane.Pods {
		seen := &plane.Pods{Version: deployed, Versions: map[string]int32{}}
		for _, version := range running {
			seen.Versions[version]++
		}
		return seen
	}
	none, old := map[string]string{}, map[string]string{"a": "v1.34.0", "b": "v1.31.4"}
	for name, tt := range map[string]struct {
		wanted string
		facts  lifecycle.UpgradeFacts
		runs   string
		reason v1alpha2.Reason
	}{
		"nothing has run":              {"v1.35.0", lifecycle.UpgradeFacts{Workers: old}, "v1.35.0", ""},
		"a patch waits for nothing":    {"v1.34.4", lifecycle.UpgradeFacts{Ran: "v1.34.3"}, "v1.34.4", ""},
		"a minor with nothing behind":  {"v1.35.0", lifecycle.UpgradeFacts{Ran: "v1.34.3", Pods: pods("v1.34.3", "v1.34.3"), Workers: none}, "v1.35.0", ""},
		"a worker is too old":          {"v1.35.0", lifecycle.UpgradeFacts{Ran: "v1.34.3", Pods: pods("v1.34.3"), Workers: old}, "v1.34.3", v1alpha2.ReasonWorkerTooOld},
		"a patch was backed out":       {"v1.35.0", lifecycle.UpgradeFacts{Ran: "v1.34.3", Pods: pods("v1.34.1"), Workers: old}, "v1.34.1", v1alpha2.ReasonWorkerTooOld},
		"there is no Deployment":       {"v1.35.0", lifecycle.UpgradeFacts{Ran: "v1.34.3", Pods: pods(""), Workers: old}, "v1.34.3", v1alpha2.ReasonWorkerTooOld},
		"one that has begun goes on":   {"v1.35.0", lifecycle.UpgradeFacts{Ran: "v1.34.3", Pods: pods("v1.35.0", "v1.34.3"), Workers: old}, "v1.35.0", ""},
		"the last one has not ended":   {"v1.35.0", lifecycle.UpgradeFacts{Ran: "v1.34.3", Pods: pods("v1.34.3", "v1.33.9", "v1.34.3"), Workers: none}, "v1.34.3", v1alpha2.ReasonUpgradeUnderWay},
		"the pods cannot be looked at": {"v1.35.0", lifecycle.UpgradeFacts{Ran: "v1.34.3", Workers: none}, "v1.34.3", v1alpha2.ReasonRequestFailed},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			runs, why := lifecycle.HoldUpgrade(version(tt.wanted), tt.facts)
			g.Expect(runs.Text).To(Equal(tt.runs))
			g.Expect(why.Reason).To(Equal(tt.reason))
		})
	}
}

func TestWhatIsPinnedOnceServed(t *testing.T) {
	keys := &lifecycle.KeyPins{CA: "new", Storage: "id"}
	running := &plane.Pods{Versions: map[string]int32{"v1.34.9": 1, "v1.34.10": 1}}
	served := plane.Record{Served: true, SecondsToReady: 7, CA: "old", Storage: "id", Ran: "v1.34.11", Stores: []string{"a"}, Restored: "x"}
	for name, tt := range map[string]struct {
		record plane.Record
		found  lifecycle.Findings
		want   plane.Record
	}{
		"nothing before it serves": {found: lifecycle.Findings{Keys: keys, Pods: running}},
		"but the stores":           {found: lifecycle.Findings{Stores: []string{"a"}}, want: plane.Record{Stores: []string{"a"}}},
		"everything when it first does": {
			found: lifecycle.Findings{IsAvailable: true, Age: 9 * time.Second, Keys: keys, Pods: running},
			want:  plane.Record{Served: true, SecondsToReady: 9, CA: "new", Storage: "id", Ran: "v1.34.10"},
		},
		"a pass that saw nothing forgets nothing": {record: served, want: served},
		"the version never goes back":             {record: served, found: lifecycle.Findings{IsAvailable: true, Age: time.Hour, Pods: running}, want: served},
	} {
		got, _ := lifecycle.AfterPass(tt.record, tt.found, time.Time{})
		NewWithT(t).Expect(got).To(Equal(tt.want), name)
	}
}

func TestNoRotationGetsPastItsFirstStageWithoutANewCA(t *testing.T) {
	g, spec := NewWithT(t), &plane.Plane{RotateCA: "1"}
	record := lifecycle.BeforePass(plane.Record{Served: true}, spec)
	record, _ = lifecycle.AfterPass(record, lifecycle.Findings{Rotation: plane.RotationFacts{IsRolledOut: true}}, time.Time{})
	g.Expect(record.Rotation.Stage).To(Equal(plane.TrustingBoth))

	record.Rotation.Stage = plane.ReplacingWorkers
	g.Expect(lifecycle.BeforePass(record, spec).Rotation).To(Equal(plane.Rotation{Value: "1"}), "one that was stored so is over")
}

func TestWhyNotMove(t *testing.T) {
	g := NewWithT(t)
	var spec v1alpha2.Settings
	allocated := plane.Record{Engine: builtin, Stores: []string{"a"}, Served: true, Source: "LoadBalancer:6443", Endpoint: plane.Endpoint{Host: "192.0.2.1", Port: 6443}}
	named := allocated
	named.Source = plane.SourceUser
	g.Expect(lifecycle.WhyNotMove(named, spec, true)).To(BeEmpty())
	g.Expect(lifecycle.WhyNotMove(named, spec, false)).To(ContainSubstring("data"), "on a managed etcd")
	g.Expect(lifecycle.WhyNotMove(plane.Record{Engine: builtin, Stores: []string{"a", "b"}}, spec, true)).To(ContainSubstring("data"), "in a migration")
	g.Expect(lifecycle.WhyNotMove(plane.Record{Engine: kamaji}, spec, true)).To(ContainSubstring("data"))
	named.Conversion.Stage = plane.SwitchingEngine
	g.Expect(lifecycle.WhyNotMove(named, spec, true)).To(ContainSubstring("data"), "until the TenantControlPlane has gone")
	g.Expect(lifecycle.WhyNotMove(allocated, spec, true)).To(ContainSubstring("address"))
	spec.Network.ServiceAddress = "192.0.2.99"
	g.Expect(lifecycle.WhyNotMove(allocated, spec, true)).To(ContainSubstring("address"), "that is not the one which is published")
	spec.Network.ServiceAddress = "192.0.2.1"
	g.Expect(lifecycle.WhyNotMove(allocated, spec, true)).To(BeEmpty(), "the user answers for an address that the spec names")
}

func TestCheckNetwork(t *testing.T) {
	network := func(services, dns, domain string) plane.Network {
		ranges, _ := plane.ParseRanges(strings.Fields(services), "", nil)
		made := plane.Network{Services: ranges, Domain: domain}
		for address := range strings.FieldsSeq(dns) {
			made.DNS = append(made.DNS, netip.MustParseAddr(address))
		}
		return made
	}
	inUse := network("10.96.0.0/16", "10.96.0.10", "cluster.local")
	for refused, wanted := range map[string][]plane.Network{
		"":              {inUse, network("10.96.0.0/16 fd00::/112", "10.96.0.10 fd00::a", "cluster.local")},
		"cidrBlocks":    {network("10.96.0.0/12", "10.96.0.10", "cluster.local"), network("fd00::/112 10.96.0.0/16", "10.96.0.10", "cluster.local")},
		"dnsServiceIPs": {network("10.96.0.0/16", "10.96.0.53", "cluster.local")},
		"serviceDomain": {network("10.96.0.0/16", "10.96.0.10", "example.internal")},
	} {
		for _, one := range wanted {
			g, problems := NewWithT(t), lifecycle.CheckNetwork(one, inUse)
			if refused == "" {
				g.Expect(problems).To(BeEmpty())
			} else {
				g.Expect(problems).To(ConsistOf(HaveField("Field", HaveSuffix(refused))))
			}
			g.Expect(lifecycle.CheckNetwork(one, plane.Network{})).To(BeEmpty(), "nothing is pinned yet")
		}
	}
}
