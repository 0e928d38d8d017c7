package main

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

var (
	checkout     = must(toolbox.RepositoryRoot())
	blockPattern = regexp.MustCompile("(?s)```sh\n(.*?)```")
)

// A reader follows the manual in a folder of their own, outside the checkout. They agree to every question.
type reader struct {
	t   *testing.T
	dir string
	// site is the management cluster, and kubeconfig the reader's file for it.
	site       *testenv.Site
	kubeconfig string
	variables  []string
	// placeholders turns the manual's examples into what the test has.
	placeholders *strings.Replacer
	// tenants get the pods that they ask for while a command runs.
	tenants []*testenv.Tenant
	// meanwhile, if set, is called during the next command, again and again until it returns true.
	meanwhile func() bool
	hasRun    []string
}

func blocksOf(page string) (blocks []string) {
	for _, block := range blockPattern.FindAllStringSubmatch(string(must(os.ReadFile(filepath.Join(checkout, "docs", page)))), -1) {
		blocks = append(blocks, block[1])
	}
	return blocks
}

// logIn gives the reader that kubeconfig, with the site's namespace as its default.
func (r *reader) logIn(s *testenv.Site, kubeconfig []byte) {
	config := must(clientcmd.Load(kubeconfig))
	config.Contexts[config.CurrentContext].Namespace = s.Namespace
	r.site, r.kubeconfig = s, writeFile(r.t, "kubeconfig", string(must(clientcmd.Write(*config))))
}

// run runs the first shell block of a page that has those words.
func (r *reader) run(page, words string) outcome {
	r.t.Helper()
	blocks := blocksOf(page)
	index := slices.IndexFunc(blocks, func(block string) bool { return strings.Contains(block, words) })
	if index < 0 {
		r.t.Fatalf("%s has no block with %q", page, words)
	}
	r.hasRun = append(r.hasRun, page+"\n"+blocks[index])
	return r.shell(r.placeholders.Replace(blocks[index]))
}

func (r *reader) shell(script string) outcome {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), 2*testenv.Patience)
	defer cancel()
	proxy := httptest.NewServer(tunnelInto(r.site.Network))
	defer proxy.Close()
	// The installed plugin comes first on the path, and the checkout is nowhere.
	cmd := must(r.site.Command(ctx, "sh", "-ec", `PATH="$HOME/.local/bin:$PATH"`+"\n"+script))
	cmd.Env = append(cmd.Env, "HOME="+r.dir, "KUBECONFIG="+r.kubeconfig, "HTTPS_PROXY="+proxy.URL, "HTTP_PROXY="+proxy.URL)
	cmd.Env = append(cmd.Env, r.variables...)
	command := running{gbytes.NewBuffer(), gbytes.NewBuffer(), make(chan int, 1)}
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.Stdin, cmd.WaitDelay = r.dir, command.out, command.err, agreement{}, time.Second
	started := time.Now()
	r.site.Expect(cmd.Start()).To(Succeed())
	go func() {
		_ = cmd.Wait() // the code says it
		command.code <- cmd.ProcessState.ExitCode()
	}()
	if r.meanwhile != nil {
		r.site.Eventually(r.meanwhile).Should(BeTrue(), func() string { return string(command.err.Contents()) })
		r.meanwhile = nil
	}
	result := command.wait(r.tenants...)
	r.t.Logf("$ %s\n%s%s(%s)", strings.TrimSpace(script), result.Err, result.Out, time.Since(started).Round(100*time.Millisecond))
	return result
}

// agreement is an input that says yes for ever.
type agreement struct{}

func (agreement) Read(into []byte) (int, error) { return copy(into, "y\n"), nil }

// tunnelInto is a proxy that leads only where the test's network does. The commands send all but loopback through it.
func tunnelInto(network *testenv.Loopback) http.HandlerFunc {
	return func(w http.ResponseWriter, request *http.Request) {
		target, err := network.DialContext(request.Context(), "tcp", request.Host)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		defer func() { _ = target.Close() }()
		caller, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer func() { _ = caller.Close() }()
		_, _ = io.WriteString(caller, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(caller, target) }()
		_, _ = io.Copy(target, caller)
	}
}

// hasRunAllOf fails for each shell block of the pages that has not been run.
func (r *reader) hasRunAllOf(pages ...string) {
	for _, page := range pages {
		for _, block := range blocksOf(page) {
			if !slices.Contains(r.hasRun, page+"\n"+block) {
				r.t.Errorf("No test runs this block of %s:\n%s", page, block)
			}
		}
	}
}
