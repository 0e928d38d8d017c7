// Command docs writes the pages that are generated from code: docs CHECKOUT.
package main

import (
	"cmp"
	_ "embed"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hangar-capi/hangar/internal/infra"
)

//go:embed providers.head.md
var providersHead string

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: docs CHECKOUT")
		os.Exit(2)
	}
	api, err := reference(filepath.Join(os.Args[1], "config", "crd", "bases"))
	for name, page := range map[string]string{"providers.md": providers(), "api.md": api, "reasons.md": reasons()} {
		if err == nil {
			err = os.WriteFile(filepath.Join(os.Args[1], "docs", name), []byte(page), 0o644)
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "docs:", err)
		os.Exit(1)
	}
}

func providers() string {
	var page strings.Builder
	page.WriteString(providersHead)
	for _, kind := range slices.SortedFunc(maps.Keys(infra.Providers), func(a, b schema.GroupKind) int { return cmp.Compare(a.String(), b.String()) }) {
		provider, name := infra.Providers[kind], kind.Kind
		if !strings.HasPrefix(kind.Group, "infrastructure.") {
			name += " (`" + kind.Group + "`)"
		}
		strategy := "`" + string(provider.Strategy()) + "`"
		if provider.PatchWhenProvisioned {
			strategy += ", once it is ready"
		}
		fmt.Fprintf(&page, "| %s | %s | %s | %s |\n", name, strategy, switches(provider), provider.Note)
	}
	return page.String()
}

func switches(provider infra.Provider) string {
	if provider.NoSwitch {
		return "There is no switch."
	}
	var texts []string
	for _, setting := range provider.Off {
		if setting.Version != "" {
			setting.Text += " in " + setting.Version
		}
		texts = append(texts, setting.Text)
	}
	return strings.Join(texts, "; ")
}
