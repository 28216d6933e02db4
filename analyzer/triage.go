package analyzer

import (
	"fmt"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

var trendOrder = []Trend{Unwatched, Level, Unclear, Grows}

func graver(a, b Trend) Trend {
	return trendOrder[max(slices.Index(trendOrder, a), slices.Index(trendOrder, b), 0)]
}

// trend counts suppressed findings too, since the memory grows all the same.
func (h *holding) trend() Trend {
	if !h.isWatched() {
		return Unwatched
	}
	trend := Level
	if h.growsWithOthers && len(h.found) == 0 {
		return Grows
	}
	if h.isTooShort() {
		trend = Unclear
	}
	for _, o := range h.found {
		switch {
		case o.isShortage && o.verdict != Benign: // it may be level only because it can go no further
			trend = Unclear
		case o.verdict == Leak, o.unexplained != "" && o.trend.span() >= shortestLeak/2:
			return Grows
		case o.verdict != Benign && (o.trend != nil || o.rule == "growth"):
			trend = Unclear
		}
	}
	return trend
}

// isTooShort reports whether the memory might have been piling up, for all that so short a trace can show.
func (h *holding) isTooShort() bool {
	if h.end-h.start >= shortestLeak || h.Kind == trace.KindHeap {
		return false
	}
	if h.process.Exit == nil || h.trace.Header.Attached || h.trace.Header.Sampled || h.trace.Start > 0 {
		if (h.Kind == trace.KindHost || len(h.libraries()) > 0) && h.trace.longestLife() < shortestLeak {
			return true
		}
	}
	return h.Kind != trace.KindHost && slices.ContainsFunc(h.Sites(), func(site *ledger.Site) bool {
		return (site.Stack != 0 || h.trace.Header.Sampled) && ledger.History(site.History).Peak().Count > 1
	})
}

var tooShortWarning = fmt.Sprintf("traced for under %s, which is too short to tell a slow leak from none", units.Duration(shortestLeak.Round(time.Second)))

// shortfalls are the warnings that too little was seen for an all-clear. More traces can end the one of no process.
func (a *Analyzer) shortfalls() []string {
	if len(a.report.Processes) == 0 {
		return []string{"no process was seen; without probes, one that ends between two samples is missed"}
	}
	return a.tooShort.texts()
}

func (t *replayed) longestLife() time.Duration {
	if t.longest == 0 {
		for _, p := range t.Processes[1:] {
			t.longest = max(t.longest, t.End(p)-max(p.Time, t.Start))
		}
	}
	return t.longest
}

// triage gives each kind's gravest trend in any process.
func triage(processes []Process) map[string]Trend {
	trends := map[string]Trend{}
	for _, kind := range trace.Kinds() {
		trends[kind.String()] = Unwatched
	}
	for _, p := range processes {
		for kind, u := range p.Kinds {
			trends[kind] = graver(trends[kind], u.Trend)
		}
	}
	return trends
}
