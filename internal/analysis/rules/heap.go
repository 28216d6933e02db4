package rules

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/mrtrace/mrtrace/internal/analysis/growth"
	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// observeHeap finds who is to blame for a heap's growth. The calls that
// make it grow say how much, and a sample of malloc says whose it is.
func observeHeap(r growth.Result, p *sites.Process, heaps []*sites.SampledHeap) []Observation {
	heap := observeGrowth(r)
	heap.Sampled = true
	if sample, from := bestSample(&heap, p.Heap, heaps); sample != nil {
		whose := ","
		if from != p.Heap {
			whose = fmt.Sprintf(" in pid %d, whose heap grows from the same stack,", from.PID)
		}
		found := blameSurvivors(heap, sample, whose)
		for i := range found {
			if found[i].Verdict == verdict.Leak {
				adviseOnLeak(&found[i], trace.KindHost, p.Environment)
			}
		}
		return found
	}
	heap.Unconfirmed = true
	heap.Evidence += " These figures are sampled, and the function is not confirmed: each step is charged to " +
		"the call that found the heap full, and that can be one whose block is freed at once."
	if heap.Verdict == verdict.Leak {
		adviseOnLeak(&heap, trace.KindHost, p.Environment)
		heap.Advice = "Confirm the function with --heap. " + heap.Advice
	}
	return []Observation{heap}
}

// bestSample returns the sample that best explains a heap's growth, or nil. If the
// process has none of its own, that of another will do in which the same stack grows the heap.
func bestSample(o *Observation, own *sites.SampledHeap, all []*sites.SampledHeap) (
	*sites.MallocSample, *sites.SampledHeap,
) {
	if own != nil {
		if sample := bestAmong(own.Samples, o.Trend, o.Rate); sample != nil {
			return sample, own
		}
	}
	stack := o.Stack().ID
	for _, other := range all {
		if !slices.Contains(other.MainStacks, stack) {
			continue
		}
		if sample := bestAmong(other.Samples, o.Trend, o.Rate); sample != nil {
			return sample, other
		}
	}
	return nil, nil
}

// bestAmong returns the latest sample in a trend that kept at least half as much as any before it, or nil.
func bestAmong(samples []sites.MallocSample, t *growth.Trend, rate growth.Rate) (best *sites.MallocSample) {
	const leastKept = 16 << 10
	most := int64(leastKept)
	for i := range samples {
		sample := &samples[i]
		kept := keptIn(sample)
		isInTrend := sample.Start >= t.From+t.Span()/16 && sample.Start < t.To
		// Far more than the heap gained is a batch that outlasted the sample.
		ceiling := 4*int64(float64(rate.Bytes)*sample.Length().Seconds()) + growth.SmallestHeapLeak/4
		if isInTrend && kept.Count > 1 && kept.Bytes <= ceiling && 2*kept.Bytes >= most {
			best = sample
			most = max(most, kept.Bytes)
		}
	}
	return best
}

func keptIn(sample *sites.MallocSample) (total trace.Amount) {
	for _, kept := range sample.Kept {
		total = total.Plus(kept.Amount)
	}
	return total
}

// blameSurvivors shares a heap's growth out as the blocks that stayed in a sample are. Each
// function with a fair part is an observation, and the small change goes with the largest.
func blameSurvivors(heap Observation, sample *sites.MallocSample, whose string) (found []Observation) {
	const fairPart = 0.15
	grown := heap.Amount()
	for i, cause := range survivorsByCause(sample, grown) {
		bytes := cause.Shares.Total().Bytes
		share := float64(bytes) / float64(grown.Bytes)
		if isFair := share >= fairPart && bytes >= growth.SmallestHeapLeak/2; i > 0 && !isFair {
			largest := &found[0]
			largest.Sites = append(largest.Sites, cause.Sites...)
			maps.Copy(largest.Shares, cause.Shares)
			continue
		}
		o := heap
		o.Objects = cause
		o.mappedBy = heap.Sites
		o.Charged = heap.Shares
		o.Evidence += fmt.Sprintf(" These figures are sampled: of what stayed from %s of malloc and free%s "+
			"this function had %.0f%%.", units.Count(sample.Calls, "call"), whose, 100*share)
		found = append(found, o)
	}
	for i := range found {
		found[i].Rate.Bytes = shareOf(heap.Rate.Bytes, found[i].Amount().Bytes, grown.Bytes)
	}
	return found
}

// survivorsByCause scales what stayed in a sample up to a heap's growth. The largest cause comes first.
func survivorsByCause(sample *sites.MallocSample, grown trace.Amount) (causes []sites.Objects) {
	kept := keptIn(sample)
	var all sites.Group
	shares := sites.Shares{}
	for _, part := range sample.Kept {
		site := sites.HeapSite(part.Stack)
		share := float64(part.Amount.Bytes) / float64(kept.Bytes)
		all = append(all, site)
		shares[site] = trace.Amount{
			Count: int64(float64(grown.Count)*share + 0.5),
			Bytes: int64(float64(grown.Bytes) * share),
		}
	}
	for _, group := range all.ByCause() {
		cause := sites.Objects{Sites: group, Shares: sites.Shares{}, Cause: group[0].Stack.Cause}
		for _, site := range group {
			cause.Shares[site] = shares[site]
		}
		causes = append(causes, cause)
	}
	slices.SortStableFunc(causes, func(a, b sites.Objects) int {
		return cmp.Compare(b.Shares.Total().Bytes, a.Shares.Total().Bytes)
	})
	return causes
}
