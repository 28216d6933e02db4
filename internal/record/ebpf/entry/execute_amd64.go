package entry

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"strings"

	"golang.org/x/arch/x86/x86asm"
)

var endbr64 = []byte{0xf3, 0x0f, 0x1e, 0xfa}

var (
	changesNothing = []x86asm.Op{x86asm.NOP, x86asm.CMP, x86asm.TEST, x86asm.BT, x86asm.PAUSE}
	// These write their first operand and no other register.
	changesFirstOperand = []x86asm.Op{
		x86asm.ADD, x86asm.SUB, x86asm.ADC, x86asm.SBB, x86asm.AND, x86asm.OR, x86asm.XOR, x86asm.NOT, x86asm.NEG,
		x86asm.INC, x86asm.DEC, x86asm.SHL, x86asm.SHR, x86asm.SAR, x86asm.ROL, x86asm.ROR, x86asm.MOVZX, x86asm.MOVSX, x86asm.MOVSXD,
		x86asm.MOVD, x86asm.MOVQ, x86asm.MOVAPS, x86asm.MOVUPS, x86asm.MOVDQA, x86asm.MOVDQU, x86asm.PXOR, x86asm.XORPS, x86asm.PUNPCKLQDQ,
	}
)

// Instruction returns the first instruction of some code, or its first byte if that can't be decoded.
func Instruction(code []byte) []byte {
	in, _ := x86asm.Decode(code, 64)
	return code[:min(max(in.Len, 1), len(code))]
}

// execute applies one instruction. Whatever it does not understand, it takes to have changed.
func (s *state) execute(address uint64, code []byte) (step, error) {
	if bytes.HasPrefix(code, endbr64) {
		return step{next: []uint64{address + uint64(len(endbr64))}}, nil
	}
	in, err := x86asm.Decode(code, 64)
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
		s.forget(lostInCalls...)
		clear(s.stack)
		return step{next: []uint64{after}, calls: true}, nil
	case in.Op == x86asm.JMP && !direct:
		return step{lost: true}, nil
	case in.Op == x86asm.JMP:
		return step{next: []uint64{after + uint64(target)}}, nil
	case direct:
		if !strings.HasPrefix(in.Op.String(), "J") { // loop and xbegin
			s.forget(rax, rcx)
		}
		return step{next: []uint64{after, after + uint64(target)}}, nil
	}
	s.compute(&in)
	return step{next: []uint64{after}}, nil
}

func (s *state) compute(in *x86asm.Inst) {
	to, from, name := in.Args[0], in.Args[1], in.Op.String()
	amount, byConstant := from.(x86asm.Imm)
	switch {
	case slices.Contains(changesNothing, in.Op):
	case in.Op == x86asm.MOV:
		s.write(in, to, s.read(in, from))
	case in.Op == x86asm.LEA:
		memory, _ := from.(x86asm.Mem)
		s.write(in, to, s.addressOf(memory))
	case in.Op == x86asm.PUSH && in.DataSize != 16:
		pushed := s.read(in, to)
		s.registers[rsp] = s.registers[rsp].plus(-8)
		s.store(s.registers[rsp], pushed, 8)
	case in.Op == x86asm.POP && in.DataSize != 16:
		s.registers[rsp] = s.registers[rsp].plus(8)
		s.write(in, to, value{})
	case in.Op == x86asm.LEAVE:
		s.registers[rsp], s.registers[rbp] = s.registers[rbp].plus(8), value{}
	case in.Op == x86asm.ADD && byConstant:
		s.write(in, to, s.read(in, to).plus(int64(amount)))
	case in.Op == x86asm.SUB && byConstant:
		s.write(in, to, s.read(in, to).plus(-int64(amount)))
	case in.Op == x86asm.XOR && to == from:
		s.write(in, to, value{kind: constant})
	case slices.Contains(changesFirstOperand, in.Op), in.Op == x86asm.IMUL && from != nil,
		strings.HasPrefix(name, "SET"), strings.HasPrefix(name, "CMOV"):
		s.write(in, to, value{})
	default:
		// Instructions have implicit operands, but only those of the stack touch rsp or rbp.
		s.forget(append([]Register{rbx}, lostInCalls...)...)
		s.write(in, to, value{})
		s.write(in, from, value{})
		clear(s.stack)
		if strings.HasPrefix(name, "PUSH") || strings.HasPrefix(name, "POP") && in.Op != x86asm.POPCNT || in.Op == x86asm.ENTER {
			s.forget(rsp, rbp)
		}
	}
}

func (s *state) forget(registers ...Register) {
	for _, register := range registers {
		s.registers[register] = value{}
	}
}

// general returns the full register and the operand's size, which is 0 for any other sort of register.
func general(r x86asm.Reg) (Register, int) {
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

func (s *state) addressOf(m x86asm.Mem) value {
	if base, size := general(m.Base); size == 8 && m.Index == 0 && m.Segment == 0 {
		return s.registers[base].plus(int64(int32(m.Disp)))
	}
	return value{}
}

func (s *state) read(in *x86asm.Inst, operand x86asm.Arg) value {
	switch o := operand.(type) {
	case x86asm.Reg:
		register, size := general(o)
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
		if register, size := general(o); size > 0 {
			s.registers[register] = v.cut(size)
		}
	case x86asm.Mem:
		if base, size := general(o.Base); o.Index != 0 && size > 0 && s.registers[base].kind == stackAddress {
			clear(s.stack)
		}
		s.store(s.addressOf(o), v.cut(in.MemBytes), max(in.MemBytes, 1))
	}
}

func (s *state) store(at, v value, size int) {
	if at.kind != stackAddress {
		if s.registers[rsp].kind != stackAddress {
			clear(s.stack) // it may be the stack all the same
		}
		return
	}
	maps.DeleteFunc(s.stack, func(offset int64, old value) bool { return offset < at.n+int64(size) && at.n < offset+int64(old.size) })
	const mostCopies = 32 // each instruction keeps its own state
	if v.kind == argument && len(s.stack) < mostCopies {
		s.stack[at.n] = v
	}
}
