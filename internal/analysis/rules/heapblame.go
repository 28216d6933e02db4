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

// mostFragmentation is what a healthy heap can gain, in bytes, with no block that stays.
const mostFragmentation = 4 * growth.SmallestResidentRise

const (
	withoutKeepersWords = "The heap grew, but not by blocks that stay: it is fragmenting, blocks are replaced by " +
		"larger ones, or the program calls its allocator by other names than malloc and new. " +
		"This function only found the heap full."
	adviceOnFragments = "Reuse large buffers, or try another allocator. With glibc, MALLOC_MMAP_THRESHOLD_=65536 " +
		"keeps large blocks out of the heap."
)

// blameSurvivors returns the observations that take the place of a heap's, or nil if no sample says more than it.
func blameSurvivors(heap Observation, p *sites.Process, heaps []*sites.SampledHeap) []Observation {
	keepers, whose := findKeepers(&heap, p, heaps)
	if keepers.AreAbsent && heap.Unexplained == nil {
		heap.Verdict = verdict.Undecided
		heap.Evidence += " " + withoutKeepersWords
		heap.Advice = adviceOnFragments
		heap.Settings = nil
		return []Observation{heap}
	}
	if len(keepers.Stacks) == 0 {
		if p.Heap == nil || heap.Verdict != verdict.Leak || heap.Amount().Bytes >= mostFragmentation {
			return nil
		}
		heap.Verdict = verdict.Undecided
		heap.Evidence += " No block was seen to stay, and fragmentation can add that much." + suspectWords
		heap.Advice = growth.TraceLonger(heap.Trend.Span())
		heap.Settings = nil
		return []Observation{heap}
	}
	grown := heap.Amount()
	if keepers.From > heap.Trend.From {
		later := *heap.Trend
		later.From = keepers.From
		heap.Trend = &later
		grown.Bytes = min(grown.Bytes, bytesOver(heap.Rate.Bytes, later.Span()))
		heap.Evidence += fmt.Sprintf(" Only the last %s count here, as other code kept blocks before that.",
			units.Duration(later.Span()))
	}
	if keepers.Share < 1 {
		heap.Evidence += fmt.Sprintf(" The blocks that stay account for %.0f%% of that.", 100*keepers.Share)
		grown.Bytes = int64(float64(grown.Bytes) * keepers.Share)
		heap.Rate.Bytes = int64(float64(heap.Rate.Bytes) * keepers.Share)
	}
	heap.Unexplained = nil
	heap.Unattributed = trace.Amount{}
	heap.Sampled = true
	heap.Method = MethodSample
	heap.Unconfirmed = keepers.Doubt != ""

	found := shareOut(heap, grown, keepers, whose)
	for i := range found {
		if found[i].Verdict == verdict.Leak {
			adviseOnLeak(&found[i], trace.KindHost, p)
		}
	}
	return found
}

// findKeepers looks in a process's own samples, and then in those of its peers: the processes whose heap the same
// stack finds full. The words say which peer it was, and fit into a sentence before its main clause.
func findKeepers(heap *Observation, p *sites.Process, heaps []*sites.SampledHeap) (_ growth.Keepers, whose string) {
	// What is freed as a job shuts down has stayed for as long as it worked.
	workEnd := p.End
	if p.Exit != nil {
		workEnd = p.End - growth.LongestShutdown
		// A trend's last reading can be from the shutdown too.
		workEnd = max(workEnd, heap.Trend.To-growth.LongestShutdown/3)
	}
	keepersIn := func(h *sites.SampledHeap) growth.Keepers {
		return growth.FindKeepers(h.AsOf(workEnd), heap.Trend, heap.Rate)
	}
	var own growth.Keepers
	if p.Heap != nil {
		own = keepersIn(p.Heap)
	}
	if own.AreConfirmed() {
		return own, ","
	}

	var best growth.Keepers
	agreeing := 0
	finder := heap.Stack()
	for _, peer := range heaps {
		if peer == p.Heap || !slices.Contains(peer.MainStacks, finder.ID) {
			continue
		}
		theirs := keepersIn(peer)
		switch {
		case !theirs.AreConfirmed():
		case agreeing == 0:
			best = theirs
			whose = fmt.Sprintf(" in pid %d, whose heap grows from the same stack,", peer.PID)
			agreeing++
		case theirs.Cause() == best.Cause():
			agreeing++
		default:
			return own, "," // the ranks differ
		}
	}
	if agreeing == 0 || len(own.Stacks) > 0 && own.Cause() != best.Cause() {
		return own, ","
	}
	// One function can find the heap full in ranks that leak in different ones.
	isBorneOut := agreeing > 1 || len(own.Stacks) > 0 || best.Cause() == finder.Cause || !best.WereFollowed
	if !isBorneOut {
		best.Doubt = "this process's own blocks were not seen to stay"
	}
	return best, whose
}

// shareOut divides a heap's growth as the blocks that stayed are. Each
// function with a fair part is an observation, and the small change goes with the largest.
func shareOut(heap Observation, grown trace.Amount, keepers growth.Keepers, whose string) (found []Observation) {
	const fairPart = 0.15
	for i, cause := range objectsByCause(keepers.Stacks, grown) {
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
		o.Evidence += fmt.Sprintf(" These figures are sampled: of what stayed from %s of malloc and free%s "+
			"this function had %.0f%%.", units.Count(keepers.Calls, "call"), whose, 100*share)
		if keepers.Doubt != "" {
			o.Evidence += " It is not confirmed, as " + keepers.Doubt + "."
		}
		found = append(found, o)
	}
	for i := range found {
		found[i].Rate.Bytes = shareOf(heap.Rate.Bytes, found[i].Amount().Bytes, grown.Bytes)
	}
	return found
}

// objectsByCause scales what stayed in samples up to a heap's growth. The largest cause comes first.
func objectsByCause(kept []sites.StackAmount, grown trace.Amount) (causes []sites.Objects) {
	var keptBytes int64
	for _, part := range kept {
		keptBytes += part.Amount.Bytes
	}
	var all sites.Group
	shares := sites.Shares{}
	for _, part := range kept {
		site := sites.HeapSite(part.Stack)
		share := float64(part.Amount.Bytes) / float64(max(keptBytes, 1))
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
