package growth

import (
	"fmt"
	"math"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// A pile is set against what else is known: of the account's other objects, of the trace, and from the kernel.

// resultOf reports whether anything is left to say of a pile after that.
func (j *Judge) resultOf(p *pile) (Result, bool) {
	if p.story == "" && !j.account.Preloaded {
		p.countExactly()
	}
	j.doubtTheTrace(p)
	// On a slow machine, the few pools that MPI_Init makes look like a short stream.
	if p.doubt.reason == tooLittle && p.Sites.IsStartUp() {
		return Result{}, false
	}
	r := Result{
		Objects:  p.Objects,
		Verdict:  verdict.Leak,
		Evidence: p.evidence(j.account.Kind),
		Trend:    new(p.trend),
		Rate:     p.rate,
		Margin:   trace.Margin(p.size.Variance),
	}
	r.Trend.Rise = int64(p.size.Mass)
	r.Trend.Steady = int64(p.steadyMass())
	r.doubt(p.doubt)
	switch {
	case j.account.Preloaded:
		if lost := j.account.Coverage.Lost; lost > 0 {
			r.Evidence += fmt.Sprintf(" The process lost %s, so there may be more.", units.Count(lost, "sample"))
		}
		compareWithKernel(j.process, &r)
	case j.account.Kind.IsHost():
		isNotable := j.confirmOnHost(p, &r)
		return r, isNotable
	}
	return r, true
}

func (r *Result) doubt(d doubt) {
	if d.reason == "" {
		return
	}
	r.Evidence += " " + d.reason
	r.Advice = d.advice
	r.Verdict = verdict.Undecided
	if d.advice == "" {
		r.Verdict = verdict.Benign
	}
}

// doubtTheTrace looks for releases that the trace can't have shown.
func (j *Judge) doubtTheTrace(p *pile) {
	a := j.account
	steady := float64(p.size.Count) * p.steadyMass() / p.size.Mass
	steadyOverdue := steady * p.overdue / p.size.Mass
	lost := float64(a.Coverage.Lost)
	if a.Preloaded { // whose lost samples are never releases
		lost = 0
	}
	likelyLost := float64(j.MostLost(p.Sites))
	switch {
	case lost > 0 && steadyOverdue <= likelyLost:
		p.doubt = doubt{reason: j.lossWords() + ", which accounts for as many releases."}
	case !p.isLeak():
	case a.PossiblyReleased > 0 && 2*float64(a.PossiblyReleased) >= steady:
		p.doubt = doubt{
			"Contexts were destroyed meanwhile, and may have taken them along.",
			"Free the memory before its context goes, and trace again.",
		}
	case a.Coverage.ReleasesHidden:
		p.doubt = doubt{
			"A release function was not watched, so they may have been released.",
			"See the warnings for why, and trace again.",
		}
	case lost > 0 && (float64(p.size.Count)-lost < min(steady/2, float64(limits.SomeObjects)) || steadyOverdue < likelyLost*limits.Unevenness):
		p.doubt = doubt{j.lossWords() + ", and a lost release looks like a leak.", "Trace again with a larger --ring-size."}
	case a.Kind.IsHost() && p.isMostlyStartUp():
		p.doubt = doubt{
			"They are made while code is imported or set up, which may yet come to an end.",
			TraceLonger(p.trend.Span()),
		}
	}
}

func (j *Judge) lossWords() string {
	return "The trace lost " + units.Count(j.account.Coverage.Lost, "call")
}

// MostLost is how many releases of some sites are likely to have been lost, at the most: their share of the lost
// calls, and what chance adds. A leak comes on top of that. It is 0 for sites that have released little.
func (j *Judge) MostLost(group sites.Group) int64 {
	lost := float64(j.account.Coverage.Lost)
	if lost == 0 {
		return 0
	}
	var calls, released int64
	for _, a := range j.process.Accounts {
		if !a.Preloaded && (a.Kind == trace.KindHost) == (j.account.Kind == trace.KindHost) {
			calls += a.Acquired + a.Released
		}
	}
	for _, site := range group {
		for i := range site.Released {
			if blocks := &site.Released[i]; j.account.End-blocks.DiedFrom > scale(j.account.Length(), limits.StopShare) {
				released += blocks.Amount.Count
			}
		}
	}
	expected := lost * float64(released) / float64(max(calls, 1)) / (1 - limits.StopShare)
	return int64(min(expected+limits.Sigmas*math.Sqrt(expected)+1, lost, float64(released/limits.SmallestPool)))
}

func (p *pile) isMostlyStartUp() bool {
	var bytes int64
	for _, site := range p.Sites.Where(isStartUpSite) {
		bytes += p.Shares[site].Bytes
	}
	return 2*bytes > p.Shares.Total().Bytes
}

// tail is a stretch at the end of the work, with what the lasting objects of some sites gained in it.
type tail struct {
	sites.Period
	// evicted is the mass of the old objects that went at an even pace, and turnover that of all that went.
	gain, evicted, turnover float64
}

// doubtIfEvicting looks for a full cache whose older entries came from other stacks, or from before the attach.
func (j *Judge) doubtIfEvicting(p *pile) {
	if !p.isLeak() {
		return
	}
	// Of an earlier round of filling and emptying, an attach has seen only the end.
	since := j.account.Start
	if p.stream != nil && p.census.hasMixedFates(p.stream) {
		since = p.trend.From + p.trend.Span()/4
	}
	older := j.olderReleasedIn(sites.Period{Start: since, End: p.trend.To})
	mass := j.frame.massOf(p.size.Amount)
	isReplacing := older > 0 && limits.OverdueAge*older > mass*p.overdue/p.size.Mass
	for _, t := range j.tailsAround(p) {
		share := float64(p.trend.To-t.Start) / float64(p.trend.Span())
		expected := share * mass
		isInTrend := t.Start >= p.trend.From && p.trend.To-t.Start >= t.Length()/2
		// Other objects that come and go can hide a leak's gain by chance.
		samples := share * float64(p.size.Samples)
		chance := limits.Sigmas * math.Sqrt(max(t.turnover/expected-1, 0)*samples)
		isClear := samples >= max(limits.UnlikelyGap, chance)
		isReplacing = isReplacing || isInTrend && isClear && 2*t.evicted >= expected && 3*t.gain < expected
	}
	if isReplacing {
		p.doubt.reason = fmt.Sprintf("Older %ss were released meanwhile, "+
			"as in a full cache whose entries are being replaced.", j.account.Kind.Noun())
		p.doubt.advice = TraceLonger(p.trend.Span())
	}
}

// olderReleasedIn counts the releases of objects from before the attach.
func (j *Judge) olderReleasedIn(period sites.Period) float64 {
	if !j.frame.isCounted {
		return 0
	}
	unknown := ledger.History(j.account.UnknownHistory)
	released := float64(unknown.At(period.Start-1).Count - unknown.At(period.End).Count)
	// The release of a lost acquire is unknown too.
	lost := float64(j.account.Coverage.Lost) * float64(period.Length()) / float64(max(j.account.Length(), 1))
	return max(released-lost, 0)
}

// tailsAround returns ever shorter tails of the sites that could share a cache with a pile, if they evict at all.
// In host memory those are the callers of one function.
func (j *Judge) tailsAround(p *pile) []tail {
	key, group := "", j.judged
	if j.account.Kind.IsHost() {
		key = p.Heaviest().Stack.Cause
		group = j.causes()[key]
	}
	tails, isKnown := j.tails[key]
	if isKnown {
		return tails
	}
	c := j.censusOf(group)
	for length := (c.workEnd - j.Work.Start) / 2; length >= limits.ShortestStream/2; length /= 2 {
		t := tail{Period: sites.Period{Start: c.workEnd - length, End: c.workEnd}}
		middle := t.End - length/2
		early := j.evictedIn(c, sites.Period{Start: t.Start, End: middle}, length)
		late := j.evictedIn(c, sites.Period{Start: middle, End: t.End}, length)
		t.evicted = 2 * min(early, late)
		if t.evicted == 0 {
			continue
		}
		for _, blocks := range c.released {
			if !c.isBrief(blocks.Cohort) {
				t.turnover += blocks.mass * shareIn(t.Period, blocks.DiedFrom, blocks.DiedTo)
			}
		}
		t.gain = c.gainIn(t.Period).Mass - j.olderReleasedIn(t.Period)
		if resident, isSampled := ResidentRise(j.process.Resident, t.Start, t.End); isSampled && j.account.Preloaded {
			t.gain = min(t.gain, 2*float64(resident)) // which has no margin of error
		}
		tails = append(tails, t)
	}
	j.tails[key] = tails
	return tails
}

// evictedIn is the mass of the objects that went in a period, and were older than some age and than a short phase.
func (j *Judge) evictedIn(c *census, period sites.Period, age time.Duration) float64 {
	mass := j.olderReleasedIn(period)
	for _, blocks := range c.released {
		if blocks.Longest < max(age, j.Work.Length()/4) {
			break
		}
		mass += blocks.mass * shareIn(period, blocks.DiedFrom, blocks.DiedTo)
	}
	return mass
}
