package analyzer

import (
	"go/ast"
	"go/parser"
	"go/token"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/internal/analysis/rules"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// constants returns the values of those in names.go whose names have a prefix.
func constants(t *testing.T, prefix string) (values []string) {
	t.Helper()
	file, err := parser.ParseFile(token.NewFileSet(), "names.go", nil, 0)
	if err != nil {
		t.Fatal(err)
	}
	for node := range ast.Preorder(file) {
		if spec, isConstant := node.(*ast.ValueSpec); isConstant && strings.HasPrefix(spec.Names[0].Name, prefix) {
			value, _ := strconv.Unquote(spec.Values[0].(*ast.BasicLit).Value)
			values = append(values, value)
		}
	}
	slices.Sort(values)
	return values
}

func TestTheConstantsAreThoseOfTheTables(t *testing.T) {
	tables := map[string][]string{}
	for _, kind := range trace.Kinds() {
		tables["Kind"] = append(tables["Kind"], kind.String())
		for _, limit := range kind.Info().Limits {
			tables["Limit"] = append(tables["Limit"], string(limit))
		}
	}
	for _, rule := range rules.All() {
		tables["Rule"] = append(tables["Rule"], rule.Name)
	}
	for _, row := range rules.AllUnexplained() {
		tables["Unexplained"] = append(tables["Unexplained"], row.Name)
		for _, use := range row.Uses {
			tables["Limit"] = append(tables["Limit"], string(use.Limit))
		}
	}
	for prefix, names := range tables {
		slices.Sort(names)
		published := constants(t, prefix)
		for _, name := range slices.Compact(names) {
			if !slices.Contains(published, name) {
				t.Errorf("add a %s constant with the value %q to analyzer/names.go", prefix, name)
			}
		}
		for i, name := range published {
			if !slices.Contains(names, name) {
				t.Errorf("analyzer/names.go has a %s constant %q, which no row of the table has", prefix, name)
			}
			if slices.Contains(published[:i], name) {
				t.Errorf("analyzer/names.go has two %s constants with the value %q", prefix, name)
			}
		}
	}
}

func TestEachEndHasItsConstant(t *testing.T) {
	for want, exit := range map[string]*trace.Exit{
		EndRunning:   nil,
		EndExited:    {WaitStatus: 3 << 8},
		EndKilled:    {WaitStatus: 15},
		EndOOMKilled: {WaitStatus: 9, OutOfMemory: true},
		EndExec:      {Cause: trace.ExitByExec},
		EndUnknown:   {Cause: trace.ExitUnnoticed},
	} {
		j := (&job{End: 1, Attached: true}).Leaking("f", 1)
		if exit != nil {
			exit.Process = 1
			j.With(exit)
		}
		if got := analyze(t, Options{}, j).Processes[0].End; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestEachWayToWatchHasItsConstant(t *testing.T) {
	lossy := lasting(1).With(&trace.Loss{Process: 1, Calls: 1})
	p := analyze(t, Options{}, lasting(1), lossy, &job{End: 1, Sampled: true}).Processes
	got := []string{
		p[0].Kinds[KindMR].Watched, p[1].Kinds[KindMR].Watched, p[2].Kinds[KindMR].Watched, p[2].Kinds[KindGDR].Watched,
	}
	if want := []string{WatchedProbes, WatchedPartial, WatchedSampled, WatchedNo}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
