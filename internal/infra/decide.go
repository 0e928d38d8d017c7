// Package infra decides whose endpoint wins, and publishes it to the Cluster and the InfraCluster.
package infra

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

// Own is what the control plane itself says about its endpoint.
type Own struct {
	// Spec is the endpoint in the control plane's spec.
	Spec   plane.Endpoint
	Record plane.Record
	Offer  plane.Offer
	// Source names the part of the spec that the offer came from.
	Source string
	// Unprepared, if set, keeps the InfraCluster from being written, which would release workers too early.
	Unprepared bool
	// Strategy is the user's choice, if any.
	Strategy v1alpha2.EndpointStrategy
}

// Facts are all that the decision depends on.
type Facts struct {
	Own
	Cluster plane.Endpoint
	// Infra is nil if the Cluster has no InfraCluster, or it could not be read.
	Infra *Object
	// Unreadable says that there may be one, so a host on the Cluster may be a copy of the provider's.
	Unreadable bool
}

// A Plan is the endpoint, and where it is yet to be written.
type Plan struct {
	// Record holds the endpoint, which is unset while there is none.
	Record plane.Record

	WriteCluster, WriteInfra bool
	// Provision sets the InfraCluster's provisioned flag.
	Provision bool
	// OnCluster is true if, after those writes, workers are sent to the endpoint.
	OnCluster bool
	// Hosts go into the serving certificate.
	Hosts []string
	// Verdict holds once the writes have succeeded.
	Verdict plane.Verdict
}

// A mention is an endpoint as one object has it.
type mention struct {
	where string
	plane.Endpoint
}

func (m mention) String() string { return fmt.Sprintf("%s has %s", m.where, m.Endpoint) }

// Decide settles the endpoint.
func Decide(f Facts) Plan {
	offered := f.Offer.Hosts()
	if f.strategy() == v1alpha2.StrategyAdopt {
		f.Source, f.Offer.Endpoint = plane.SourceAdopted, f.adopted()
	}
	record, conflict := choose(f)
	plan := Plan{Record: record, Hosts: hosts(f, record, offered)}
	endpoint := record.Endpoint
	switch {
	case len(conflict) > 0:
		plan.Verdict = disagreement(conflict)
		return plan
	case !endpoint.IsSet() && f.Source == plane.SourceAdopted:
		plan.Verdict = plane.Wait(v1alpha2.ReasonWaitingForInfraCluster, "The strategy is Adopt, and the Cluster has no InfraCluster with an endpoint yet.")
		return plan
	case !endpoint.IsSet():
		plan.Verdict = plane.Skip(v1alpha2.ReasonEarlierStage, "There is no address to publish yet.")
		return plan
	}

	// An address that the provider allocated for control plane machines leads nowhere. It is replaced while no worker can
	// have used it: before initialization, or if workers were started on ours, and Cluster API has since refilled a blank.
	servedOnOurs := record.CA != ""
	isUnusedAllocation := f.allocated(f.Cluster) && (!record.Served || servedOnOurs)
	plan.OnCluster = replaceable(f.Cluster, record) || isUnusedAllocation
	plan.WriteCluster = plan.OnCluster && f.Cluster != endpoint
	plan.Verdict = plane.Succeed(v1alpha2.ReasonPublished, "The endpoint is %s.", endpoint)
	switch {
	case !plan.OnCluster:
		// The InfraCluster's endpoint releases workers, so it waits until the Cluster's is right.
		plan.Verdict = disagreement([]mention{{"the control plane", endpoint}, {"the Cluster", f.Cluster}})
	case f.Infra != nil && f.strategy() != v1alpha2.StrategyClusterOnly:
		plan = planInfra(f, plan)
	}
	return plan
}

// replaceable says whether the endpoint may be written where that one stands: nothing of anyone else's is lost.
func replaceable(e plane.Endpoint, record plane.Record) bool {
	lacksOnlyPort := e == plane.Endpoint{Host: record.Endpoint.Host}
	isMovedFrom := record.Moving && record.Published(e)
	return !e.IsSet() || e == record.Endpoint || lacksOnlyPort || isMovedFrom
}

