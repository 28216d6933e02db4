package growth

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// Lifetimes is the Judge of the preloaded library's samples. A block is overdue when it has clearly outlived
// those that its site has released, and a site leaks when blocks that become overdue keep being born.
// A cache's oldest blocks die, a sawtooth's die together, and a pool's were all born early.
//
// census.go sorts the blocks, stream.go finds those that keep being born, and pile.go has the test itself.
// replaced.go has the one other way to pile up, and thresholds.go all the numbers.
type Lifetimes struct {
	// Work is the time in which the heap was sampled, less the start-up.
	Work sites.Period

	process   *sites.Process
	account   *sites.Account
	judged    sites.Group   // all sites but those of the start-up and the teardown
	finalized time.Duration // when the process entered a finalizer, or else the end
}

func newLifetimes(p *sites.Process, a *sites.Account) *Lifetimes {
	j := &Lifetimes{process: p, account: a}
	excused := excusedIn(a.Period, p.Samples[trace.MetricCodeFiles])
	j.judged, j.Work = withoutStartUp(a.Exact, a.Period, excused)
	j.judged, j.finalized = withoutTeardown(j.judged, a.End)
	return j
}

// Sites implements Judge.
func (j *Lifetimes) Sites() []Result { return j.judge(j.judged) }

// Group implements Judge.
func (j *Lifetimes) Group(group sites.Group) (Result, bool) {
	results := j.judge(group)
	if len(results) == 0 {
		return Result{}, false
	}
	return results[0], true
}

// PileUp implements Judge. A block has no conditions.
func (j *Lifetimes) PileUp(sites.Group) (Result, bool) { return Result{}, false }

// Heap implements Judge. The heap's steps are in the account of host memory.
func (j *Lifetimes) Heap() (Result, bool) { return Result{}, false }

// judge returns the results on some sites: the leaks first, and the largest first.
func (j *Lifetimes) judge(all sites.Group) (results []Result) {
	if IsPassingHelper(j.process, j.account.Period) {
		return nil
	}
	piles := j.pilesByCause(all, j.overdueIn, 1)
	if thin := j.thinPile(withoutLeaks(all, piles), piles); thin != nil {
		piles = append(piles, thin)
	}
	knownRate := leakedRate(piles)
	replacedIn := func(group sites.Group) *pile { return j.replacedIn(group, knownRate) }
	piles = append(piles, j.pilesByCause(withoutLeaks(all, piles), replacedIn, limits.WeakFactor)...)

	slices.SortStableFunc(piles, comparePiles)
	hasResult := map[string]bool{} // by cause
	for _, p := range piles {
		cause := p.Heaviest().Stack.Cause
		if p.doubt == "" || !hasResult[cause] {
			results = append(results, j.resultOf(p))
		}
		hasResult[cause] = true
	}
	return results
}

func comparePiles(a, b *pile) int {
	hasDoubt := func(p *pile) int { return min(len(p.doubt), 1) }
	return cmp.Or(cmp.Compare(hasDoubt(a), hasDoubt(b)), cmp.Compare(b.size.Bytes, a.size.Bytes))
}

// pilesByCause returns a pile for each cause that has one of some times the floor.
func (j *Lifetimes) pilesByCause(all sites.Group, find func(sites.Group) *pile, floors float64) (piles []*pile) {
	for _, cause := range all.ByCause() {
		if acquiredBy(cause) < floors*limits.LeastBytes {
			continue
		}
		p := j.pileOfCause(cause, find)
		if p == nil {
			continue
		}
		j.doubtIfEvicting(p, cause)
		least := floors * j.floorOf(p)
		if p.doubt != "" {
			least = limits.WeakFactor * j.floorOf(p)
		}
		if p.reaches(least) {
			piles = append(piles, p)
		}
	}
	return piles
}

