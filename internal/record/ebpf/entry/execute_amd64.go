package entry

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	"golang.org/x/arch/x86/x86asm"
)

const mode64Bit = 64 // for x86asm.Decode

// endbr64 does nothing, and x86asm does not know it.
var endbr64 = []byte{0xf3, 0x0f, 0x1e, 0xfa}

// vzeroupper changes no general register, and x86asm gets its length wrong.
var vzeroupper = []byte{0xc5, 0xf8, 0x77}

// skippedLength is that of an instruction that is not given to x86asm, or 0.
func skippedLength(code []byte) uint64 {
	for _, known := range [][]byte{endbr64, vzeroupper} {
		if bytes.HasPrefix(code, known) {
			return uint64(len(known))
		}
	}
	return 0
}

var (
	changesNothing = []x86asm.Op{x86asm.NOP, x86asm.CMP, x86asm.TEST, x86asm.BT, x86asm.PAUSE}
	// These write their first operand and no other register.
	changesFirstOperand = []x86asm.Op{
		x86asm.ADD, x86asm.SUB, x86asm.ADC, x86asm.SBB, x86asm.AND, x86asm.OR, x86asm.XOR, x86asm.NOT, x86asm.NEG,
		x86asm.INC, x86asm.DEC, x86asm.SHL, x86asm.SHR, x86asm.SAR, x86asm.ROL, x86asm.ROR,
		x86asm.MOVZX, x86asm.MOVSX, x86asm.MOVSXD, x86asm.MOVD, x86asm.MOVQ,
		x86asm.MOVAPS, x86asm.MOVUPS, x86asm.MOVDQA, x86asm.MOVDQU, x86asm.PXOR, x86asm.XORPS, x86asm.PUNPCKLQDQ,
	}
)

// Instruction returns the first instruction of some code, or its first byte if that can't be decoded.
func Instruction(code []byte) []byte {
	in, _ := x86asm.Decode(code, mode64Bit)
	return code[:min(max(in.Len, 1), len(code))]
}

// isDecodable reports whether some code starts with an instruction that execute can apply.
func isDecodable(code []byte) bool {
	in, err := x86asm.Decode(code, mode64Bit)
	return skippedLength(code) > 0 || err == nil && in.Op != 0
}

// hasNoRetsBut reads a function from start to end, which also finds the cases of a switch.
func (f *Function) hasNoRetsBut(known []uint64) bool {
	for address := f.Address; f.contains(address); {
		length := skippedLength(f.Code(address))
		if length == 0 {
			in, err := x86asm.Decode(f.Code(address), mode64Bit)
			if err != nil || in.Op == x86asm.RET && !slices.Contains(known, address) {
				return false
			}
			length = uint64(in.Len)
		}
		address += length
	}
	return true
}

// execute applies one instruction. Whatever it does not understand, it takes to have changed.
func (s *state) execute(address uint64, codeAt func(uint64) []byte) (step, error) {
	code := codeAt(address)
	if length := skippedLength(code); length > 0 {
		return step{next: []uint64{address + length}}, nil
	}
	in, err := x86asm.Decode(code, mode64Bit)
	if err != nil || in.Op == 0 {
		return step{}, errors.New("not an instruction")
	}
	after := address + uint64(in.Len)
	target, direct := in.Args[0].(x86asm.Rel)
	switch {
	case in.Op == x86asm.RET:
		return step{returns: true}, nil
	case in.Op == x86asm.UD2, in.Op == x86asm.HLT, in.Op == x86asm.INT:
		return step{}, nil
	case in.Op == x86asm.CALL:
		s.forget(callerSaved...)
		clear(s.stack)
		return step{next: []uint64{after}, calls: true}, nil
	case in.Op == x86asm.JMP && !direct:
		return step{jumpsIndirectly: true, slot: slotOf(&in, after)}, nil
	case in.Op == x86asm.JMP:
		return step{next: []uint64{after + uint64(target)}}, nil
	case direct:
		if !isJump(in.Op) { // loop and xbegin
			s.forget(rax, rcx)
		}
		return step{next: []uint64{after, after + uint64(target)}}, nil
	}
	s.compute(&in)
	return step{next: []uint64{after}}, nil
}

// slotOf returns the address of an instruction's first operand, if that is relative to the instruction's end.
func slotOf(in *x86asm.Inst, end uint64) uint64 {
	if memory, isMemory := in.Args[0].(x86asm.Mem); isMemory && memory.Base == x86asm.RIP {
		return end + uint64(int32(memory.Disp))
	}
	return 0
}

// jumpSlot returns the slot that the instruction at an address jumps through: itself, or by way of
// a stub in the procedure linkage table. It returns 0 for any other instruction.
func (f *Function) jumpSlot(address uint64) uint64 {
	in, err := x86asm.Decode(f.Code(address), mode64Bit)
	if target, isDirect := in.Args[0].(x86asm.Rel); err == nil && in.Op == x86asm.JMP && isDirect {
		address += uint64(in.Len) + uint64(target)
		address += skippedLength(f.Code(address))
		in, err = x86asm.Decode(f.Code(address), mode64Bit)
	}
	if err != nil || in.Op != x86asm.JMP {
		return 0
	}
	return slotOf(&in, address+uint64(in.Len))
}

