package growth

import (
	"fmt"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// A pile is set against what else is known: of its site's other callers, of the trace, and from the kernel.

// doubtIfEvicting looks for a full cache that has several callers. Some of those can keep all that they make.
func (j *Lifetimes) doubtIfEvicting(p *pile, cause sites.Group) {
	if p.doubt != "" || len(p.Sites) == len(cause) {
		return
	}
	c := j.censusOf(cause)
	span := p.trend.Span()
	tail := sites.Period{Start: p.trend.To - span/4, End: p.trend.To}
	evictions := sites.Period{Start: tail.End, End: tail.Start}
	for _, blocks := range c.released {
		if blocks.Longest >= span/2 && blocks.DiedTo > tail.Start {
			evictions.Start = min(evictions.Start, blocks.DiedFrom)
			evictions.End = max(evictions.End, blocks.DiedTo)
		}
	}
	gain := c.gainIn(tail).Bytes
	if resident, isKnown := ResidentRise(j.process.Resident, tail.Start, tail.End); isKnown {
		gain = min(gain, 2*resident) // which has no margin of error
	}
	expected := float64(p.rate.Bytes) * tail.Length().Seconds()
	if evictions.Length() >= tail.Length()/4 && 2*float64(gain) < expected {
		p.doubt = "Older blocks of the same site were released at the same pace, " +
			"as in a full cache whose entries are being replaced."
		p.advice = TraceLonger(span)
	}
}

func (j *Lifetimes) resultOf(p *pile) Result {
	switch {
	case p.doubt != "":
	case j.account.Coverage.ReleasesHidden:
		p.doubt = "A release function was not watched, so they may have been released."
		p.advice = "See the warnings for why, and trace again."
	case p.isMostlyStartUp():
		p.doubt = "They are made while code is imported or set up, which may yet come to an end."
		p.advice = TraceLonger(p.trend.Span())
	}
	r := Result{
		Objects:  p.Objects,
		Verdict:  verdict.Leak,
		Evidence: p.evidence(),
		Trend:    &p.trend,
		Rate:     p.rate,
		Touched:  1,
		Margin:   trace.Margin(p.size.Variance),
	}
	r.Trend.Rise = p.size.Bytes
	r.Trend.Steady = int64(p.steady)
	r.Trend.Sufficient = p.doubt == ""
	if p.doubt != "" {
		r.Verdict = verdict.Undecided
		r.Evidence += " " + p.doubt
		r.Advice = p.advice
	}
	if lost := j.account.Coverage.Lost; lost > 0 {
		r.Evidence += fmt.Sprintf(" The process lost %s, so there may be more.", units.Count(lost, "sample"))
	}
	compareWithKernel(j.process, &r)
	return r
}

func (p *pile) isMostlyStartUp() bool {
	var bytes int64
	for _, site := range p.Sites.Where(isStartUpSite) {
		bytes += p.Shares[site].Bytes
	}
	return 2*bytes > p.size.Bytes
}

// compareWithKernel finds how much of a result's blocks is resident. It lets the kernel's totals
// veto a large claim, since a block that was freed past the library seems to live for ever.
func compareWithKernel(p *sites.Process, r *Result) {
	resident, isKnown := measureResident(p.Resident, r.Trend.From, r.Trend.To)
	if !isKnown {
		return
	}
	claimed := float64(r.Trend.Rise)
	r.Touched = min(max(float64(resident.most)/claimed, 0), 1)
	least := limits.LeastKernelShare * claimed
	if claimed < limits.EnoughBytes || float64(resident.most) >= least {
		if resident.net > 0 {
			r.Evidence += fmt.Sprintf(" Resident memory rose by %s meanwhile.", units.Bytes(resident.net))
		}
		return
	}
	data := dataSizeOf(p)
	if mapped, _ := measureResident(data, r.Trend.From, r.Trend.To); float64(mapped.most) >= least {
		r.Evidence += " Little of them is resident so far."
		return
	}
	const unseen = "they were freed where the library can't see it, as by mallocx or under RTLD_DEEPBIND"
	if r.Trend.Rise-r.Margin > max(data.Peak().Bytes, p.Resident.Peak().Bytes) {
		r.Verdict = verdict.Benign
		r.Evidence += " But the process never had that much memory, so " + unseen + "."
		r.Advice = ""
		return
	}
	r.Verdict = verdict.Undecided
	r.Evidence += " But the process did not grow: either they fill room that the heap had, or " + unseen + "."
	r.Advice = TraceLonger(r.Trend.Span())
}

// dataSizeOf returns how much writable memory a process had, resident or not.
func dataSizeOf(p *sites.Process) ledger.History {
	if data := p.Samples[trace.MetricData]; len(data) > 0 {
		return data
	}
	return p.Account(trace.KindHost).Sites.History()
}
