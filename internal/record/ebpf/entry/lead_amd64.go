package entry

import (
	"bytes"

	"golang.org/x/arch/x86/x86asm"
)

// Lead is the length in bytes of a function's first few instructions, if they change only registers
// and a push or a jump follows. Otherwise it is 0. The kernel emulates those two under a probe. Any
// other takes a second trap, which costs more than all the rest.
func Lead(f Function) uint64 {
	const mostSkipped = 4
	address := f.Address
	if bytes.HasPrefix(f.Code(address), endbr64) {
		address += uint64(len(endbr64))
	}
	for range mostSkipped + 1 {
		in, err := x86asm.Decode(f.Code(address), mode64Bit)
		if err != nil || !f.contains(address) {
			break
		}
		if isEmulated(&in) {
			return address - f.Address
		}
		if !changesOnlyRegisters(&in) {
			break
		}
		address += uint64(in.Len)
	}
	return 0
}

// isEmulated reports whether an instruction is a push of a register or a direct jump.
func isEmulated(in *x86asm.Inst) bool {
	switch in.Args[0].(type) {
	case x86asm.Reg:
		return in.Op == x86asm.PUSH
	case x86asm.Rel:
		return isJump(in.Op)
	default:
		return false
	}
}

// changesOnlyRegisters knows the commonest instructions that leave memory and the stack pointer alone.
func changesOnlyRegisters(in *x86asm.Inst) bool {
	switch in.Op {
	case x86asm.CMP, x86asm.TEST:
		return true
	case x86asm.MOV, x86asm.LEA, x86asm.XOR:
		operand, _ := in.Args[0].(x86asm.Reg)
		written, size := generalRegister(operand)
		return size > 0 && written != rsp
	default:
		return false
	}
}
