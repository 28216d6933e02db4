package report

import (
	"bytes"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/analysis/synthetic"
	"github.com/mrtrace/mrtrace/internal/trace"
)

func reportOn(t *testing.T, jobs ...*synthetic.Job) *analyzer.Report {
	t.Helper()
	a := analyzer.New(analyzer.Options{Curves: true})
	for _, j := range jobs {
		if err := a.Add("test.mrt", bytes.NewReader(j.Trace())); err != nil {
			t.Fatal(err)
		}
	}
	return a.Report()
}

func jobOn(hardware, library string) *synthetic.Job {
	return synthetic.Lasting(10).With(&trace.Unwatched{Process: 1, Hardware: hardware, Library: library})
}

func TestTheAnswerNamesUnwatchedHardwareOfAnyTrace(t *testing.T) {
	slingshot := jobOn("slingshot", "libcxi.so.1")
	r := reportOn(t, slingshot, synthetic.Lasting(10), jobOn("amd-gpu", "libhsa-runtime64.so.1"), slingshot)
	wantSame(t, "the hardware", r.UnwatchedHardware, []analyzer.Hardware{
		{Name: "amd-gpu", Title: "AMD GPU memory"},
		{Name: "slingshot", Title: "Slingshot registrations", IsNetwork: true},
	})

	const answer = "no leak in what was watched; not watched: AMD GPU memory, Slingshot registrations"
	wantSame(t, "the answer", Brief(r), "ok, "+answer)
	for _, page := range []string{render(t, TextOptions{}.Write, r), render(t, HTML, r)} {
		wantWords(t, page, answer, "solver (pid 42) and 1 other process: it loaded libcxi.so.1")
		if strings.Contains(page, "No RDMA use") {
			t.Errorf("got:\n%s", page)
		}
	}
}

func TestALeakDoesNotHideUnwatchedHardware(t *testing.T) {
	r := reportOn(t, jobOn("omni-path", "libpsm2.so.2").Leaking("exchange main", 100))
	wantWords(t, Brief(r), "LEAK", "not watched: Omni-Path registrations")
}

func TestHardwareOfANewerReleaseIsNamedSafely(t *testing.T) {
	r := reportOn(t, jobOn("<b>\x1b", "<b>\x1b"))
	wantWords(t, render(t, TextOptions{}.Write, r), "not watched: <b>?")
	if page := render(t, HTML, r); strings.Contains(page, "\x1b") || !strings.Contains(page, "not watched: &lt;b&gt;?") {
		t.Errorf("got:\n%s", page)
	}
}