// pileOfCause judges each caller of one site by its own lifetimes, and then those
// that show no leak together, as one can be spread thin. It joins the leaks, or else the doubts.
func (j *Lifetimes) pileOfCause(cause sites.Group, find func(sites.Group) *pile) *pile {
	var piles []*pile
	var rest sites.Group
	callers := cause.By(func(site *sites.Site) string { return site.Stack.Key })
	if len(callers) == 1 {
		return find(cause)
	}
	held := float64(sumOf(j.censusOf(cause).kept).Bytes)
	for _, caller := range callers {
		p := find(caller)
		isThin := p != nil && p.size.Samples < limits.OwnSamples && float64(p.size.Bytes) < limits.OwnShare*held
		if p != nil && !isThin {
			piles = append(piles, p)
		}
		if p == nil || isThin || p.doubt != "" {
			rest = append(rest, caller...)
		}
	}
	if len(rest) > 0 {
		if together := find(rest); together != nil {
			piles = append(slices.DeleteFunc(piles, func(p *pile) bool { return p.doubt != "" }), together)
		}
	}
	if len(piles) == 0 {
		return nil
	}
	slices.SortStableFunc(piles, comparePiles)
	joined := piles[0]
	for _, p := range piles[1:] {
		if p.doubt == joined.doubt {
			joined.join(p)
		}
	}
	return joined
}

// thinPile returns the leak that many functions make together, each too little to show, or nil.
// Those that keep blocks only for a while don't count, as a job's phases come one after another.
func (j *Lifetimes) thinPile(rest sites.Group, found []*pile) *pile {
	var recurring sites.Group
	for _, cause := range rest.ByCause() {
		c := j.censusOf(cause)
		old := sites.Period{Start: j.Work.Start, End: c.workEnd - scale(c.lifetime(j.Work), limits.OverdueAge)}
		overdue := c.overdue(old)
		if len(overdue) > 1 && overdue[len(overdue)-1].BornTo-overdue[0].BornFrom >= j.Work.Length()/2 {
			recurring = append(recurring, cause...)
		}
	}
	p := j.overdueIn(recurring)
	if p == nil || p.doubt != "" {
		return nil
	}
	// Beside a leak, small change is no news.
	least := max(limits.WeakFactor*j.floorOf(p), leakedRate(found)*p.trend.Span().Seconds()/limits.WeakFactor)
	causes := p.Sites.ByCause()
	if len(causes) < 2 || !p.reaches(least) {
		return nil
	}
	p.story = p.evidence() + fmt.Sprintf(" They are spread over %s, of which this is the heaviest.",
		units.Count(len(causes), "site"))
	return p
}

func (j *Lifetimes) censusOf(group sites.Group) *census {
	return takeCensus(group, j.account.Period, j.finalized, j.process.Exit != nil)
}

func (j *Lifetimes) overdueIn(group sites.Group) *pile { return overduePile(j.censusOf(group), j.Work) }

func (j *Lifetimes) replacedIn(group sites.Group, knownRate float64) *pile {
	if acquiredBy(group) < limits.LeastBytes {
		return nil
	}
	return replacedPile(j.censusOf(group), j.Work, j.process.Resident, knownRate)
}

func (j *Lifetimes) floorOf(p *pile) float64 {
	return leastLeak(sites.Period{Start: p.trend.From, End: p.trend.To}, j.process.Resident.At(p.trend.To).Bytes)
}

// leakedRate is how fast the leaks among some piles fill the heap, in bytes a second.
func leakedRate(piles []*pile) (rate float64) {
	for _, p := range piles {
		if p.doubt == "" {
			rate += float64(footprint(float64(p.rate.Bytes), p.rate.Count))
		}
	}
	return rate
}

func withoutLeaks(all sites.Group, piles []*pile) sites.Group {
	leaks := map[*sites.Site]bool{}
	for _, p := range piles {
		for _, site := range p.Sites {
			leaks[site] = p.doubt == ""
		}
	}
	return all.Where(func(site *sites.Site) bool { return !leaks[site] })
}

func acquiredBy(group sites.Group) (bytes float64) {
	for _, site := range group {
		bytes += float64(site.Acquired.Bytes)
	}
	return bytes
}
