package code

import (
	"slices"

	"github.com/mrtrace/mrtrace/internal/host/proc"
)

// Space is the code in a process's address space, in the order in which it was mapped.
// Its segments don't overlap. The zero value is empty.
type Space []Segment

// Segment is the addresses from Start up to End, at which a module's code is mapped.
type Segment struct {
	Start, End uint64
	Module     *Module
	Bias       uint64 // what to add to the module's addresses to get the process's
}

// Contains reports whether an address of the process is in the segment.
func (s Segment) Contains(address uint64) bool { return s.Start <= address && address < s.End }

// Overlaps reports whether the segment has an address in common with a mapping.
func (s Segment) Overlaps(m proc.Mapping) bool { return m.Start < s.End && s.Start < m.End }

// Overlaps reports whether any segment has an address in common with a mapping.
func (space Space) Overlaps(m proc.Mapping) bool {
	return slices.ContainsFunc(space, func(s Segment) bool { return s.Overlaps(m) })
}

// Find returns the module at an address, and the address as the module has it.
// Outside any module it returns nil, and the address as it is.
func (space Space) Find(address uint64) (*Module, uint64) {
	for _, s := range space {
		if s.Contains(address) {
			return s.Module, address - s.Bias
		}
	}
	return nil, address
}

// IsOwn reports whether an address is in the code or the data of the library that mrtrace preloads.
func (space Space) IsOwn(address uint64) bool {
	return slices.ContainsFunc(space, func(s Segment) bool {
		return s.Module.IsOwn() && s.Module.ELF.Loads(address-s.Bias)
	})
}

// Map puts a module, from an offset in its file, in place of whatever was from start up to end.
// If the module is nil, or has no code at that offset, the range is left empty.
func (space *Space) Map(m *Module, start, end, offset uint64) {
	space.Unmap(start, end)
	if m == nil {
		return
	}
	if bias, isCode := m.ELF.Bias(start, end-start, offset); isCode {
		*space = append(*space, Segment{Start: start, End: end, Module: m, Bias: bias})
	}
}

// Unmap empties the range from start up to end. Copies of the space are not changed.
func (space *Space) Unmap(start, end uint64) {
	var kept Space
	for _, s := range *space {
		if s.Start < start {
			below := s
			below.End = min(s.End, start)
			kept = append(kept, below)
		}
		if s.End > end {
			above := s
			above.Start = max(s.Start, end)
			kept = append(kept, above)
		}
	}
	*space = kept
}
