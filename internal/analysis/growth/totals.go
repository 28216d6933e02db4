package growth

import (
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/stacks"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// levelPile puts a level's bytes to the test on lifetimes, layer by layer. Spikes and batches are short-lived
// there, so they neither make a trend nor hide one. It returns the first pile that accept does, or nil.
func levelPile(level ledger.History, f frame, start time.Duration, accept func(*pile) *pile) *pile {
	f.isCounted = false
	f.isSampled = false
	since := level
	for range limits.MostPhases {
		site := &sites.Site{Site: &ledger.Site{}, Stack: stacks.None, History: since}
		site.Living, site.Released = since.Layers(func(a trace.Amount) int64 { return a.Bytes })
		bridgeGaps(site.Living)
		c := f.takeCensus(sites.Group{site})
		p := overduePile(c, sites.Period{Start: start, End: f.traced.End}, limits.OverdueAge)
		isNew := p != nil && (len(since) == len(level) || p.isAbove(level, start))
		if isNew && p.isBeyondChance(since) && accept(p) != nil {
			return p
		}
		if len(c.released) == 0 || c.released[0].DiedTo <= start {
			break
		}
		// What an earlier phase held for long says nothing of growth to new heights.
		start = c.released[0].DiedTo
		since = level.Since(start)
	}
	return nil
}

// bridgeGaps spreads a layer over the time before it, if it is about what the usual pace adds in that
// time. Nobody looked meanwhile, then, or the machine stalled and the job caught up.
func bridgeGaps(layers []trace.Cohort) {
	if len(layers) <= limits.DoubtSteps {
		return
	}
	paces := make([]float64, len(layers)-1)
	for i := range paces {
		paces[i] = float64(layers[i+1].Amount.Bytes) / float64(max(layers[i+1].BornTo-layers[i].BornTo, 1))
	}
	usual := slices.Sorted(slices.Values(paces))[len(paces)/2]
	whole := layers[len(layers)-1].BornTo - layers[0].BornTo
	for i, pace := range paces {
		isGap := layers[i+1].BornFrom-layers[i].BornTo > whole/4
		if isGap && usual/limits.PaceTolerance <= pace && pace <= usual*limits.PaceTolerance {
			layers[i+1].BornFrom = layers[i].BornTo + 1
		}
	}
}

// isBeyondChance tells a pile from a level that wanders, whose falls are as deep and as long as its rises.
func (p *pile) isBeyondChance(level ledger.History) bool {
	var high, fall int64
	_, later := level.Split(p.trend.From)
	for i := 0; i < len(later) && later[i].To < p.trend.To; i++ {
		fall = max(fall, high-later[i].Low.Bytes)
		high = max(high, later[i].Last.Bytes)
	}
	// The first half can be a ramp up to the level about which it wanders.
	secondHalf := p.stream.quarter(2) + p.stream.quarter(3)
	isAboveFalls := 2*secondHalf*p.size.Mass/p.overdue >= limits.Sigmas*float64(fall)
	return isAboveFalls || p.trend.Span() >= streamParts*p.fates.lifetime && secondHalf >= float64(fall)/2
}

// isAbove reports whether most of a pile is above all that a level had reached by some time.
func (p *pile) isAbove(level ledger.History, at time.Duration) bool {
	earlier, _ := level.Split(at)
	return level.At(p.trend.To).Bytes-earlier.Peak().Bytes >= p.size.Bytes*2/3
}

// TotalTrend finds a steady climb in one of the kernel's figures, which has only a few samples
// a second. It returns nil unless that rises by at least so much, and lasts until near the end.
func TotalTrend(total ledger.History, least int64, end time.Duration) *Trend {
	if len(total) <= limits.DoubtSteps {
		return nil
	}
	first := total[0].To // what the first sample found is no growth
	peak := total.Peak().Bytes
	if peak-lowestOf(total) < least {
		return nil
	}
	accept := func(p *pile) *pile {
		t := &p.trend
		isLong := t.Span() >= min(ShortestLeak, t.To-first)*3/4
		endsEarly := end-t.To > min(2*t.Stall+t.Span()/2, t.Span()*3/4) || p.stream.endsInTrickle()
		if !isLong || endsEarly || p.steadyMass() < float64(least) {
			return nil
		}
		return p
	}
	until := func(level ledger.History, end time.Duration) *pile {
		f := frame{traced: sites.Period{Start: first, End: end}, finalized: end, hasEnded: true}
		return levelPile(level, f, first, accept)
	}
	p := until(total, max(end, total[len(total)-1].To))
	if p == nil { // a shutdown can add a little, or free much and then add a little
		slack := (peak - total.At(first+(end-first)/4).Bytes) / 32
		top := slices.IndexFunc(total, func(b trace.Bucket) bool { return b.High.Bytes >= peak-slack })
		p = until(total[:top+1], total[top].To)
		// What fell back before the shutdown was a phase.
		if p != nil && 2*(peak-total.At(max(end-shutdownOf(end-first), total[top].To)).Bytes) > p.size.Bytes {
			p = nil
		}
	}
	if p == nil {
		return risingTroughs(total, least, end)
	}
	p.trend.Rise = int64(p.steadyMass())
	p.trend.Steady = p.trend.Rise
	return new(p.trend)
}

// risingTroughs finds a leak beneath rounds of filling and emptying, which shows only where a round has ended.
func risingTroughs(total ledger.History, least int64, end time.Duration) *Trend {
	_, released := total.Layers(func(a trace.Amount) int64 { return a.Bytes })
	var round time.Duration
	for _, layer := range released {
		if layer.DiedTo < end-LongestShutdown {
			round = max(round, layer.Longest)
		}
	}
	var falls []time.Duration
	for _, layer := range released {
		switch last := len(falls) - 1; {
		case layer.Longest < round/2 || layer.DiedTo >= end-LongestShutdown:
		case last >= 0 && layer.DiedTo-falls[last] < round/2:
			falls[last] = layer.DiedTo
		default:
			falls = append(falls, layer.DiedTo)
		}
	}
	if len(falls) < FewSteps || end-falls[len(falls)-1] > 2*round+LongestShutdown {
		return nil
	}
	t := &Trend{From: falls[0], To: falls[len(falls)-1], Steps: len(falls), Stall: round}
	trough := func(fall time.Duration) int64 {
		_, later := total.Split(fall - 1)
		return later[0].Low.Bytes
	}
	t.Rise = trough(t.To) - trough(t.From)
	t.Steady = t.Rise
	for i := 1; i < len(falls); i++ {
		if gain := trough(falls[i]) - trough(falls[i-1]); 2*gain*int64(len(falls)-1) < t.Rise {
			return nil
		}
	}
	if t.Rise < max(least, FewSteps) || t.Span() < ShortestLeak {
		return nil
	}
	return t
}

func lowestOf(level ledger.History) int64 {
	lowest := level[0].Low.Bytes
	for i := range level {
		lowest = min(lowest, level[i].Low.Bytes)
	}
	return lowest
}

// LateJump finds a new high in resident size that a process was left at, or killed at. It returns nil if there is none.
func LateJump(p *sites.Process) *Trend {
	endedItself := p.Exit != nil && !p.WasKilled()
	if len(p.Resident) < 2 || endedItself {
		return nil
	}
	earlier, _ := p.Resident.Split(max(p.End-max(limits.ShortestPlateau, p.Length()/4)-1, p.Resident[0].To))
	later := p.Resident[len(earlier):]
	high := earlier.Peak().Bytes
	peak := later.Peak().Bytes
	rise := peak - high
	fellBack := !p.WasKilled() && later.Last().Bytes < high+rise/2
	if rise < max(sites.NotableBytes, high/10) || fellBack {
		return nil
	}
	top := slices.IndexFunc(later, func(b trace.Bucket) bool { return b.High.Bytes == peak })
	return &Trend{From: max(earlier[len(earlier)-1].To, later[0].From-time.Second), To: later[top].To, Rise: rise}
}

// IsFilledCache reports whether a trend in resident size was a cache's: it
// ended with the climb in what some sites have mapped, and they went on at that level.
func IsFilledCache(mapped, resident ledger.History, t *Trend) bool {
	if len(mapped) == 0 {
		return false
	}
	peak := mapped.Peak()
	full := mapped[slices.IndexFunc(mapped, func(b trace.Bucket) bool { return b.High.Bytes == peak.Bytes })].To
	turnover := callsIn(mapped, sites.Period{Start: full, End: mapped[len(mapped)-1].To})
	laterRise := resident.Since(full).Peak().Bytes - resident.At(full).Bytes
	// Had those calls added to it, the resident size would have gone on rising.
	expected := float64(t.Rise) * min(turnover/float64(max(peak.Count, 1)), 1)
	return turnover >= float64(max(limits.SmallestPool, peak.Count/16)) && float64(laterRise) < expected/3
}
