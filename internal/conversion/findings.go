package conversion

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

// mostShown bounds the findings in a status, and longestShown each of them.
const mostShown, longestShown = 30, 600

// A Finding is one thing that the built-in engine would treat differently.
type Finding struct {
	// IsRefusal is true if it keeps the cluster from being converted. Otherwise it is a note.
	IsRefusal bool `json:"refused"`
	// Subject names a field or an object.
	Subject string `json:"subject"`
	Text    string `json:"text"`
}

func (f Finding) String() string {
	if f.IsRefusal {
		return "Refused: " + f.Subject + ": " + f.Text
	}
	return "Note: " + f.Subject + ": " + f.Text
}

func refusal(subject, format string, args ...any) Finding {
	return Finding{IsRefusal: true, Subject: subject, Text: fmt.Sprintf(format, args...)}
}

func note(subject, format string, args ...any) Finding {
	return Finding{Subject: subject, Text: fmt.Sprintf(format, args...)}
}

// Findings are all those on one cluster.
type Findings []Finding

// FindingsOf makes refusals of the problems that the built-in engine has with a spec.
func FindingsOf(problems field.ErrorList) (findings Findings) {
	for _, problem := range problems {
		findings = append(findings, refusal(problem.Field, "%s.", problem.ErrorBody()))
	}
	return findings.sorted()
}

// sorted has the refusals first, and each finding once. The order holds from pass to pass, so that the status does.
func (f Findings) sorted() Findings {
	slices.SortFunc(f, func(a, b Finding) int {
		if a.IsRefusal == b.IsRefusal {
			return strings.Compare(a.String(), b.String())
		}
		if a.IsRefusal {
			return -1
		}
		return 1
	})
	return slices.Compact(f)
}

// Refuse says whether one of them is a refusal.
func (f Findings) Refuse() bool {
	return slices.ContainsFunc(f, func(one Finding) bool { return one.IsRefusal })
}

// refusals joins those into sentences.
func (f Findings) refusals() string {
	var texts []string
	for _, one := range f.shown() {
		if text, isRefusal := strings.CutPrefix(one, "Refused: "); isRefusal {
			texts = append(texts, text)
		}
	}
	return strings.Join(texts, " ")
}

// verdict is that of a conversion which they refuse.
func (f Findings) verdict() plane.Verdict {
	return plane.Stall(v1alpha2.ReasonConversionRefused, "Kamaji serves on, and is given no change. %s", f.refusals())
}

// shown are the findings for a status.
func (f Findings) shown() (texts []string) {
	for _, one := range f[:min(len(f), mostShown)] {
		texts = append(texts, plane.Shorten(one.String(), longestShown))
	}
	return texts
}
