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

// Where a heap keeps growing, a bounded number of calls of malloc and free are
// sampled, to see whose blocks stay. docs/host-memory.md gives the cost.
const (
	sampledCalls      = 50_000
	mostSamplesAtOnce = 4
	shortestGrowth    = 1600 * time.Millisecond
	leastGrowth       = 384 << 10
)

// mallocSample is one that is being taken.
type mallocSample struct {
	*survivors.Sample
	from, until, last time.Duration
	calls             int64
	lost              bpf.Lost
}

// mallocSampler is the session's part. Ranks that grow from one stack take turns, as one sample serves them all.
type mallocSampler struct {
	nextSample map[trace.ID]time.Duration
	rest       map[trace.ID]time.Duration
}

func (s *Session) tendMallocSamples() record.Work {
	now, running := s.now(), 0
	for _, p := range s.processes {
		if p.mallocs != nil && now >= p.mallocs.until {
			s.finishMallocSample(p)
		} else if p.mallocs != nil {
			running++
		}
	}
	for _, p := range s.processes {
		if p.mallocs != nil || running == mostSamplesAtOnce || s.options.Heap.Never {
			continue
		}
		held := s.Ledger.Processes[p.id]
		span := heapGrowsFor(held, now)
		if span == 0 || now < p.nextSample {
			continue
		}
		stack := largestHeapSite(held, now-span)
		// Another allocator may look at its own return address, or throw.
		if allocators := p.allocators(); now < s.nextSample[stack] || len(allocators) != 1 || allocators[0].module.name != "libc.so.6" {
			continue
		}
		s.rest[stack] = max(4*s.rest[stack], 6*span)
		s.nextSample[stack], p.nextSample = now+s.rest[stack], now+max(6*span, 3*(now-held.Time))
		p.mallocs = &mallocSample{Sample: survivors.New(), lost: s.programs.LostBy(p.pid)}
		s.placeProbes(p, occasion{})
		p.mallocs.from = s.now()
		p.mallocs.until = p.mallocs.from + span*5/4
		running++
	}
	return nil
}

// heapGrowsFor returns the shortest stretch up to now in whose every quarter the heap went higher, or 0.
func heapGrowsFor(p *ledger.Process, now time.Duration) time.Duration {
	account := p.Accounts[trace.KindHost]
	if account == nil {
		return 0
	}
	history, loads := ledger.History(account.HeapHistory), p.Samples[trace.MetricCodeFiles]
	for span := shortestGrowth; span <= now-p.Time && loads.At(now-span) == loads.Last(); span *= 2 {
		var highs [4]int64
		for i := range highs {
			highs[i] = history.At(now - span + span*time.Duration(i)/4).Bytes
		}
		for _, b := range slices.Backward(history) {
			if b.To <= now-span {
				break
			}
			quarter := min((b.To-(now-span))*4/span, 3)
			highs[quarter] = max(highs[quarter], b.High.Bytes)
		}
		if highs[0] < highs[1] && highs[1] < highs[2] && highs[2] < highs[3] && highs[3]-highs[0] >= leastGrowth {
			return span
		}
	}
	return 0
}

func largestHeapSite(p *ledger.Process, since time.Duration) (stack trace.ID) {
	var most int64
	for _, site := range p.Accounts[trace.KindHost].Sites() {
		if gain := site.Live.Bytes - ledger.History(site.History).At(since).Bytes; site.Flags&trace.FlagHeap != 0 && gain > most {
			stack, most = site.Stack, gain
		}
	}
	return stack
}

func (s *Session) noteMalloc(p *process, e *trace.Event, call *bpf.Call) {
	m := p.mallocs
	if m == nil || s.since(call.Started) < m.from || e.Has(trace.FlagFailed) {
		return
	}
	freed, allocated := probes.HeapBlocks(&call.Values)
	if address := e.Offset; freed > 0 {
		if e.Op == trace.OpRelease {
			address = e.Handle
		}
		m.Freed(address, freed)
	}
	if allocated > 0 && e.Op != trace.OpRelease {
		m.Allocated(e.Handle, allocated, e.Stack, e.Time)
	}
	if m.calls, m.last = m.calls+1, e.Time; m.calls == sampledCalls {
		s.finishMallocSample(p)
	}
}

func (s *Session) finishMallocSample(p *process) {
	const mostStacks = 256
	m := p.mallocs
	if m == nil {
		return
	}
	p.mallocs = nil
	s.removeAllocatorProbes(p)
	sample := &trace.MallocSample{Process: p.id, From: m.from, To: max(m.last, m.from), Calls: m.calls}
	// A free that was lost would make its block look kept.
	if lost := s.programs.LostBy(p.pid); lost.Sampled <= m.lost.Sampled && lost.Calls <= m.lost.Calls {
		sample.Kept = m.Kept(m.last - (m.last-m.from)/4)
		sample.Kept = sample.Kept[:min(len(sample.Kept), mostStacks)]
	}
	s.Write(sample)
}
