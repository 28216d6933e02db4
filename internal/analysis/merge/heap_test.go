package merge_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/mrtrace/mrtrace/internal/analysis/filter"
	"github.com/mrtrace/mrtrace/internal/analysis/growth"
	"github.com/mrtrace/mrtrace/internal/analysis/merge"
	"github.com/mrtrace/mrtrace/internal/analysis/rules"
	"github.com/mrtrace/mrtrace/internal/analysis/synthetic"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/trace"
)

const (
	blockSize = 1 << 10
	stepSize  = 128 << 10
	viaMalloc = "malloc@libc.so.6 "
	arena     = "_PyObject_ArenaMmap@libpython3.11.so new_arena@libpython3.11.so _PyObject_Malloc@libpython3.11.so"
)

// take adds objects of host memory that are never released.
func take(j *synthetic.Job, stack string, count int, kind trace.Kind, size uint64, flags trace.Flags) *synthetic.Job {
	for i := range count {
		e := j.Object(stack, j.End*float64(i)/float64(count), synthetic.Never)
		e.Kind = kind
		e.Length = size
		e.Flags = flags
		e.Address = e.Handle << 20
	}
	return j
}

func withBlocks(j *synthetic.Job, count int) *synthetic.Job {
	return take(j, "keep", count, trace.KindHeap, blockSize, 0)
}

func withSteps(j *synthetic.Job, stack string, count int) *synthetic.Job {
	return take(j, stack, count, trace.KindHost, stepSize, trace.FlagHeap)
}

// leaking stands in for the rules: it finds that all of a job's blocks leak, or else all its steps.
func leaking(t *testing.T, j *synthetic.Job, method rules.Method, margin int64) *rules.Trace {
	t.Helper()
	judged := rules.Apply(j.Collect(t))
	p := judged.Judged[0]
	account := p.Account(trace.KindHost)
	account.Found = nil
	account.HeapMethod = method
	blocks := p.Account(trace.KindHeap)
	if blocks != nil {
		account = blocks
	}
	account.Found = []rules.Observation{{
		Rule:        rules.Growth,
		Verdict:     verdict.Leak,
		Objects:     account.Sites.Left(),
		Method:      method,
		Margin:      margin,
		Sampled:     blocks == nil,
		Unconfirmed: blocks == nil && method != rules.MethodSample,
		Advice:      "Free it.",
		Settings:    []rules.Setting{{Name: "CACHE_SIZE"}},
		Trend:       &growth.Trend{From: 2500 * time.Millisecond, To: 6 * time.Second},
	}}
	return judged
}

func merged(f filter.Filter, traces ...*rules.Trace) *merge.Report {
	m := merge.New(f, merge.Options{})
	for _, judged := range traces {
		m.Add("test.mrt", judged)
	}
	return m.Report()
}

func wantFindings(t *testing.T, r *merge.Report, want ...string) {
	t.Helper()
	var got []string
	for _, f := range r.Findings {
		got = append(got, fmt.Sprintf("ranks %v by %s: %d KiB ± %d in %d, unconfirmed %t",
			f.Ranks, f.HeapMethod, f.Amount.Bytes>>10, f.BytesMargin, f.Amount.Count, f.Unconfirmed))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("findings (-want +got):\n%s", diff)
	}
}

func TestMarginsAddInQuadrature(t *testing.T) {
	r := merged(filter.Filter{},
		leaking(t, withBlocks(rank(0, 3), 100), rules.MethodPreload, 3000),
		leaking(t, withBlocks(rank(1, 3), 100), rules.MethodPreload, 4000),
		leaking(t, withBlocks(rank(2, 3), 100), rules.MethodWindow, 0))
	wantFindings(t, r, "ranks [0 1 2] by preload: 300 KiB ± 5000 in 300, unconfirmed false")
	if r.HeapCalls != 100 {
		t.Errorf("%d calls were probed, want those of the window", r.HeapCalls)
	}
}

func TestMethodsMergeAlikeInAnyOrder(t *testing.T) {
	traces := []*rules.Trace{
		leaking(t, withBlocks(rank(0, 3), 128), rules.MethodPreload, 3000),
		leaking(t, withSteps(rank(1, 3), viaMalloc+"keep", 2), rules.MethodSample, 0),
		leaking(t, withSteps(rank(2, 3), viaMalloc+"keep", 50), rules.MethodSteps, 0),
	}
	for _, order := range [][]int{{0, 1, 2}, {1, 2, 0}, {2, 1, 0}} {
		r := merged(filter.Filter{}, traces[order[0]], traces[order[1]], traces[order[2]])
		wantFindings(t, r,
			"ranks [0 1] by preload: 384 KiB ± 0 in 384, unconfirmed false",
			"ranks [2] by steps: 6400 KiB ± 0 in 50, unconfirmed true")
		confirmed := r.Findings[0]
		if confirmed.Advice != "Free it." || confirmed.ConfirmWith != "" || confirmed.Callers[0].Amount.Count != 384 {
			t.Errorf("the confirmed finding is %+v", confirmed)
		}
		if suspect := r.Findings[1]; strings.Contains(suspect.Advice, "Free it") || len(suspect.Settings) > 0 {
			t.Errorf("the suspect has the advice %q, and the settings %v", suspect.Advice, suspect.Settings)
		}
	}
}

