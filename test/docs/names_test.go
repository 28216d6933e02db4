package docs

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/internal/analysis/rules"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/test/testenv"
)

func TestEveryKindIsDescribed(t *testing.T) {
	const page = "docs/reference/memory.md"
	text := prose(t, os.DirFS(testenv.Root()), page)
	for _, kind := range trace.Kinds() {
		if !strings.Contains(text, "`"+kind.String()+"`") {
			t.Errorf("say in %s which calls make and end the kind `%s`", page, kind)
		}
	}
}

func TestEveryKindIsInTheListOfFlags(t *testing.T) {
	const page = "docs/reference/cli.md"
	text := read(t, os.DirFS(testenv.Root()), page)
	list := regexp.MustCompile(`kind of memory:((?:\s+\w+,)*\s+\w+)`).FindStringSubmatch(text)
	if list == nil {
		t.Fatalf("%s has no list of kinds", page)
	}
	names := strings.Fields(strings.ReplaceAll(list[1], ",", ""))
	for _, kind := range trace.Kinds() {
		if !slices.Contains(names, kind.String()) {
			t.Errorf("--kind lacks %s; run `go run -tags manual ./cmd/mrtrace reference >%s`", kind, page)
		}
	}
}

func TestEveryRuleIsDescribed(t *testing.T) {
	const page = "docs/reference/rules.md"
	text := prose(t, os.DirFS(testenv.Root()), page)
	for _, rule := range rules.All() {
		hasSection := slices.Contains(anchors(text), rule.Name)
		hasRow := strings.Contains(text, "\n| `"+rule.Name+"` |")
		if !hasSection && !hasRow {
			t.Errorf("give the rule %s a section or a row in %s", rule.Name, page)
		}
	}
}
