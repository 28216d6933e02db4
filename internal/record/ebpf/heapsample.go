package ebpf

import (
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/bpf"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/survivors"
	"github.com/mrtrace/mrtrace/internal/record/probes"
	"github.com/mrtrace/mrtrace/internal/trace"
)

const (
	sampledCalls     = 50_000
	maxSamplesAtOnce = 4
	maxSampledStacks = 256

	// A heap is sampled once it has grown this much, over this long at least.
	minGrowth     = 384 << 10
	minGrowthSpan = 1600 * time.Millisecond

	// The rest after a sample is at least so many times the span of the growth, the process's age,
	// and the last rest of the stack that grows.
	restPerSpan  = 6
	restPerAge   = 3
	restIncrease = 4
)

// heapSampler watches a bounded number of calls of malloc and free where a heap keeps growing,
// to see whose blocks stay. That slows the process for a moment.
type heapSampler struct {
	programs  *bpf.Programs
	recorder  *record.Recorder
	processes *processTable
	targets   *targets
	placer    *placer

	// Ranks that grow from one stack take turns, as one sample serves them all.
	turns map[trace.ID]samplingTurn
}

// samplingTurn is when the next sample may be taken of a heap that grows from a stack.
type samplingTurn struct{ next, rest time.Duration }

// heapState is what the heapSampler keeps for a process.
type heapState struct {
	sample     *heapSample // nil unless one is being taken
	nextSample time.Duration
}

// heapSample is one that is being taken.
type heapSample struct {
	blocks        *survivors.Sample
	from, until   time.Duration
	lastCall      time.Duration
	calls         int64
	lostBefore    bpf.Lost
	lacksFunction bool // one of the allocator's has no probe
}

// task does all its work in the loop.
func (s *heapSampler) task() *record.Task {
	return &record.Task{Interval: record.SampleInterval, Prepare: func() record.Work {
		s.update(s.recorder.Now())
		return nil
	}}
}

// update finishes the samples whose time is up, and starts those that are due.
func (s *heapSampler) update(now time.Duration) {
	running := 0
	for p := range s.processes.all() {
		switch {
		case p.heap.sample == nil:
		case now >= p.heap.sample.until:
			s.finish(p)
		default:
			running++
		}
	}
	for p := range s.processes.all() {
		if running == maxSamplesAtOnce {
			return
		}
		if p.heap.sample != nil || now < p.heap.nextSample {
			continue
		}
		if started := s.startIfGrowing(p, now); started {
			running++
		}
	}
}

func (s *heapSampler) startIfGrowing(p *process, now time.Duration) (started bool) {
	held := s.recorder.Ledger.Processes[p.ID]
	if held.Preloaded != nil {
		return false
	}
	span := heapGrowsFor(held, now)
	if span == 0 {
		return false
	}
	stack := fastestHeapSite(held, now-span)
	turn := s.turns[stack]
	if now < turn.next || !s.hasOnlyGlibc(p) {
		return false
	}
	rest := max(restIncrease*turn.rest, restPerSpan*span)
	s.turns[stack] = samplingTurn{next: now + rest, rest: rest}
	p.heap.nextSample = now + max(restPerSpan*span, restPerAge*(now-held.Time))

	sample := &heapSample{blocks: survivors.New(), lostBefore: s.programs.LostBy(p.PID)}
	p.heap.sample = sample
	s.placer.place(p, trigger{})
	sample.from = s.recorder.Now()
	sample.until = sample.from + span + span/4
	return true
}

// hasOnlyGlibc is false for a process with another allocator, which may look at its own return address, or throw.
func (s *heapSampler) hasOnlyGlibc(p *process) bool {
	allocators := s.targets.allocatorsIn(p.Space)
	return len(allocators) == 1 && allocators[0].module.Name == "libc.so.6"
}

// heapGrowsFor returns the shortest stretch up to now in whose every quarter the heap went higher, or 0.
// A stretch in which the process loaded code does not count.
func heapGrowsFor(p *ledger.Process, now time.Duration) time.Duration {
	account := p.Accounts[trace.KindHost]
	if account == nil {
		return 0
	}
	loads := p.Samples[trace.MetricCodeFiles]
	for span := minGrowthSpan; span <= now-p.Time && loads.At(now-span) == loads.Last(); span *= 2 {
		highs := quarterlyHighs(ledger.History(account.HeapHistory), now-span, span)
		keepsRising := highs[0] < highs[1] && highs[1] < highs[2] && highs[2] < highs[3]
		if keepsRising && highs[3]-highs[0] >= minGrowth {
			return span
		}
	}
	return 0
}

// quarterlyHighs returns the most bytes in each quarter of a stretch that reaches to the history's end.
func quarterlyHighs(history ledger.History, from, span time.Duration) (highs [4]int64) {
	for i := range highs {
		highs[i] = history.At(from + span*time.Duration(i)/4).Bytes
	}
	for _, bucket := range slices.Backward(history) {
		if bucket.To <= from {
			break
		}
		quarter := min((bucket.To-from)*4/span, 3)
		highs[quarter] = max(highs[quarter], bucket.High.Bytes)
	}
	return highs
}

// fastestHeapSite returns the stack that has added most to the heap since a time.
func fastestHeapSite(p *ledger.Process, since time.Duration) (stack trace.ID) {
	var most int64
	for _, site := range p.Accounts[trace.KindHost].Sites() {
		gain := site.Live.Bytes - ledger.History(site.History).At(since).Bytes
		if site.Flags&trace.FlagHeap != 0 && gain > most {
			stack = site.Stack
			most = gain
		}
	}
	return stack
}

// noteCall adds a call of an allocator to the process's sample, if one is being taken.
func (s *heapSampler) noteCall(p *process, call *bpf.Call, e *trace.Event) {
	sample := p.heap.sample
	if sample == nil || s.recorder.Since(call.Started) < sample.from || e.Has(trace.FlagFailed) {
		return
	}
	freed, allocated := probes.HeapBlocks(&call.Values)
	isFree := e.Op == trace.OpRelease
	if freed > 0 {
		address := e.Offset // the block that a realloc was given
		if isFree {
			address = e.Handle
		}
		sample.blocks.Freed(address, freed)
	}
	if allocated > 0 && !isFree {
		sample.blocks.Allocated(e.Handle, allocated, e.Stack, e.Time)
	}
	sample.calls++
	sample.lastCall = e.Time
	if sample.calls == sampledCalls {
		s.finish(p)
	}
}

// finish writes a process's sample, if one is being taken.
func (s *heapSampler) finish(p *process) {
	sample := p.heap.sample
	if sample == nil {
		return
	}
	p.heap.sample = nil
	s.placer.removeFromAllocators(p)
	result := &trace.MallocSample{
		Process: p.ID, From: sample.from, To: max(sample.lastCall, sample.from), Calls: sample.calls,
	}
	// A free that was missed would make its block look kept.
	lost := s.programs.LostBy(p.PID)
	hasLost := lost.Sampled > sample.lostBefore.Sampled || lost.Calls > sample.lostBefore.Calls
	if !hasLost && !sample.lacksFunction {
		// The blocks of the last quarter have had too little time to be freed.
		kept := sample.blocks.Kept(sample.lastCall - (sample.lastCall-sample.from)/4)
		result.Kept = kept[:min(len(kept), maxSampledStacks)]
	}
	s.recorder.Write(result)
}
