package code

import "github.com/mrtrace/mrtrace/internal/record/ebpf/entry"

// slotCalledAt returns the slot of the global offset table that a call goes through by a stub, or 0.
func slotCalledAt(m *Module, returnAddress uint64) uint64 {
	code := func(address uint64) []byte { return m.ELF.ReadSome(address, entry.LongestInstruction) }
	return entry.SlotCalledBy(returnAddress-entry.LongestInstruction, code)
}
