package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

func TestEachCannotNamesATestThatExists(t *testing.T) {
	g, testName := NewWithT(t), regexp.MustCompile(`Test[A-Z]\w+`)
	exists := map[string]bool{}
	for _, folder := range []string{"../../controllers", "../../internal"} {
		g.Expect(filepath.WalkDir(folder, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, "_test.go") {
				return err
			}
			source, err := os.ReadFile(path)
			for line := range strings.Lines(string(source)) {
				if strings.HasPrefix(line, "func Test") {
					exists[testName.FindString(line)] = true
				}
			}
			return err
		})).To(Succeed())
	}

	page, err := os.ReadFile("../../docs/security.md")
	g.Expect(err).NotTo(HaveOccurred())
	_, table, isFound := strings.Cut(string(page), "| Who | Cannot | Tested by |\n|---|---|---|\n")
	g.Expect(isFound).To(BeTrue())
	table, _, _ = strings.Cut(table, "\n\n")
	for row := range strings.Lines(table) {
		g.Expect(testName.FindAllString(row, -1)).To(And(Not(BeEmpty()), HaveEach(BeKeyOf(exists))), row)
	}
}
