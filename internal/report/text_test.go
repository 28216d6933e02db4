package report

import (
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/mrtrace/mrtrace/analyzer"
)

const mib = 1 << 20

func render(t *testing.T, write func(io.Writer, *analyzer.Report) error, r *analyzer.Report) string {
	t.Helper()
	var out strings.Builder
	if err := write(&out, r); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

var fullText = TextOptions{Full: true}.Write

func wantSame[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// wantWords does not mind where lines are broken.
func wantWords(t *testing.T, text string, phrases ...string) {
	t.Helper()
	unwrapped := strings.Join(strings.Fields(text), " ")
	for _, phrase := range phrases {
		if !strings.Contains(unwrapped, phrase) {
			t.Errorf("missing %q in:\n%s", phrase, text)
		}
	}
}

func TestNamesCannotDriveTheTerminal(t *testing.T) {
	const name = "evil\x1b[2J\nok\u202e"
	r := &analyzer.Report{
		Processes: []analyzer.Process{{Command: name, End: analyzer.EndRunning}},
		Warnings:  []string{name},
		Findings: []analyzer.Finding{{
			Verdict: analyzer.Leak, Processes: []int{0}, Devices: []string{name}, OwnFrame: 1,
			Stack: []analyzer.Frame{{Function: name, Module: name}, {Function: name, File: name, Line: 1}},
		}},
	}
	for format, got := range map[string]string{
		"text": render(t, TextOptions{}.Write, r),
		"HTML": render(t, HTML, r),
		"JSON": render(t, JSON, r),
		"live": strings.Join(new(Live).View(r, 0, 24), "\n"),
	} {
		if strings.ContainsAny(got, "\x1b\u202e") || strings.Contains(got, "\nok") {
			t.Errorf("%s: got %q", format, got)
		}
	}
}

func TestAMergeSaysWhatSomeTracesDidNotWatch(t *testing.T) {
	fixKinds(t)
	process := func(watched string, acquired int64) analyzer.Process {
		used := analyzer.Usage{Watched: watched, Acquired: acquired}
		return analyzer.Process{Kinds: map[string]analyzer.Usage{
			analyzer.KindCUDADevice: used, analyzer.KindCUDAVMM: used, analyzer.KindGDR: {Watched: watched},
		}}
	}
	got := render(t, fullText, &analyzer.Report{
		Triage: map[string]analyzer.Trend{
			analyzer.KindCUDADevice: analyzer.Grows, analyzer.KindCUDAVMM: analyzer.Unwatched,
		},
		Processes: []analyzer.Process{process(analyzer.WatchedProbes, 7), process(analyzer.WatchedNo, 0)},
	})
	const counts = "7 made, 0 released; none held at the end; at most 0 B in one process."
	wantWords(t, got,
		"grows CUDA device allocations: "+counts+" Not watched in 1 of 2 processes.",
		"- CUDA VMM allocations: "+counts+" Not watched in 1 of 2 processes.",
		"gdrcopy pins: not watched in 1 of 2 processes.")
}

func TestLevelIsSaidOnlyOfWhatWasWatched(t *testing.T) {
	for watched, want := range map[string]bool{"probes": true, "partial": false} {
		got := render(t, TextOptions{}.Write, &analyzer.Report{
			Verdict: analyzer.Benign, Triage: map[string]analyzer.Trend{"mr": analyzer.Level},
			Processes: []analyzer.Process{{Kinds: map[string]analyzer.Usage{"mr": {Watched: watched, Acquired: 1}}}},
		})
		if strings.Contains(got, "level") != want {
			t.Errorf("watched by %s:\n%s", watched, got)
		}
	}
}

func TestAllClearClaimsNoMoreThanIsKnown(t *testing.T) {
	for want, r := range map[string]analyzer.Report{
		"no leak":                     {},
		"no leak in what was sampled": {Triage: map[string]analyzer.Trend{"cuda_managed": analyzer.Unwatched}},
		"nothing piles up but what is known already": {Suppressions: []analyzer.Suppression{{Hits: 1}}},
	} {
		r.Verdict = analyzer.Benign
		verdict, sentence := Answer(&r)
		wantSame(t, "the answer", verdict+" "+sentence, "ok "+want)
	}
}

func TestTheCauseOfDeathsComesFirst(t *testing.T) {
	r := &analyzer.Report{Processes: []analyzer.Process{
		{PID: 1, End: analyzer.EndKilled, Signal: 15}, // a launcher's helper
		{PID: 2, End: analyzer.EndKilled, Signal: 15, Rank: new(0)},
		{PID: 3, End: analyzer.EndKilled, Signal: 2, Rank: new(1)}, // Ctrl-C
		{PID: 4, End: analyzer.EndKilled, Signal: 11},
		{PID: 5, End: analyzer.EndOOMKilled, Signal: 9},
		{PID: 6, End: analyzer.EndExited},
	}}
	var pids []int
	for _, p := range killedProcesses(r) {
		pids = append(pids, p.PID)
	}
	wantSame(t, "pids", pids, []int{5, 4, 2})
}

func TestSpans(t *testing.T) {
	wantSame(t, "seven spans", spans([]int{0, 1, 2, 3, 7, 9, 10, 12, 14, 16, 18}), "0-3,7,9-10,12,14,16,...")
	wantSame(t, "six spans", spans([]int{0, 2, 4, 6, 8, 10, 11}), "0,2,4,6,8,10-11")
}

func TestOneCauseFitsAScreen(t *testing.T) {
	long := strings.Repeat("solver_", 20) + "step"
	stack := stackOf("c:malloc " + strings.Repeat("mpi:inner ", 40) + "mpi:MPI_Start " + strings.Repeat(long+" ", 30))
	r := levelReport()
	r.Verdict = analyzer.Leak
	r.Warnings = []string{strings.Repeat("a warning ", 30)}
	r.Processes[0].Rank = new(3)
	f := analyzer.Finding{
		Verdict: analyzer.Leak, Kind: analyzer.KindHost, Processes: []int{0}, Ranks: []int{3}, Stack: stack,
		OwnFrame: 42, SiteFrame: 42, CallFrame: 41, AllocationFrame: 1, Call: "MPI_Start", SuspectsLibrary: true,
		Evidence: strings.Repeat("evidence ", 40), Advice: strings.Repeat("advice ", 50),
	}
	for i := range 9 {
		f.Callers = append(f.Callers, analyzer.Caller{Share: 0.1, Stack: stack, OwnFrame: 42 + i, SiteFrame: 42 + i})
	}
	r.Findings = []analyzer.Finding{f}
	lines := strings.Split(strings.TrimSuffix(render(t, TextOptions{}.Write, r), "\n"), "\n")
	if len(lines) > 30 || slices.ContainsFunc(lines, func(line string) bool { return width(line) > 100 }) {
		t.Errorf("%d lines:\n%s", len(lines), strings.Join(lines, "\n"))
	}
	wantWords(t, lines[0], "LEAK app.c:42 in solver", "rank 3 of 1")
	if got := strings.Count(render(t, fullText, r), "inner"); got != 40 {
		t.Errorf("in full there are %d of the library's frames", got)
	}
}

func TestStyles(t *testing.T) {
	r := heapLeak(analyzer.HeapMethodPreload)
	r.Processes[0].Command = "größe"
	r.Findings[0].BytesMargin = mib
	r.Findings[0].Curve.Bytes = []int64{0, 1, 2, 3, 4, 5, 6, 7, 7, 7}
	wantWords(t, render(t, TextOptions{}.Write, r), "größe", "±", "▁▂▃▄▅▆▇███")
	wantWords(t, render(t, TextOptions{Style: Style{ASCII: true}}.Write, r), "gr??e", "+/-", "_.-:=+*###")

	coloured := render(t, TextOptions{Style: Style{Colour: true}}.Write, r)
	wantWords(t, coloured, "\x1b[1;31mLEAK\x1b[m")
	withoutColour := regexp.MustCompile("\x1b\\[[0-9;]*m").ReplaceAllString(coloured, "")
	wantSame(t, "the words", strings.Fields(withoutColour), strings.Fields(render(t, TextOptions{}.Write, r)))
}

func TestLinkedFindingsAreShownAsOne(t *testing.T) {
	r := heapLeak(analyzer.HeapMethodPreload)
	r.Findings = append(r.Findings, r.Findings[0])
	r.Findings[0].Kind, r.Findings[0].Linked, r.Findings[1].Linked = analyzer.KindMR, []int{1}, []int{0}
	text := render(t, TextOptions{}.Write, r)
	wantWords(t, text, "Same cause: host memory grows (6 MiB")
	wantSame(t, "the verdicts", strings.Count(text, "LEAK"), 1)
	wantSame(t, "the answer", Brief(r), "LEAK, app.c:3 in keep: RDMA registrations grow")
}
