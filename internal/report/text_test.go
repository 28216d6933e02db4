package report

import (
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/analyzer"
)

func text(t *testing.T, r *analyzer.Report) string {
	var out strings.Builder
	if err := Text(&out, r); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestNamesCannotDriveTheTerminal(t *testing.T) {
	const name = "evil\x1b[2J\nok\u202e"
	got := text(t, &analyzer.Report{
		Processes: []analyzer.Process{{Command: name}}, Warnings: []string{name},
		Findings: []analyzer.Finding{{
			Verdict: analyzer.Leak, Processes: []int{0}, Devices: []string{name}, OwnFrame: 1,
			Stack: []analyzer.Frame{{Function: name, Module: name}, {Function: name, File: name, Line: 1}},
		}},
	})
	if strings.ContainsAny(got, "\x1b\u202e") || strings.Contains(got, "\nok") {
		t.Errorf("got %q", got)
	}
}

func TestLevelIsSaidOnlyOfWhatWasWatched(t *testing.T) {
	for watched, want := range map[string]bool{"probes": true, "partial": false} {
		got := text(t, &analyzer.Report{
			Verdict: analyzer.Benign, Triage: map[string]analyzer.Trend{"mr": analyzer.Level},
			Processes: []analyzer.Process{{Kinds: map[string]analyzer.Usage{"mr": {Watched: watched, Acquired: 1}}}},
		})
		if strings.Contains(got, "\nlevel RDMA") != want {
			t.Errorf("watched by %s:\n%s", watched, got)
		}
	}
}

func TestSpans(t *testing.T) {
	if got := spans([]int{0, 1, 2, 3, 7, 9, 10, 12, 14, 16, 18}); got != "0-3,7,9-10,12,14,16,..." {
		t.Error(got)
	}
}
