package ebpf

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/bpf"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/survivors"
	"github.com/mrtrace/mrtrace/internal/record/probes"
	"github.com/mrtrace/mrtrace/internal/trace"
)

const (
	maxSamplesAtOnce = 4

	// A sample that costs little ends after this long, or after so many times the span of the growth.
	sampleLength  = 12 * time.Second
	lengthPerSpan = 2

	// The rest after a sample is half of the time since the process's first, within these bounds.
	shortestRest = time.Second
	longestRest  = 5 * time.Minute
)

// heapSampler watches every call of malloc and free for a while where a heap keeps growing, to
// see whose blocks stay. That slows the process, so a sample ends once it has cost what it may.
type heapSampler struct {
	programs  *bpf.Programs
	recorder  *record.Recorder
	processes *processTable
	targets   *targets
	placer    *placer
	stacks    *stackReader
	window    *heapWindow
	budget    *sampleBudget
}

// heapState is what is kept of a process's calls of its allocator.
type heapState struct {
	lastFreed lastFreed

	sample      *heapSample // nil unless one is being taken
	taken       int
	first, next time.Duration // when the first sample since a load of code began, and when the next may

	follower survivors.Follower
	followed []*followedSample // oldest first
}

// heapSample is one that is being taken.
type heapSample struct {
	blocks *survivors.Sample
	clock  *survivors.Clock
	growth heapGrowth // that called for it

	from, until    time.Duration
	leasedUntil    time.Duration // frees can go unseen after that
	mostCost       time.Duration
	written        time.Duration // when it was last, or began
	lostBefore     int64
	waitedBefore   time.Duration // for a CPU
	otherAllocator bool
	lacksFree      bool // a function that frees has no probe
}

// task starts and ends samples. It does all its work in the loop, and on time, as it renews their leases.
func (s *heapSampler) task() *record.Task {
	return &record.Task{Interval: record.SampleInterval, IsPunctual: true, Prepare: func() record.Work {
		s.update()
		return nil
	}}
}

func (s *heapSampler) update() {
	running := 0
	var due []*process
	for p := range s.processes.all() {
		if p.heap.sample != nil {
			s.keepUp(p)
		}
		if p.heap.sample != nil {
			running++
		} else if s.recorder.Now() >= p.heap.next {
			due = append(due, p)
		}
	}
	slices.SortFunc(due, func(a, b *process) int {
		return cmp.Or(cmp.Compare(a.heap.turn(), b.heap.turn()), cmp.Compare(a.ID, b.ID))
	})
	for _, p := range due {
		if running == maxSamplesAtOnce || s.window.isOpen() || s.budget.available(s.recorder.Now()) < shortSampleCost {
			return
		}
		growth := s.growthOf(p)
		if growth.span == 0 {
			continue
		}
		// A long sample that is cut short is no better than a short one.
		mostCost := p.heap.nextCost(growth, s.recorder.Now())
		if mostCost > 0 && s.budget.left >= mostCost*2/3 {
			s.start(p, growth, mostCost)
			running++
		}
	}
}

// turn orders the processes that are due. One sample proves little, so a second comes before another's first.
func (h *heapState) turn() int {
	if h.taken == 1 {
		return -1
	}
	return h.taken
}

// nextCost returns what a process's next sample may cost, or 0 if it has to wait. If two
// have explained nothing, the job's step may be longer than they were.
func (h *heapState) nextCost(growth heapGrowth, now time.Duration) time.Duration {
	const tries = 2
	latest := h.followed[max(len(h.followed)-tries, 0):]
	explains := func(f *followedSample) bool { return f.explains(growth) }
	if len(latest) < tries || slices.ContainsFunc(latest, explains) {
		return shortSampleCost
	}
	// The job all but stands still in a sample, which must not make its growth look uneven.
	const growthPerCost = 6
	if now-h.first+minGrowthSpan < growthPerCost*longSampleCost {
		return 0
	}
	return longSampleCost
}

// growthOf says whether a process's heap calls for a sample.
func (s *heapSampler) growthOf(p *process) heapGrowth {
	now := s.recorder.Now()
	held := s.recorder.Ledger.Processes[p.ID]
	if held.Preloaded != nil || isStarting(held, now) {
		return heapGrowth{}
	}
	// Other allocators take memory in steps that are too large to show a rise, or all at the start.
	if resident := growthOf(held.Samples[trace.MetricAnonymous], held, now); resident.span > 0 {
		if s.targets.hasOtherAllocator(p.Space) {
			return resident
		}
	}
	if account := held.Accounts[trace.KindHost]; account != nil {
		steps := growthOf(account.HeapHistory, held, now)
		if steps.span > 0 && len(s.targets.allocatorsIn(p.Space)) > 0 {
			return steps
		}
	}
	return heapGrowth{}
}

