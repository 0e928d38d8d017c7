package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

var (
	linkPattern    = regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]*))?\)`)
	headingPattern = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor    = regexp.MustCompile(`[^a-z0-9 -]`)
)

func TestEachLinkLeadsToAPageAndAHeadingAndTheREADMEListsEveryPage(t *testing.T) {
	g := NewWithT(t)
	read := func(file string) string {
		text, err := os.ReadFile(file)
		g.Expect(err).NotTo(HaveOccurred())
		return string(text)
	}
	pages, err := filepath.Glob("../../docs/*.md")
	g.Expect(pages, err).NotTo(BeEmpty())
	for _, page := range pages {
		g.Expect(strings.Contains(read("../../README.md"), "(docs/"+filepath.Base(page)+")")).To(BeTrue(), page)
	}
	for _, page := range append(pages, "../../README.md", "../../CHANGELOG.md") {
		for _, link := range linkPattern.FindAllStringSubmatch(read(page), -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			anchors := []string{""}
			for _, heading := range headingPattern.FindAllStringSubmatch(read(target), -1) {
				anchors = append(anchors, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
			}
			if !slices.Contains(anchors, link[2]) {
				t.Errorf("%s: %s leads nowhere", page, link[0])
			}
		}
	}
}
