package growth

import (
	"fmt"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

const (
	manySteps       = 25
	someSteps       = 10 // enough if the climb covers half of the run
	smallestPool    = 8
	shortestPlateau = 2 * time.Second
)

// shapeJudge judges sites by the shape of what they hold over time. A leak climbs
// steadily up to the end of the job's work, whether or not all is released after that.
type shapeJudge struct {
	process *sites.Process
	account *sites.Account
	finder  finder
	// groupTrends are by the first site. Different ways to group sites often give one group.
	groupTrends map[*sites.Site]groupTrend
}

type groupTrend struct {
	group sites.Group
	trend *trend
}

func (j *shapeJudge) Sites() []Result {
	var results []Result
	for _, place := range j.account.Places() {
		if r, isNotable := j.Group(place); isNotable {
			results = append(results, r)
		}
	}
	results = j.joinCallers(results)

	// A leak can be spread so thinly over stacks that none shows it alone.
	isHost := j.account.Kind.IsHost()
	results = j.joinThinLeaks(results, byCause, someSteps)
	if !isHost {
		results = j.joinThinLeaks(results, byCall, manySteps)
	}
	results = j.joinThinLeaks(results, recurringTogether, manySteps)
	if !isHost {
		// Start-up has many sites that each acquire once, so it takes more where those count too.
		results = j.joinThinLeaks(results, allTogether, 4*manySteps)
	}
	return results
}

func byCause(site *sites.Site) string { return site.Stack.Cause }
func byCall(site *sites.Site) string  { return site.Stack.Call }
func allTogether(*sites.Site) string  { return "" }

// recurringTogether gives one key to the sites that go on acquiring, and to each other site its own.
func recurringTogether(site *sites.Site) string {
	n := len(site.History)
	if n >= FewSteps && site.History[n-1].To-site.History[0].From >= ShortestLeak/2 {
		return ""
	}
	return fmt.Sprint(site.Stack.ID, site.Device)
}

func (j *shapeJudge) Group(group sites.Group) (Result, bool) {
	history := group.History()
	isHost := j.account.Kind.IsHost()
	find := j.finder.find
	if isHost {
		find = j.finder.findOnHost
	}
	if t := find(history); t != nil {
		// On a slow machine, the few pools that MPI_Init makes look like a short climb.
		if !t.Sufficient && group.IsStartUp() {
			return Result{}, false
		}
		r := judgeTrend(j.account, group, t)
		isNotable := confirmOnHost(j.process, j.account, t, &r)
		return r, isNotable
	}
	if isHost || history.Peak().Count < smallestPool {
		return Result{}, false
	}
	r := judgePlateau(j.account.Kind, curveOf(history, byCount), j.account.End)
	r.Objects = group.AtPeak()
	return r, true
}

func (j *shapeJudge) PileUp(group sites.Group) (Result, bool) {
	t := j.finder.find(group.History())
	if t == nil || !t.Counted || !t.Sufficient && t.Steady < smallestPool {
		return Result{}, false
	}
	return judgeTrend(j.account, group, t), true
}

// joinCallers makes one of the growing stacks that share a site, if any of them leaks.
func (j *shapeJudge) joinCallers(results []Result) []Result {
	for _, leak := range slices.Clone(results) {
		if leak.Verdict != verdict.Leak {
			continue
		}
		cause := leak.Heaviest().Stack.Cause
		isPart := func(r Result) bool {
			mayLeak := r.Trend != nil && (r.Verdict == verdict.Leak || !r.Trend.Sufficient)
			return mayLeak && r.Heaviest().Stack.Cause == cause
		}
		var group sites.Group
		parts := 0
		for _, r := range results {
			if isPart(r) {
				group = append(group, r.Sites...)
				parts++
			}
		}
		if parts < 2 {
			continue
		}
		if all, isNotable := j.Group(group); isNotable && all.Verdict == verdict.Leak {
			results = append(slices.DeleteFunc(results, isPart), all)
		}
	}
	return results
}

// joinThinLeaks groups the sites that are not known to leak, and adds the groups that do.
func (j *shapeJudge) joinThinLeaks(results []Result, keyOf func(*sites.Site) string, leastRise int64) []Result {
	if len(j.account.Exact) < 2 {
		return results
	}
	leaks := map[*sites.Site]bool{}
	for _, r := range results {
		for _, site := range r.Sites {
			leaks[site] = r.Verdict == verdict.Leak
		}
	}
	rest := j.account.Exact.Where(func(site *sites.Site) bool { return !leaks[site] })
	for _, group := range rest.By(keyOf) {
		joined, isLeak := j.judgeThinLeak(group, leastRise)
		if !isLeak {
			continue
		}
		isPart := func(r Result) bool { return slices.Contains(joined.Sites, r.Sites[0]) }
		results = append(slices.DeleteFunc(results, isPart), joined)
	}
	return results
}

func (j *shapeJudge) judgeThinLeak(group sites.Group, leastRise int64) (_ Result, isLeak bool) {
	if len(group) < 2 {
		return Result{}, false
	}
	t := j.trendInCount(group)
	if t == nil || !t.Sufficient || t.Steady < leastRise {
		return Result{}, false
	}
	contributors := t.contributors(group)
	if len(contributors) == 0 {
		return Result{}, false
	}
	r := judgeTrend(j.account, contributors, t)
	isNotable := confirmOnHost(j.process, j.account, t, &r)
	r.Evidence += fmt.Sprintf(" It is spread over %s, of which this is the heaviest.",
		units.Count(len(r.Sites), "stack"))
	return r, isNotable && r.Verdict == verdict.Leak
}

func (j *shapeJudge) trendInCount(group sites.Group) *trend {
	if known := j.groupTrends[group[0]]; slices.Equal(known.group, group) {
		return known.trend
	}
	if j.groupTrends == nil {
		j.groupTrends = map[*sites.Site]groupTrend{}
	}
	t := j.finder.findInCount(group.History())
	j.groupTrends[group[0]] = groupTrend{group, t}
	return t
}

// judgeTrend calls a trend a leak unless something else could explain it.
func judgeTrend(a *sites.Account, group sites.Group, t *trend) Result {
	history := group.History()
	r := Result{Objects: t.keptObjects(group), Verdict: verdict.Undecided, Trend: &t.Trend}
	kept := r.Shares.Total()
	before := history.At(t.From - 1)
	if poolCameFirst := t.Counted && kept.Count-before.Count > 2*t.Steady; poolCameFirst {
		if early := history.At(t.From + t.Span()/16); kept.Count-early.Count <= 2*t.Steady {
			before = early
		}
	}
	r.Rate = RateOf(kept.Minus(before), t.Span()+t.timePerStep())

	r.Evidence = fmt.Sprintf("Rose steadily from %s to %s over %s",
		sites.Describe(a.Kind, before), sites.Describe(a.Kind, kept), units.Duration(t.Span()))
	if t.stopped == 0 {
		r.Evidence += ", up to the end of the work"
	}
	r.Evidence += "."
	if doubt, advice := doubtOf(a, group, t); doubt != "" {
		r.Evidence += " " + doubt
		r.Advice = advice
		return r
	}
	r.Verdict = verdict.Leak
	if history.Last().Count == 0 && group.Implicit().Count == 0 {
		r.Evidence += " All were released only then, so counts at exit would balance."
	}
	return r
}

// judgePlateau is for a curve of counts that is not climbing steadily when the tracing ends.
func judgePlateau(kind trace.Kind, c curve, end time.Duration) Result {
	top := c.climbFrom(0)
	peak := c[top.peak].high
	nearPeak := peak - max(top.swing, peak/20)
	full := slices.IndexFunc(c, func(p point) bool { return p.high >= nearPeak })
	filling := c[full].to - c[0].from
	level := max(c.workEnd(c[top.peak].to, end)-c[full].to, 0)
	needed := max(shortestPlateau, filling)
	turnover, _ := c[full+1:].traffic()

	held := units.Count(peak, kind.Noun())
	r := Result{Verdict: verdict.Benign}
	switch {
	case turnover >= peak/2 && level >= filling/2:
		r.Evidence = fmt.Sprintf("Never held more than %s, while %s came and went.", held, units.Number(turnover))
	case level >= needed:
		r.Evidence = fmt.Sprintf("Reached %s, and did not grow in the %s after that.", held, units.Duration(level))
	default:
		r.Verdict = verdict.Undecided
		r.Evidence = fmt.Sprintf("Reached %s in %s, and the work ended %s later. "+
			"That is too soon to tell a leak from a pool or cache.",
			held, units.Duration(filling), units.Duration(level))
		r.Advice = TraceLonger(needed - level)
	}
	return r
}
