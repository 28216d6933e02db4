package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/analyzer"
)

// shapes is a job in which each rank runs one shape of a workload, so that the findings can be told apart.
type shapes struct {
	*child
	names []string
}

// shapesOf takes the arguments of each rank, such as "heap faulty".
func shapesOf(t *testing.T, program string, ranks ...string) *shapes {
	var commands, names []string
	for _, args := range ranks {
		commands = append(commands, fixture(program)+" "+args)
		names = append(names, strings.Fields(args)[0])
	}
	return &shapes{tracedRanks(t, commands...), names}
}

// tracedRanks prepares a job with a rank for each command. It fails if any rank does.
func tracedRanks(t *testing.T, commands ...string) *child {
	var script strings.Builder
	for rank, command := range commands {
		fmt.Fprintf(&script, "PMI_RANK=%d %s & pids=\"$pids $!\"; ", rank, command)
	}
	return traced(t, "sh", "-c", script.String()+"for pid in $pids; do wait $pid || exit; done")
}

func all(variant string, names ...string) (ranks []string) {
	for _, name := range names {
		ranks = append(ranks, name+" "+variant)
	}
	return ranks
}

// describe gives a line for each finding that is not benign, by shape.
func (s *shapes) describe(r *analyzer.Report) (found []string) {
	for _, f := range findings(r, analyzer.Undecided) {
		var names []string
		for _, rank := range f.Ranks {
			names = append(names, s.names[rank])
		}
		found = append(found, fmt.Sprintf("%s: %s %s of %d %s, %d MiB, at %s and %s", strings.Join(names, "+"),
			f.Verdict, f.Rule, f.Count, f.Kind, f.Bytes>>20, place(f), frameAt(f.OtherStack, f.OtherOwnFrame)))
	}
	slices.Sort(found)
	return found
}

func (s *shapes) findings() []string {
	s.t.Helper()
	s.run(0)
	return s.describe(s.report())
}

// wantFindings matches the start of each line. A * stands for a number.
func wantFindings(t *testing.T, got []string, starts ...string) {
	t.Helper()
	if !slices.EqualFunc(got, starts, func(line, start string) bool {
		for i, part := range strings.Split(start, "*") {
			if i > 0 {
				line = strings.TrimLeft(line, "0123456789")
			}
			var found bool
			if line, found = strings.CutPrefix(line, part); !found {
				return false
			}
		}
		return true
	}) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(starts, "\n"))
	}
}

// only returns the one finding that is not benign.
func only(t *testing.T, r *analyzer.Report) analyzer.Finding {
	t.Helper()
	found := findings(r, analyzer.Undecided)
	if len(found) != 1 {
		for _, f := range found {
			t.Logf("%s %s of %s at %s: %s", f.Verdict, f.Rule, f.Kind, place(f), f.Evidence)
		}
		t.Fatalf("want one finding, got %d", len(found))
	}
	return found[0]
}

func findingOf(t *testing.T, r *analyzer.Report, wanted func(analyzer.Finding) bool) analyzer.Finding {
	t.Helper()
	i := slices.IndexFunc(r.Findings, wanted)
	if i < 0 {
		t.Fatal("a finding is missing")
	}
	return r.Findings[i]
}

func wantAllClear(t *testing.T, r *analyzer.Report) {
	t.Helper()
	if wantQuiet(t, r, analyzer.Undecided); r.Verdict != analyzer.Benign {
		t.Errorf("the verdict is %s, with the warnings %q", r.Verdict, r.Warnings)
	}
}
