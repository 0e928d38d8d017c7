// Package advice says what each reason of a condition means, and what to do about it.
// kubectl hangar status prints it, and make generate turns it into docs/reasons.md.
package advice

import (
	"slices"

	"github.com/hangar-capi/hangar/api/v1alpha2"
)

// A Topic is one section of that page.
type Topic struct {
	Title   string
	Entries []Entry
}

// An Entry is the advice on some reasons.
type Entry struct {
	Reasons []v1alpha2.Reason
	Text    string
	// Page is a file in docs/, perhaps with an anchor. It is empty if none says more.
	Page string
}

// For finds the advice on a reason.
func For(reason v1alpha2.Reason) (Entry, bool) {
	for _, topic := range Topics {
		for _, entry := range topic.Entries {
			if slices.Contains(entry.Reasons, reason) {
				return entry, true
			}
		}
	}
	return Entry{}, false
}
