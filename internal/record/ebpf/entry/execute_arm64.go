package entry

import (
	"encoding/binary"
	"errors"
	"slices"

	"golang.org/x/arch/arm64/arm64asm"
)

// Instruction returns the first instruction of some code.
func Instruction(code []byte) []byte { return code[:min(LongestInstruction, len(code))] }

// isDecodable is true for any whole instruction. Those that arm64asm does not know lead to the next, but for a few.
func isDecodable(code []byte) bool { return len(code) >= LongestInstruction }

func wordOf(code []byte) uint32 {
	if !isDecodable(code) {
		return 0 // which is never an instruction
	}
	return binary.LittleEndian.Uint32(code)
}

// isReturn takes in retaa and retab.
func isReturn(word uint32) bool { return word == 0xd65f03c0 || word&^0x400 == 0xd65f0bff }

// hasNoRetsBut reads a function from start to end, which also finds the cases of a switch.
func (f *Function) hasNoRetsBut(known []uint64) bool {
	for address := f.Address; f.contains(address); address += LongestInstruction {
		code := f.Code(address)
		if !isDecodable(code) || isReturn(wordOf(code)) && !slices.Contains(known, address) {
			return false
		}
	}
	return true
}

// execute applies one instruction. Whatever it does not understand, it takes to have changed.
func (s *state) execute(address uint64, code func(uint64) []byte) (step, error) {
	if !isDecodable(code(address)) {
		return step{}, errors.New("not an instruction")
	}
	word := wordOf(code(address))
	after := address + LongestInstruction
	in, _ := arm64asm.Decode(code(address))
	target, isRelative := targetOf(&in, address)
	_, isConditional := in.Args[0].(arm64asm.Cond)
	throughRegister := word&0xfe000000 == 0xd6000000
	switch {
	case isReturn(word):
		return step{returns: true}, nil
	case word>>16 == 0, in.Op == arm64asm.BRK, in.Op == arm64asm.HLT:
		return step{}, nil
	case in.Op == arm64asm.BL, throughRegister && word>>21&7 == 1:
		s.call()
		return step{next: []uint64{after}, calls: true}, nil
	case throughRegister:
		return step{jumpsIndirectly: true, slot: slotOfStub(address-stubJump, code)}, nil
	case in.Op == arm64asm.B && !isConditional:
		return step{next: []uint64{target}}, nil
	case isRelative && slices.Contains(conditionalJumps, in.Op):
		return step{next: []uint64{after, target}}, nil
	case isHint(word):
		s.hint(word)
	case !s.move(word) && !s.transfer(word):
		s.forgetWhatMayChange(&in, word)
	}
	return step{next: []uint64{after}}, nil
}

var conditionalJumps = []arm64asm.Op{arm64asm.B, arm64asm.CBZ, arm64asm.CBNZ, arm64asm.TBZ, arm64asm.TBNZ}

func targetOf(in *arm64asm.Inst, address uint64) (target uint64, isRelative bool) {
	for _, operand := range in.Args {
		if distance, isRelative := operand.(arm64asm.PCRel); isRelative {
			return address + uint64(distance), true
		}
	}
	return 0, false
}

func (s *state) call() {
	for register := range lastTemporary + 1 {
		s.forget(register)
	}
	s.forget(linkRegister)
	// The callee may have been given the address of an argument's copy.
	for offset, v := range s.stack {
		if v.kind != returnAddress {
			delete(s.stack, offset)
		}
	}
}

// hint counts in the return address's n how often it has been signed.
func (s *state) hint(word uint32) {
	link := &s.registers[linkRegister]
	switch {
	case link.kind == returnAddress && signs(word):
		link.n++
	case link.kind == returnAddress && authenticates(word):
		link.n--
	case word>>8&0xf == 1: // the forms that sign x17
		s.forget(17)
	}
}

// field returns some bits of an instruction, and signedField does so with their sign.
func field(word uint32, lowest, count int) int64 { return int64(word >> lowest & (1<<count - 1)) }

func signedField(word uint32, lowest, count int) int64 {
	return int64(int32(word<<(32-lowest-count)) >> (32 - count))
}

// The places of the registers in an instruction.
func destinationOf(word uint32) Register { return Register(field(word, 0, 5)) }
func baseOf(word uint32) Register        { return Register(field(word, 5, 5)) }
func secondOf(word uint32) Register      { return Register(field(word, 10, 5)) }
func operandOf(word uint32) Register     { return Register(field(word, 16, 5)) }

// read and write are for an operand in which 31 is no stack pointer, but the register that is always zero.
func (s *state) read(register Register) value {
	if register == stackPointer {
		return value{kind: constant}
	}
	return s.registers[register]
}

func (s *state) write(register Register, v value) {
	if register != stackPointer {
		s.registers[register] = v
	}
}

