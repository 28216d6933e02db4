package analyzer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// Host memory is judged by the tests of the growth rule, and then has to pass
// more: every program maps memory as it starts, and much that it never touches.
const (
	smallestHeapLeak = 1 << 20 // fragmentation alone can add less
	leastTouched     = 1.0 / 32
	// The kernel's count of resident pages lags by about this much.
	residentSlack = 512 << 10
)

func isHeap(site *ledger.Site) bool { return site.Flags&trace.FlagHeap != 0 }

// heapGrowth judges the heaps as one, since what a call is charged with is only a sample of who uses them.
func heapGrowth(h *holding, found []observation) []observation {
	sites := origin(slices.DeleteFunc(slices.Clone(h.Sites()), func(site *ledger.Site) bool { return !isHeap(site) }))
	if o, notable := h.judgeHeap(sites, h.HeapHistory); notable {
		return append(found, o)
	}
	return found
}

func (h *holding) judgeHeap(sites origin, history ledger.History) (o observation, notable bool) {
	t := h.findHostTrend(history)
	if t == nil {
		return o, false
	}
	// The first quarter can hold the start-up, which has other callers.
	settled := t.from + t.span()/4
	o = observation{rule: "growth", verdict: Undecided, sampled: true, trend: t, shares: map[*ledger.Site]trace.Amount{}}
	byCause := map[string]int64{}
	for _, site := range sites {
		kept := t.keptBy(site)
		if late := kept.Bytes - ledger.History(site.History).At(settled).Bytes; late > 0 && site.Stack != 0 {
			before := ledger.History(site.History).At(t.from - 1)
			o.origin, o.shares[site] = append(o.origin, site), trace.Amount{Count: max(kept.Count-before.Count, 1), Bytes: max(kept.Bytes-before.Bytes, late)}
			byCause[h.infoOf(site).cause] += late
		}
	}
	if len(o.origin) == 0 {
		return o, false
	}
	o.cause = slices.MaxFunc(slices.Sorted(maps.Keys(byCause)), func(a, b string) int { return cmp.Compare(byCause[a], byCause[b]) })
	var late, ofCause int64
	for _, bytes := range byCause {
		late += bytes
	}
	for _, site := range o.origin {
		if h.infoOf(site).cause == o.cause {
			ofCause += o.shares[site].Bytes
		}
	}
	grown := o.amount()
	o.setRates(trace.Amount{Count: grown.Count * 3 / 4, Bytes: late}, t.to-settled)
	o.evidence = fmt.Sprintf("The heap grew steadily by %s in %s over %s, and this function's calls took %.0f%% of that. "+
		"These figures are sampled: each step is charged to the call that found the heap full.",
		units.Bytes(grown.Bytes), units.Count(grown.Count, "step"), units.Duration(t.span()), 100*float64(ofCause)/float64(grown.Bytes))
	o.rejudge = func(rest origin) (observation, bool) {
		// What is left of a sample may be only the bystanders that met the full heap.
		var left trace.Amount
		for _, site := range rest {
			left = left.Plus(o.shares[site])
		}
		if 4*left.Bytes < grown.Bytes {
			return observation{}, false
		}
		return h.judgeHeap(rest, rest.history())
	}

	if doubt, advice := h.doubt(o.origin, t); doubt != "" {
		o.evidence, o.advice = o.evidence+" "+doubt, advice
	} else if late < smallestHeapLeak*3/4 {
		o.evidence, o.advice = o.evidence+" That is too little to tell a leak from a heap that is settling.", traceLonger(t.span())
	} else {
		o.verdict = Leak
		h.adviseOnLeak(&o)
		o.advice += " A caller with large, short-lived blocks can be charged for another's leak; --heap tells exactly."
	}
	return o, late >= smallestHeapLeak/4 && h.confirmOnHost(&o)
}

// findHostTrend also finds a long climb that ended, if it has not been over for as long as it took.
func (h *holding) findHostTrend(history ledger.History) *trend {
	if t := h.findTrend(history); t != nil || len(history) == 0 {
		return t
	}
	bytes, early := curveOf(history, byBytes), *h
	top := bytes.climbFrom(0)
	if early.end = top.to; h.end-top.to >= top.span() || bytes[len(bytes)-1].last < bytes[top.peak].high/2 {
		return nil
	}
	t := early.findTrend(history[:top.peak+1])
	if t == nil || !t.sufficient || h.end-t.to >= t.span() {
		return nil
	}
	t.stopped = h.end - t.to
	return t
}

