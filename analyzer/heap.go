package analyzer

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

const smallestHeapLeak = 1 << 20 // fragmentation alone can add less

func isHeap(site *ledger.Site) bool { return site.Flags&trace.FlagHeap != 0 }

// heapGrowth judges a process's heaps as one. The calls that make them grow say how much, and a sample of malloc says whose it is.
func heapGrowth(h *holding, found []observation) []observation {
	t := h.findHostTrend(h.HeapHistory)
	if t == nil {
		return found
	}
	o := h.chargeHeap(t)
	grown := o.amount()
	if len(o.origin) == 0 || grown.Count < 3 && o.trend.steps > 2*int(grown.Count) { // the rest was the start-up
		return found
	}
	o.evidence = fmt.Sprintf("The heap grew steadily by %s in %s over %s.", units.Bytes(grown.Bytes), units.Count(grown.Count, "step"), units.Duration(t.span()))
	steady := int64(float64(o.bytesPerSecond) * t.span().Seconds())
	if doubt, advice := h.doubt(o.origin, t); doubt != "" {
		o.evidence, o.advice = o.evidence+" "+doubt, advice
	} else if steady < smallestHeapLeak {
		o.evidence, o.advice = o.evidence+" That is too little to tell a leak from a heap that is settling.", traceLonger(t.span())
	} else {
		o.verdict = Leak
	}
	if steady < smallestHeapLeak/2 || !h.confirmOnHost(&o) {
		return found
	}
	if sample, from := h.mallocSampleFor(&o); sample != nil {
		return append(found, h.blameSurvivors(o, sample, from)...)
	}
	o.evidence += " These figures are sampled, and the function is not confirmed: each step is charged to the call that found the heap full, " +
		"and that can be one whose block is freed at once."
	if o.isGuess = true; o.verdict == Leak {
		h.adviseOnLeak(&o)
		o.advice = "Confirm the function with --heap. " + o.advice
	}
	return append(found, o)
}

// chargeHeap gives each stack the steps that it has added in a trend.
func (h *holding) chargeHeap(t *trend) observation {
	// The first quarter can hold the start-up, which has other callers.
	settled, late := t.from+t.span()/4, int64(0)
	o := observation{rule: "growth", verdict: Undecided, sampled: true, trend: t, shares: map[*ledger.Site]trace.Amount{}}
	byCause := map[string]int64{}
	for _, site := range h.Sites() {
		history := ledger.History(site.History)
		if !isHeap(site) || site.Stack == 0 || h.infoOf(site).isStartUp {
			continue
		}
		kept, before := t.keptBy(site), history.At(t.from-1)
		if gain := kept.Bytes - history.At(settled).Bytes; gain > 0 {
			o.origin, o.shares[site] = append(o.origin, site), trace.Amount{Count: max(kept.Count-before.Count, 1), Bytes: max(kept.Bytes-before.Bytes, gain)}
			cause := h.infoOf(site).cause
			if late, byCause[cause] = late+gain, byCause[cause]+gain; byCause[cause] > byCause[o.cause] {
				o.cause = cause
			}
		}
	}
	o.setRates(trace.Amount{Count: o.amount().Count * 3 / 4, Bytes: late}, t.to-settled)
	return o
}

// mallocSampleFor returns the best sample that can explain a heap's growth. If the
// process has none, that of another will do in which the same stack grows the heap.
func (h *holding) mallocSampleFor(o *observation) (best *trace.MallocSample, from *ledger.Process) {
	const leastKept = 16 << 10
	t, stack, most := o.trend, h.stackOf(o), int64(leastKept)
	consider := func(p *ledger.Process) {
		for _, sample := range p.MallocSamples {
			kept := keptIn(sample)
			// Far more than the heap gained is a batch that outlasted the sample.
			ceiling := 4*int64(float64(o.bytesPerSecond)*(sample.To-sample.From).Seconds()) + smallestHeapLeak/4
			if sample.From >= t.from+t.span()/16 && sample.From < t.to && kept.Count > 1 && kept.Bytes <= ceiling && 2*kept.Bytes >= most {
				best, from, most = sample, p, max(most, kept.Bytes)
			}
		}
	}
	consider(h.process)
	for _, p := range h.trace.withMallocSamples() {
		if best == nil && slices.ContainsFunc(p.Accounts[trace.KindHost].Sites(), func(site *ledger.Site) bool {
			return site.Stack == stack && 4*ledger.History(site.History).Peak().Bytes >= ledger.History(p.Accounts[trace.KindHost].HeapHistory).Peak().Bytes
		}) {
			consider(p)
		}
	}
	return best, from
}

func (t *replayed) withMallocSamples() []*ledger.Process {
	if t.sampled == nil {
		t.sampled = slices.DeleteFunc(slices.Clone(t.Processes[1:]), func(p *ledger.Process) bool { return len(p.MallocSamples) == 0 || p.Accounts[trace.KindHost] == nil })
	}
	return t.sampled
}

func keptIn(sample *trace.MallocSample) (total trace.Amount) {
	for _, kept := range sample.Kept {
		total = total.Plus(kept.Amount)
	}
	return total
}

// blameSurvivors shares a heap's growth out as the blocks that stayed in a sample are. Each
// function with a fair part is a finding, and the small change goes with the largest.
func (h *holding) blameSurvivors(heap observation, sample *trace.MallocSample, from *ledger.Process) (found []observation) {
	const fairPart = 0.15
	grown, kept := heap.amount(), keptIn(sample)
	var sites origin
	shares := map[*ledger.Site]trace.Amount{}
	for _, part := range sample.Kept {
		site, share := &ledger.Site{}, float64(part.Amount.Bytes)/float64(kept.Bytes)
		site.Stack, site.Flags = part.Stack, trace.FlagHeap
		sites, shares[site] = append(sites, site), trace.Amount{Count: int64(float64(grown.Count)*share + 0.5), Bytes: int64(float64(grown.Bytes) * share)}
	}
	bytesOf := func(group origin) (bytes int64) {
		for _, site := range group {
			bytes += shares[site].Bytes
		}
		return bytes
	}
	groups := sites.groupBy(func(site *ledger.Site) string { return h.infoOf(site).cause })
	slices.SortStableFunc(groups, func(a, b origin) int { return cmp.Compare(bytesOf(b), bytesOf(a)) })
	whose := ""
	if from != h.process {
		whose = fmt.Sprintf(" in pid %d, whose heap grows from the same stack,", from.PID)
	}
	for i, group := range groups {
		share := float64(bytesOf(group)) / float64(grown.Bytes)
		if i == 0 || share >= fairPart && bytesOf(group) >= smallestHeapLeak/2 {
			o := heap
			o.origin, o.shares, o.cause, o.mappedBy, o.charged = nil, map[*ledger.Site]trace.Amount{}, h.infoOf(group[0]).cause, heap.origin, heap.shares
			o.evidence += fmt.Sprintf(" These figures are sampled: of what stayed from %s of malloc and free%s this function had %.0f%%.",
				units.Count(sample.Calls, "call"), cmp.Or(whose, ","), 100*share)
			found = append(found, o)
		}
		o := &found[0]
		if found[len(found)-1].cause == h.infoOf(group[0]).cause {
			o = &found[len(found)-1]
		}
		for _, site := range group {
			o.origin, o.shares[site] = append(o.origin, site), shares[site]
		}
	}
	for i := range found {
		o := &found[i]
		if o.bytesPerSecond = int64(float64(heap.bytesPerSecond) * float64(o.amount().Bytes) / float64(grown.Bytes)); o.verdict == Leak {
			h.adviseOnLeak(o)
		}
	}
	return found
}
