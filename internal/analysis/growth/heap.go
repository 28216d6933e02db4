package growth

import (
	"fmt"
	"math"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

func (j *shapeJudge) Heap() (Result, bool) {
	t := j.finder.findOnHost(j.account.HeapHistory)
	if t == nil {
		return Result{}, false
	}
	steps := j.account.Sites.Where(func(site *sites.Site) bool {
		return site.IsHeap() && site.Stack.ID != 0 && !site.Stack.IsStartUp
	})
	t, wasSetUp := j.afterSetUp(steps, t)
	r := chargeHeap(steps, t)
	grown := r.Shares.Total()
	isMostlyStartUp := grown.Count < FewSteps && t.Steps > 2*int(grown.Count)
	if len(r.Sites) == 0 || isMostlyStartUp {
		return Result{}, false
	}
	steady := int64(float64(r.Rate.Bytes) * t.Span().Seconds())
	if steady < SmallestHeapLeak/2 {
		return Result{}, false
	}

	r.Evidence = fmt.Sprintf("The heap grew steadily by %s in %s over %s.",
		units.Bytes(grown.Bytes), units.Count(grown.Count, "step"), units.Duration(t.Span()))
	if wasSetUp {
		r.Evidence += " That leaves out a set-up before it, in which other code grew the heap."
	}
	doubt, advice := doubtOf(j.account, r.Sites, t)
	switch {
	case doubt != "":
		r.Evidence += " " + doubt
		r.Advice = advice
	case steady < SmallestHeapLeak:
		r.Evidence += " That is too little to tell a leak from a heap that is settling."
		r.Advice = TraceLonger(t.Span())
	default:
		r.Verdict = verdict.Leak
	}
	isNotable := confirmOnHost(j.process, j.account, t, &r)
	return r, isNotable
}

// afterSetUp cuts the start off a trend of the heap, if other code made it grow then than does now.
func (j *shapeJudge) afterSetUp(steps sites.Group, t *trend) (_ *trend, wasSetUp bool) {
	start := max(EndOfLoading(j.process.Samples, &t.Trend), endOfFormerFinders(steps, t))
	if start <= t.From {
		return t, false
	}
	later := *t
	later.From = start
	later.Sufficient = t.Sufficient && later.Span() >= ShortestLeak
	return &later, true
}

// EndOfLoading returns when a process stopped loading one library after another, if it did that from
// a trend's start, and not for most of the trend. Otherwise it returns that start.
func EndOfLoading(process ledger.Samples, t *Trend) time.Duration {
	const longestPause = 2 * time.Second
	end := t.From
	_, loads := process[trace.MetricCodeFiles].Split(t.From)
	for _, load := range loads {
		if load.From-end > max(longestPause, t.Span()/16) {
			break
		}
		end = load.To
	}
	if end > t.To-t.Span()/4 {
		return t.From
	}
	return end
}

// endOfFormerFinders returns the last step of a function that once found the heap full so often
// that its silence since is no chance. It returns 0 if there is none.
func endOfFormerFinders(steps sites.Group, t *trend) (end time.Duration) {
	const (
		leastShare = 0.5
		chance     = 0.001
	)
	all := steps.History()
	for _, finder := range steps.ByCause() {
		history := finder.History()
		last := lastNewHigh(history)
		own := history.At(last).Minus(history.At(t.From - 1))
		together := all.At(last).Minus(all.At(t.From - 1))
		if own.Count < FewSteps || last > t.To-t.Span()/4 {
			continue
		}
		share := min(float64(own.Bytes)/float64(max(together.Bytes, 1)), 0.9)
		laterSteps := all.Since(last).Peak().Count - all.At(last).Count
		if share >= leastShare && math.Pow(1-share, float64(laterSteps)) < chance {
			end = max(end, last)
		}
	}
	return end
}

func lastNewHigh(history ledger.History) (at time.Duration) {
	var high int64
	for _, bucket := range history {
		if bucket.High.Bytes > high {
			high = bucket.High.Bytes
			at = bucket.To
		}
	}
	return at
}

// chargeHeap gives each stack the steps that it has added in a trend of the heap.
func chargeHeap(steps sites.Group, t *trend) Result {
	r := Result{Objects: sites.Objects{Shares: sites.Shares{}}, Verdict: verdict.Undecided, Trend: &t.Trend}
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
	const tolerance = 1.25
	atPace := float64(r.Rate.Bytes) * t.Span().Seconds()
	if total := float64(r.Shares.Total().Bytes); total > tolerance*atPace {
		for site, share := range r.Shares {
			share.Bytes = int64(float64(share.Bytes) * atPace / total)
			r.Shares[site] = share
		}
	}
	return r
}

// keptAtEnd is a site's level at the end of a trend, without what merely came and went there.
func (t *trend) keptAtEnd(history ledger.History) trace.Amount {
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
