package profiles_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/pprof/profile"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/profiles"
)

func wantSame[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func throughJSON(t *testing.T, report *analyzer.Report) *analyzer.Report {
	t.Helper()
	encoded, err := json.Marshal(report)
	if err != nil {
		t.Fatal(err)
	}
	decoded := &analyzer.Report{}
	if err := json.Unmarshal(encoded, decoded); err != nil {
		t.Fatal(err)
	}
	return decoded
}

// stackOf is innermost first, with a "+" between functions that share a location.
func stackOf(sample *profile.Sample) string {
	var locations []string
	for _, location := range sample.Location {
		var functions []string
		for _, line := range location.Line {
			functions = append(functions, line.Function.Name)
		}
		locations = append(locations, strings.Join(functions, "+"))
	}
	return strings.Join(locations, " ")
}

// samplesOf has a line for each sample of a profile, which must be valid.
func samplesOf(t *testing.T, p *profile.Profile) []string {
	t.Helper()
	if err := p.CheckValid(); err != nil {
		t.Fatal(err)
	}
	var lines []string
	for _, sample := range p.Sample {
		lines = append(lines, fmt.Sprint(stackOf(sample), " ", sample.Value, " ", sample.Label))
	}
	return lines
}

// The job leaks 80 buffers of 1 MiB, each with a page for malloc's header, and their registrations.
func TestBuildKeepsTheLeaksOfAJSONReport(t *testing.T) {
	partial := profiles.Build(throughJSON(t, recordedReport()), profiles.Options{})
	const stack = "exchange_halo main __libc_start_call_main __libc_start_main_impl _start"
	wantSame(t, "samples", samplesOf(t, partial), []string{
		stack + " mr [0 0 0 0 83886080 80] map[device:[rxe0] host:[guest] kind:[mr] library:[UCX]]",
		stack + " host [0 0 0 0 84213760 80] map[host:[guest] kind:[host] library:[halo]]",
	})
	wantSame(t, "the default sample type", partial.DefaultSampleType, "leaked_space")
	if len(partial.Comments) == 0 || !strings.Contains(partial.Comments[0], "only leaked_space") {
		t.Errorf("the comments don't say what is missing: %q", partial.Comments)
	}
}

func TestLeaksFromFindings(t *testing.T) {
	finding := func(verdict analyzer.Verdict, function string, count int64, processes ...int) analyzer.Finding {
		caller := analyzer.Caller{Count: count, Bytes: 10 * count, Stack: []analyzer.Frame{{Function: function}}}
		return analyzer.Finding{
			Verdict: verdict, Kind: "mr", Library: "UCX", Processes: processes, Callers: []analyzer.Caller{caller},
		}
	}
	report := &analyzer.Report{
		Processes: []analyzer.Process{{Host: "n0", PID: 7, Rank: new(0)}, {Host: "n0", PID: 8, Rank: new(1)}},
		Findings: []analyzer.Finding{
			finding(analyzer.Leak, "both", 2, 0, 1),
			finding(analyzer.Leak, "both", 5, 0, 1), // by another rule
			finding(analyzer.Leak, "one", 3, 1),
			finding(analyzer.Undecided, "pool", 9, 0),
		},
	}
	wantSame(t, "samples", samplesOf(t, profiles.Build(report, profiles.Options{})), []string{
		"both mr [0 0 0 0 50 5] map[host:[n0] kind:[mr] library:[UCX]]",
		"one mr [0 0 0 0 30 3] map[host:[n0] kind:[mr] library:[UCX] pid:[8] rank:[1]]",
	})
	wantSame(t, "of another kind", samplesOf(t, profiles.Build(report, profiles.Options{Kind: "host"})), nil)
}

func TestALeakInALibraryKeepsItsSite(t *testing.T) {
	stack := []analyzer.Frame{{Function: "mmap"}, {Function: "grow_pool"}, {Function: "send"}, {Function: "main"}}
	report := &analyzer.Report{Findings: []analyzer.Finding{{
		Verdict: analyzer.Leak, Kind: "host", Callers: []analyzer.Caller{{Stack: stack, SiteFrame: 1, OwnFrame: 3}},
	}}}
	p := profiles.Build(report, profiles.Options{})
	wantSame(t, "the stack", stackOf(p.Sample[0]), "grow_pool [library frames] main host")
}

func TestFromReportRefusesWhatItCannotDo(t *testing.T) {
	empty := analyzer.New(analyzer.Options{}).Report()
	for _, c := range []struct {
		name   string
		report *analyzer.Report
		kind   string
		want   error
	}{
		{"nothing was acquired", empty, analyzer.KindGDR, nil},
		{"from JSON", throughJSON(t, empty), "", profiles.ErrNoSites},
		{"a misspelt kind", empty, "MR", profiles.ErrUnknownKind},
	} {
		options := profiles.Options{Kind: c.kind}
		if _, err := profiles.FromReport(c.report, options); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", c.name, err, c.want)
		}
		comments := profiles.Build(c.report, options).Comments
		wantSame(t, c.name+": Build has a comment", len(comments) > len(c.report.Warnings), c.want != nil)
	}
}

func TestSamples(t *testing.T) {
	stack := []analyzer.Frame{
		{Function: "malloc", ModulePath: "/lib/libc.so.6", Address: 1},
		{Function: "push", ModulePath: "/bin/app", Address: 2, Inlined: true},
		{Function: "fill", ModulePath: "/bin/app", Address: 2},
		{Module: "app", ModulePath: "/bin/app", Address: 0x30},
	}
	report := &analyzer.Report{
		Processes: []analyzer.Process{{Host: "n0", PID: 7, Rank: new(0)}},
		Warnings:  []string{"lost 3 events"},
		Sites: []analyzer.Site{
			{
				Kind: "mr", Library: "UCX", Device: "rxe0", Stack: stack, SiteFrame: 1, StackCut: "too deep",
				InUse:    analyzer.Amount{Bytes: 10, Count: 1},
				Acquired: analyzer.Amount{Bytes: 20, Count: 2},
				Leaked:   analyzer.Amount{Bytes: 30, Count: 3},
			},
			{Kind: "host", Library: "app", Stack: stack, SiteFrame: 1, Sampled: true},
			{Kind: "mr", Library: "unknown", SiteFrame: -1},
		},
	}
	p := profiles.Build(report, profiles.Options{})
	wantSame(t, "samples", samplesOf(t, p), []string{
		"malloc push+fill app+0x30 [stack cut] mr [10 1 20 2 30 3] " +
			"map[device:[rxe0] host:[n0] kind:[mr] library:[UCX] pid:[7] rank:[0]]",
		"push+fill app+0x30 host [0 0 0 0 0 0] " +
			"map[host:[n0] kind:[host] library:[app] pid:[7] rank:[0] sampled:[true]]",
		"[before attach] mr [0 0 0 0 0 0] map[host:[n0] kind:[mr] library:[unknown] pid:[7] rank:[0]]",
	})
	wantSame(t, "the program", p.Mapping[0].File, "/bin/app")
	wantSame(t, "comments", p.Comments, report.Warnings)
}
