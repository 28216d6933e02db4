package rules

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/growth"
	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/stacks"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/catalog/jobenv"
	"github.com/mrtrace/mrtrace/internal/catalog/middleware"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// A cache that is still filling passes every test of growth. Where the catalog knows
// its bound, all that grows in it becomes one observation, which is judged against that.

// judgeCaches comes after all that sets growth against the kernel's totals, as a cache explains those too.
func judgeCaches(p *Process) {
	for _, a := range p.Judged {
		for _, bound := range boundsIn(a.Found) {
			var parts []Observation
			parts, a.Found = takeCache(a.Found, bound)
			if len(parts) == 0 {
				continue
			}
			o := joinParts(parts)
			all := a.Exact.Where(func(site *sites.Site) bool { return site.Stack.Bound() == bound })
			if !o.Sampled && len(all.History()) > 0 {
				o.extendTo(all)
			}
			judgeCache(&o, measureCache(p.Process, a.Kind, bound, &o), a.Kind, p.Process)
			a.Found = append(a.Found, o)
		}
	}
}

// mayBeCache leaves out a suspect, whose stack says nothing of what holds the memory.
func (o *Observation) mayBeCache() bool {
	return o.Rule == Growth && o.IsSuspect() && o.Trend != nil && !o.Unconfirmed && !o.IsPartOfAnother
}

func boundsIn(found []Observation) (bounds []*middleware.Bound) {
	for i := range found {
		if !found[i].mayBeCache() {
			continue
		}
		for _, site := range found[i].Sites {
			if bound := site.Stack.Bound(); bound != nil && !slices.Contains(bounds, bound) {
				bounds = append(bounds, bound)
			}
		}
	}
	return bounds
}

// takeCache divides observations into a cache's parts of them, and what is left to say without those.
func takeCache(found []Observation, bound *middleware.Bound) (parts, rest []Observation) {
	for _, o := range found {
		if !o.mayBeCache() {
			rest = append(rest, o)
			continue
		}
		inCache, outside := o.Split(func(stack *stacks.Stack) bool { return stack.Bound() == bound })
		// Through a library's free lists, a few of a leak's blocks pass for the cache's.
		const leastShare = 16
		if inCache == nil || leastShare*inCache.Amount().Bytes < o.Amount().Bytes {
			rest = append(rest, o)
			continue
		}
		parts = append(parts, *inCache)
		if outside != nil {
			rest = append(rest, *outside)
		}
	}
	return parts, rest
}

// joinParts adds observations up. The result has the gravest verdict and the whole of their time.
func joinParts(parts []Observation) Observation {
	first := parts[0]
	all := Observation{
		Rule:    Growth,
		Objects: sites.Objects{Shares: sites.Shares{}},
		Trend:   new(*first.Trend),
		Touched: first.Touched,
		Sampled: first.Sampled,
		Method:  first.Method,
		Charged: first.Charged,
	}
	for i, o := range parts {
		if o.Verdict.AtLeast(all.Verdict) {
			all.Verdict = o.Verdict
		}
		all.add(&parts[i])
	}
	return all
}

// extendTo makes an observation one of all that some sites held, of which it had only what was seen to pile up.
func (o *Observation) extendTo(all sites.Group) {
	before := o.Amount()
	ending := sites.Period{Start: o.Trend.To - o.Trend.Span()/16, End: o.Trend.To - o.Trend.Span()/32}
	for _, site := range all {
		held := heldThroughout(site, ending)
		piled, hasPiled := o.Shares[site]
		if held.Bytes <= piled.Bytes {
			continue
		}
		if !hasPiled {
			o.Sites = append(o.Sites, site)
		}
		o.Shares[site] = held
	}
	o.Margin = int64(float64(o.Margin) * math.Sqrt(float64(o.Amount().Bytes)/float64(max(before.Bytes, 1))))
}

// heldThroughout leaves out a site's temporaries, which a peak would count.
func heldThroughout(site *sites.Site, in sites.Period) trace.Amount {
	least := site.History.At(in.End)
	_, later := site.History.Split(in.Start)
	for _, b := range later {
		if b.From <= in.End && b.Low.Bytes < least.Bytes {
			least = b.Low
		}
	}
	return least
}

// cacheFill is how full a cache was in one process.
type cacheFill struct {
	*middleware.Bound
	// held is what it came to hold, and counts entries. Limit is the bound, in bytes or in entries as the cache counts.
	held  trace.Amount
	limit int64
	// isWhole says that all that it holds was seen, and so were the handles.
	isWhole bool
	// handlesPileUp says that the program keeps ever more of what stops it from evicting.
	handlesPileUp bool
	handles       sites.Group
}

func measureCache(p *sites.Process, kind trace.Kind, bound *middleware.Bound, o *Observation) cacheFill {
	fill := cacheFill{Bound: bound, held: o.Amount(), limit: bound.Bytes, isWhole: !p.Recording.Attached}
	if kind.IsHost() {
		fill.held.Count = entriesIn(o.Objects)
		fill.isWhole = fill.isWhole && heapMethodOf(p) == MethodPreload
	}
	if o.Sampled { // which counts the heap's steps
		fill.held.Count = 0
	}
	if heap := p.Account(trace.KindHeap); heap != nil {
		fill.handles = heap.Exact.Where(func(site *sites.Site) bool { return makesHandle(site.Stack, bound) })
		fill.handlesPileUp = risesThroughout(fill.handles, o.Trend)
	}
	if bound.Bytes == 0 {
		fill.limit = bound.Entries(func(name string) string { return jobenv.Lookup(p.Environment, name) })
	}
	return fill
}

