package main

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/gcustom"
	"github.com/onsi/gomega/types"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/cmd/kubectl-hangar/cli"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

var (
	fromGit = flag.Bool("from-git", false, "Installs the plugin from a clone of the last commit, and not from dist/.")
	env     *testenv.Environment
)

func TestMain(m *testing.M) { os.Exit(testenv.Run(&env, m.Run)) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// An outcome is what a command has printed, and its exit code.
type outcome struct {
	Out, Err string
	Code     int
}

// A running command is one in this process, where it reaches only what the test has routed.
type running struct {
	out, err *gbytes.Buffer
	code     chan int
}

// start runs the plugin as an administrator, in the site's namespace. The line is split at spaces, and the answer is its input.
func start(ctx context.Context, s *testenv.Site, line, answer string) running {
	kubeconfig := writeFile(s.T, "kubeconfig", string(s.Kubeconfig()))
	r := running{gbytes.NewBuffer(), gbytes.NewBuffer(), make(chan int, 1)}
	arguments := append([]string{"--kubeconfig", kubeconfig, "--namespace", s.Namespace}, strings.Fields(line)...)
	go func() {
		r.code <- cli.Run(ctx, arguments, genericiooptions.IOStreams{In: strings.NewReader(answer), Out: r.out, ErrOut: r.err}, s.Network)
	}()
	return r
}

// wait plays the kubelet for the tenants until the command has ended.
func (r running) wait(tenants ...*testenv.Tenant) outcome {
	for {
		select {
		case code := <-r.code:
			return outcome{string(r.out.Contents()), string(r.err.Contents()), code}
		case <-time.After(50 * time.Millisecond):
			for _, tenant := range tenants {
				tenant.Follow()
			}
		}
	}
}

// A command may start a transfer while a pod starts, whose store is then fenced.
func TestAPodThatNeverGetsReadyIsGivenUpOnceItIsNotWanted(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo").Apply().Allocate(testenv.Address)
	deployment := tenant.Deployment()
	tenant.AwaitReplicas(1)
	s.StopManager()
	testenv.Edit(s, deployment, func(d *appsv1.Deployment) {
		containers := d.Spec.Template.Spec.InitContainers
		apiServer := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == "kube-apiserver" })
		containers[apiServer].Args = []string{"--no-such-flag"}
	})
	scaled := make(chan error, 1)
	time.AfterFunc(time.Second, func() {
		scaled <- s.Client.Patch(t.Context(), deployment, client.RawPatch("application/merge-patch+json", []byte(`{"spec": {"replicas": 0}}`)))
	})
	tenant.Follow()
	s.Expect(<-scaled).To(Succeed())
	var pods corev1.PodList
	s.Expect(s.Client.List(t.Context(), &pods, client.InNamespace(s.Namespace))).To(Succeed())
	s.Expect(pods.Items).To(BeEmpty())
}

// hangar runs a command to its end, with nothing on its input.
func hangar(s *testenv.Site, line string, tenants ...*testenv.Tenant) outcome {
	ctx, cancel := context.WithTimeout(s.T.Context(), 2*testenv.Patience)
	defer cancel()
	return start(ctx, s, line, "").wait(tenants...)
}

// offline runs a command that needs no cluster, and could reach none.
func offline(t *testing.T, arguments ...string) outcome {
	var out, errOut bytes.Buffer
	arguments = append(arguments, "--kubeconfig", filepath.Join(t.TempDir(), "absent"))
	code := cli.Run(t.Context(), arguments, genericiooptions.IOStreams{Out: &out, ErrOut: &errOut}, &testenv.Loopback{})
	return outcome{out.String(), errOut.String(), code}
}

func writeFile(t testing.TB, name, content string) string {
	file := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}

// succeeds matches an outcome whose output matches the pattern.
func succeeds(pattern string) types.GomegaMatcher { return exits(0, pattern, "") }

// fails matches one with the exit code 1, whose errors match the pattern.
func fails(pattern string) types.GomegaMatcher { return exits(1, "", pattern) }

func exits(code int, outPattern, errPattern string) types.GomegaMatcher {
	return gcustom.MakeMatcher(func(got outcome) (bool, error) {
		return got.Code == code && regexp.MustCompile(outPattern).MatchString(got.Out) && regexp.MustCompile(errPattern).MatchString(got.Err), nil
	}).WithTemplate("Exit code {{.Actual.Code}}, with\n{{.Actual.Out}}\nand\n{{.Actual.Err}}\nExpected {{.Data}}", fmt.Sprintf("%d, with %q and %q", code, outPattern, errPattern))
}
