package growth

import (
	"fmt"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// Heap judges a process's heaps as one, and reports whether they grow. If so, the
// result has a Trend, and its objects are steps, charged to the stacks that found a heap full.
func (j *Judge) Heap() (Result, bool) {
	if len(j.account.HeapHistory) == 0 || IsPassingHelper(j.process, j.account.Period) {
		return Result{}, false
	}
	p := levelPile(j.account.HeapHistory, j.frame, j.account.Start-1, j.weigh)
	if p == nil {
		return Result{}, false
	}
	steps := j.account.Sites.Where(func(site *sites.Site) bool {
		return site.IsHeap() && site.Stack.ID != 0 && !site.Stack.IsStartUp
	})
	t := j.afterSetUp(steps, p.trend)
	r := chargeHeap(steps, t)
	grown := r.Shares.Total()
	isMostlyStartUp := grown.Count < FewSteps && t.Steps > 2*int(grown.Count)
	t.Rise = grown.Bytes
	t.Steady = int64(float64(r.Rate.Bytes) * t.Span().Seconds())
	isEndOfSetUp := t.FollowsSetUp && t.Span() < ShortestLeak/2
	if len(r.Sites) == 0 || isMostlyStartUp || isEndOfSetUp || t.Steady < SmallestHeapLeak/2 {
		return Result{}, false
	}

	r.Evidence = fmt.Sprintf("The heap grew steadily by %s in %s over %s.",
		units.Bytes(grown.Bytes), units.Count(grown.Count, "step"), units.Duration(t.Span()))
	if t.FollowsSetUp {
		r.Evidence += " That leaves out a set-up before it, in which other code grew the heap."
	}
	if p.isLeak() && (min(t.Steady, t.Rise) < SmallestHeapLeak || t.Span() < ShortestLeak) {
		p.doubt = doubt{"That is too little to tell a leak from a heap that is settling.", TraceLonger(t.Span())}
	}
	r.doubt(p.doubt)
	isNotable := j.confirmOnHost(p, &r)
	return r, isNotable
}

// chargeHeap gives each stack the steps that it has added in a trend of the heap.
func chargeHeap(steps sites.Group, t *Trend) Result {
	r := Result{Objects: sites.Objects{Shares: sites.Shares{}}, Verdict: verdict.Leak, Trend: t}
	// The first quarter can hold the start-up, which has other callers.
	settled := t.From + t.Span()/4
	var lateBytes int64
	byCause := map[string]int64{}
	for _, site := range steps {
		kept := t.keptAtEnd(site.History)
		lateGain := kept.Bytes - site.History.At(settled).Bytes
		if lateGain <= 0 {
			continue
		}
		gain := kept.Minus(site.History.At(t.From - 1))
		r.Sites = append(r.Sites, site)
		r.Shares[site] = trace.Amount{Count: max(gain.Count, 1), Bytes: max(gain.Bytes, lateGain)}
		lateBytes += lateGain
		byCause[site.Stack.Cause] += lateGain
		if byCause[site.Stack.Cause] > byCause[r.Cause] {
			r.Cause = site.Stack.Cause
		}
	}
	r.Rate = RateOf(trace.Amount{Count: r.Shares.Total().Count * 3 / 4, Bytes: lateBytes}, t.To-settled)

	// What came early and far above that pace is room for something else, such as the largest temporary.
	atPace := float64(r.Rate.Bytes) * t.Span().Seconds()
	if total := float64(r.Shares.Total().Bytes); total > limits.Unevenness*atPace {
		for site, share := range r.Shares {
			share.Bytes = int64(float64(share.Bytes) * atPace / total)
			r.Shares[site] = share
		}
	}
	return r
}

// keptAtEnd is a site's level at the end of a trend, without what merely came and went there.
func (t *Trend) keptAtEnd(history ledger.History) trace.Amount {
	from := t.To - t.Span()/16
	kept := history.At(t.To)
	lowest := history.At(from)
	comesAndGoes := false
	for _, b := range history.Since(from) {
		switch {
		case b.To < t.To:
			comesAndGoes = comesAndGoes || b.Released > 0
			if b.Low.Bytes < lowest.Bytes {
				lowest = b.Low
			}
		case b.To == t.To && b.High.Bytes > kept.Bytes:
			kept = b.High // the teardown can begin in the last bucket
		}
	}
	if comesAndGoes {
		return lowest
	}
	return kept
}