// keptBy is a site's level at the end of a trend, without what merely came and went there.
func (t *trend) keptBy(site *ledger.Site) trace.Amount {
	history, from := ledger.History(site.History), t.to-t.span()/16
	kept, lowest, comesAndGoes := history.At(t.to), history.At(from), false
	for _, b := range history.Since(from) {
		if b.To < t.to && b.Low.Bytes < lowest.Bytes {
			lowest = b.Low
		}
		if comesAndGoes = comesAndGoes || b.To < t.to && b.Released > 0; b.To == t.to && b.High.Bytes > kept.Bytes {
			kept = b.High // the teardown can begin in the last bucket
		}
	}
	if comesAndGoes {
		return lowest
	}
	return kept
}

// confirmOnHost makes the tests that only host memory needs, and reports whether anything is left to say.
func (h *holding) confirmOnHost(o *observation) bool {
	t := o.trend
	if !h.Kind.IsHost() {
		return true
	}
	loads := h.process.Samples[trace.MetricCodeFiles]
	if !t.sufficient {
		// All that a short-lived process does is start up.
		history, started := o.origin.history(), t.from
		if len(loads) > 0 {
			started = max(started, loads[len(loads)-1].To)
		}
		since, top := history.At(started), history.Peak()
		if top.Count-since.Count < fewSteps || top.Bytes-since.Bytes < smallestHeapLeak && t.span() < shortestLeak || h.isPassingHelper() {
			return false
		}
	} else if o.verdict == Leak && t.partsWithRise(loads) >= 3 {
		o.verdict, o.settings = Undecided, nil
		o.evidence, o.advice = o.evidence+" The process was loading libraries all that time, as when it starts.", traceLonger(t.span())
	}

	o.touched = 1
	if h.Kind == trace.KindHeap {
		return true
	}
	rise, known := h.residentRise(t.from, t.to)
	o.touched = h.touchedShare(o.origin, t)
	if o.verdict == Leak && h.residentLevelsOff(t, o.touched*float64(o.bytesPerSecond)) {
		o.verdict, o.settings, o.advice = Undecided, nil, traceLonger(t.span()/2)
		o.evidence += " But the resident size did not keep up, as when older memory is being replaced."
	}
	if grown := float64(o.bytesPerSecond) * t.span().Seconds(); known && grown > 0 {
		o.touched = min(o.touched, float64(rise.most)/grown)
	}
	if known && rise.net > 0 {
		o.evidence += fmt.Sprintf(" Resident memory rose by %s meanwhile.", units.Bytes(rise.net))
	}
	return o.touched >= leastTouched
}

// isPassingHelper reports whether the process came and went in a small part of the job's time.
func (h *holding) isPassingHelper() bool {
	return h.process.Exit != nil && !h.wasKilled() && h.end-h.start < shortestLeak && h.trace.longestLife() > 3*(h.end-h.start)
}

func (h *holding) wasKilled() bool {
	const signalBits = 0x7f
	exit := h.process.Exit
	return exit != nil && exit.Cause == trace.ExitNormal && exit.WaitStatus&signalBits != 0
}

// partsWithRise counts the quarters of a trend in which a metric rose.
func (t *trend) partsWithRise(metric ledger.History) (count int) {
	for part := range time.Duration(4) {
		if metric.At(t.from+t.span()*(part+1)/4).Bytes > metric.At(t.from+t.span()*part/4).Bytes {
			count++
		}
	}
	return count
}

// touchedShare is how much of what some sites gained in a trend was resident. It is 1 if that was never looked at.
func (h *holding) touchedShare(sites origin, t *trend) float64 {
	var mapped, resident float64
	for _, site := range sites {
		before := ledger.History(site.Resident).At(t.from + t.span()/4)
		for _, look := range site.Resident {
			if look.To > t.from+t.span()/4 && look.From <= t.to && look.Last.Count > before.Count {
				mapped += float64(look.Last.Count - before.Count)
				resident += float64(look.Last.Bytes - before.Bytes)
			}
		}
	}
	if mapped == 0 {
		return 1
	}
	return min(max(resident/mapped, 0), 1)
}

type residentRise struct{ net, swing, most int64 }

func (h *holding) resident() ledger.History {
	return ledger.Sum(h.process.Samples[trace.MetricAnonymous], h.process.Samples[trace.MetricShared])
}

// residentRise says how much the resident size rose in a stretch, and the most that its noise could hide.
func (h *holding) residentRise(from, to time.Duration) (_ residentRise, known bool) {
	// A level size has no samples but the first, so a short stretch may have had no look at all.
	history := h.resident()
	if len(history) == 0 || to-max(from, history[0].To) < time.Second {
		return residentRise{}, false
	}
	from = max(from, history[0].To)
	start, high, swing := history.At(from).Bytes, int64(0), int64(0)
	for _, b := range history.Since(from) {
		if b.From < to {
			high, swing = max(high, b.High.Bytes), max(swing, high-b.Low.Bytes)
		}
	}
	return residentRise{net: history.At(to).Bytes - start, swing: swing, most: (high-start)*3/2 + swing + residentSlack}, true
}
