package growth

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// No object becomes overdue in an array that is moved as it grows, or in a queue that falls behind: each is
// replaced by more. Nor do a few ever larger ones make a stream. There it is the bytes that stay.

// replacedIn returns the pile of sites that hold ever more in such a way, or nil. Levels are weaker evidence than
// lifetimes, so host memory must match the resident size, less what is known to leak in a second.
func (j *Judge) replacedIn(group sites.Group, knownRate float64) *pile {
	// A library's pools of several sizes, which it makes as it starts, are no enlargements.
	group = group.Where(func(site *sites.Site) bool { return !site.Stack.IsStartUp })
	if !j.mayBeReplaced(group) {
		return nil
	}
	c := j.censusOf(group)
	levels := levelsOf(c, j.Work)
	if len(levels) < streamParts {
		return nil
	}
	isFew := !j.account.Kind.IsHost() && sumOf(c.kept).Count < limits.ManyObjects
	if isFew && wanders(levels) { // as a few objects of any size do
		return nil
	}
	for _, find := range []func(*census, ledger.History) *pile{j.enlarged, j.steadilyReplaced} {
		p := find(c, levels)
		if p == nil {
			continue
		}
		p.chargeGains(c, levels)
		earlier, _ := levels.Split(p.trend.From - 1)
		// As in the last of several rounds of filling and emptying.
		wasThereBefore := earlier.Peak().Bytes > levels.Last().Bytes-p.size.Bytes*2/3
		// A cache that was full at the attach seems to fill, as its older entries go.
		replacesOlder := 4*j.olderReleasedIn(sites.Period{Start: j.Work.Start, End: p.trend.To}) > float64(p.size.Count)
		if wasThereBefore || replacesOlder || len(p.Sites) == 0 {
			continue
		}
		if j.account.Kind.IsHost() {
			if p.matches(j.process.Resident, knownRate) {
				return p
			}
			continue
		}
		if p.size.Count >= limits.ManyObjects {
			return p
		}
		if wanders(levels) {
			continue
		}
		// A few that are all kept are a leak. If they are replaced, it may be one buffer that is finding its size.
		if p.isLeak() && (len(c.released) > 0 || p.size.Count < int64(limits.LeakSteps)) {
			p.doubt = doubt{"They are few, and it is their sizes that grow.", "Check that the sizes have a bound."}
		}
		return p
	}
	return nil
}

// wanders reports whether some levels fell, in all, by a fair part of what they gained.
func wanders(levels ledger.History) bool {
	var fallen int64
	for i := 1; i < len(levels); i++ {
		fallen += max(levels[i-1].Last.Bytes-levels[i].Last.Bytes, 0)
	}
	return streamParts*fallen > levels.Last().Bytes
}

// mayBeReplaced spares most sites the look at their levels.
func (j *Judge) mayBeReplaced(group sites.Group) bool {
	if j.account.Kind.IsHost() && float64(group.Acquired().Bytes) < limits.LeastBytes {
		return false
	}
	if !j.account.Kind.IsHost() && group.Acquired().Count < int64(limits.LeakSteps) {
		return false
	}
	return j.account.Preloaded || slices.ContainsFunc(group, func(site *sites.Site) bool {
		early, _ := site.History.Split(j.Work.Start + j.Work.Length()/3)
		return site.History.Peak().Bytes > early.Peak().Bytes
	})
}

// levelsOf returns the mean level in each whole cell of the work.
func levelsOf(c *census, work sites.Period) (levels ledger.History) {
	levels = make(ledger.History, 0, max(work.Length(), 0)/c.cell+1)
	for end := work.Start.Truncate(c.cell) + c.cell; end <= c.workEnd; end += c.cell {
		var mean trace.Amount
		for _, site := range c.group {
			mean.Bytes += site.History.Mean(end-c.cell, end)
		}
		levels = append(levels, trace.Bucket{From: end - c.cell, To: end - 1, Low: mean, High: mean, Last: mean})
	}
	// An object that is replaced in every step is young when the teardown releases it, so workEnd misses that.
	shutdown := work.End - max(LongestShutdown, c.cell)
	for n := len(levels); n > 1 && levels[n-1].To > shutdown; n-- {
		last := levels[n-1].Last.Bytes
		if isFalling := last == 0 || last < levels[n-2].Last.Bytes; !isFalling {
			break
		}
		levels = levels[:n-1]
	}
	return levels
}

