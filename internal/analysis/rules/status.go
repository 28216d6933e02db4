package rules

import (
	"slices"

	"github.com/mrtrace/mrtrace/internal/analysis/growth"
	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Status is what a kind of memory does over time. The values are those of analyzer.Trend.
type Status string

// The statuses.
const (
	Grows     Status = "grows"
	Unclear   Status = "unclear" // it may grow, or the trace is too short to tell
	Level     Status = "level"
	Unwatched Status = "unwatched"
)

// statusOf comes before any suppression, since the memory grows all the same.
func statusOf(a *Account) Status {
	if !a.Coverage.Watched {
		return Unwatched
	}
	isCache := func(o Observation) bool { return o.Cache != "" }
	if a.growsWithOthers && len(a.Found) == 0 || slices.ContainsFunc(a.Found, isCache) {
		return Grows
	}
	status := Level
	if a.IsTooShort {
		status = Unclear
	}
	for _, o := range suspectsIn(a) {
		switch {
		case o.IsCount() && o.Amount().Bytes == 0: // what piles up is not memory
		case o.isShortage(): // it may be level only because it can go no further
			status = Unclear
		case o.Verdict == verdict.Leak, o.Unexplained != nil && o.Trend.Span() >= growth.ShortestLeak/2:
			return Grows
		case o.Trend != nil || o.Rule == Growth:
			status = Unclear
		}
	}
	return status
}

// isTooShort is Account.IsTooShort.
func isTooShort(p *sites.Process, a *sites.Account) bool {
	// The window of --heap is short by design.
	if a.Length() >= growth.ShortestLeak || a.Kind == trace.KindHeap {
		return false
	}
	isHost := a.Kind == trace.KindHost
	isGlimpse := p.Exit == nil || p.Recording.Attached || p.HasOnlyTotals()
	couldBeUsed := isHost || len(a.Coverage.Libraries) > 0
	if isGlimpse && couldBeUsed && p.Recording.LongestLife < growth.ShortestLeak {
		return true
	}
	heldSeveral := func(site *sites.Site) bool { return site.History.Peak().Count > 1 }
	return !isHost && slices.ContainsFunc(a.Exact, heldSeveral)
}
