package elffile

import (
	"debug/elf"
	"encoding/binary"
	"slices"
)

// Slot is an entry of the global offset table, which the loader fills with a function's address.
type Slot struct {
	Name    string // empty if it has no symbol
	Address uint64 // 0 unless the file itself defines the function
	// IsIndirect says that code in the file chooses the function as it is loaded, as for the C library's memset.
	IsIndirect bool
}

// Slots returns the slots of functions, by their addresses.
func (f *File) Slots() map[uint64]Slot {
	const relocationSize = 24 // with its addend
	symbols := f.DynamicSymbols()
	slots := map[uint64]Slot{}
	for _, section := range []string{".rela.dyn", ".rela.plt"} {
		relocations := f.SectionData(section)
		whole := relocations[:len(relocations)/relocationSize*relocationSize]
		for relocation := range slices.Chunk(whole, relocationSize) {
			address := binary.LittleEndian.Uint64(relocation)
			index := elf.R_SYM64(binary.LittleEndian.Uint64(relocation[8:]))
			if index != 0 {
				slots[address] = slotOf(symbols, symbols.At(index))
			} else if section == ".rela.plt" {
				slots[address] = Slot{IsIndirect: true}
			}
		}
	}
	return slots
}

func slotOf(table *SymbolTable, symbol Symbol) Slot {
	slot := Slot{Name: table.Name(symbol)}
	if isDefined := symbol.Size > 0; isDefined && symbol.IsFunction() {
		slot.Address = symbol.Address
	}
	return slot
}