// steadilyReplaced returns a pile without its sites, if the levels' layers are a stream.
func (j *Judge) steadilyReplaced(c *census, levels ledger.History) *pile {
	last := levels[len(levels)-1].To
	f := frame{traced: sites.Period{Start: c.traced.Start, End: last}, finalized: last}
	return levelPile(levels, f, levels[0].To, func(p *pile) *pile {
		s := p.stream
		// A cache that has just filled began to release only then, and is level since.
		middle := s.Start + s.Length()/2
		releasedEarly := slices.ContainsFunc(c.released, func(blocks cohort) bool { return blocks.DiedFrom < middle })
		isLevel := p.idle > s.Length()/streamParts || limits.BurstPace*s.parts[streamParts-1] < s.usualPart()
		// Where all objects are seen, it is the number in use that varies by chance.
		kept := sumOf(c.kept)
		noise := float64(trace.Margin(kept.Variance))
		if c.isCounted && kept.Count >= limits.SmallestPool {
			noise = limits.Sigmas * float64(kept.Bytes) / math.Sqrt(float64(kept.Count))
		}
		if !releasedEarly || isLevel || s.quarter(2)+s.quarter(3) <= noise {
			return nil
		}
		p.story = fmt.Sprintf("The %ss made here are released, but each time more takes their place: what is held "+
			"rose steadily to %s over %s.",
			j.account.Kind.Noun(), units.Bytes(levels.Last().Bytes), units.Duration(p.trend.Span()))
		return j.weigh(p)
	})
}

// enlarged returns a pile without its sites, if the levels rose in a few steps of ever larger
// objects, as an array that doubles does.
func (j *Judge) enlarged(c *census, levels ledger.History) *pile {
	var steps []time.Duration
	var floor int64
	layers, _ := levels.Layers(func(a trace.Amount) int64 { return a.Bytes })
	for _, layer := range layers {
		if layer.Amount.Bytes > floor/8 && layer.BornTo > levels[0].To {
			steps = append(steps, layer.BornTo)
		}
		floor += layer.Amount.Bytes
	}
	// Without a resident size to show it filling, a few steps are as likely a library's pools of several sizes.
	if len(steps) < FewSteps || len(steps) < limits.LeakSteps && !j.account.Kind.IsHost() {
		return nil
	}
	last := levels[len(levels)-1].To
	lastStep := steps[len(steps)-1]
	filling := sites.Period{Start: max(steps[0]-2*c.cell, j.Work.Start, 0), End: last}
	// It takes as long to fill a doubled array as it took to fill all before it.
	isLongAgo := lastStep < filling.Start+filling.Length()/3
	worksOn := len(bornSince(c.kept, lastStep+c.cell)) > 0
	firstSize := blockSizeAt(c, steps[0])
	areLarger := firstSize > 0 && blockSizeAt(c, last) >= limits.WeakFactor*firstSize
	if isLongAgo || worksOn || !areLarger || filling.Length() < limits.ShortestStream {
		return nil
	}
	p := &pile{census: c, steady: float64(floor)}
	p.trend = Trend{From: filling.Start, To: filling.End, Steps: len(steps), Stall: last - lastStep}
	p.story = fmt.Sprintf("What is held here was enlarged again and again, and has been filling for %s.",
		units.Duration(filling.Length()))
	if filling.Length() < ShortestLeak {
		p.doubt.reason = "That is too little to tell a leak from a buffer that has reached its size."
		p.doubt.advice = TraceLonger(filling.Length())
	}
	return p
}

// blockSizeAt returns the mean size of the objects that were live at the end of a cell.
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
	var looks []int64
	for i := range time.Duration(parts * looksInPart) { // one at the very end could be of the teardown
		since := p.trend.Span() / (parts * looksInPart) * i
		looks = append(looks, resident.At(p.trend.From+since).Bytes-int64(knownRate*since.Seconds()))
	}
	usual := float64(p.size.Bytes) / parts
	var rise float64
	// The first part can hold the rest of the program's set-up.
	for i := 2*looksInPart - 1; i < len(looks); i += looksInPart {
		gain := float64(slices.Min(looks[i:]) - slices.Min(looks[i-looksInPart:]))
		if gain < usual/2/limits.BurstPace {
			return false
		}
		rise += gain
	}
	return rise < limits.WeakFactor*float64(p.size.Bytes)
}

// chargeGains gives each site what it gained in the pile's trend.
func (p *pile) chargeGains(c *census, levels ledger.History) {
	first := p.trend.From.Truncate(c.cell)
	last := levels[len(levels)-1].To
	p.Objects = sites.Objects{Shares: sites.Shares{}}
	p.size = sum{}
	for _, site := range c.group {
		gain := site.History.At(last)
		// A block with a weight is there only part of the time, for as many times its size.
		if mean := site.History.Mean(last-c.cell, last); gain.Bytes < mean || gain.Bytes > 2*mean {
			gain.Bytes = mean
		}
		gain.Bytes -= site.History.Mean(first-c.cell, first)
		gain.Count = max(gain.Count-site.History.At(first).Count, 1)
		if gain.Bytes > 0 {
			p.add(cohort{&trace.Cohort{Amount: gain}, site, float64(gain.Bytes)}, 1)
		}
	}
	kept := sumOf(c.kept)
	p.size.Samples = kept.Samples
	p.overdue = p.size.Mass
	p.size.Variance = kept.Variance
	p.rate = RateOf(p.size.Amount, p.trend.Span())
}
