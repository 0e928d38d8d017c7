// Package version says which release of Hangar a program is.
package version

import "runtime/debug"

// stamped is set by the linker, in the programs of make dist.
var stamped string

// String is the release's version. In a program that go install has built, it is the one that Go has taken from git.
func String() string {
	if info, ok := debug.ReadBuildInfo(); ok && stamped == "" {
		return info.Main.Version
	}
	return stamped
}