// move applies an instruction that copies a register, sets it or adds a constant. It reports whether it was one.
// These go by the encoding, as arm64asm does not export the operands' values.
func (s *state) move(word uint32) bool {
	size := 4 << field(word, 31, 1)
	to := destinationOf(word)
	switch {
	case word&0x7fe0ffe0 == 0x2a0003e0: // mov
		s.write(to, s.read(operandOf(word)).cut(size))
	case word&0x7f800000 == 0x52800000: // movz
		s.write(to, value{kind: constant, n: field(word, 5, 16) << (16 * field(word, 21, 2))})
	case word&0x3f800000 == 0x11000000: // add or sub
		amount := field(word, 10, 12) << (12 * field(word, 22, 1))
		if field(word, 30, 1) == 1 {
			amount = -amount
		}
		s.registers[to] = s.registers[baseOf(word)].plus(amount).cut(size)
	default:
		return false
	}
	return true
}

// transfer applies a load or a store of one or two registers at a constant offset. It reports whether it was one.
func (s *state) transfer(word uint32) bool {
	isVector := field(word, 26, 1) == 1
	registers := []Register{destinationOf(word)}
	size := int64(1) << field(word, 30, 2)
	var offset int64
	var changesBase, addsAfter bool
	switch {
	case word&0x3a000000 == 0x28000000 && (isVector || field(word, 30, 1) == 0): // ldp or stp
		registers = append(registers, secondOf(word))
		size = 4 << field(word, 31, 1)
		if isVector {
			size = 4 << field(word, 30, 2)
		}
		offset = signedField(word, 15, 7) * size
		changesBase = field(word, 23, 1) == 1
		addsAfter = field(word, 23, 2) == 1
	case word&0x3b800000 == 0x39000000: // ldr or str
		offset = field(word, 10, 12) * size
	case word&0x3ba00000 == 0x38000000: // the same, with a small offset that has a sign
		offset = signedField(word, 12, 9)
		changesBase = field(word, 10, 1) == 1
		addsAfter = field(word, 10, 2) == 1
	default:
		return false
	}

	base := s.registers[baseOf(word)]
	if changesBase {
		s.registers[baseOf(word)] = base.plus(offset)
	}
	if addsAfter {
		offset = 0
	}
	isLoad := field(word, 22, 1) == 1
	for i, register := range registers {
		s.loadOrStore(register, base.plus(offset+int64(i)*size), int(size), isLoad, isVector)
	}
	return true
}

func (s *state) loadOrStore(register Register, at value, size int, isLoad, isVector bool) {
	switch {
	case isLoad && isVector:
	case isLoad && at.kind == stackAddress:
		s.write(register, s.stack[at.n].cut(size))
	case isLoad:
		s.write(register, value{})
	case isVector:
		s.store(at, value{}, size)
	default:
		s.store(at, s.read(register).cut(size), size)
	}
}

// forgetWhatMayChange applies any other instruction that leads to the next.
func (s *state) forgetWhatMayChange(in *arm64asm.Inst, word uint32) {
	if usesMemory(word) || in.Op == 0 {
		s.forgetForUnknown(word)
		return
	}
	if slices.Contains(changesOnlyFlags, in.Op) {
		return
	}
	switch to := in.Args[0].(type) {
	case arm64asm.RegSP:
		s.forget(destinationOf(word))
	case arm64asm.Reg:
		if to <= arm64asm.XZR { // and no vector
			s.write(destinationOf(word), value{})
		}
	}
	if in.Op == arm64asm.SVC {
		s.forget(resultRegister)
	}
}

var changesOnlyFlags = []arm64asm.Op{arm64asm.CMP, arm64asm.CMN, arm64asm.TST, arm64asm.CCMP, arm64asm.CCMN}

// forgetForUnknown forgets each register that an instruction may write, and the stack if it may write there.
func (s *state) forgetForUnknown(word uint32) {
	base := baseOf(word)
	if s.registers[base].kind == stackAddress {
		clear(s.stack)
	}
	isSingleAccess := word&0x3a000000 == 0x38000000 || isLiteralLoad(word)
	if isVector := field(word, 26, 1) == 1; !isSingleAccess || !isVector {
		s.write(destinationOf(word), value{})
	}
	const addsVectorsToStackPointer = 0x0420501f
	switch {
	case isSingleAccess && word&0x39200400 != 0x38000400: // it leaves its base as it is
	case isSingleAccess:
		s.forget(base)
	case usesMemory(word):
		s.forget(base)
		s.write(secondOf(word), value{})
		s.write(operandOf(word), value{})
	case word&0xffa0f81f == addsVectorsToStackPointer:
		s.forget(stackPointer)
	}
}

func usesMemory(word uint32) bool    { return word&0x0a000000 == 0x08000000 }
func isLiteralLoad(word uint32) bool { return word&0x3b000000 == 0x18000000 }
