package growth

import (
	"fmt"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/units"
)

// doubt is what else than a leak could explain a pile. The zero value is none.
type doubt struct {
	reason string
	// advice says how to settle it. It is empty if the reason does, so that the pile is harmless.
	advice string
}

const tooLittle = "That is too little to tell a leak from a pool or cache that is still filling."

func (p *pile) isLeak() bool { return p.doubt.reason == "" }

// weigh notes what else than a leak could explain the shape of a stream. It returns nil if that is not worth a word.
func (j *Judge) weigh(p *pile) *pile {
	if p == nil {
		return nil
	}
	span := p.trend.Span()
	switch {
	case j.hasStopped(p):
		p.doubt.reason = fmt.Sprintf("Then it stopped, but only for the last %s.", units.Duration(p.idle))
		p.doubt.advice = TraceLonger(span - p.idle)
		enough := scale(span, limits.DoubtShare)
		if j.isIdleAfter(p) {
			enough = span
		}
		if span < ShortestLeak || p.idle >= enough {
			return nil
		}
		return p
	case p.decays || p.trend.Slows && !j.slowsWith(p):
		p.doubt = doubt{"The growth is slowing down, as in a cache that fills up.", TraceLonger(j.Work.Length())}
	case !j.isEnough(p):
		p.doubt = doubt{tooLittle, TraceLonger(max(ShortestLeak-span, span/2))}
	default:
		return p
	}
	// Host memory has many such small streams, and the resident size to speak for them.
	isNotable := !j.account.Kind.IsHost() && p.trend.Counted && p.size.Count >= limits.SmallestPool
	if !isNotable && span < scale(j.Work.Length(), limits.DoubtShare) {
		return nil
	}
	return p
}

func (j *Judge) isEnough(p *pile) bool {
	span := p.trend.Span()
	count := int64(float64(p.size.Count) * p.steadyMass() / p.size.Mass)
	switch {
	case span < ShortestLeak:
		return false
	case p.trend.Counted && span >= j.Work.Length()/2 && p.stream.hasEverLargerObjects():
		return true // a pool whose steps get larger is not nearing its size
	case p.trend.Steps < limits.LeakSteps:
		return false
	case j.account.Preloaded || count >= limits.ManyObjects:
		return true
	}
	return span >= j.Work.Length()/2 && (count >= limits.SomeObjects || span >= limits.RareLeak)
}

// longestShutdown is how long after the stream's last birth the work may have seemed to go on.
func (p *pile) longestShutdown(isQuiet bool) time.Duration {
	length := p.stream.Length()
	usual := min(scale(length, limits.StopShare), max(limits.SlowShutdown, scale(length, limits.LongStopShare)))
	if isQuiet {
		usual = max(usual, LongestShutdown)
	}
	return min(max(usual, scale(p.trend.Stall, limits.StopPauses)), length/2)
}

// hasStopped reports whether a stream ended while the work that made it went on, as when a pool has filled.
func (j *Judge) hasStopped(p *pile) bool {
	s := p.stream
	if p.idle <= max(s.Length()/32, min(scale(p.trend.Stall, limits.StopPauses), s.Length()/2)) {
		return false
	}
	since := p.afterStream()
	if c := p.census; c.workEnd < c.traced.End { // a teardown makes temporaries of the last objects
		since.End = max(since.End-2*c.cell, since.Start)
	}
	own := p.census.group.History()
	callsSince := callsIn(own, since) / max(callsIn(own, s.Period), 1)
	if callsSince*float64(sumOf(s.cohorts).Samples) >= limits.UnlikelyGap {
		return true
	}
	isIdle := j.isIdleAfter(p)
	if p.idle <= p.longestShutdown(isIdle || j.account.Kind.IsHost()) { // a shutdown takes host memory too
		return false
	}
	// A site that lost some of its objects under load will do so again. A pool's are all meant to stay.
	// But a program that loads its data, and then computes for far longer, has temporaries in host memory too.
	mayHaveLoaded := j.account.Kind.IsHost() && p.idle > scale(s.Length(), limits.LongestIdle)
	if isIdle && !mayHaveLoaded && p.census.hasMixedFates(s) {
		p.remark = fmt.Sprintf("Then the job was idle for %s, and they stayed.", units.Duration(p.idle))
		return false
	}
	return true
}

func (p *pile) afterStream() sites.Period {
	return sites.Period{Start: p.stream.End, End: p.stream.End + p.idle}
}

func (j *Judge) isIdleAfter(p *pile) bool {
	all := j.history()
	atEarlierPace := callsIn(all, p.stream.Period) * float64(p.idle) / float64(p.stream.Length())
	return callsIn(all, p.afterStream()) < max(limits.IdlePace*atEarlierPace, float64(limits.SmallestPool))
}

// slowsWith reports whether the calls whose objects don't stay slow down as a stream does, so that it is the job.
func (j *Judge) slowsWith(p *pile) bool {
	s := p.stream
	all := sumOf(s.cohorts)
	othersIn := func(quarter int) float64 {
		own := s.quarter(quarter) / all.Mass * float64(all.Count)
		return callsIn(j.history(), s.timeOf(quarter)) - own
	}
	second, last := othersIn(1), othersIn(3)
	areMany := second >= max(float64(limits.ManyObjects), limits.MixedShare*float64(all.Count)/4)
	return areMany && s.quarter(3)*second >= limits.SlowingHalf*s.quarter(1)*last && last < limits.SlowingQuarter*second
}

// callsIn counts the acquires of a period.
func callsIn(history ledger.History, period sites.Period) (calls float64) {
	_, later := history.Split(period.Start)
	for i := 0; i < len(later) && later[i].From <= period.End; i++ {
		calls += float64(later[i].Acquired) * shareIn(period, later[i].From, later[i].To)
	}
	return calls
}
