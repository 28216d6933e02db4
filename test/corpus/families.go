package corpus

import (
	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// family turns lifetimes into the calls of one fault, and of its healthy twin.
type family struct {
	// The finding that the fault has to get.
	rule    string
	kind    trace.Kind
	verdict analyzer.Verdict

	variant string // tells the families of one rule apart
	write   func(*script)
}

const heapVariant = "host, heap"

// The growth families come first.
var families = []family{
	{analyzer.RuleGrowth, trace.KindMR, analyzer.Leak, "mr", eachLifetime(acquireAndRelease)},
	{analyzer.RuleGrowth, trace.KindCUDADevice, analyzer.Leak, "cuda_device", eachLifetime(acquireAndRelease)},
	{analyzer.RuleGrowth, trace.KindHost, analyzer.Leak, "host, mmap", mapMemory},
	{analyzer.RuleGrowth, trace.KindHost, analyzer.Leak, heapVariant, growHeap},
	{analyzer.RuleFreedWhileRegistered, trace.KindMR, analyzer.Leak, "", eachLifetime(freeRegistered(false))},
	{analyzer.RuleStaleRegistration, trace.KindMR, analyzer.Leak, "", eachLifetime(freeRegistered(true))},
	{analyzer.RuleDuplicate, trace.KindMR, analyzer.Leak, "", eachLifetime(registerAgain)},
	{analyzer.RuleIPCOutlivesOwner, trace.KindCUDAIPC, analyzer.Leak, "", eachLifetime(importBuffer)},
	{analyzer.RuleHiddenReference, trace.KindDMABuf, analyzer.Leak, "", eachLifetime(exportBuffer)},
	{analyzer.RuleFailedAcquire, trace.KindMR, analyzer.Hazard, "", eachLifetime(failToAcquire)},
	{analyzer.RuleFailedRelease, trace.KindMR, analyzer.Hazard, "", eachLifetime(failToRelease)},
}

func (f family) name() string {
	if f.variant == "" {
		return f.rule
	}
	return f.rule + ": " + f.variant
}

// hasBounds reports whether its twins can be pools, caches and sawteeth.
func (f family) hasBounds() bool { return f.rule == analyzer.RuleGrowth }

// slotSize is the address space that each object gets.
const slotSize = 4 << 20

// objectWriter adds the calls of one lifetime, given an acquire with addresses of its own.
type objectWriter func(s *script, l lifetime, acquire trace.Event)

func eachLifetime(write objectWriter) func(*script) {
	return func(s *script) {
		size := uint64(s.between(4096, slotSize/2))
		varies := s.chance(0.3)
		for i, l := range s.lifetimes {
			e := s.acquireOf(i, size)
			e.Handle = e.Address
			e.Domain = 1
			if varies {
				e.Length = uint64(float64(size) * s.between(0.25, 2))
			}
			write(s, l, e)
		}
	}
}

// acquireOf returns the call that begins one of the lifetimes.
func (s *script) acquireOf(index int, size uint64) trace.Event {
	return trace.Event{
		Op:      trace.OpAcquire,
		Kind:    s.kind,
		Address: uint64(index+1) * slotSize,
		Length:  size,
		Stack:   siteStack + trace.ID(s.lifetimes[index].caller),
	}
}

// as returns another call on the same object.
func as(e trace.Event, op trace.Op) trace.Event {
	e.Op = op
	return e
}

// byOther returns a call of the second party on the same memory, as another kind.
func byOther(e trace.Event, op trace.Op, kind trace.Kind) trace.Event {
	e.Op = op
	e.Kind = kind
	e.Stack = otherStack
	return e
}

func acquireAndRelease(s *script, l lifetime, e trace.Event) {
	s.call(l.born, e, l.leaks)
	s.call(l.ends, as(e, trace.OpRelease), false)
}

// done is when the user is done with an object. A faulty one is then left behind, and a healthy one goes lazily.
func (s *script) done(l lifetime) (freed, released float64) {
	if l.leaks {
		return l.born + 4*moment, never
	}
	return l.ends, l.ends + s.between(10*moment, 0.5)
}

func freeRegistered(mapsAgain bool) objectWriter {
	return func(s *script, l lifetime, e trace.Event) {
		freed, released := s.done(l)
		s.call(l.born, e, false)
		if freed < s.work {
			s.call(freed, byOther(e, trace.OpUnmap, trace.KindHost), l.leaks)
			if mapsAgain {
				s.call(freed+moment, byOther(e, trace.OpMap, trace.KindHost), false)
			}
		}
		s.call(released, as(e, trace.OpRelease), false)
	}
}

// registerAgain registers one range for every object. The twin has a domain for each.
func registerAgain(s *script, l lifetime, e trace.Event) {
	e.Address = slotSize
	e.Length = slotSize / 4
	if !l.leaks {
		e.Domain = e.Handle
	}
	acquireAndRelease(s, l, e)
}

func importBuffer(s *script, l lifetime, e trace.Event) {
	freed, released := s.done(l)
	e.Token = e.Handle
	owned := byOther(e, trace.OpAcquire, trace.KindCUDADevice)
	owned.Process = peerProcess
	s.call(l.born, owned, false)
	s.call(l.born+moment, byOther(owned, trace.OpExport, trace.KindCUDAIPC), false)
	e.Flags = trace.FlagImported
	s.call(l.born+2*moment, e, l.leaks)
	if freed < s.work {
		s.call(freed, as(owned, trace.OpRelease), false)
	}
	s.call(released, as(e, trace.OpRelease), false)
}

func exportBuffer(s *script, l lifetime, e trace.Event) {
	freed, released := s.done(l)
	buffer := byOther(e, trace.OpAcquire, trace.KindCUDADevice)
	s.call(l.born, buffer, false)
	e.Handle /= slotSize
	e.Descriptor = int32(e.Handle)
	e.Flags = trace.FlagDescriptor
	s.call(l.born+moment, e, l.leaks)
	if freed < s.work {
		s.call(freed, as(buffer, trace.OpRelease), false)
	}
	s.call(released, trace.Event{Op: trace.OpCloseDescriptors, Kind: e.Kind, Handle: e.Handle, Length: 1}, false)
}

func failing(e trace.Event, op trace.Op, errno int32) trace.Event {
	e.Op = op
	e.Flags = trace.FlagFailed
	e.Error = errno
	return e
}

// failsOnce draws whether a healthy object's call fails too, and is tried again.
func (s *script) failsOnce(l lifetime) bool { return s.chance(0.05) && l.ends < s.work }

func failToAcquire(s *script, l lifetime, e trace.Event) {
	const noMemory = 12
	failed := failing(e, trace.OpAcquire, noMemory)
	if l.leaks {
		s.call(l.born, failed, true)
		return
	}
	if s.failsOnce(l) {
		s.call(l.born-moment, failed, false)
	}
	acquireAndRelease(s, l, e)
}

func failToRelease(s *script, l lifetime, e trace.Event) {
	const busy = 16
	failed := failing(e, trace.OpRelease, busy)
	if l.leaks {
		s.call(l.born, e, false)
		s.call(min(l.ends, l.born+moment), failed, true)
		return
	}
	if s.failsOnce(l) {
		s.call(l.ends-moment, failed, false)
	}
	acquireAndRelease(s, l, e)
}