// planInfra applies the strategy, and the precondition and guard of the kind, which hold under any strategy that writes.
func planInfra(f Facts, plan Plan) Plan {
	infra, endpoint, provider := f.Infra, plan.Record.Endpoint, Providers[f.Infra.Kind]
	adopting, isFree := f.strategy() == v1alpha2.StrategyAdopt, replaceable(infra.Endpoint, plan.Record)
	if provider.NoSwitch && !adopting && infra.Endpoint.IsSet() {
		isFree = infra.Endpoint == endpoint
	}
	switch {
	case adopting && isFree:
	case !adopting && infra.LoadBalancerRemedy != "" && (!provider.KeepsHost || !isFree):
		plan.Verdict = plane.Stall(v1alpha2.ReasonProviderLoadBalancerOn,
			"%s has its own load balancer on, which leads nowhere. Workers are sent to %s all the same. Create it with %s, "+
				"or accept the idle load balancer with spec.network.endpointStrategy: ClusterOnly.", infra, endpoint, infra.LoadBalancerRemedy)
	case !isFree && f.allocated(infra.Endpoint):
		plan.Verdict.Message += fmt.Sprintf(" %s keeps its own address, %s, which workers do not use.", infra, infra.Endpoint.Host)
	case !isFree:
		plan.Verdict = disagreement([]mention{{"the control plane", endpoint}, {infra.String(), infra.Endpoint}})
	case provider.PatchWhenProvisioned && !infra.Provisioned && infra.Endpoint != endpoint:
		plan.Verdict = plane.Wait(v1alpha2.ReasonWaitingForInfraCluster,
			"The Cluster has the endpoint %s. %s gets it once it is ready, if its host is still empty then.", endpoint, infra)
	case f.Unprepared && infra.Endpoint != endpoint:
		plan.Verdict = plane.Skip(v1alpha2.ReasonEarlierStage, "The Cluster has the endpoint %s. %s gets it once the keys that workers need exist.", endpoint, infra)
	default:
		plan.WriteInfra = infra.Endpoint != endpoint
		plan.Provision = f.strategy() == v1alpha2.StrategyPatchAndProvision && infra.ManagedExternally && !infra.Provisioned && !f.Unprepared
		if infra.LoadBalancerRemedy != "" {
			plan.Verdict.Message += fmt.Sprintf(" %s also makes an idle load balancer, unless it has %s.", infra, infra.LoadBalancerRemedy)
		}
	}
	return plan
}

func (f Facts) strategy() v1alpha2.EndpointStrategy {
	isChosen := f.Strategy != "" && f.Strategy != v1alpha2.StrategyAuto
	if isChosen || f.Infra == nil {
		return f.Strategy
	}
	return Providers[f.Infra.Kind].Strategy()
}

// adopted is the InfraCluster's endpoint, if it has a usable one.
func (f Facts) adopted() plane.Endpoint {
	if f.Infra == nil || plane.CheckHost(f.Infra.Endpoint.Host) != nil {
		return plane.Endpoint{Port: f.Offer.Endpoint.Port}
	}
	if port := cmp.Or(f.Infra.Endpoint.Port, f.Offer.Endpoint.Port); port != 0 {
		return plane.Endpoint{Host: f.Infra.Endpoint.Host, Port: port}
	}
	return plane.Endpoint{}
}

// choose applies the order of precedence. It returns the mentions that disagree, if that keeps it from choosing.
func choose(f Facts) (plane.Record, []mention) {
	record, published := f.Record, f.Record.Endpoint
	complete := func(e plane.Endpoint) plane.Endpoint {
		if e.Host == published.Host {
			e.Port = cmp.Or(e.Port, published.Port)
		}
		return plane.Endpoint{Host: e.Host, Port: cmp.Or(e.Port, f.Offer.Endpoint.Port)}
	}
	// The spec and the record are written together, so a difference between them is the user's edit.
	if published.IsSet() && f.Spec.IsSet() && complete(f.Spec) != published && complete(f.Spec).Port != 0 {
		return record.MovedTo(complete(f.Spec), plane.SourceUser), nil
	}

	if f.Unreadable && f.Cluster.IsSet() && f.Cluster.Host != f.Spec.Host && !record.Published(f.Cluster) {
		return record, nil
	}

	// Until workers may exist, a host that the user wrote wins over one that was allocated, even if it is seen later.
	mayStillChange := !record.Served && record.Source != plane.SourceUser
	if theirs := f.usersMentions(); len(theirs) > 0 && (!published.IsSet() || mayStillChange) {
		agreed, ok := agree(theirs)
		if !ok {
			return record, theirs
		}
		if complete(agreed).Port == 0 {
			return record, nil // the Service has yet to say which port it has
		}
		if record.Served && complete(agreed) == f.Offer.Endpoint {
			return record.MovedTo(f.Offer.Endpoint, f.Source), nil // published by another provider, or under a record that has gone
		}
		return record.MovedTo(complete(agreed), plane.SourceUser), nil
	}

	specChanged := record.Source != plane.SourceUser && record.Source != f.Source
	if f.Offer.Endpoint.IsSet() && !f.Offer.IsOutdated && (!published.IsSet() || specChanged) {
		return record.MovedTo(f.Offer.Endpoint, f.Source), nil
	}
	return record, nil
}

