package entry

import (
	"encoding/binary"
	"slices"
)

// machine_amd64.go has the same names, and explains them.
const (
	Breakpoint = "\xa0\x00\x20\xd4" // brk 5
	// PatchSize is that of older UCX, which writes four moves and a jump. Newer writes a load, a jump and an address.
	PatchSize          = 20
	LongestInstruction = 4
	StructsGoOnStack   = false
)

// The registers. OnStack is none.
const (
	resultRegister Register = 0
	lastTemporary  Register = 18
	linkRegister   Register = 30
	stackPointer   Register = 31
	OnStack        Register = 32
)

var argumentRegisters = [ArgumentRegisters]Register{0, 1, 2, 3, 4, 5}

func (s *state) noteReturnAddress() {
	s.registers[linkRegister] = value{kind: returnAddress, size: wordSize}
}

// A return probe on an address that is signed, or is in the frame, would crash the job or never fire.
func (s *state) isAsAtStart() bool {
	isPlain := s.registers[linkRegister] == value{kind: returnAddress, size: wordSize}
	hasCopy := slices.ContainsFunc(s.registers[:linkRegister], func(v value) bool { return v.kind == returnAddress })
	return isPlain && !hasCopy && s.registers[stackPointer] == value{kind: stackAddress}
}

// canProbe is false for what the kernel refuses, and for a load that is relative to the instruction. Before Linux
// 6.12, a probe on that can crash the machine.
func canProbe(code []byte) bool {
	if len(code) < LongestInstruction {
		return false
	}
	word := binary.LittleEndian.Uint32(code)
	switch {
	case isLiteralLoad(word), word&0x3f000000 == 0x08000000: // the second is of exclusive access
		return false
	case word&0xfe000000 == 0xd6000000: // a jump through a register, which must not authenticate it
		return word&0x0800 == 0
	case isHint(word):
		return !authenticates(word)
	}
	return true
}

func opensExclusive(code []byte) bool { return wordOf(code)&0x3fc00000 == 0x08400000 }

func isHint(word uint32) bool { return word&0xfffff01f == 0xd503201f }

// signs and authenticates take a hint, and report whether it is one that does that to the link register.
func signs(hint uint32) bool         { return hint>>7&0x1f == 6 }
func authenticates(hint uint32) bool { return hint>>7&0x1f == 7 }

// Lead is 0, as the kernel takes two traps for nearly every instruction.
func Lead(Function) uint64 { return 0 }
