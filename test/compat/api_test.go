package compat

import (
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/exp/apidiff"

	"github.com/mrtrace/mrtrace/test/testenv"
)

const module = "github.com/mrtrace/mrtrace/"

func TestReleasedAPIStillCompiles(t *testing.T) {
	imports := treeImporter(t)
	for _, name := range []string{"analyzer", "profiles"} {
		pkg, err := imports.Import(module + name)
		if err != nil {
			t.Fatal(err)
		}
		current := declarations(t, pkg)
		for release, old := range released(t, name+".go.txt", current) {
			for _, change := range incompatibleChanges(t, imports, old, current) {
				t.Errorf("%s, since %s: %s", name, release, change)
			}
		}
	}
}

// This shows that the test above can fail, also for a type that has moved behind an alias.
func TestIncompatibleChangesAreSeen(t *testing.T) {
	const old = `package api
		const Limit = 1
		type Report struct{ Bytes int64 }
		func (*Report) Sum() int64`
	const facade = `package api
		import "example.com/internal/model"
		const Limit = model.Limit
		type Report = model.Report`
	for _, c := range []struct{ from, to, want string }{
		{"Bytes int64", "Bytes, Count int64", ""},
		{"Bytes int64", "Bytes int32", "Report.Bytes: changed from int64 to int32"},
		{"Bytes int64", "Size int64", "Report.Bytes: removed"},
		{"Bytes int64", "Bytes int64; cache []int", "Report: old is comparable, new is not"},
		{"Sum()", "sum()", "(*Report).Sum: removed"},
		{"Limit = 1", "Limit = 2", "Limit: value changed from 1 to 2"},
	} {
		source := strings.NewReplacer("package api", "package model", c.from, c.to).Replace(old)
		imports := onePackage{typeCheck(t, nil, "example.com/internal/model", source)}
		current := declarations(t, typeCheck(t, imports, "api", facade))
		if got := strings.Join(incompatibleChanges(t, nil, old, current), "; "); got != c.want {
			t.Errorf("%s to %s: got %q, want %q", c.from, c.to, got, c.want)
		}
	}
}

type onePackage struct{ pkg *types.Package }

func (o onePackage) Import(string) (*types.Package, error) { return o.pkg, nil }

// incompatibleChanges compares two results of declarations.
func incompatibleChanges(t *testing.T, imports types.Importer, old, current string) []string {
	t.Helper()
	report := apidiff.Changes(typeCheck(t, imports, "api", old), typeCheck(t, imports, "api", current))
	var messages []string
	for _, change := range report.Changes {
		if !change.Compatible {
			messages = append(messages, change.Message)
		}
	}
	return messages
}

func typeCheck(t *testing.T, imports types.Importer, path, source string) *types.Package {
	t.Helper()
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "", source, 0)
	if err != nil {
		t.Fatal(err)
	}
	config := types.Config{Importer: imports, IgnoreFuncBodies: true}
	pkg, err := config.Check(path, files, []*ast.File{file}, nil)
	if err != nil {
		t.Fatalf("%v; the API may use only types that it exports under their own names:\n%s", err, source)
	}
	return pkg
}

// treeImporter reads the public packages, and what they import, as the go command has compiled them.
func treeImporter(t *testing.T) types.Importer {
	t.Helper()
	listing := testenv.Output(t, "go", "list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}",
		module+"analyzer", module+"profiles")
	exportFiles := map[string]string{}
	for line := range strings.Lines(listing) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		exportFiles[path] = file
	}
	return importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(exportFiles[path])
	})
}
