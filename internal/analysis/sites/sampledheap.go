package sites

import (
	"cmp"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/stacks"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// SampledHeap is what short samples of malloc and free showed of one process.
type SampledHeap struct {
	PID int
	// Samples are in the order in which they were written. One revises those before it with the same Start.
	Samples []MallocSample
	// MainStacks are those that have mapped at least a quarter of the heap's peak.
	MainStacks []trace.ID
}

// MallocSample is a stretch in which every call of malloc and its family was seen.
// Its own fields are the resolved forms of the trace's fields of the same names.
type MallocSample struct {
	*trace.MallocSample
	Period
	Kept   []StackAmount
	Stayed []Survivors
}

// Survivors are the blocks of one stack that stayed in a sample.
type Survivors struct {
	*trace.Survivors
	Stack *stacks.Stack
}

// WasFollowed reports whether the sample has Stayed, and not Kept.
func (s *MallocSample) WasFollowed() bool { return s.Checked > 0 }

// AsOf returns the samples as they were known at a time, oldest first.
func (h *SampledHeap) AsOf(at time.Duration) (known []MallocSample) {
	indexByStart := map[time.Duration]int{}
	for _, sample := range h.Samples {
		i, isRevision := indexByStart[sample.Start]
		switch {
		case sample.Checked > at:
		case isRevision:
			known[i] = sample
		default:
			indexByStart[sample.Start] = len(known)
			known = append(known, sample)
		}
	}
	slices.SortStableFunc(known, func(a, b MallocSample) int { return cmp.Compare(a.Start, b.Start) })
	return known
}

func sampledHeapOf(p *ledger.Process, table *stacks.Table) *SampledHeap {
	if len(p.MallocSamples) == 0 {
		return nil
	}
	heap := &SampledHeap{PID: int(p.PID)}
	for _, s := range p.MallocSamples {
		sample := MallocSample{
			MallocSample: s,
			Period:       Period{Start: s.From, End: s.To},
			Kept:         resolveAmounts(s.Kept, trace.KindHost, table),
		}
		for i := range s.Stayed {
			stayed := &s.Stayed[i]
			sample.Stayed = append(sample.Stayed, Survivors{stayed, table.Resolve(trace.KindHost, stayed.Stack)})
		}
		heap.Samples = append(heap.Samples, sample)
	}
	host := p.Accounts[trace.KindHost]
	if host == nil {
		return heap
	}
	peak := ledger.History(host.HeapHistory).Peak().Bytes
	for _, site := range host.Sites() {
		if 4*ledger.History(site.History).Peak().Bytes >= peak {
			heap.MainStacks = append(heap.MainStacks, site.Stack)
		}
	}
	return heap
}
