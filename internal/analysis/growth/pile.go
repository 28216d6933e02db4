package growth

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// pile is objects that pile up at some sites. It may yet be too small to mention.
type pile struct {
	// Objects has only the sites with a share.
	sites.Objects
	size   sum
	steady float64 // the mass that it would have at its usual pace
	// overdue is its mass without the objects that are too young to judge.
	overdue float64
	trend   Trend
	rate    Rate

	// These are what it was found in. Idle is how long the stream has been seen not to go on.
	census *census
	stream *stream
	idle   time.Duration
	decays bool // so steeply that no slowing of its job explains it

	// story says how the objects piled up. It is empty if they were overdue, as fates then tells.
	story string
	fates fates
	// remark follows the fates.
	remark string
	doubt  doubt
}

// overduePile is the test on lifetimes: it returns the objects that kept being born and got so many times as
// old as the released ones did, or nil. Work is the time after the start-up.
func overduePile(c *census, work sites.Period, age float64) *pile {
	lifetime := c.lifetime(work)
	// Of younger objects it is too early to say.
	old := sites.Period{Start: work.Start, End: c.workEnd - scale(lifetime, age)}
	shortest := limits.ShortestStream
	if c.isCounted { // a job can be over sooner than that
		shortest = min(shortest, scale(work.Length(), limits.DoubtShare))
	}
	overdue := c.overdue(old)
	s := findStream(overdue, shortest)
	if s == nil || s.Length() < lifetime/2 {
		return nil
	}
	p := &pile{census: c, stream: s, idle: old.End - s.End, steady: streamParts * s.usualPart()}
	p.Shares = sites.Shares{}
	p.trend = Trend{From: s.Start, To: s.End, Counted: c.isCounted, Steps: s.steps, Stall: s.pause.Length()}
	p.decays = decays(overdue)
	p.trend.Slows = p.decays || s.isSlowing()
	s.eachOwn(p.add)
	if len(p.Sites) == 0 {
		return nil
	}
	if len(s.faster) > 0 && s.wasOnlyFaster() && p.size.Samples > sumOf(s.cohorts).Samples {
		p.trend.From = s.faster[0].BornFrom
		p.steady *= float64(p.trend.Span()) / float64(s.Length())
	}
	p.overdue = p.size.Mass
	// One more pause makes it as many pauses as births.
	pauses := time.Duration(max(p.size.Samples-1, 1))
	p.rate = RateOf(p.size.Amount, p.trend.Span()+p.trend.Span()/pauses)
	if later := sumOf(bornSince(s.cohorts, s.Start+s.Length()/streamParts)); later.Bytes == 0 {
		p.rate.Bytes = 0 // as with more descriptors of the first one's buffer
	}
	// The young are too few for the stream to have gone on, even if all of them were to stay.
	unseen := c.workEnd - old.End
	if limits.PaceTolerance*sumOf(bornSince(c.kept, s.End+1)).Mass < p.pace()*unseen.Seconds() {
		p.idle += unseen
	}
	if p.idle <= p.longestShutdown(true) {
		p.addYoung()
	}
	p.fates = fatesOf(c, lifetime)
	return p
}

// add counts a share of some objects.
func (p *pile) add(blocks cohort, share float64) {
	amount := scaleAmount(blocks.Amount, share)
	if share*blocks.mass < 0.5 {
		return
	}
	if _, isKnown := p.Shares[blocks.site]; !isKnown {
		p.Sites = append(p.Sites, blocks.site)
	}
	p.Shares[blocks.site] = p.Shares[blocks.site].Plus(amount)
	p.size.add(blocks, share)
}

// addYoung counts as many of the kept objects that are not overdue yet as the stream's pace
// accounts for. It takes more if the sites have hardly released as many as are left over.
func (p *pile) addYoung() {
	young := bornSince(p.census.kept, p.trend.To+1)
	if len(young) == 0 {
		return
	}
	lastBirth := slices.MaxFunc(young, func(a, b cohort) int { return cmp.Compare(a.BornTo, b.BornTo) }).BornTo
	later := max(min(lastBirth, p.census.workEnd)-p.trend.To, 0)
	p.trend.To += later
	expected := p.pace() * later.Seconds()
	all := sumOf(young).Mass
	unlikelyToGo := min(all-sumOf(p.census.released).Mass, limits.BurstPace*expected)
	factor := 1 + max(min(expected, all), unlikelyToGo)/p.size.Mass
	for site, share := range p.Shares {
		p.Shares[site] = scaleAmount(share, factor)
	}
	p.size.Amount = scaleAmount(p.size.Amount, factor)
	p.size.Mass *= factor
	p.size.Variance *= factor * factor
	if !p.census.isSampled {
		p.steady *= factor
	}
}

// pace is the mass that it gains in a second.
func (p *pile) pace() float64 {
	if p.trend.Counted {
		return p.rate.Count
	}
	return float64(p.rate.Bytes)
}

// steadyMass is what it has without its bursts.
func (p *pile) steadyMass() float64 { return min(p.size.Mass, p.steady*limits.Unevenness) }

// reaches reports whether the pile has some mass, both beyond its margin of error and without its bursts.
func (p *pile) reaches(mass float64) bool {
	return min(p.size.Mass-float64(trace.Margin(p.size.Variance)), p.steady) >= mass
}

// join adds a pile of other sites. The story and the doubt stay.
func (p *pile) join(other *pile) {
	p.Sites = append(p.Sites, other.Sites...)
	maps.Copy(p.Shares, other.Shares)
	p.size.Amount = p.size.Plus(other.size.Amount)
	p.size.Mass += other.size.Mass
	p.size.Samples += other.size.Samples
	p.size.Variance += other.size.Variance
	p.steady += other.steady
	p.overdue += other.overdue
	p.rate.Bytes += other.rate.Bytes
	p.rate.Count += other.rate.Count
	p.trend.From = min(p.trend.From, other.trend.From)
	p.trend.To = max(p.trend.To, other.trend.To)
	p.fates.join(other.fates)
}

// countExactly replaces the estimated shares with all that the sites kept, which other tools can confirm.
// It leaves out the youngest where those are a batch that is still in use.
func (p *pile) countExactly() {
	if p.Sites[0].Condition != trace.Sound { // whose every object is part of the fault
		p.Sites = p.census.group
	}
	c := p.census.takeCensus(p.Sites)
	objects := p.Sites.Left()
	lasting := sumOf(c.overdue(sites.Period{Start: c.traced.Start - 1, End: c.workEnd - p.fates.lifetime}))
	if objects.Shares.Total().Count < lasting.Count { // a teardown took them
		kept := sites.Shares{}
		for _, blocks := range c.kept {
			kept[blocks.site] = kept[blocks.site].Plus(blocks.Amount)
		}
		objects = p.Sites.AtPeak()
		for site, share := range objects.Shares {
			objects.Shares[site] = slices.MinFunc([]trace.Amount{share, kept[site]}, sites.CompareAmounts)
		}
	}
	all := objects.Shares.Total().Count
	p.fates.kept = all
	p.fates.released = max(sumOf(c.kept).Count+sumOf(c.released).Count-all, 0)

	expected := float64(lasting.Count) + p.rate.Count*p.fates.lifetime.Seconds()
	if inUse := float64(all) - expected; inUse > max(expected/streamParts, float64(limits.SmallestPool)) {
		for site, share := range objects.Shares {
			objects.Shares[site] = scaleAmount(share, expected/float64(all))
		}
	}
	p.Objects = objects
}