// makesHandle leaves out the handles that the cache itself keeps.
func makesHandle(stack *stacks.Stack, bound *middleware.Bound) bool {
	isMaker := func(f stacks.Frame) bool { return bound.MakesHandle(f.Function) }
	return stack.Bound() != bound && slices.ContainsFunc(stack.Frames, isMaker)
}

// handleMaker returns the stack of the user's call that came to hold the most handles, or nil.
func handleMaker(handles sites.Group) *stacks.Stack {
	makers := handles.Where(func(site *sites.Site) bool { return site.Stack.Call.Makes != nil })
	if len(makers) == 0 {
		return nil
	}
	return slices.MaxFunc(makers, func(a, b *sites.Site) int {
		return sites.CompareAmounts(a.History.Peak(), b.History.Peak())
	}).Stack
}

// risesThroughout reports whether some sites' objects are more in each quarter of a trend, however small they are.
func risesThroughout(group sites.Group, t *growth.Trend) bool {
	const quarters = 4
	history := group.History()
	countIn := func(quarter time.Duration) int64 {
		return history.At(t.From + t.Span()*(2*quarter+1)/(2*quarters)).Count
	}
	for quarter := range time.Duration(quarters - 1) {
		if countIn(quarter+1) <= countIn(quarter) {
			return false
		}
	}
	return true
}

// entriesIn estimates the entries that some blocks make up. An entry has a block from each of several
// paths in the cache's code, and the path with the most bytes has the most samples.
func entriesIn(blocks sites.Objects) int64 {
	paths := map[string]trace.Amount{}
	for site, share := range blocks.Shares {
		if site.Stack.Bound() == nil {
			continue
		}
		frames := site.Stack.Frames
		last := slices.IndexFunc(frames, func(f stacks.Frame) bool { return site.Stack.Store.HasFunction(f.Function) })
		path := stacks.SourceKey(frames[:last+1])
		paths[path] = paths[path].Plus(share)
	}
	return slices.MaxFunc(slices.Collect(maps.Values(paths)), sites.CompareAmounts).Count
}

func (c cacheFill) isBelowBound() bool {
	if c.Bytes > 0 {
		return c.held.Bytes <= c.limit
	}
	return c.held.Count <= c.limit
}

func (c cacheFill) describe(over time.Duration) string {
	held := units.Bytes(c.held.Bytes)
	bound := units.Bytes(c.limit)
	if c.Bytes == 0 {
		bound = units.Number(c.limit) + " entries"
		if c.held.Count > 0 {
			held += " in about " + units.Number(c.held.Count) + " entries"
		}
	}
	return fmt.Sprintf("Over %s, %s grew to %s. Its bound is %s %s.",
		units.Duration(over), c.Cache, held, bound, c.Scope)
}

// weigh returns the verdict on the cache, given that of its growth alone, and the sentences that say why.
func (c cacheFill) weigh(grown verdict.Verdict) (verdict.Verdict, string) {
	const unseen = "A leak through the same functions would look the same here. " +
		"A trace from the job's start, with `mrtrace run` and its preloaded library, can tell."
	switch {
	case c.handlesPileUp:
		return grown, "But the program's open handles pile up too, and the cache can't evict what they refer to."
	case !c.isBelowBound() && c.DoubtAbove == "":
		return grown, "It holds more, so they are still in use."
	case !c.isBelowBound():
		return verdict.Undecided, "It may still be within that. " + c.DoubtAbove
	case c.DoubtBelow != "":
		return verdict.Undecided, "It is below that. " + c.DoubtBelow
	case !c.isWhole:
		return verdict.Undecided, unseen
	}
	return verdict.Benign, "It is below that, so this is no leak."
}

func judgeCache(o *Observation, fill cacheFill, kind trace.Kind, p *sites.Process) {
	var reason string
	o.Verdict, reason = fill.weigh(o.Verdict)
	o.Cache = fill.Cache
	o.Evidence = fill.describe(o.Trend.Span()) + " " + reason

	// With a sample of malloc, an observation can have small change from outside the cache.
	inCache := o.Sites.Where(func(site *sites.Site) bool { return site.Stack.Bound() == fill.Bound })
	stack := sites.Objects{Sites: inCache, Shares: o.Shares}.Heaviest().Stack
	o.Advice, o.Settings = adviceOnStore(stack, fill.held, kind, p)
	if fill.handlesPileUp {
		o.Advice, o.Settings = "Close each handle that the program opens.", nil
		if o.lead = handleMaker(fill.handles); o.lead != nil {
			adviseOnLeak(o, kind, p)
		}
	}
	if o.Verdict == verdict.Undecided {
		o.Advice += " A cache levels off. " + growth.TraceLonger(o.Trend.Span())
	}
}
