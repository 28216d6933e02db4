package growth

import (
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/ledger"
)

// The least rises of the kernel's figures that count as growth, in bytes.
const (
	SmallestResidentRise = 2 << 20 // of a process
	// A cgroup is charged for memory that is in no process's resident size. It
	// can also hold processes that are not traced, so it takes more to count.
	SmallestCgroupRise = 4 << 20
)

const leastTotalSteps = 4

// TotalTrend finds a steady climb in one of the kernel's figures, which has only a few samples
// a second. It returns nil unless that rises by at least so much, and lasts until near the end.
func TotalTrend(total ledger.History, least int64, end time.Duration) *Trend {
	if len(total) <= leastTotalSteps {
		return nil
	}
	levels := curveOf(total, byBytes)
	levels = levels[:max(len(levels.active()), 1)]
	k := levels.steadyClimb(least, end, false)
	if k != nil && k.peak == len(levels)-1 {
		return &k.Trend
	}
	// A climb ends at its highest point, which can be a spike: an array that doubles is there twice while it is copied.
	floor := levels.floor().steadyClimb(least, end, true)
	if floor != nil && (k == nil || floor.Span() > k.Span() && floor.roseSince(k.To)) {
		k = floor
	}
	if k == nil {
		return nil
	}
	return &k.Trend
}

// steadyClimb returns the longest climb that TotalTrend would take, or nil. Its Rise is the steady part.
func (c curve) steadyClimb(least int64, end time.Duration, isFloor bool) *climb {
	for _, first := range c.windowStarts() {
		first = max(first, 1) // what the first sample found is no growth
		if first >= len(c) {
			continue
		}
		k := c.climbFrom(first)
		endsEarly := end-k.To > 2*k.Stall+k.Span()/2
		isShortFloor := isFloor && k.Span() < (c.end()-c[0].from)*3/4
		if k.Steps < leastTotalSteps || !k.isClearOfNoise() || endsEarly || isShortFloor || k.repeatsEarlierCycle() {
			continue
		}
		k.Rise = k.steadyRise(isFloor)
		if k.Rise >= least {
			return new(k)
		}
	}
	return nil
}

// LateJump finds a new high in resident size that a process was left at, or killed at. It returns nil if there is none.
func LateJump(p *sites.Process) *Trend {
	endedItself := p.Exit != nil && !p.WasKilled()
	if len(p.Resident) < 2 || endedItself {
		return nil
	}
	c := curveOf(p.Resident, byBytes)
	first := max(c.indexAt(p.End-max(shortestPlateau, p.Length()/4)), 1)
	if first == len(c) {
		return nil
	}
	earlier := c[:first].highest()
	k := c.climbFrom(first)
	k.From = max(c[first-1].to, c[first].from-time.Second)
	k.Rise = c[k.peak].high - earlier
	fellBack := !p.WasKilled() && c[len(c)-1].last < earlier+k.Rise/2
	if k.Rise < max(sites.NotableBytes, earlier/10) || fellBack {
		return nil
	}
	return &k.Trend
}

// IsFilledCache reports whether a trend in resident size was a cache's: it
// ended with the climb in what some sites have mapped, and they went on at that level.
func IsFilledCache(mapped, resident ledger.History, t *Trend) bool {
	if len(mapped) == 0 {
		return false
	}
	c := curveOf(mapped, byBytes)
	top := c.climbFrom(0)
	turnover, _ := c[top.peak+1:].traffic()
	laterRise := resident.Since(top.To).Peak().Bytes - resident.At(top.To).Bytes
	return turnover >= max(smallestPool, mapped.Peak().Count/4) && laterRise < t.Rise/4
}
