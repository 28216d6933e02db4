package entry

import (
	"bytes"
	"slices"
	"strings"

	"golang.org/x/arch/x86/x86asm"
)

// Lead is the length of a function's first few instructions, if they change only registers and a push or a
// jump follows. The kernel emulates those two under a probe. Any other takes a second trap, which costs more than all the rest.
func Lead(f Function) uint64 {
	const mostSkipped = 4
	address := f.Address
	if bytes.HasPrefix(f.Code(address), endbr64) {
		address += uint64(len(endbr64))
	}
	for range mostSkipped + 1 {
		in, err := x86asm.Decode(f.Code(address), 64)
		if err != nil || !f.contains(address) {
			break
		}
		register, isRegister := in.Args[0].(x86asm.Reg)
		if _, isDirect := in.Args[0].(x86asm.Rel); in.Op == x86asm.PUSH && isRegister || isDirect && strings.HasPrefix(in.Op.String(), "J") {
			return address - f.Address
		}
		written, size := general(register)
		setsRegister := size > 0 && written != rsp && slices.Contains([]x86asm.Op{x86asm.MOV, x86asm.LEA, x86asm.XOR}, in.Op)
		if !setsRegister && in.Op != x86asm.CMP && in.Op != x86asm.TEST {
			break
		}
		address += uint64(in.Len)
	}
	return 0
}