func TestTheCommandThatSettlesASuspect(t *testing.T) {
	const (
		usual  = viaMalloc + "keep"
		static = "malloc keep"
		window = "mrtrace run --heap=30s --heap-after=2s -- ..."
	)
	for _, c := range []struct {
		stack             string
		attached, preload bool
		method            rules.Method
		want              string
	}{
		{usual, true, false, rules.MethodSteps, "mrtrace run -- ..."},
		{usual, false, false, rules.MethodSteps, "mrtrace run -- ..."},
		{usual, false, true, rules.MethodSteps, window},
		{usual, false, true, rules.MethodPreload, window},
		{static, false, false, rules.MethodSteps, window},
		{static, true, false, rules.MethodSteps, "mrtrace attach --heap=30s -p 42"},
		{arena, true, false, rules.MethodSteps, "PYTHONMALLOC=malloc mrtrace run -- ..."},
		{arena, false, true, rules.MethodPreload, "PYTHONMALLOC=malloc mrtrace run -- ..."},
		{arena, false, true, rules.MethodSteps, "PYTHONMALLOC=malloc " + window},
	} {
		judged := leaking(t, withSteps(&synthetic.Job{End: 6, Attached: c.attached}, c.stack, 9), c.method, 0)
		judged.Header.Preload = c.preload
		if got := merged(filter.Filter{}, judged).Findings[0].ConfirmWith; got != c.want {
			t.Errorf("%+v gives %q", c, got)
		}
	}
}

func TestASuppressedSuspectIsNoSilentAllClear(t *testing.T) {
	hideKeep := filter.Filter{Suppressions: []filter.Suppression{{Pattern: "keep"}}}
	r := merged(hideKeep, leaking(t, withSteps(synthetic.Lasting(6), viaMalloc+"keep", 9), rules.MethodSteps, 0))
	if len(r.Findings) > 0 || len(r.Warnings) != 1 || !strings.HasSuffix(r.Warnings[0], "mrtrace run -- ...") {
		t.Errorf("got %d findings and the warnings %q", len(r.Findings), r.Warnings)
	}
}

func TestNoByteCountsAsABlockAndAsAStep(t *testing.T) {
	j := withBlocks(synthetic.Lasting(6), 256)
	withSteps(j, viaMalloc+"bystander", 2)
	withSteps(j, arena, 1)
	take(j, "map_table", 1, trace.KindHost, 64<<10, 0)
	p := merged(filter.Filter{}, leaking(t, j, rules.MethodPreload, 0)).Processes[0]

	var got []string
	for _, s := range p.Sites {
		got = append(got, fmt.Sprintf("%s: %d KiB, sampled %t, unconfirmed %t",
			s.Stack.Frames[1].Function, s.InUse.Bytes>>10, s.Sampled, s.Unconfirmed))
	}
	want := []string{
		"_PyObject_ArenaMmap: 128 KiB, sampled true, unconfirmed true",
		"map_table: 64 KiB, sampled false, unconfirmed false",
		"keep: 256 KiB, sampled true, unconfirmed false",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("sites (-want +got):\n%s", diff)
	}
	host := p.Kinds[slices.IndexFunc(p.Kinds, func(u merge.Usage) bool { return u.Kind == "host" })]
	all := trace.Amount{Count: 258, Bytes: 448 << 10}
	if host.Live != all || host.Peak.Bytes != all.Bytes || host.Watched != "sampled" || host.HeapMethod != "preload" {
		t.Errorf("the usage is %+v", host)
	}
}

func TestEachProgramThatTheLibraryMissedIsNamed(t *testing.T) {
	j := synthetic.Lasting(6).With(
		&trace.Process{PID: 43, Command: "static"},
		&trace.Process{PID: 44, Command: "static"},
		&trace.Process{PID: 45, Command: "sanitized"},
		&trace.Process{PID: 46, Command: "helper"},
		&trace.Exit{Process: 5, Time: time.Millisecond},
		&trace.Process{PID: 47, Command: "shell"},
		&trace.Preloaded{Process: 6},
		&trace.Process{PID: 48, Command: "subshell", Parent: 6, Forked: true},
		&trace.Process{PID: 49, Command: "subshell", Parent: 7, Forked: true},
		&trace.Process{PID: 50, Command: "static", Parent: 2, Forked: true})
	for preload, want := range map[bool][]string{
		true:  {"static (pid 43) and 2 other processes", "sanitized (pid 45)"},
		false: nil,
	} {
		judged := rules.Apply(j.Collect(t))
		judged.Header.Preload = preload
		judged.Judged[0].Account(trace.KindHost).HeapMethod = rules.MethodPreload
		var got []string
		for _, warning := range merged(filter.Filter{}, judged).Warnings {
			who, _, _ := strings.Cut(warning, ": the preloaded library did not reach it")
			got = append(got, who)
		}
		if !slices.Equal(got, want) {
			t.Errorf("with the library asked for (%t), the warnings are of %q", preload, got)
		}
	}
}

func TestARevisedSamplesCallsCountOnce(t *testing.T) {
	j := synthetic.Lasting(6)
	for _, s := range [][3]time.Duration{{1, 2, 100}, {1, 3, 250}, {4, 5, 30}} {
		end := s[1] * time.Second
		j.With(&trace.MallocSample{Process: 1, From: s[0] * time.Second, To: end, Checked: end, Calls: int64(s[2])})
	}
	if calls := reportOn(t, j).HeapCalls; calls != 280 {
		t.Errorf("got %d calls", calls)
	}
}

func TestLostSamplesAreShownAndNotBlamedOnTheRing(t *testing.T) {
	r := reportOn(t, synthetic.Lasting(6).With(&trace.Loss{Process: 1, Samples: 7}))
	if r.LostSamples != 7 || r.LostEvents != 7 || r.Verdict != verdict.Undecided {
		t.Errorf("%d samples of %d events are lost, and the verdict is %s", r.LostSamples, r.LostEvents, r.Verdict)
	}
	if len(r.Warnings) != 1 || !strings.HasPrefix(r.Warnings[0], "lost 7 samples of the heap") {
		t.Errorf("got %q", r.Warnings)
	}
}
