package rules

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/growth"
	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// The calls that make a heap grow say how much it grows, and who is a suspect.
// Only the blocks that stayed in the samples of malloc say whose the growth is.

const suspectWords = " These figures are sampled, and the function is not confirmed: each step is charged to " +
	"the call that found the heap full, and that can be one whose block is freed at once."

// observeSteps is the growth of a heap, charged to the calls that found it full.
func observeSteps(r growth.Result, p *sites.Process) Observation {
	o := observeGrowth(r)
	o.markAsSteps()
	if o.Verdict == verdict.Leak {
		adviseOnLeak(&o, trace.KindHost, p)
	}
	return o
}

func (o *Observation) markAsSteps() {
	if o.Method != MethodSteps {
		o.Evidence += suspectWords
	}
	o.Sampled = true
	o.Unconfirmed = true
	o.Method = MethodSteps
	o.rejudge = nil
}

// endOfSetUp returns when the heap began to grow as it does now, if something else grew it before. Otherwise it is 0.
func endOfSetUp(host *Account) time.Duration {
	for _, o := range suspectsIn(host) {
		if o.Trend != nil && o.Trend.FollowsSetUp {
			return o.Trend.From
		}
	}
	return 0
}

// blameHeap makes a suspect of each caller that only found a heap or an arena full, and then moves
// the blame to those whose blocks stayed, as far as the samples of the process or its peers bear that out.
func blameHeap(p *sites.Process, host *Account, heaps []*sites.SampledHeap) {
	for i := range host.Found {
		o := &host.Found[i]
		isSteps := o.Rule == Growth && o.Unexplained == nil && (o.Sampled || o.Stack().GrowsArena)
		if isSteps {
			o.markAsSteps()
		}
	}
	if heap, rest, grows := mallocsGrowth(p, host.Found); grows && host.HeapMethod != MethodPreload {
		if blamed := blameSurvivors(heap, p, heaps); blamed != nil {
			host.Found = slices.Concat(rest, blamed)
		}
	}
}

// mallocsGrowth makes one observation of all that are about the growth of malloc's heap, and returns the rest.
func mallocsGrowth(p *sites.Process, found []Observation) (heap Observation, rest []Observation, grows bool) {
	hasOtherAllocator := p.Heap != nil && slices.ContainsFunc(p.Heap.Samples, func(s sites.MallocSample) bool {
		return s.OtherAllocator
	})
	var parts []Observation
	for _, o := range found {
		isSteps := o.Method == MethodSteps && !o.Stack().IsInterpreters
		// Such an allocator can map all its memory at the start.
		isFirstTouch := hasOtherAllocator && o.UnexplainedName() == firstTouch
		if o.Trend != nil && (isSteps || isFirstTouch) {
			parts = append(parts, o)
		} else {
			rest = append(rest, o)
		}
	}
	if len(parts) == 0 {
		return Observation{}, nil, false
	}
	heap = slices.MaxFunc(parts, func(a, b Observation) int { return cmp.Compare(a.Amount().Bytes, b.Amount().Bytes) })
	heap.Evidence = strings.TrimSuffix(heap.Evidence, suspectWords)
	heap.Charged = sites.Shares{}
	for _, o := range parts {
		heap.mappedBy = append(heap.mappedBy, o.Sites...)
		for site, share := range o.Shares {
			heap.Charged[site] = share
		}
	}
	if hasOtherAllocator {
		measureByResident(&heap, p, rest)
	}
	return heap, rest, true
}

// measureByResident takes a heap's growth from the resident size, less what other observations
// account for. An allocator other than glibc's maps far ahead of what it needs.
func measureByResident(heap *Observation, p *sites.Process, others []Observation) {
	t := growth.TotalTrend(p.Resident, growth.SmallestResidentRise, p.End)
	if t == nil {
		return
	}
	later := *t
	later.From = growth.EndOfLoading(p.Resident, p.Samples, t)
	// The first quarter can have the start-up.
	settled := later.From + later.Span()/4
	rise := p.Resident.Since(later.To - 1).Peak().Minus(p.Resident.At(settled))
	rate := min(growth.RateOf(rise, later.To-settled).Bytes, growth.RateOf(trace.Amount{Bytes: t.Rise}, t.Span()).Bytes)
	for _, o := range others {
		if o.IsSuspect() {
			rate -= int64(o.Touched * float64(o.Rate.Bytes))
		}
	}
	if rate <= 0 {
		return
	}
	grown := trace.Amount{Count: max(heap.Amount().Count, 1), Bytes: bytesOver(rate, later.Span())}
	heap.Trend = &later
	heap.Rate = growth.Rate{Bytes: rate}
	heap.Touched = 1
	heap.Unattributed = grown.Minus(heap.Shares.Total())
	heap.Evidence = "Resident memory rose steadily by " + units.Bytes(grown.Bytes) + " in " +
		units.Duration(later.Span()) + "."

	const leastSteps = 8 // which can be huge pages
	if (residentRise{Trend: &later}).couldBeLeak(p, leastSteps) {
		heap.Verdict = verdict.Leak
	} else if heap.Verdict != verdict.Leak {
		heap.Evidence += " That is too little to tell a leak from a heap that is settling."
		heap.Advice = growth.TraceLonger(later.Span())
	}
}

func bytesOver(rate int64, span time.Duration) int64 { return int64(float64(rate) * span.Seconds()) }
