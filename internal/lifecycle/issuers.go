package lifecycle

import (
	"cmp"
	"slices"

	"github.com/hangar-capi/hangar/internal/args"
	"github.com/hangar-capi/hangar/internal/plane"
)

// A new issuer of service accounts' tokens takes two rollouts. Every pod must accept it before one signs with it,
// or the old pods would refuse the new ones' tokens.

// mostIssuers bounds the record and the command line.
const mostIssuers = 8

// IssuersOf gives the record's issuers, with the spec's own among those that are accepted.
func IssuersOf(record plane.Record, spec *plane.Plane) []string {
	// These replace Hangar's flags. They are recorded, so that their tokens stay valid once the field takes their place.
	if given := args.Values(spec.Spec.APIServer.ExtraArgs, "service-account-issuer"); len(given) > 0 {
		return given
	}
	wanted := wantedIssuer(spec)
	issuers := record.Issuers
	if len(issuers) == 0 || !record.Served {
		issuers = []string{spec.DefaultIssuer()}
	}
	switch {
	case slices.Equal(issuers, []string{spec.DefaultIssuer()}) && wanted == issuers[0]:
		return nil
	case slices.Contains(issuers, wanted):
		return issuers
	case !record.Served:
		return slices.Concat([]string{wanted}, issuers)
	default:
		formers := issuers[1:min(len(issuers), mostIssuers-1)]
		return slices.Concat([]string{issuers[0], wanted}, formers)
	}
}

// signingWithWanted puts the spec's issuer first. Every pod must have the issuers.
func signingWithWanted(issuers []string, spec *plane.Plane) []string {
	at := slices.Index(issuers, wantedIssuer(spec))
	areGivenByFlags := args.Value(spec.Spec.APIServer.ExtraArgs, "service-account-issuer") != ""
	if at <= 0 || areGivenByFlags {
		return issuers
	}
	return slices.Concat(issuers[at:at+1], issuers[:at], issuers[at+1:])
}

func wantedIssuer(spec *plane.Plane) string {
	return cmp.Or(spec.Spec.ServiceAccounts.Issuer, spec.DefaultIssuer())
}
