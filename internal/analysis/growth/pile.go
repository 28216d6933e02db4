package growth

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// pile is blocks that pile up at some sites. It may yet be too small to mention.
type pile struct {
	// Objects has only the sites with a share.
	sites.Objects
	size   sum
	steady float64 // the bytes that it would have at its usual pace
	trend  Trend
	rate   Rate

	// story says how the blocks piled up. It is empty if they were overdue, as fates then tells.
	story string
	fates fates
	// doubt is what else than a leak could explain it, if anything could. Advice says how to settle that.
	doubt, advice string
}

// fates is what became of all the blocks of some sites.
type fates struct {
	released, kept   int64
	lifetime, oldest time.Duration
	hasStrays        bool // some were released later than the lifetime
	wereTornDown     bool
}

// overduePile is the test on lifetimes: sites leak if blocks that become overdue keep being born. It returns
// nil if they don't. Work is the time after the start-up.
func overduePile(c *census, work sites.Period) *pile {
	lifetime := c.lifetime(work)
	// Of younger blocks it is too early to say.
	old := sites.Period{Start: work.Start, End: c.workEnd - scale(lifetime, limits.OverdueAge)}
	s := findStream(c.overdue(old))
	if s == nil || s.Length() < lifetime {
		return nil
	}
	p := pileOf(s)
	if !p.weighDoubts(s, old.End, work) {
		return nil
	}
	s.eachOwn(p.add)
	if len(p.Sites) == 0 {
		return nil
	}
	if len(s.faster) > 0 && s.wasOnlyFaster() && p.size.Samples > sumOf(s.cohorts).Samples {
		p.trend.From = s.faster[0].BornFrom
	}
	// One more pause makes it as many pauses as births.
	pauses := time.Duration(max(p.size.Samples-1, 1))
	p.rate = RateOf(p.size.Amount, p.trend.Span()+p.trend.Span()/pauses)
	if !s.hasStoppedBy(old.End) {
		p.addYoung(c, s)
	}
	p.fates = fatesOf(c, lifetime)
	return p
}

func pileOf(s *stream) *pile {
	p := &pile{Objects: sites.Objects{Shares: sites.Shares{}}, steady: streamParts * s.usualPart()}
	p.trend = Trend{From: s.Start, To: s.End, Steps: s.steps, Stall: s.pause.Length()}
	return p
}

// add counts a share of some blocks.
func (p *pile) add(blocks cohort, share float64) {
	amount := scaleAmount(blocks.Amount, share)
	if amount.Bytes == 0 {
		return
	}
	if _, isKnown := p.Shares[blocks.site]; !isKnown {
		p.Sites = append(p.Sites, blocks.site)
	}
	p.Shares[blocks.site] = p.Shares[blocks.site].Plus(amount)
	p.size.add(blocks.Cohort, share)
}

// addYoung counts as many of the kept blocks that are not overdue yet as the stream's pace
// accounts for. It takes more if the sites have hardly released as many as are left over.
func (p *pile) addYoung(c *census, s *stream) {
	young := bornSince(c.kept, s.End+1)
	if len(young) == 0 {
		return
	}
	lastBirth := slices.MaxFunc(young, func(a, b cohort) int { return int(a.BornTo - b.BornTo) }).BornTo
	p.trend.To = max(min(lastBirth, c.workEnd), s.End)
	expected := float64(p.rate.Bytes) * (p.trend.To - s.End).Seconds()
	all := float64(sumOf(young).Bytes)
	unlikelyToGo := min(all-float64(sumOf(c.released).Bytes), limits.BurstPace*expected)
	factor := 1 + max(min(expected, all), unlikelyToGo)/float64(max(p.size.Bytes, 1))
	for site, share := range p.Shares {
		p.Shares[site] = scaleAmount(share, factor)
	}
	p.size.Amount = p.Shares.Total()
	p.size.Variance *= factor * factor
}

