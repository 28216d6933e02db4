package bpf

import (
	"encoding/binary"

	"github.com/mrtrace/mrtrace/internal/symbolize/unwind"
)

const (
	blockSize = uint64(len(genBlockRecord{}.Data))
	wordSize  = 8
)

// StackCopy is what is needed to unwind a stack that the programs could not walk.
type StackCopy struct {
	Registers [unwind.RegisterCount]uint64 // the caller's, as DWARF numbers them
	Dropped   bool                         // blocks are missing because the ring was full

	blocks    map[uint64]*genBlockRecord // by address; only those that hold an address are copied
	originals map[uint64]uint64          // return addresses that return probes have replaced, by their place
}

func newStackCopy(context genStackContext, blocks map[uint64]*genBlockRecord) *StackCopy {
	s := &StackCopy{Registers: context.Registers, blocks: blocks, originals: map[uint64]uint64{}}
	for _, hijacked := range context.Hijacked {
		if hijacked.Slot != 0 {
			s.originals[hijacked.Slot] = hijacked.Original
		}
	}
	// At a ret instruction, another tracer's return probe is still ahead.
	returnSlot := s.Registers[unwind.SPRegister] - wordSize
	if original, replaced := s.originals[returnSlot]; replaced {
		s.Registers[unwind.PCRegister] = original
	}
	return s
}

// Word reads the stack as it would be with no probes. It returns false for what was not copied.
func (s *StackCopy) Word(address uint64) (uint64, bool) {
	if original, replaced := s.originals[address]; replaced {
		return original, true
	}
	offset := address % blockSize
	block := s.blocks[address-offset]
	if block == nil || offset+wordSize > blockSize {
		return 0, false
	}
	return binary.NativeEndian.Uint64(block.Data[offset:]), true
}
