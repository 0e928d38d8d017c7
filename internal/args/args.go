// Package args joins Hangar's flags for a program with the user's, and refuses those of theirs that would undo ours.
package args

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"
)

// A Flag is one of Hangar's own arguments to a program.
type Flag struct {
	name, value string
	rule        rule
	// yieldsTo are other flags that cannot stand beside this one.
	yieldsTo []string
	// harmless are other values that the user may give a fixed flag.
	harmless []string
}

// A rule says what happens when the user gives the same flag.
type rule int

const (
	refuseOther  rule = iota // any other value is refused
	giveWay                  // theirs replaces ours
	addUp                    // both are passed
	refuseAlways             // we pass nothing, and they may not either
)

// Fixed is a flag that the control plane or its isolation depends on. The user may repeat it, or give it one of the harmless values.
func Fixed(name, value string, harmless ...string) Flag {
	return Flag{name: name, value: value, rule: refuseOther, harmless: harmless}
}

// Default is a flag that the user may replace, or displace with one of the others.
func Default(name, value string, others ...string) Flag {
	return Flag{name: name, value: value, rule: giveWay, yieldsTo: others}
}

// Also is a flag that the user may add to.
func Also(name, value string) Flag { return Flag{name: name, value: value, rule: addUp} }

// Only is a flag that Hangar does not pass, and that the user may set only to one of those values.
func Only(name string, values ...string) Flag {
	return Flag{name: name, value: strings.Join(values, " or "), rule: refuseAlways}
}

// Flags are Hangar's arguments to one program.
type Flags []Flag

// With gives the command line: ours, then the user's in their order.
func (flags Flags) With(extra []string) []string {
	given := parseArguments(extra)
	var line []string
	for _, flag := range flags {
		displaces := func(a argument) bool { return a.name == flag.name || slices.Contains(flag.yieldsTo, a.name) }
		if flag.rule != refuseAlways && (flag.rule != giveWay || !slices.ContainsFunc(given, displaces)) {
			line = append(line, "--"+flag.name+"="+flag.value)
		}
	}
	for _, text := range extra {
		line = append(line, Literal(text))
	}
	return line
}

// Literal keeps the kubelet from expanding $(NAME) in a user's text.
func Literal(text string) string { return strings.ReplaceAll(text, "$", "$$") }

// Check refuses the user's arguments that would undo one of ours.
func (flags Flags) Check(extra []string, path *field.Path) (problems field.ErrorList) {
	for _, given := range parseArguments(extra) {
		for _, flag := range flags {
			isOurs := flag.value != "" && slices.Contains(strings.Split(flag.value, " or "), given.value)
			allowed := isOurs || slices.Contains(flag.harmless, given.value)
			if given.name != flag.name || allowed || flag.rule == giveWay || flag.rule == addUp {
				continue
			}
			// The value is left out of the message, since it may be a secret.
			problems = append(problems, field.Forbidden(path.Index(given.index), "--"+given.name+" would override a setting that the control plane depends on"))
		}
	}
	return problems
}

// Refuse refuses each of the user's flags whose name has that start, and says why.
func Refuse(extra []string, path *field.Path, start, why string) (problems field.ErrorList) {
	for _, given := range parseArguments(extra) {
		if strings.HasPrefix(given.name, start) {
			problems = append(problems, field.Forbidden(path.Index(given.index), "--"+given.name+" "+why))
		}
	}
	return problems
}

type argument struct {
	index       int
	name, value string
}

// parseArguments finds the flags in a command line, however Kubernetes' programs would accept them spelled.
// pflag cannot do it: it drops the flags that it is not told of, and gives no position for a message.
func parseArguments(line []string) (arguments []argument) {
	for i, text := range line {
		if !strings.HasPrefix(text, "-") {
			continue
		}
		name, value, hasValue := strings.Cut(strings.TrimLeft(text, "-"), "=")
		if !hasValue {
			value = "true"
			if i+1 < len(line) && !strings.HasPrefix(line[i+1], "-") {
				value = line[i+1]
			}
		}
		arguments = append(arguments, argument{index: i, name: strings.ReplaceAll(name, "_", "-"), value: value})
	}
	return arguments
}

// Lists says whether the user's flag of that name has the item among its comma-separated values.
func Lists(extra []string, name, item string) bool {
	return slices.ContainsFunc(parseArguments(extra), func(a argument) bool {
		return a.name == name && slices.Contains(strings.Split(a.value, ","), item)
	})
}

// Value is the last value that the user gave a flag, if any.
func Value(extra []string, name string) (value string) {
	for _, given := range parseArguments(extra) {
		if given.name == name {
			value = given.value
		}
	}
	return value
}

// Values are all that the user gave a flag, in order.
func Values(extra []string, name string) (values []string) {
	for _, given := range parseArguments(extra) {
		if given.name == name {
			values = append(values, given.value)
		}
	}
	return values
}
