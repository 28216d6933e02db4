package ebpf

import (
	"time"

	"github.com/mrtrace/mrtrace/internal/record/ebpf/bpf"
	"github.com/mrtrace/mrtrace/internal/record/probes"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// HeapWindow is when every call of malloc and its family is recorded, from the start of the trace.
type HeapWindow struct {
	After, For time.Duration
	// Never has the allocator left alone, even where a heap grows.
	Never bool
}

// heapProbes is the state of the window.
type heapProbes struct {
	heapIsOpen, heapIsOver bool
	heapEnd                time.Duration
}

// allocatorOf is a module again, with the allocator's functions as those to probe.
func (m *module) allocatorOf() *module {
	if m.allocator == nil {
		m.allocator = &module{path: m.path, name: m.name, contents: m.contents, elf: m.elf, isAllocator: true}
		m.allocator.matches, _ = probes.ResolveAllocator(m.elf)
	}
	return m.allocator
}

func (p *process) allocators() (found addressSpace) {
	for _, in := range p.space {
		if in.module = in.module.allocatorOf(); len(in.module.matches) > 0 {
			found = append(found, in)
		}
	}
	return found
}

// probedSegments is a process's code, and its allocators while those are wanted.
func (s *Session) probedSegments(p *process) addressSpace {
	if s.heapIsOpen || p.mallocs != nil {
		return append(p.allocators(), p.space...)
	}
	return p.space
}

func (s *Session) removeAllocatorProbes(p *process) {
	for m, placed := range p.placements {
		if m.isAllocator && !s.heapIsOpen && p.mallocs == nil {
			s.programs.RemoveSoon(placed.probes)
			delete(p.placements, m)
		}
	}
}

func (s *Session) tendHeapWindow() {
	window := s.options.Heap
	switch now := s.now(); {
	case window.For == 0 || s.heapIsOver:
	case !s.heapIsOpen && now >= window.After:
		// The programs keep to the end themselves, so that it is the same for all functions.
		s.heapIsOpen, s.heapEnd = true, now+window.For
		s.err = s.programs.SetHeapWindowEnd(s.start + s.heapEnd)
		for _, p := range s.processes {
			s.placeProbes(p, occasion{})
			s.openHeapWindow(p)
		}
	case s.heapIsOpen && now > s.heapEnd:
		s.heapIsOpen, s.heapIsOver = false, true
		for _, p := range s.processes {
			s.removeAllocatorProbes(p)
		}
	}
}

// openHeapWindow is for when all of an allocator's probes are in place.
func (s *Session) openHeapWindow(p *process) {
	if now := s.now(); s.Ledger.Processes[p.id].HeapWindow == nil && now < s.heapEnd && len(p.allocators()) > 0 {
		s.Write(&trace.HeapWindow{Process: p.id, From: now, To: s.heapEnd})
	}
}

// isInHeapWindow leaves out calls made while the probes were going in, whose frees may have gone unseen.
func (s *Session) isInHeapWindow(p *process, call *bpf.Call) bool {
	window := s.Ledger.Processes[p.id].HeapWindow
	return window != nil && window.From <= s.since(call.Started) && s.since(call.Started) <= window.To
}
