package lifecycle

import (
	"cmp"
	"slices"

	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/workload"
)

// A new issuer of service accounts' tokens takes two rollouts, or the old pods would refuse the new ones' tokens.
// Before a pass, IssuersOf adds it to the record as one that is accepted. Once every pod has that, issuersAfterRollout has it sign.

// mostIssuers bounds the record and the command line.
const mostIssuers = 8

// IssuersOf gives the record's issuers, with the spec's own among those that are accepted.
func IssuersOf(record plane.Record, spec *plane.Plane) []string {
	wanted, issuers := wantedIssuer(record, spec), spec.OrDefaultIssuer(record.Issuers)
	switch {
	case !record.Served && wanted == spec.DefaultIssuer():
		return nil
	case !record.Served:
		return []string{wanted, spec.DefaultIssuer()}
	case slices.Contains(issuers, wanted) || len(workload.IssuersByFlags(spec)) > 0:
		return record.Issuers
	default:
		formers := issuers[1:min(len(issuers), mostIssuers-1)]
		return slices.Concat([]string{issuers[0], wanted}, formers)
	}
}

// issuersAfterRollout puts the spec's issuer first.
func issuersAfterRollout(record plane.Record, spec *plane.Plane) []string {
	// These replace the record's. Now that they have been seen to work they are recorded, so that their tokens stay valid when the flags go.
	if given := workload.IssuersByFlags(spec); len(given) > 0 {
		return given
	}
	issuers := record.Issuers
	at := slices.Index(issuers, wantedIssuer(record, spec))
	if at <= 0 {
		return issuers
	}
	return slices.Concat(issuers[at:at+1], issuers[:at], issuers[at+1:])
}

func wantedIssuer(record plane.Record, spec *plane.Plane) string {
	return cmp.Or(spec.Spec.ServiceAccounts.Issuer, record.Conversion.Issuer, spec.DefaultIssuer())
}
