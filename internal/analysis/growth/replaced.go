package growth

import (
	"fmt"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// No block becomes overdue in an array that is moved as it grows, or in a queue that falls behind: each is
// replaced by more. There it is the bytes that stay. They count as born when the sites' floor rose by them.

// level is what some sites held in the mean, in the cell that ends at some time.
type level struct {
	at    time.Duration
	bytes int64
}

// replacedPile returns the pile of sites whose blocks keep being replaced by more, or nil. Levels are
// weaker evidence than lifetimes, so it must match the resident size, less what is known to leak in a second.
func replacedPile(c *census, work sites.Period, resident ledger.History, knownRate float64) *pile {
	levels := levelsOf(c, work)
	if len(levels) < streamParts {
		return nil
	}
	floor := floorOf(levels)
	last := floor[len(floor)-1]
	for _, p := range []*pile{enlarged(c, work, floor), steadilyReplaced(c, work, floor)} {
		if p == nil {
			continue
		}
		p.chargeGains(c, floor)
		wasThereBefore := slices.ContainsFunc(levels, func(l level) bool {
			// As in the last of several rounds of filling and emptying.
			return l.at < p.trend.From && l.bytes > last.bytes-p.size.Bytes*2/3
		})
		if !wasThereBefore && len(p.Sites) > 0 && p.matches(resident, knownRate) {
			return p
		}
	}
	return nil
}

// levelsOf returns the level in each whole cell of the work.
func levelsOf(c *census, work sites.Period) (levels []level) {
	for end := work.Start.Truncate(c.cell) + c.cell; end <= c.workEnd; end += c.cell {
		l := level{at: end - 1}
		for _, site := range c.group {
			l.bytes += site.History.Mean(end-c.cell, end)
		}
		levels = append(levels, l)
	}
	// A block that is replaced in every step is young when the teardown releases it, so workEnd misses that.
	work.Start = work.End - max(LongestShutdown, c.cell)
	for n := len(levels); n > 1 && levels[n-1].at > work.Start; n-- {
		if isFalling := levels[n-1].bytes == 0 || levels[n-1].bytes < levels[n-2].bytes; !isFalling {
			break
		}
		levels = levels[:n-1]
	}
	return levels
}

// floorOf returns what the levels never fall below again.
func floorOf(levels []level) []level {
	floor := slices.Clone(levels)
	for i := len(floor) - 2; i >= 0; i-- {
		floor[i].bytes = min(floor[i].bytes, floor[i+1].bytes)
	}
	return floor
}

// steadilyReplaced returns a pile without its sites, if the floor's rises are a stream.
func steadilyReplaced(c *census, work sites.Period, floor []level) *pile {
	var rises []cohort
	for i := 1; i < len(floor); i++ {
		if bytes := floor[i].bytes - floor[i-1].bytes; bytes > 0 {
			rise := trace.Cohort{BornFrom: floor[i-1].at + 1, BornTo: floor[i].at, Samples: 1}
			rise.Amount.Bytes = bytes
			rises = append(rises, cohort{Cohort: &rise})
		}
	}
	s := findStream(rises)
	if s == nil {
		return nil
	}
	// A cache that has just filled began to release only then, and is level since.
	middle := s.Start + s.Length()/2
	releasedEarly := slices.ContainsFunc(c.released, func(blocks cohort) bool { return blocks.DiedFrom < middle })
	last := floor[len(floor)-1].at
	isLevel := last-s.End > s.Length()/streamParts || limits.BurstPace*s.parts[streamParts-1] < s.usualPart()
	p := pileOf(s)
	isChance := s.quarter(2)+s.quarter(3) <= float64(trace.Margin(sumOf(c.kept).Variance))
	if !releasedEarly || isLevel || isChance || !p.weighDoubts(s, c.workEnd, work) {
		return nil
	}
	p.story = fmt.Sprintf("The blocks made here are released, but each time more takes their place: "+
		"what is held rose steadily to %s over %s.", units.Bytes(floor[len(floor)-1].bytes), units.Duration(s.Length()))
	return p
}

// enlarged returns a pile without its sites, if the floor rose in a few steps of ever larger
// blocks, as an array that doubles does. Only the resident size can say that the last is still filling.
func enlarged(c *census, work sites.Period, floor []level) *pile {
	var steps []time.Duration
	for i := 1; i < len(floor); i++ {
		if floor[i].bytes > floor[i-1].bytes+floor[i-1].bytes/8 {
			steps = append(steps, floor[i].at)
		}
	}
	if len(steps) < FewSteps {
		return nil
	}
	last := floor[len(floor)-1]
	lastStep := steps[len(steps)-1]
	filling := sites.Period{Start: max(steps[0]-2*c.cell, work.Start), End: last.at}
	// It takes as long to fill a doubled array as it took to fill all before it.
	isLongAgo := lastStep < filling.Start+filling.Length()/3
	worksOn := len(bornSince(c.kept, lastStep+c.cell)) > 0
	areLarger := blockSizeAt(c, last.at) >= limits.WeakFactor*blockSizeAt(c, steps[0])
	if isLongAgo || worksOn || !areLarger || filling.Length() < limits.ShortestStream {
		return nil
	}
	p := &pile{Objects: sites.Objects{Shares: sites.Shares{}}, steady: float64(last.bytes)}
	p.trend = Trend{From: filling.Start, To: filling.End, Steps: len(steps), Stall: last.at - lastStep}
	p.story = fmt.Sprintf("What is held here was enlarged again and again, and has been filling for %s.",
		units.Duration(filling.Length()))
	if filling.Length() < ShortestLeak {
		p.doubt = "That is too little to tell a leak from a buffer that has reached its size."
		p.advice = TraceLonger(filling.Length())
	}
	return p
}

// blockSizeAt returns the mean size of the blocks that were live at the end of a cell.
func blockSizeAt(c *census, at time.Duration) float64 {
	var held trace.Amount
	for _, site := range c.group {
		held = held.Plus(site.History.At(at))
	}
	return float64(held.Bytes) / float64(max(held.Count, 1))
}

// matches reports whether a resident size rose by about the pile's size, beyond a known rate, and in
// each part of its trend. An array may be only half full.
func (p *pile) matches(resident ledger.History, knownRate float64) bool {
	const parts, looksInPart = 5, 4
	var looks []level
	for i := range time.Duration(parts * looksInPart) { // one at the very end could be of the teardown
		since := p.trend.Span() / (parts * looksInPart) * i
		bytes := resident.At(p.trend.From+since).Bytes - int64(knownRate*since.Seconds())
		looks = append(looks, level{bytes: bytes})
	}
	// The first part can hold the rest of the program's set-up.
	floor := floorOf(looks)[looksInPart-1:]
	usual := float64(p.size.Bytes) / parts
	var rise float64
	for i := looksInPart; i < len(floor); i += looksInPart {
		gain := float64(floor[i].bytes - floor[i-looksInPart].bytes)
		if gain < usual/2/limits.BurstPace {
			return false
		}
		rise += gain
	}
	return rise < limits.WeakFactor*float64(p.size.Bytes)
}

// chargeGains gives each site what it gained in the pile's trend.
func (p *pile) chargeGains(c *census, floor []level) {
	first := p.trend.From.Truncate(c.cell)
	last := floor[len(floor)-1].at
	for _, site := range c.group {
		gain := site.History.At(last)
		// A block with a weight is there only part of the time, for as many times its size.
		if mean := site.History.Mean(last-c.cell, last); gain.Bytes < mean || gain.Bytes > 2*mean {
			gain.Bytes = mean
		}
		gain.Bytes -= site.History.Mean(first-c.cell, first)
		gain.Count = max(gain.Count-site.History.At(first).Count, 1)
		if gain.Bytes > 0 {
			p.add(cohort{&trace.Cohort{Amount: gain}, site}, 1)
		}
	}
	kept := sumOf(c.kept)
	p.size.Samples = kept.Samples
	p.size.Variance = kept.Variance
	p.rate = RateOf(p.size.Amount, p.trend.Span())
}
