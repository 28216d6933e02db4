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
	unwind.Thread
	Dropped bool // blocks are missing because the ring was full

	context genStackContext
	blocks  map[uint64]*genBlockRecord // by address; only those that hold an address are copied
}

func newStackCopy(context genStackContext, blocks map[uint64]*genBlockRecord) *StackCopy {
	s := &StackCopy{context: context, blocks: blocks}
	s.Thread = unwind.Thread{Registers: context.Registers, Stack: s.word, Original: s.original}
	return s
}

func (s *StackCopy) word(address uint64) (uint64, bool) {
	offset := address % blockSize
	block := s.blocks[address-offset]
	if block == nil || offset+wordSize > blockSize {
		return 0, false
	}
	return binary.NativeEndian.Uint64(block.Data[offset:]), true
}

func (s *StackCopy) original(returnAddress, sp uint64) uint64 {
	for _, hijacked := range s.context.Hijacked {
		if returnAddress == s.context.Trampoline && hijacked.Sp == sp {
			return hijacked.Original
		}
	}
	return returnAddress
}
