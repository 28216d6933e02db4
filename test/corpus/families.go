package corpus

import (
	"cmp"
	"slices"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// family turns lifetimes into the calls of one fault, and of its healthy twin.
type family struct {
	name, rule string
	kind       trace.Kind
	verdict    analyzer.Verdict
	hasBounds  bool // its twins can be pools, caches and sawteeth
	write      func(*script)
}

var families = []family{
	{"growth: mr", "growth", trace.KindMR, analyzer.Leak, true, eachLifetime(acquireAndRelease)},
	{"growth: cuda_device", "growth", trace.KindCUDADevice, analyzer.Leak, true, eachLifetime(acquireAndRelease)},
	{"growth: host, mmap", "growth", trace.KindHost, analyzer.Leak, true, mapMemory},
	{"growth: host, heap", "growth", trace.KindHost, analyzer.Leak, true, growHeap},
	{"freed-while-registered", "freed-while-registered", trace.KindMR, analyzer.Leak, false, eachLifetime(freeRegistered(false))},
	{"stale-registration", "stale-registration", trace.KindMR, analyzer.Leak, false, eachLifetime(freeRegistered(true))},
	{"duplicate", "duplicate", trace.KindMR, analyzer.Leak, false, eachLifetime(registerAgain)},
	{"ipc-outlives-owner", "ipc-outlives-owner", trace.KindCUDAIPC, analyzer.Leak, false, eachLifetime(importBuffer)},
	{"hidden-reference", "hidden-reference", trace.KindDMABuf, analyzer.Leak, false, eachLifetime(exportBuffer)},
	{"failed-acquire", "failed-acquire", trace.KindMR, analyzer.Hazard, false, eachLifetime(failAndRetry(trace.OpAcquire))},
	{"failed-release", "failed-release", trace.KindMR, analyzer.Hazard, false, eachLifetime(failAndRetry(trace.OpRelease))},
}

const (
	moment   = 1e-6
	slotSize = 4 << 20
)

// eachLifetime gives each an acquire event with addresses of its own.
func eachLifetime(write func(*script, lifetime, trace.Event)) func(*script) {
	return func(s *script) {
		size, varies := uint64(s.between(4096, slotSize/2)), s.chance(0.3)
		for i, l := range s.lifetimes {
			address := uint64(i+1) * slotSize
			e := trace.Event{Op: trace.OpAcquire, Kind: s.kind, Handle: address, Address: address, Length: size, Domain: 1, Stack: siteStack + trace.ID(l.caller)}
			if varies {
				e.Length = uint64(float64(size) * s.between(0.25, 2))
			}
			write(s, l, e)
		}
	}
}

func as(e trace.Event, op trace.Op, kind trace.Kind) trace.Event {
	if e.Op, e.Kind = op, cmp.Or(kind, e.Kind); kind != 0 {
		e.Stack = otherStack
	}
	return e
}

func acquireAndRelease(s *script, l lifetime, e trace.Event) {
	s.call(l.born, e, l.leaks)
	s.call(l.ends, as(e, trace.OpRelease, 0), false)
}

// done is when the user is done with an object. A faulty one is then left behind, and a healthy one goes lazily.
func (s *script) done(l lifetime) (freed, released float64) {
	if l.leaks {
		return l.born + 4*moment, never
	}
	return l.ends, l.ends + s.between(10*moment, 0.5)
}

func freeRegistered(mapsAgain bool) func(*script, lifetime, trace.Event) {
	return func(s *script, l lifetime, e trace.Event) {
		freed, released := s.done(l)
		s.call(l.born, e, false)
		if freed < s.work {
			if s.call(freed, as(e, trace.OpUnmap, trace.KindHost), l.leaks); mapsAgain {
				s.call(freed+moment, as(e, trace.OpMap, trace.KindHost), false)
			}
		}
		s.call(released, as(e, trace.OpRelease, 0), false)
	}
}

// The twin registers the one range in a domain for each object.
func registerAgain(s *script, l lifetime, e trace.Event) {
	if e.Address, e.Length = slotSize, slotSize/4; !l.leaks {
		e.Domain = e.Handle
	}
	acquireAndRelease(s, l, e)
}

func importBuffer(s *script, l lifetime, e trace.Event) {
	freed, released := s.done(l)
	e.Token = e.Handle
	owned := as(e, trace.OpAcquire, trace.KindCUDADevice)
	owned.Process = 2
	s.call(l.born, owned, false)
	s.call(l.born+moment, as(owned, trace.OpExport, trace.KindCUDAIPC), false)
	e.Flags = trace.FlagImported
	s.call(l.born+2*moment, e, l.leaks)
	if freed < s.work {
		s.call(freed, as(owned, trace.OpRelease, 0), false)
	}
	s.call(released, as(e, trace.OpRelease, 0), false)
}

func exportBuffer(s *script, l lifetime, e trace.Event) {
	freed, released := s.done(l)
	buffer := as(e, trace.OpAcquire, trace.KindCUDADevice)
	s.call(l.born, buffer, false)
	e.Handle /= slotSize
	e.Flags, e.Descriptor = trace.FlagDescriptor, int32(e.Handle)
	s.call(l.born+moment, e, l.leaks)
	if freed < s.work {
		s.call(freed, as(buffer, trace.OpRelease, 0), false)
	}
	s.call(released, trace.Event{Op: trace.OpCloseDescriptors, Kind: e.Kind, Handle: e.Handle, Length: 1}, false)
}

// One in twenty of the twin's calls fails too, and is tried again.
func failAndRetry(op trace.Op) func(*script, lifetime, trace.Event) {
	return func(s *script, l lifetime, e trace.Event) {
		const noMemory, busy = 12, 16
		failed, at := as(e, op, 0), l.born
		if failed.Flags, failed.Error = trace.FlagFailed, noMemory; op == trace.OpRelease {
			failed.Error, at = busy, min(l.ends, l.born+moment)
		}
		switch {
		case !l.leaks:
			if s.chance(0.05) && l.ends < s.work {
				s.call(map[trace.Op]float64{trace.OpAcquire: l.born, trace.OpRelease: l.ends}[op]-moment, failed, false)
			}
			acquireAndRelease(s, l, e)
		case op == trace.OpRelease:
			s.call(l.born, e, false)
			fallthrough
		default:
			s.call(at, failed, true)
		}
	}
}

// change is one in the bytes that a process uses.
type change struct {
	at    float64
	bytes int64
	lifetime
}

func (s *script) changes(size int64) (changes []change) {
	for _, l := range s.lifetimes {
		if changes = append(changes, change{l.born, size, l}); l.ends < s.work {
			changes = append(changes, change{l.ends, -size, l})
		}
	}
	slices.SortStableFunc(changes, func(a, b change) int { return cmp.Compare(a.at, b.at) })
	return changes
}

// sampleResident follows a level as a tracer would, but with at most 600 samples.
func (s *script) sampleResident(levels []change) {
	base, level := int64(s.between(1<<20, 1<<30)), int64(0)
	for at := s.attach; at < min(s.length, s.detach); at += max((s.end()-s.attach)/600, 0.2) {
		for ; len(levels) > 0 && levels[0].at <= at; levels = levels[1:] {
			level += levels[0].bytes
		}
		reading := trace.Reading{Metric: trace.MetricAnonymous, Value: (base + level + s.random.Int64N(128<<10)) &^ (64<<10 - 1)}
		s.steps = append(s.steps, step{at: at, record: &trace.Sample{Process: 1, Readings: []trace.Reading{reading}}})
	}
}

// Half of the jobs also make reservations that they never touch.
func mapMemory(s *script) {
	size := int64(s.between(16<<10, slotSize/2)) &^ 4095
	for i, l := range s.lifetimes {
		e := trace.Event{Op: trace.OpAcquire, Kind: s.kind, Address: uint64(i+1) * slotSize, Length: uint64(size), Stack: siteStack + trace.ID(l.caller)}
		s.call(l.born, e, l.leaks)
		s.call(l.ends, as(e, trace.OpUnmap, 0), false)
	}
	s.sampleResident(s.changes(size))
	const reservations, reservation = 200, 1 << 30
	mapped := int64(0)
	for i := range reservations * s.random.IntN(2) {
		if at := s.work * float64(i) / reservations; at >= s.attach {
			mapped += reservation
			s.call(at, trace.Event{Op: trace.OpAcquire, Kind: s.kind, Address: 1<<44 + uint64(i)*reservation, Length: reservation, Stack: otherStack}, false)
			s.steps = append(s.steps, step{at: at, record: &trace.Residency{Process: 1, Sites: []trace.SiteResidency{{Stack: otherStack, Mapped: mapped}}}})
		}
	}
}

// growHeap moves the break as glibc does. It trims only in half of the jobs, as one block at the top prevents that.
func growHeap(s *script) {
	const start, padding = 1 << 32, 128 << 10
	size, trims := int64(s.between(2<<10, 120<<10)), s.chance(0.5)
	var used, heap, highest, leaked int64
	var levels []change
	isAnchored := false
	for _, c := range s.changes(size) {
		if !isAnchored && c.at >= s.attach {
			isAnchored = true
			s.steps = append(s.steps, step{at: s.attach, record: &trace.Event{Op: trace.OpBreak, Kind: s.kind, Process: 1, Address: uint64(start + heap)}})
		}
		if c.leaks && isAnchored {
			leaked += c.bytes
		}
		if used += c.bytes; used <= heap && (!trims || heap-used <= 2*padding) {
			continue
		}
		next := (used + padding + 4095) &^ 4095
		e := trace.Event{Op: trace.OpBreak, Kind: s.kind, Address: uint64(start + next), Stack: siteStack + trace.ID(c.caller)}
		if s.chance(0.05) { // a bystander finds the heap full
			e.Stack = otherStack
		}
		// A step is the leak's if that has taken a step's worth since its last one.
		isLeak := next > heap && leaked >= padding
		if s.call(c.at, e, isLeak); isLeak {
			leaked = min(leaked-padding, padding)
		}
		// The calls inside a heap are not seen, so one that is still reaching new highs has not settled.
		if next > highest && !trims && c.at <= s.end() {
			highest, s.settled = next, max(s.settled, c.at)
		}
		levels, heap = append(levels, change{at: c.at, bytes: next - heap}), next
	}
	s.sampleResident(levels)
}
