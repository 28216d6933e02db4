package entry

import "golang.org/x/arch/arm64/arm64asm"

// A stub of the procedure linkage table is adrp, ldr, add and br. A landing pad can come before it.
const stubJump = 3 * LongestInstruction

// slotOfStub returns the slot of the global offset table that a stub at an address jumps through, or 0.
func slotOfStub(address uint64, code func(uint64) []byte) uint64 {
	const (
		loadX17FromX16, offsetBits = 0xf9400211, 0xfff << 10
		jumpThroughX17             = 0xd61f0220
		pageSize                   = 4096 // of adrp, whatever the kernel's
	)
	if isHint(wordOf(code(address))) {
		address += LongestInstruction
	}
	first, _ := arm64asm.Decode(code(address))
	page, _ := targetOf(&first, address&^(pageSize-1))
	load := wordOf(code(address + LongestInstruction))
	jump := wordOf(code(address + stubJump))
	if first.Op != arm64asm.ADRP || load&^offsetBits != loadX17FromX16 || jump != jumpThroughX17 {
		return 0
	}
	return page + uint64(field(load, 10, 12))*wordSize
}

// slotVia returns the slot of the stub that an instruction leads to, if its operation is the given one. Otherwise 0.
func slotVia(op arm64asm.Op, address uint64, code func(uint64) []byte) uint64 {
	in, _ := arm64asm.Decode(code(address))
	distance, isDirect := in.Args[0].(arm64asm.PCRel)
	if in.Op != op || !isDirect {
		return 0
	}
	return slotOfStub(address+uint64(distance), code)
}

// SlotCalledBy returns the slot that a call at an address goes through by way of a stub, or 0.
func SlotCalledBy(address uint64, code func(uint64) []byte) uint64 {
	return slotVia(arm64asm.BL, address, code)
}

// jumpSlot is the same for a jump.
func (f *Function) jumpSlot(address uint64) uint64 { return slotVia(arm64asm.B, address, f.Code) }