func (s *heapSampler) start(p *process, growth heapGrowth, mostCost time.Duration) {
	sample := &heapSample{
		blocks: survivors.New(), growth: growth, leasedUntil: math.MaxInt64, mostCost: mostCost,
		otherAllocator: s.targets.hasOtherAllocator(p.Space),
	}
	for _, t := range s.targets.allocatorsIn(p.Space) {
		t.plansFor(s.placer.returnProbesFor(p)) // which takes a while, so it comes before any probe slows the job
	}
	began := s.recorder.Now()
	p.heap.sample = sample
	s.placer.place(p, trigger{})

	lost := s.programs.LostBy(p.PID)
	sample.lostBefore = lost.Sampled + lost.Calls
	sample.waitedBefore = cpuWaitOf(p.PID)
	sample.from = s.recorder.Now()
	sample.written = sample.from
	sample.until = sample.from + max(sampleLength, lengthPerSpan*growth.span)
	sample.clock = survivors.NewClock(sample.from)
	if p.heap.taken == 0 || lastLoad(s.recorder.Ledger.Processes[p.ID]) > p.heap.first {
		p.heap.first = began
	}
	p.heap.taken++
	s.keepUp(p)
}

// keepUp ends a process's sample if it is over. Otherwise it keeps the probes in, and writes what is known so far.
func (s *heapSampler) keepUp(p *process) {
	sample := p.heap.sample
	now := s.recorder.Now()
	// The holder of the leases needs a moment to hear of the renewal.
	isLeased := now < sample.leasedUntil-leaseTime/10
	if now >= sample.until || sample.lacksFree || !isLeased || s.placer.renewLeases(p, now+leaseTime) != nil {
		s.finish(p)
		return
	}
	sample.leasedUntil = now + leaseTime
	s.writeSoFar(p, now)
}

// noteCall adds a call of an allocator to the process's sample. One that is no news only costs time.
func (s *heapSampler) noteCall(p *process, call *bpf.Call, e *trace.Event, isNews bool) {
	sample := p.heap.sample
	if s.recorder.Since(call.Started) < sample.from {
		return
	}
	// A free that was missed would make its block look kept.
	if call.LostBefore > sample.lostBefore || e.Time > sample.leasedUntil {
		s.finish(p)
		return
	}
	costBefore := sample.clock.Cost()
	took := e.Duration
	if probes.Table[call.Row].EndsAtEntry() {
		took = 0
	}
	sample.clock.Call(e.Time, took, stackCost(call))
	s.budget.charge(sample.clock.Cost()-costBefore, e.Time)
	if isNews && !e.Has(trace.FlagFailed) {
		s.noteBlocks(p, call, e)
	}
	if sample.clock.Cost() >= sample.mostCost || s.budget.left <= 0 {
		s.finish(p)
	}
}

// stackCost is about how long the programs take over a call's stack.
func stackCost(call *bpf.Call) time.Duration {
	const (
		perWalkedByte = 20 * time.Nanosecond
		perCopy       = 200 * time.Microsecond
		perPythonWord = 200 * time.Nanosecond
	)
	cost := time.Duration(len(call.Python)) * perPythonWord
	if call.Copied != nil {
		return cost + perCopy
	}
	return cost + time.Duration(len(call.Walked))*perWalkedByte
}

func (s *heapSampler) noteBlocks(p *process, call *bpf.Call, e *trace.Event) {
	sample := p.heap.sample
	work := sample.clock.Work()
	freedSize, size := probes.HeapBlocks(&call.Values)
	if sample.otherAllocator {
		freedSize = survivors.UnknownSize
		size = e.Bytes()
	}
	p.heap.follower.Seen(e.Handle)
	if e.Op == trace.OpRelease {
		sample.blocks.Freed(e.Handle, freedSize, work)
		return
	}
	if resized := e.Offset; resized != 0 {
		p.heap.follower.Seen(resized)
		sample.blocks.Freed(resized, freedSize, work)
	}
	sample.blocks.Allocated(survivors.Block{
		Address: e.Handle, Length: e.Bytes(), Size: size, Stack: s.stacks.idOf(p, call, ""), Time: e.Time, Work: work,
	})
}

// finish ends a process's sample, if one is being taken, and starts to follow the blocks that stayed.
func (s *heapSampler) finish(p *process) {
	sample := p.heap.sample
	if sample == nil {
		return
	}
	p.heap.sample = nil
	s.placer.removeFromAllocators(p)

	// The process has been as slow in the time for which the ring's records have waited.
	now := s.recorder.Now()
	if seen := sample.clock.Last() - sample.from; seen > 0 {
		unseen := min(now, sample.leasedUntil) - sample.clock.Last()
		s.budget.charge(time.Duration(float64(max(unseen, 0))*float64(sample.clock.Cost())/float64(seen)), now)
	}
	p.heap.next = now + min(max((now-p.heap.first)/2, shortestRest), longestRest)
	if sample.lacksFree {
		p.heap.next = now + longestRest
		return
	}
	s.follow(p, sample, now)
}