// usersMentions are the endpoints that neither Hangar nor the provider wrote.
func (f Facts) usersMentions() []mention {
	mentions := []mention{{"the control plane", f.Spec}}
	if !f.allocated(f.Cluster) {
		mentions = append(mentions, mention{"the Cluster", f.Cluster})
	}
	if f.Infra != nil && !f.allocated(f.Infra.Endpoint) {
		mentions = append(mentions, mention{f.Infra.String(), f.Infra.Endpoint})
	}
	return slices.DeleteFunc(mentions, func(m mention) bool {
		isAdopted := f.Source == plane.SourceAdopted && m.Host == f.Offer.Endpoint.Host
		return !m.IsSet() || f.Record.Published(m.Endpoint) || isAdopted
	})
}

// allocated says whether the endpoint is the one that the provider gave its own load balancer.
func (f Facts) allocated(e plane.Endpoint) bool {
	if !e.IsSet() || f.Infra == nil || f.Infra.Endpoint.Host != e.Host || f.strategy() == v1alpha2.StrategyAdopt {
		return false
	}
	return f.Infra.LoadBalancerRemedy != "" || Providers[f.Infra.Kind].NoSwitch || f.strategy() == v1alpha2.StrategyClusterOnly
}

func agree(mentions []mention) (agreed plane.Endpoint, ok bool) {
	agreed = mentions[0].Endpoint
	for _, m := range mentions[1:] {
		agreed.Port = cmp.Or(agreed.Port, m.Port)
		hasOtherPort := m.Port != 0 && m.Port != agreed.Port
		if m.Host != agreed.Host || hasOtherPort {
			return plane.Endpoint{}, false
		}
	}
	return agreed, true
}

func disagreement(mentions []mention) plane.Verdict {
	return plane.Stall(v1alpha2.ReasonEndpointConflict,
		"The endpoints disagree: %s. Hangar overwrites none of them. Make them the same.", strings.Join(plane.Strings(mentions), ", and "))
}

func hosts(f Facts, record plane.Record, offered []string) []string {
	all := slices.Concat([]string{record.Endpoint.Host, f.Cluster.Host}, offered, record.Advertised)
	if f.Infra != nil {
		all = append(all, f.Infra.Endpoint.Host)
	}
	for _, former := range record.Former {
		all = append(all, former.Host)
	}
	slices.Sort(all)
	return slices.DeleteFunc(slices.Compact(all), func(host string) bool { return plane.CheckHost(host) != nil })
}

// Allocation is the verdict on the address, given the engine's. A published endpoint does not follow its Service.
func Allocation(own Own, engines plane.Verdict) plane.Verdict {
	published := own.Record.Endpoint
	if engines.Reason == v1alpha2.ReasonServiceAddressNeeded && published.IsSet() && !own.Record.IsAllocated() {
		return plane.Succeed(v1alpha2.ReasonAllocated, "The Service has the node port %d, to which %s must lead.", own.Offer.APIPort, published)
	}
	if engines.IsDone() && published.IsSet() && own.Record.Source == own.Source && !slices.Contains(own.Offer.Hosts(), published.Host) {
		return plane.Stall(v1alpha2.ReasonAddressDrifted,
			"The Service now has the address %s, but %s was published and workers use it. Give the Service its address back, "+
				"or set spec.controlPlaneEndpoint.host to the new one and replace the workers.", own.Offer.Endpoint.Host, published.Host)
	}
	return engines
}
