package growth

import (
	"fmt"
	"math"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// A pile is set against what else is known: of the trace, and from the kernel.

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
	isBeyondAllLoss := float64(p.size.Count)-lost >= min(steady/2, float64(limits.SomeObjects))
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
	case lost > 0 && (!isBeyondAllLoss || steadyOverdue < likelyLost*limits.Unevenness):
		p.doubt.reason = j.lossWords() + ", and a lost release looks like a leak."
		p.doubt.advice = "Trace again. With probes, take a larger --ring-size."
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
	teardown := j.account.End - scale(j.account.Length(), limits.StopShare)
	for _, site := range group {
		for i := range site.Released {
			if blocks := &site.Released[i]; blocks.DiedFrom < teardown {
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
