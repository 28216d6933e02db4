package corpus

import (
	"cmp"
	"slices"

	"github.com/mrtrace/mrtrace/internal/trace"
)

const pageSize = 4096

// change is one in the bytes that a process uses.
type change struct {
	at    float64
	bytes int64
	lifetime
}

// changes gives every object one size, and lists their births and ends up to the teardown.
func (s *script) changes(size int64) (changes []change) {
	for _, l := range s.lifetimes {
		changes = append(changes, change{l.born, size, l})
		if l.ends < s.work {
			changes = append(changes, change{l.ends, -size, l})
		}
	}
	slices.SortStableFunc(changes, func(a, b change) int { return cmp.Compare(a.at, b.at) })
	return changes
}

// sampleResident follows a level as a tracer would, but with a bounded number of samples.
func (s *script) sampleResident(changes []change) {
	const (
		mostSamples   = 600
		leastInterval = 0.2
		noise         = 128 << 10
		resolution    = 64 << 10
	)
	level := int64(s.between(1<<20, 1<<30))
	interval := max((s.end()-s.attach)/mostSamples, leastInterval)
	for at := s.attach; at < min(s.length, s.detach); at += interval {
		for len(changes) > 0 && changes[0].at <= at {
			level += changes[0].bytes
			changes = changes[1:]
		}
		seen := (level + s.random.Int64N(noise)) &^ (resolution - 1)
		reading := trace.Reading{Metric: trace.MetricAnonymous, Value: seen}
		s.note(at, &trace.Sample{Process: mainProcess, Readings: []trace.Reading{reading}})
	}
}

// mapMemory makes each object a mapping. Half of the jobs also make reservations that they never touch.
func mapMemory(s *script) {
	size := int64(s.between(16<<10, slotSize/2)) &^ (pageSize - 1)
	for i, l := range s.lifetimes {
		e := s.acquireOf(i, uint64(size))
		s.call(l.born, e, l.leaks)
		s.call(l.ends, as(e, trace.OpUnmap), false)
	}
	s.sampleResident(s.changes(size))
	if s.random.IntN(2) == 1 {
		reserve(s)
	}
}

func reserve(s *script) {
	const count, size, base = 200, 1 << 30, 1 << 44
	var mapped int64
	for i := range count {
		at := s.work * float64(i) / count
		if at < s.attach {
			continue
		}
		mapped += size
		e := trace.Event{Op: trace.OpAcquire, Kind: s.kind, Address: base + uint64(i)*size, Length: size}
		e.Stack = otherStack
		s.call(at, e, false)
		untouched := trace.SiteResidency{Stack: otherStack, Mapped: mapped}
		s.note(at, &trace.Residency{Process: mainProcess, Sites: []trace.SiteResidency{untouched}})
	}
}

// growHeap makes each object a block, and moves the break as glibc does.
// It trims only in half of the jobs, as one block at the top prevents that.
func growHeap(s *script) {
	const start, padding = 1 << 32, 128 << 10
	size := int64(s.between(2<<10, 120<<10))
	trims := s.chance(0.5)
	var used, heap, highest int64
	var leaked int64 // since the last step that was the leak's
	var steps []change
	isAttached := false
	for _, c := range s.changes(size) {
		if !isAttached && c.at >= s.attach { // the tracer learns where the break is
			isAttached = true
			e := trace.Event{Op: trace.OpBreak, Kind: s.kind, Process: mainProcess, Address: uint64(start + heap)}
			s.note(s.attach, &e)
		}
		if c.leaks && isAttached {
			leaked += c.bytes
		}
		used += c.bytes
		hasSpare := heap-used > 2*padding
		if movesBreak := used > heap || trims && hasSpare; !movesBreak {
			continue
		}

		next := (used + padding + pageSize - 1) &^ (pageSize - 1)
		e := trace.Event{Op: trace.OpBreak, Kind: s.kind, Address: uint64(start + next)}
		e.Stack = siteStack + trace.ID(c.caller)
		if s.chance(0.05) { // a bystander finds the heap full
			e.Stack = otherStack
		}
		// A step is the leak's if that has taken a step's worth since its last one.
		isLeak := next > heap && leaked >= padding
		s.call(c.at, e, isLeak)
		if isLeak {
			leaked = min(leaked-padding, padding)
		}
		// The calls inside a heap are not seen, so one that is still reaching new highs has not settled.
		if next > highest && !trims && c.at <= s.end() {
			highest = next
			s.settled = max(s.settled, c.at)
		}
		steps = append(steps, change{at: c.at, bytes: next - heap})
		heap = next
	}
	s.sampleResident(steps)
}
