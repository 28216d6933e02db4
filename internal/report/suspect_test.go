package report

import (
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/analyzer"
)

// heapLeak is a report of a leak in keep, which has two callers.
func heapLeak(method string) *analyzer.Report {
	stackFrom := func(caller string) []analyzer.Frame {
		return []analyzer.Frame{
			{Function: "malloc", Module: "libc.so.6", Library: "libc"},
			{Function: "keep", File: "app.c", Line: 3},
			{Function: caller, File: "app.c", Line: 9},
		}
	}
	r := levelReport()
	r.Verdict = analyzer.Leak
	r.Triage[analyzer.KindHost] = analyzer.Grows
	r.Processes[0].Kinds[analyzer.KindHost] = analyzer.Usage{
		HeapMethod: method, Acquired: 50, PeakBytes: 6 * mib, PeakBytesByLibrary: map[string]int64{"app": 6 * mib},
	}
	r.Findings = []analyzer.Finding{{
		Rule: analyzer.RuleGrowth, Verdict: analyzer.Leak, Kind: analyzer.KindHost, Processes: []int{0},
		Count: 50, Bytes: 6 * mib, Sampled: true, HeapMethod: method,
		Stack: stackFrom("north"), OwnFrame: 1, SiteFrame: 1, Advice: "Some advice.",
		Callers: []analyzer.Caller{
			{Share: 0.75, Stack: stackFrom("north"), OwnFrame: 1, SiteFrame: 1},
			{Share: 0.25, Stack: stackFrom("south"), OwnFrame: 1, SiteFrame: 1},
		},
	}}
	r.Sites = []analyzer.Site{{
		Kind: analyzer.KindHost, Sampled: true, Stack: stackFrom("north"), SiteFrame: 1,
		InUse: analyzer.Amount{Count: 50, Bytes: 6 * mib},
	}}
	return r
}

// viewsOf leaves out the HTML page's head and flame graphs, whose styles have percentages.
func viewsOf(t *testing.T, r *analyzer.Report) map[string]string {
	t.Helper()
	_, body, _ := strings.Cut(render(t, HTML, r), "<body>")
	body, _, _ = strings.Cut(body, "<h2>Stacks")
	return map[string]string{
		"text":  render(t, fullText, r),
		"HTML":  body,
		"top":   strings.Join(new(Live).View(r, 0, 24), "\n"),
		"brief": Brief(r),
	}
}

func TestASuspectLooksLikeOneInEveryView(t *testing.T) {
	const command = "mrtrace run -- ..."
	r := heapLeak(analyzer.HeapMethodSteps)
	r.Findings[0].Unconfirmed = true
	r.Findings[0].ConfirmWith = command
	r.Sites[0].Unconfirmed = true
	views := viewsOf(t, r)
	for name, view := range views {
		wantWords(t, view, "host memory grows; unconfirmed suspect: app.c:3 in keep", command)
		for _, blame := range []string{"> keep", "%", "Fix:"} {
			if strings.Contains(view, blame) {
				t.Errorf("%s has %q:\n%s", name, blame, view)
			}
		}
	}
	wantWords(t, views["text"], "6 MiB in 50 steps (sampled)", "? keep app.c:3",
		"The heap was seen only by the steps in which it grew. Who makes it grow is unconfirmed.")
	wantWords(t, views["top"], "host ~6 MiB - 50 unconfirmed: app.c:3 in keep")
}

func TestSampledBlocksHaveTheirMarginAndNoDoubt(t *testing.T) {
	r := heapLeak(analyzer.HeapMethodPreload)
	r.Findings[0].BytesMargin = 6 * mib * 72 / 1000
	r.Findings[0].Count = 3_072
	views := viewsOf(t, r)
	for name, view := range views {
		wantWords(t, view, "app.c:3 in keep: host memory grows")
		if name != "brief" {
			wantWords(t, view, "6 MiB ± 8% in about 3,100 blocks")
		}
		for _, doubt := range []string{"confirmed", "settle", "step"} {
			if strings.Contains(view, doubt) {
				t.Errorf("%s has %q:\n%s", name, doubt, view)
			}
		}
	}
	wantWords(t, views["text"], "> keep", "75% from app.c:9 in north", "(app 100%).")
}

func TestASiteIsNotBlamedAloneForAThinlySpreadLeak(t *testing.T) {
	r := heapLeak(analyzer.HeapMethodPreload)
	callers := r.Findings[0].Callers
	callers[1].Stack[1].Function = "store"
	wantWords(t, render(t, TextOptions{}.Write, r), "app.c:3 in keep: host", "75% app.c:3 in keep 25% app.c:3 in store")
	callers[0].Share, callers[1].Share = 0.2, 0.1
	wantWords(t, render(t, TextOptions{}.Write, r), "app.c:3 in keep and 1 other site: host")
}

func TestTopNamesNoLineBeforeThereIsEvidence(t *testing.T) {
	r := heapLeak(analyzer.HeapMethodSteps)
	r.Verdict, r.Findings[0].Verdict = analyzer.Undecided, analyzer.Undecided
	r.Findings[0].Unconfirmed, r.Sites[0].Unconfirmed = true, true
	view := viewsOf(t, r)["top"]
	if wantWords(t, view, "host memory may be growing"); strings.Contains(view, "app.c") {
		t.Errorf("got:\n%s", view)
	}
}

func TestTheMethodsAreSaidOnceAndNotOfHelpers(t *testing.T) {
	r := &analyzer.Report{}
	for _, step := range []struct {
		method  string
		seconds float64
		want    string
	}{
		{"", 60, ""},
		{analyzer.HeapMethodPreload, 60, " The heap was seen in the preloaded library's samples."},
		{analyzer.HeapMethodSteps, 0.1, " The heap was seen in the preloaded library's samples."},
		{analyzer.HeapMethodSample, 60, " The heap was seen in the preloaded library's samples (1 process), " +
			"and in the probes' short samples of malloc (1 process)."},
	} {
		kinds := map[string]analyzer.Usage{analyzer.KindHost: {HeapMethod: step.method}}
		r.Processes = append(r.Processes, analyzer.Process{Seconds: step.seconds, Kinds: kinds})
		wantSame(t, "after a process by "+step.method, describeHeapMethods(r), step.want)
	}
}
