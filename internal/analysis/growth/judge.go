package growth

import (
	"cmp"
	"slices"
	"sync"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// Judge says what grows in one account of one process. It is not safe for concurrent use.
type Judge struct {
	// Work is the time in which the account was traced, less the start-up.
	Work sites.Period

	process *sites.Process
	account *sites.Account
	frame   frame
	judged  sites.Group // all exact sites but those of the start-up and the teardown

	history  func() ledger.History // of all sites together
	causes   func() map[string]sites.Group
	tails    map[string][]tail         // see tailsAround
	censuses map[*sites.Site][]*census // by the first site
}

// NewJudge returns the judge of an account.
func NewJudge(p *sites.Process, a *sites.Account) *Judge {
	j := &Judge{process: p, account: a, judged: a.Exact, Work: a.Period, tails: map[string][]tail{}}
	j.censuses = map[*sites.Site][]*census{}
	j.frame = frame{traced: a.Period, finalized: a.End, hasEnded: p.Exit != nil}
	j.frame.isSampled = a.Preloaded
	j.frame.isCounted = !a.Preloaded
	if a.Kind.IsHost() && len(a.Exact) > 0 { // of which every program takes much as it starts and ends
		j.judged, j.Work = withoutStartUp(a.Exact, a.Period, p.Samples[trace.MetricCodeFiles])
		j.judged, j.frame.finalized = withoutTeardown(j.judged, a.End)
	}
	if j.Work.Start == a.Start {
		j.Work.Start-- // so that what was born at that moment is in it
	}
	j.history = sync.OnceValue(a.Sites.History)
	j.causes = sync.OnceValue(func() map[string]sites.Group {
		causes := map[string]sites.Group{}
		for _, site := range j.judged {
			causes[site.Stack.Cause] = append(causes[site.Stack.Cause], site)
		}
		return causes
	})
	return j
}

// Sites judges all exact sites. It joins those that grow for one cause, and leaves out those that show nothing.
func (j *Judge) Sites() []Result { return j.judge(j.judged) }

// Group judges some exact sites afresh, and reports whether there is anything to say.
func (j *Judge) Group(group sites.Group) (Result, bool) {
	results := j.judge(group)
	if len(results) == 0 {
		return Result{}, false
	}
	return results[0], true
}

// Describe returns the evidence on some sites taken as one, or "" if they show no leak like that.
func (j *Judge) Describe(group sites.Group) string {
	p := j.overdueIn(group)
	if p == nil || !p.isLeak() {
		return ""
	}
	r, _ := j.resultOf(p)
	if r.Verdict != verdict.Leak {
		return ""
	}
	return r.Evidence
}

// PileUp reports whether the objects of some troubled sites pile up in number. If so, the result has a Trend.
func (j *Judge) PileUp(group sites.Group) (Result, bool) {
	p := j.overdueIn(group)
	if p == nil || !p.isLeak() && p.size.Count < limits.SmallestPool {
		return Result{}, false
	}
	return j.resultOf(p)
}

// judge returns the results on some sites: the leaks first, and the largest first.
func (j *Judge) judge(all sites.Group) (results []Result) {
	if len(all) == 0 || j.account.Kind.IsHost() && IsPassingHelper(j.process, j.account.Period) {
		return nil
	}
	piles := j.pilesByCause(all, j.overdueIn, 1)
	piles = append(piles, j.thinPiles(withoutLeaks(all, piles), piles)...)
	knownRate := leakedRate(piles)
	replacedIn := func(group sites.Group) *pile { return j.replacedIn(group, knownRate) }
	piles = append(piles, j.pilesByCause(withoutLeaks(all, piles), replacedIn, limits.WeakFactor)...)

	slices.SortStableFunc(piles, comparePiles)
	isJudged := map[*sites.Site]bool{}
	hasResult := map[string]bool{} // by cause
	for _, p := range piles {
		cause := p.Heaviest().Stack.Cause
		if !p.isLeak() && (hasResult[cause] || isJudged[p.Heaviest()]) {
			continue
		}
		if r, isNotable := j.resultOf(p); isNotable {
			results = append(results, r)
			hasResult[cause] = true
			for _, site := range r.Sites {
				isJudged[site] = true
			}
		}
	}
	if j.account.Kind.IsHost() { // for which the resident size has the last word
		return results
	}
	for _, place := range j.account.PlacesOf(all.Where(func(site *sites.Site) bool { return !isJudged[site] })) {
		if r, isNotable := j.plateau(place); isNotable {
			results = append(results, r)
		}
	}
	return results
}

func comparePiles(a, b *pile) int {
	hasDoubt := func(p *pile) int { return min(len(p.doubt.reason), 1) }
	return cmp.Or(cmp.Compare(hasDoubt(a), hasDoubt(b)), cmp.Compare(b.size.Bytes, a.size.Bytes))
}

// pilesByCause returns a pile for each cause that has one. Samples must come to some times the floor.
func (j *Judge) pilesByCause(all sites.Group, find func(sites.Group) *pile, floors float64) (piles []*pile) {
	for _, cause := range all.ByCause() {
		made := cause.Acquired()
		if j.account.Preloaded && float64(made.Bytes) < floors*limits.LeastBytes {
			continue
		}
		p := j.pileOfCause(cause, find)
		if p == nil {
			continue
		}
		j.doubtIfEvicting(p)
		least := floors * j.floorOf(p)
		if !p.isLeak() {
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
func (j *Judge) pileOfCause(cause sites.Group, find func(sites.Group) *pile) *pile {
	var piles []*pile
	var rest sites.Group
	callers := j.account.PlacesOf(cause)
	if len(callers) == 1 {
		return find(cause)
	}
	held := sync.OnceValue(func() float64 { return float64(sumOf(j.censusOf(cause).kept).Bytes) })
	for _, caller := range callers {
		p := find(caller)
		isThin := p != nil && p.size.Samples < limits.OwnSamples && float64(p.size.Bytes) < limits.OwnShare*held()
		if p != nil && !isThin {
			piles = append(piles, p)
		}
		if p == nil || isThin || !p.isLeak() {
			rest = append(rest, caller...)
		}
	}
	if len(rest) > 0 {
		if together := find(rest); together != nil {
			piles = append(slices.DeleteFunc(piles, func(p *pile) bool { return !p.isLeak() }), together)
		}
	}
	if len(piles) == 0 {
		return nil
	}
	slices.SortStableFunc(piles, comparePiles)
	joined := piles[0]
	for _, p := range piles[1:] {
		isOnlyFewer := joined.isLeak() && p.doubt.reason == tooLittle && !j.account.Preloaded
		if p.doubt.reason == joined.doubt.reason || isOnlyFewer {
			joined.join(p)
		}
	}
	return joined
}

// thinPiles returns the leaks that many functions make together, each too little to show.
func (j *Judge) thinPiles(rest sites.Group, found []*pile) (piles []*pile) {
	var tried sites.Group
	try := func(group sites.Group, leastObjects int64) {
		if len(group) < 2 || slices.Equal(group, tried) {
			return
		}
		tried = group
		p := j.overdueIn(group)
		if p == nil || !p.isLeak() {
			return
		}
		j.doubtIfEvicting(p)
		least := float64(leastObjects)
		if j.account.Preloaded { // beside a leak, small change is no news
			least = max(limits.WeakFactor*j.floorOf(p), leakedRate(found)*p.trend.Span().Seconds()/limits.WeakFactor)
		}
		if causes := p.Sites.ByCause(); p.isLeak() && len(causes) > 1 && p.reaches(least) {
			p.remark = "They are spread over " + units.Count(len(causes), "site") + ", of which this is the heaviest."
			piles = append(piles, p)
			rest = withoutLeaks(rest, piles)
		}
	}
	// An interpreter's arenas are one heap, whoever finds it full.
	try(rest.Where((*sites.Site).IsInterpreters), limits.SomeObjects)
	try(j.recurring(rest), limits.ManyObjects)
	if !j.account.Kind.IsHost() {
		for _, group := range rest.By(func(site *sites.Site) string { return site.Stack.ProbeKey }) {
			try(group, limits.ManyObjects)
		}
		try(rest, limits.ThinObjects)
	}
	return piles
}

// recurring leaves out the functions that keep objects only for a while, as a job's phases come one after another.
func (j *Judge) recurring(all sites.Group) (found sites.Group) {
	for _, cause := range all.ByCause() {
		if cause.Acquired().Count < 2 {
			continue
		}
		c := j.censusOf(cause)
		old := sites.Period{Start: j.Work.Start, End: c.workEnd - scale(c.lifetime(j.Work), limits.OverdueAge)}
		overdue := c.overdue(old)
		if len(overdue) > 1 && overdue[len(overdue)-1].BornTo-overdue[0].BornFrom >= j.Work.Length()/2 {
			found = append(found, cause...)
		}
	}
	return found
}

// censusOf remembers its results, as each test groups the sites afresh, and mostly alike.
func (j *Judge) censusOf(group sites.Group) *census {
	if len(group) == 0 {
		return j.frame.takeCensus(nil)
	}
	known := j.censuses[group[0]]
	if i := slices.IndexFunc(known, func(c *census) bool { return slices.Equal(c.group, group) }); i >= 0 {
		return known[i]
	}
	c := j.frame.takeCensus(group)
	j.censuses[group[0]] = append(known, c)
	return c
}

func (j *Judge) overdueIn(group sites.Group) *pile {
	if group.Acquired().Count < int64(limits.DoubtSteps) {
		return nil
	}
	c := j.censusOf(group)
	if p := j.weigh(overduePile(c, j.Work, limits.OverdueAge)); p != nil || len(c.released) == 0 {
		return p
	}
	// Beside batches that take much of the trace, a leak has outlived them before it is clearly overdue.
	p := j.weigh(overduePile(c, j.Work, 1))
	if p == nil || !p.isLeak() || !c.hasMixedFates(p.stream) || !c.releasesInBatches() {
		return nil
	}
	p.doubt = doubt{"They have outlived the others, but not yet by much.", TraceLonger(p.fates.lifetime)}
	return p
}

// floorOf is the least mass of a leak. Every object counts where all are seen.
func (j *Judge) floorOf(p *pile) float64 {
	if !j.account.Preloaded {
		return 0
	}
	return leastLeak(sites.Period{Start: p.trend.From, End: p.trend.To}, j.process.Resident.At(p.trend.To).Bytes)
}

// leakedRate is how fast the leaks among some piles fill memory, in bytes a second.
func leakedRate(piles []*pile) (rate float64) {
	for _, p := range piles {
		if p.isLeak() {
			rate += float64(footprint(float64(p.rate.Bytes), p.rate.Count))
		}
	}
	return rate
}

func withoutLeaks(all sites.Group, piles []*pile) sites.Group {
	leaks := map[*sites.Site]bool{}
	for _, p := range piles {
		for _, site := range p.Sites {
			leaks[site] = leaks[site] || p.isLeak()
		}
	}
	return all.Where(func(site *sites.Site) bool { return !leaks[site] })
}
