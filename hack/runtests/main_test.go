package main

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

func TestSkipsAreShownAndCounted(t *testing.T) {
	g := NewWithT(t)
	var out strings.Builder
	skipped, err := report(strings.NewReader(`
{"Action": "output", "Package": "p", "Test": "TestPasses", "Output": "chatter\n"}
{"Action": "pass", "Package": "p", "Test": "TestPasses"}
{"Action": "output", "Package": "p", "Test": "TestNeedsAServer", "Output": "needs PostgreSQL\n"}
{"Action": "skip", "Package": "p", "Test": "TestNeedsAServer"}
{"Action": "output", "Package": "p", "Test": "TestNeedsReferences", "Output": "not in ../shared\n"}
{"Action": "skip", "Package": "p", "Test": "TestNeedsReferences"}
{"Action": "output", "Package": "p", "Test": "TestHangs", "Output": "timed out\n"}
{"Action": "output", "Package": "p", "Output": "FAIL p\n"}
{"Action": "skip", "Package": "empty"}`), &out)
	g.Expect(skipped, err).To(ConsistOf("TestNeedsAServer"))
	g.Expect(out.String()).To(Equal("needs PostgreSQL\nnot in ../shared\nFAIL p\ntimed out\n"))
}