// weighDoubts notes what else than a leak could explain a stream, which could have
// been seen up to some time. It reports whether the stream is worth a word at all.
func (p *pile) weighDoubts(s *stream, seenUntil time.Duration, work sites.Period) bool {
	stopped := seenUntil - s.End
	switch {
	case s.hasStoppedBy(seenUntil):
		p.doubt = fmt.Sprintf("Then it stopped, but only for the last %s.", units.Duration(stopped))
		p.advice = TraceLonger(s.Length() - stopped)
		return s.Length() >= ShortestLeak && stopped < scale(s.Length(), limits.DoubtShare)
	case s.isSlowing():
		p.doubt = "The growth is slowing down, as in a cache that fills up."
		p.advice = TraceLonger(work.Length())
	case s.Length() < ShortestLeak || s.steps < limits.LeakSteps:
		p.doubt = "That is too little to tell a leak from a pool or cache that is still filling."
		p.advice = TraceLonger(max(ShortestLeak-s.Length(), s.Length()/2))
	default:
		return true
	}
	return s.Length() >= scale(work.Length(), limits.DoubtShare)
}

// reaches reports whether the pile has so many bytes, both beyond its margin of error and without its bursts.
func (p *pile) reaches(bytes float64) bool {
	return min(float64(p.size.Bytes-trace.Margin(p.size.Variance)), p.steady) >= bytes
}

// join adds a pile of other sites. The story and the doubt stay.
func (p *pile) join(other *pile) {
	p.Sites = append(p.Sites, other.Sites...)
	maps.Copy(p.Shares, other.Shares)
	p.size.Amount = p.size.Plus(other.size.Amount)
	p.size.Samples += other.size.Samples
	p.size.Variance += other.size.Variance
	p.steady += other.steady
	p.rate.Bytes += other.rate.Bytes
	p.rate.Count += other.rate.Count
	p.trend.From = min(p.trend.From, other.trend.From)
	p.trend.To = max(p.trend.To, other.trend.To)

	p.fates.released += other.fates.released
	p.fates.kept += other.fates.kept
	p.fates.lifetime = max(p.fates.lifetime, other.fates.lifetime)
	p.fates.oldest = max(p.fates.oldest, other.fates.oldest)
	p.fates.hasStrays = p.fates.hasStrays || other.fates.hasStrays
	p.fates.wereTornDown = p.fates.wereTornDown && other.fates.wereTornDown
}

// fatesOf needs some blocks to have been kept.
func fatesOf(c *census, lifetime time.Duration) fates {
	var living int64
	for _, site := range c.group {
		living += site.Live.Count
	}
	return fates{
		released:     sumOf(c.released).Count,
		kept:         sumOf(c.kept).Count,
		lifetime:     lifetime,
		oldest:       c.workEnd - c.kept[0].BornFrom,
		hasStrays:    len(c.released) > 0 && c.released[0].Longest > lifetime,
		wereTornDown: living == 0,
	}
}

// evidence says what was seen, in terms that a user can check.
func (p *pile) evidence() string {
	if p.story != "" {
		return p.story
	}
	f := p.fates
	about := ""
	if p.size.Variance > 0 {
		about = "about "
	}
	made := about + units.Count(f.released+f.kept, trace.KindHeap.Noun())
	age := units.Duration(f.oldest)
	text := fmt.Sprintf("Of %s made here, none was released in the course of the work. They are up to %s old",
		made, age)
	if f.released > 0 {
		text = fmt.Sprintf("Of %s made here, %s released%s. The other %s are up to %s old",
			made, were(f.released), f.howSoon(), units.Number(f.kept), age)
	}
	text += fmt.Sprintf(", and more kept coming for %s.", units.Duration(p.trend.Span()))
	if f.wereTornDown {
		text += " All were released only at the end, so counts at exit would balance."
	}
	if f.released == 0 && p.doubt == "" {
		text += " A cache that is still filling would look the same."
	}
	return text
}

func (f fates) howSoon() string {
	within := " within " + units.Duration(max(f.lifetime, time.Millisecond))
	switch {
	case f.lifetime == 0 && f.hasStrays:
		return ""
	case f.hasStrays:
		return ", nearly all" + within
	}
	return within
}

func were(count int64) string {
	if count == 1 {
		return "1 was"
	}
	return units.Number(count) + " were"
}
