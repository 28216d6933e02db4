package ebpf

import (
	"fmt"
	"slices"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/bpf"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// addressSpace is a process's code, as of the record that is being handled.
type addressSpace []segment

type segment struct {
	start, end uint64
	module     *module
	bias       uint64 // from the module's addresses to the process's
}

// find returns the module at an address, and the address as the module has it.
func (space addressSpace) find(address uint64) (*module, uint64) {
	for _, s := range space {
		if s.start <= address && address < s.end {
			return s.module, address - s.bias
		}
	}
	return nil, address
}

// overlay maps a module, or something that is none, over whatever was there.
func (space *addressSpace) overlay(m *module, start, end, offset uint64) {
	var kept addressSpace
	for _, s := range *space {
		if s.start < start {
			kept = append(kept, segment{s.start, min(s.end, start), s.module, s.bias})
		}
		if s.end > end {
			kept = append(kept, segment{max(s.start, end), s.end, s.module, s.bias})
		}
	}
	if m != nil {
		if bias, isCode := m.elf.Bias(start, end-start, offset); isCode {
			kept = append(kept, segment{start, end, m, bias})
		}
	}
	*space = kept
}

func (space addressSpace) overlaps(m proc.Mapping) bool {
	return slices.ContainsFunc(space, func(in segment) bool { return in.overlaps(m) })
}

func (in segment) overlaps(m proc.Mapping) bool { return m.Start < in.end && in.start < m.End }

// readAddressSpace adds the code that /proc shows where the records have told of none.
// Elsewhere they know better, as /proc can be ahead of the calls that are still in the ring.
func (s *Session) readAddressSpace(p *process) {
	s.overlayMappings(p, func(m proc.Mapping) bool { return !p.space.overlaps(m) && !p.missed.overlaps(m) })
}

func (s *Session) overlayMappings(p *process, wanted func(proc.Mapping) bool) {
	mappings, _ := p.anchor.Code()
	for _, mapping := range mappings {
		if wanted(mapping) {
			p.space.overlay(s.moduleOf(p, mapping), mapping.Start, mapping.End, mapping.Offset)
		}
	}
	p.forgetStacks()
}

func (s *Session) moduleOf(p *process, mapping proc.Mapping) *module {
	m, err := s.modules.of(p.anchor, mapping)
	if err != nil {
		s.noteGap(p, trace.Gap{Reason: fmt.Sprintf("%s could not be read, so any calls into it went unseen (%v)", mapping.Path, rootCause(err))})
	}
	return m
}

func (s *Session) codeMapped(r *bpf.CodeMapped) {
	p := s.processes[r.PID]
	if p == nil {
		return
	}
	s.verifyHold(&r.Header)
	m, isKnown := s.mappedModule(p, r)
	if !r.Held && m != nil && m.wasWrittenSince(r.Time) { // it only has the same inode number
		m, isKnown = nil, false
	}
	if p.missed.overlay(nil, r.Address, r.Address+r.Length, 0); !isKnown {
		p.missed = append(p.missed, segment{start: r.Address, end: r.Address + r.Length})
		s.noteGap(p, trace.Gap{Reason: "it loaded code that was gone before mrtrace could look, so any calls into that went unseen"})
	}
	p.space.overlay(m, r.Address, r.Address+r.Length, r.Offset)
	p.unmapped = slices.DeleteFunc(p.unmapped, func(in segment) bool { return in.module == m })
	p.forgetStacks()
	if !p.loaded[m] {
		p.loaded[m] = true
		s.WriteSample(&trace.Sample{Time: s.since(r.Time), Process: p.id, Readings: []trace.Reading{{Metric: trace.MetricCodeFiles, Value: int64(len(p.loaded))}}})
	}
	s.placeProbes(p, occasion{r.Header, "it was loaded"})
	if len(s.modules.open) > s.modules.nextSweep {
		s.closeIdleModules()
	}
}

// mappedModule finds the file of a record. A thread that was not held may have
// ended since, or unmapped the file and mapped another in its place.
func (s *Session) mappedModule(p *process, r *bpf.CodeMapped) (_ *module, isKnown bool) {
	mappings, _ := p.anchor.Code()
	i := slices.IndexFunc(mappings, func(m proc.Mapping) bool { return m.Start <= r.Address && r.Address < m.End })
	known := s.modules.byInode[r.Inode]
	switch {
	case i >= 0 && (mappings[i].Inode == r.Inode || r.Held):
		return s.moduleOf(p, mappings[i]), true
	case i >= 0 && known == nil && mappings[i].Offset == r.Offset && mappings[i].Start == r.Address:
		// Overlay file systems can show another inode number in /proc.
		if m := s.moduleOf(p, mappings[i]); m == nil || m.statInode == r.Inode {
			return m, true
		}
	}
	return known, known != nil
}

// dropUnmapped takes out of an address space that keeps growing what the process has unmapped.
func (s *Session) dropUnmapped(p *process) {
	if len(p.space) < p.tidySegments+mostIdle {
		return
	}
	mappings, err := p.anchor.Code()
	unmapped := slices.DeleteFunc(slices.Clone(p.space), func(in segment) bool {
		return err != nil || slices.ContainsFunc(mappings, in.overlaps)
	})
	// The calls that were made in them come first. One that has been mapped again by then stays.
	p.unmapped = unmapped
	s.catchUp()
	p.space = slices.DeleteFunc(p.space, func(in segment) bool { return slices.Contains(p.unmapped, in) })
	p.unmapped, p.tidySegments = nil, len(p.space)
}

func (s *Session) closeIdleModules() {
	inUse := map[*module]bool{}
	for _, p := range s.processes {
		for _, in := range p.space {
			inUse[in.module] = true
		}
		for m := range p.placements {
			inUse[m] = true
		}
	}
	s.modules.closeIdle(inUse, func(m *module) bool {
		return !inUse[m.allocator] && s.stacks.forget(m) && (m.allocator == nil || s.stacks.forget(m.allocator))
	})
}
