package capture

import (
	"fmt"
	"slices"

	"github.com/mrtrace/mrtrace/internal/bpf"
	"github.com/mrtrace/mrtrace/internal/target"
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

// readAddressSpace lays what /proc shows now over what is known. What has been
// unmapped stays, for the calls that are still in the ring.
func (s *Session) readAddressSpace(p *process) {
	mappings, _ := p.anchor.Code()
	for _, mapping := range mappings {
		p.space.overlay(s.moduleOf(p, mapping), mapping.Start, mapping.End, mapping.Offset)
	}
	p.forgetStacks()
}

func (s *Session) moduleOf(p *process, mapping target.Mapping) *module {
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
	// A thread that was not held may have unmapped the file again, or ended.
	// Overlay file systems can show another inode number in /proc.
	mappings, _ := p.anchor.Code()
	i := slices.IndexFunc(mappings, func(m target.Mapping) bool { return m.Start <= r.Address && r.Address < m.End })
	m := s.modules.byInode[r.Inode]
	switch {
	case i >= 0 && (mappings[i].Inode == r.Inode || r.Held || m == nil && mappings[i].Offset == r.Offset && mappings[i].Start == r.Address):
		m = s.moduleOf(p, mappings[i])
	case m == nil:
		s.noteGap(p, trace.Gap{Reason: "it loaded code that was gone before mrtrace could look, so any calls into that went unseen"})
	}
	p.space.overlay(m, r.Address, r.Address+r.Length, r.Offset)
	p.forgetStacks()
	if !p.loaded[m] {
		p.loaded[m] = true
		s.WriteSample(&trace.Sample{Time: s.since(r.Time), Process: p.id, Readings: []trace.Reading{{Metric: trace.MetricCodeFiles, Value: int64(len(p.loaded))}}})
	}
	s.placeProbes(p, occasion{r.Header, "it was loaded"})
}
