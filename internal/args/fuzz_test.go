package args_test

import (
	"io"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/hangar-capi/hangar/internal/args"
)

// No command line that passes the check changes a fixed flag, as the programs' own parser reads it.
func FuzzAFixedFlagHolds(f *testing.F) {
	for _, seed := range []string{"--other=1", "--etcd_prefix /theirs", "--other --etcd-prefix=/ours", "-- --etcd-prefix=/theirs"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		ours, extra := args.Flags{args.Fixed("etcd-prefix", "/ours")}, strings.Split(line, " ")
		if len(ours.Check(extra, field.NewPath("extraArgs"))) > 0 {
			return
		}
		program := pflag.NewFlagSet("program", pflag.ContinueOnError)
		program.SetOutput(io.Discard)
		program.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
			return pflag.NormalizedName(strings.ReplaceAll(name, "_", "-"))
		})
		program.String("other", "", "")
		program.Bool("switch", false, "")
		prefix := program.String("etcd-prefix", "", "")
		if program.Parse(ours.With(extra)) == nil && *prefix != "/ours" {
			t.Fatalf("%q makes the prefix %q", extra, *prefix)
		}
	})
}
