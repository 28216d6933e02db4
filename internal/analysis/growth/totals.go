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
	const mostPhases = 4
	f.isCounted = false
	f.isSampled = false
	since := level
	for range mostPhases {
		site := &sites.Site{Site: &ledger.Site{}, Stack: stacks.None, History: since}
		site.Living, site.Released = since.Layers(func(a trace.Amount) int64 { return a.Bytes })
		c := f.takeCensus(sites.Group{site})
		p := overduePile(c, sites.Period{Start: start, End: f.traced.End}, limits.OverdueAge)
		if p != nil && (len(since) == len(level) || p.isAbove(level, start)) && accept(p) != nil {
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
		if !isLong || end-t.To > 2*t.Stall+t.Span()/2 || p.steadyMass() < float64(least) {
			return nil
		}
		return p
	}
	until := func(level ledger.History, end time.Duration) *pile {
		return levelPile(level, frame{traced: sites.Period{Start: first, End: end}, finalized: end, hasEnded: true}, first, accept)
	}
	p := until(total, max(end, total[len(total)-1].To))
	if p == nil { // a shutdown can add a little, or free much and then add a little
		slack := (peak - total.At(first+(end-first)/4).Bytes) / 32
		top := slices.IndexFunc(total, func(b trace.Bucket) bool { return b.High.Bytes >= peak-slack })
		p = until(total[:top+1], total[top].To)
	}
	if p == nil {
		return nil
	}
	p.trend.Rise = int64(p.steadyMass())
	p.trend.Steady = p.trend.Rise
	return new(p.trend)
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
	const shortest = 2 * time.Second
	endedItself := p.Exit != nil && !p.WasKilled()
	if len(p.Resident) < 2 || endedItself {
		return nil
	}
	earlier, _ := p.Resident.Split(max(p.End-max(shortest, p.Length()/4)-1, p.Resident[0].To))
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
