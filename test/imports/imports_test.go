// Package imports holds the source tree to the direction of imports that docs/architecture.md draws.
package imports

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/test/testenv"
)

const module = "github.com/mrtrace/mrtrace/"

// mayImport has each part of the tree, and the other parts that it may import. A part is a folder
// with all that is under it. Tests may import anything.
var mayImport = map[string][]string{
	"internal/units":     {},
	"internal/cpu":       {},
	"internal/trace":     {},
	"internal/ledger":    {"internal/trace"},
	"internal/catalog":   {"internal/trace"},
	"internal/symbolize": {"internal/trace", "internal/cpu"},

	// Capture: from the job to the trace.
	"internal/host": {"internal/trace", "internal/units"},
	"internal/job":  {"internal/host", "internal/catalog", "internal/ledger", "internal/cpu"},
	"internal/record": {
		"internal/job", "internal/host", "internal/symbolize", "internal/cpu",
		"internal/catalog", "internal/ledger", "internal/trace", "internal/units",
	},

	// Analysis: from the trace to the report. It runs anywhere, so it knows nothing of capture.
	"internal/analysis": {"internal/symbolize", "internal/catalog", "internal/ledger", "internal/trace", "internal/units"},
	"analyzer":          {"internal/analysis", "internal/trace", "internal/units"},
	"profiles":          {"analyzer", "internal/trace", "internal/units"},
	"internal/report":   {"analyzer", "internal/analysis", "internal/trace", "internal/units"},

	"internal/cli": {
		"internal/record", "internal/job", "internal/host", "internal/symbolize", "internal/catalog",
		"analyzer", "profiles", "internal/report", "internal/trace", "internal/units",
	},
	"cmd": {"internal/cli"},
	// This writes the table of probes as C.
	"preload": {"internal/record"},
}

// stages are those of the analysis, in their order. Each may import only those before it.
var stages = []string{"replay", "sites", "growth", "rules", "merge"}

// notShipped are the folders that are no part of the binary.
var notShipped = []string{"test", "lab", "fixtures"}

func isUnder(folder, parent string) bool { return strings.HasPrefix(folder+"/", parent+"/") }

func partOf(folder string) string {
	for part := range mayImport {
		if isUnder(folder, part) {
			return part
		}
	}
	return ""
}

func stageOf(folder string) int {
	return slices.IndexFunc(stages, func(stage string) bool { return isUnder(folder, "internal/analysis/"+stage) })
}

// objection says what is wrong with one package importing another, or is empty.
func objection(from, to string) string {
	switch {
	case partOf(from) == "":
		return "its folder is in no part of the tree; add one to mayImport"
	case partOf(from) != partOf(to) && !slices.Contains(mayImport[partOf(from)], partOf(to)):
		return partOf(from) + " may not depend on that"
	case stageOf(from) >= 0 && stageOf(from) < stageOf(to):
		return "that is a later stage"
	case from == "internal/record" && (isUnder(to, "internal/record/ebpf") || isUnder(to, "internal/record/totals")):
		return "the recorder knows its sources only by their interface"
	}
	return ""
}

// It reads the files and not `go list`, so that those of every platform count.
func TestImportsGoOneWay(t *testing.T) {
	tree := os.DirFS(testenv.Root())
	checked := 0
	err := fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		isIgnored := slices.Contains(notShipped, name) || entry.Name() == "testdata" || name != "." && name[0] == '.'
		if entry.IsDir() && isIgnored {
			return fs.SkipDir
		}
		if path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") {
			return nil
		}
		for _, imported := range ownImports(t, tree, name) {
			checked++
			if why := objection(path.Dir(name), imported); why != "" {
				t.Errorf("%s imports %s, but %s", name, imported, why)
			}
		}
		return nil
	})
	if err != nil || checked == 0 {
		t.Fatalf("checked %d imports: %v", checked, err)
	}
}

// ownImports returns the packages of this module that a file imports.
func ownImports(t *testing.T, tree fs.FS, name string) (folders []string) {
	source, err := fs.ReadFile(tree, name)
	if err != nil {
		t.Fatal(err)
	}
	file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.ImportsOnly)
	if err != nil {
		t.Fatal(err)
	}
	for _, spec := range file.Imports {
		imported, _ := strconv.Unquote(spec.Path.Value)
		if folder, isOwn := strings.CutPrefix(imported, module); isOwn {
			folders = append(folders, folder)
		}
	}
	return folders
}

func TestWrongImportsAreObjectedTo(t *testing.T) {
	for _, wrong := range [][2]string{
		{"internal/analysis/rules", "internal/host/proc"},
		{"internal/analysis/sites", "internal/analysis/rules"},
		{"internal/analysis/merge", "analyzer"},
		{"internal/report", "internal/record"},
		{"internal/job/guardian", "internal/record/ebpf/bpf"},
		{"internal/record", "internal/record/ebpf"},
		{"internal/ledger", "test/testenv"},
		{"internal/stray", "internal/trace"},
	} {
		if objection(wrong[0], wrong[1]) == "" {
			t.Errorf("%s may import %s", wrong[0], wrong[1])
		}
	}
}
