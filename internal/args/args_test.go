package args_test

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/hangar-capi/hangar/internal/args"
	"github.com/hangar-capi/hangar/internal/test/planetest"
)

var ours = args.Flags{args.Fixed("etcd-prefix", "/mine"), args.Default("mode", "a", "mode-file"), args.Also("plugin", "ours"), args.Only("bind-address", "::")}

func TestWith(t *testing.T) {
	for theirs, want := range map[string]string{
		"":                           "--etcd-prefix=/mine --mode=a --plugin=ours",
		"--mode b -v=2":              "--etcd-prefix=/mine --plugin=ours --mode b -v=2",
		"--mode_file=f":              "--etcd-prefix=/mine --plugin=ours --mode_file=f",
		"--plugin=y --plugin=x":      "--etcd-prefix=/mine --mode=a --plugin=ours --plugin=y --plugin=x",
		"--note=$(POD_IP)$$":         "--etcd-prefix=/mine --mode=a --plugin=ours --note=$$(POD_IP)$$$$",
		"--note --etcd-prefix=/mine": "--etcd-prefix=/mine --mode=a --plugin=ours --note --etcd-prefix=/mine",
	} {
		NewWithT(t).Expect(strings.Join(ours.With(strings.Fields(theirs)), " ")).To(Equal(want))
	}
}

// The oracle is the parser that Kubernetes' programs use.
func TestNoAcceptedSpellingChangesAFixedFlag(t *testing.T) {
	g, random := NewWithT(t), planetest.Random()
	accepted := 0
	for range 3000 {
		theirs := make([]string, random.IntN(5))
		for i := range theirs {
			theirs[i] = planetest.Pick(random, "--etcd-prefix", "--etcd_prefix", "--bind-address", "--mode", "--", "/mine", "::", "-x") +
				planetest.Pick(random, "", "", "=/mine", "=/other", "=::", "=")
		}
		if len(ours.Check(theirs, field.NewPath("extraArgs"))) > 0 {
			continue
		}
		parser := pflag.NewFlagSet("", pflag.ContinueOnError)
		parser.Usage = func() {}
		parser.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
			return pflag.NormalizedName(strings.ReplaceAll(name, "_", "-"))
		})
		prefix, bind := parser.String("etcd-prefix", "/registry", ""), parser.String("bind-address", "::", "")
		parser.String("mode", "", "")
		parser.String("plugin", "", "")
		if parser.Parse(ours.With(theirs)) == nil {
			accepted++
			g.Expect([]string{*prefix, *bind}).To(Equal([]string{"/mine", "::"}), "%q", theirs)
		}
	}
	g.Expect(accepted).To(BeNumerically(">", 500))
}

func TestRefusalNamesTheArgumentAndNotItsValue(t *testing.T) {
	problems := ours.Check([]string{"-v=2", "--etcd-prefix=hunter2"}, field.NewPath("extraArgs"))
	NewWithT(t).Expect(problems).To(ConsistOf(MatchError(And(ContainSubstring("extraArgs[1]"), ContainSubstring("--etcd-prefix"), Not(ContainSubstring("hunter2"))))))
}