// isJump reports whether an operation is jmp or a conditional jump.
func isJump(op x86asm.Op) bool { return strings.HasPrefix(op.String(), "J") }

// compute applies an instruction that leads to the next.
func (s *state) compute(in *x86asm.Inst) {
	to := in.Args[0]
	from := in.Args[1]
	amount, byConstant := from.(x86asm.Imm)
	movesWholeWord := in.DataSize != 16 // of a push or a pop
	switch {
	case slices.Contains(changesNothing, in.Op):
	case in.Op == x86asm.MOV:
		s.write(in, to, s.read(in, from))
	case in.Op == x86asm.LEA:
		memory, _ := from.(x86asm.Mem)
		s.write(in, to, s.addressOf(memory))
	case in.Op == x86asm.PUSH && movesWholeWord:
		pushed := s.read(in, to)
		s.registers[rsp] = s.registers[rsp].plus(-wordSize)
		s.store(s.registers[rsp], pushed, wordSize)
	case in.Op == x86asm.POP && movesWholeWord:
		s.registers[rsp] = s.registers[rsp].plus(wordSize)
		s.write(in, to, value{})
	case in.Op == x86asm.LEAVE:
		s.registers[rsp] = s.registers[rbp].plus(wordSize)
		s.forget(rbp)
	case in.Op == x86asm.ADD && byConstant:
		s.write(in, to, s.read(in, to).plus(int64(amount)))
	case in.Op == x86asm.SUB && byConstant:
		s.write(in, to, s.read(in, to).plus(-int64(amount)))
	case in.Op == x86asm.XOR && to == from:
		s.write(in, to, value{kind: constant})
	case writesOnlyFirstOperand(in):
		s.write(in, to, value{})
	default:
		s.forgetWhatMayChange(in)
	}
}

func writesOnlyFirstOperand(in *x86asm.Inst) bool {
	if in.Op == x86asm.IMUL {
		return in.Args[1] != nil // with one operand, it writes rax and rdx
	}
	name := in.Op.String()
	isConditional := strings.HasPrefix(name, "SET") || strings.HasPrefix(name, "CMOV")
	return isConditional || slices.Contains(changesFirstOperand, in.Op)
}

// forgetWhatMayChange applies an instruction that is not understood. Instructions have implicit
// operands, but only those of the stack touch rsp or rbp.
func (s *state) forgetWhatMayChange(in *x86asm.Inst) {
	s.forget(rbx)
	s.forget(callerSaved...)
	s.write(in, in.Args[0], value{})
	s.write(in, in.Args[1], value{})
	clear(s.stack)
	if usesStack(in.Op) {
		s.forget(rsp, rbp)
	}
}

func usesStack(op x86asm.Op) bool {
	isPush := strings.HasPrefix(op.String(), "PUSH")
	isPop := strings.HasPrefix(op.String(), "POP") && op != x86asm.POPCNT
	return isPush || isPop || op == x86asm.ENTER
}

// generalRegister returns the full register and the operand's size in bytes. That is 0 for any other
// sort of register.
func generalRegister(r x86asm.Reg) (Register, int) {
	switch {
	case x86asm.RAX <= r && r <= x86asm.R15:
		return Register(r - x86asm.RAX), 8
	case x86asm.EAX <= r && r <= x86asm.R15L:
		return Register(r - x86asm.EAX), 4
	case x86asm.AX <= r && r <= x86asm.R15W:
		return Register(r - x86asm.AX), 2
	case x86asm.AH <= r && r <= x86asm.R15B:
		return Register(r - x86asm.AH), 1 // ah to bh, then spl onwards
	case x86asm.AL <= r && r <= x86asm.BL:
		return Register(r - x86asm.AL), 1
	}
	return 0, 0
}

// addressOf knows only addresses on the stack, of the form register plus constant.
func (s *state) addressOf(m x86asm.Mem) value {
	base, size := generalRegister(m.Base)
	if size != wordSize || m.Index != 0 || m.Segment != 0 {
		return value{}
	}
	return s.registers[base].plus(int64(int32(m.Disp)))
}

func (s *state) read(in *x86asm.Inst, operand x86asm.Arg) value {
	switch o := operand.(type) {
	case x86asm.Reg:
		register, size := generalRegister(o)
		return s.registers[register].cut(size)
	case x86asm.Imm:
		return value{kind: constant, n: int64(o)}
	case x86asm.Mem:
		if at := s.addressOf(o); at.kind == stackAddress {
			return s.stack[at.n].cut(in.MemBytes)
		}
	}
	return value{}
}

func (s *state) write(in *x86asm.Inst, operand x86asm.Arg, v value) {
	switch o := operand.(type) {
	case x86asm.Reg:
		if register, size := generalRegister(o); size > 0 {
			s.registers[register] = v.cut(size)
		}
	case x86asm.Mem:
		base, size := generalRegister(o.Base)
		isOnStack := size > 0 && s.registers[base].kind == stackAddress
		if isOnStack && o.Index != 0 {
			clear(s.stack) // it can be any word there
		}
		s.store(s.addressOf(o), v.cut(in.MemBytes), max(in.MemBytes, 1))
	}
}
