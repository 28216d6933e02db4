package capture

import (
	"time"

	"github.com/mrtrace/mrtrace/internal/bpf"
	"github.com/mrtrace/mrtrace/internal/probes"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// HeapWindow is when malloc and its family are probed, from the start of the trace.
type HeapWindow struct{ After, For time.Duration }

// heapProbes is the state of the window.
type heapProbes struct {
	heapIsOpen, heapIsOver bool
	heapEnd                time.Duration
}

// allocatorOf is a module again, with the allocator's functions as those to probe.
func (m *module) allocatorOf() *module {
	if m.allocator == nil {
		m.allocator = &module{path: m.path, name: m.name, contents: m.contents, elf: m.elf}
		m.allocator.matches, _ = probes.ResolveAllocator(m.elf)
	}
	return m.allocator
}

// probedSegments is a process's code, and while the window is open its allocators.
func (s *session) probedSegments(p *process) addressSpace {
	all := p.space[:len(p.space):len(p.space)]
	if s.heapIsOpen {
		for _, in := range p.space {
			if in.module = in.module.allocatorOf(); len(in.module.matches) > 0 {
				all = append(all, in)
			}
		}
	}
	return all
}

func (s *session) tendHeapWindow() {
	window := s.options.Heap
	switch now := s.now(); {
	case window.For == 0 || s.heapIsOver:
	case !s.heapIsOpen && now >= window.After:
		// The programs keep to the end themselves, so that it is the same for all functions.
		s.heapIsOpen, s.heapEnd = true, now+window.For
		s.err = s.programs.SetHeapWindowEnd(s.start + s.heapEnd)
		for _, p := range s.processes {
			s.placeProbes(p, occasion{})
		}
	case s.heapIsOpen && now > s.heapEnd:
		s.heapIsOpen, s.heapIsOver = false, true
		for _, p := range s.processes {
			for m, placed := range p.placements {
				if len(m.matches) > 0 && m.matches[0].Probe().Kind == trace.KindHeap {
					s.programs.Remove(placed.probes)
					delete(p.placements, m)
				}
			}
		}
	}
}

// openHeapWindow is for when all of an allocator's probes are in place.
func (s *session) openHeapWindow(p *process) {
	if now := s.now(); s.ledger.Processes[p.id].HeapWindow == nil && now < s.heapEnd {
		s.write(&trace.HeapWindow{Process: p.id, From: now, To: s.heapEnd})
	}
}

// isInHeapWindow leaves out calls made while the probes were going in, whose frees may have gone unseen.
func (s *session) isInHeapWindow(p *process, call *bpf.Call) bool {
	window := s.ledger.Processes[p.id].HeapWindow
	return window != nil && s.since(call.Started) >= window.From
}
