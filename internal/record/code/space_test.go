package code

import (
	"debug/elf"
	"math/rand/v2"
	"testing"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
)

// The code of a fake module is at this offset in its file, and at this address by its own account.
const (
	codeOffset  = 0x1000
	codeAddress = 0x401000
	codeSize    = 0x1000
)

func fakeModule(name string) *Module {
	code := elf.Prog64{
		Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_X), Off: codeOffset, Vaddr: codeAddress, Filesz: codeSize,
	}
	return &Module{Name: name, ELF: &elffile.File{Segments: []elf.Prog64{code}}}
}

func TestSpaceAgreesWithATableOfEveryAddress(t *testing.T) {
	type entry struct {
		module  *Module
		address uint64
	}
	const size = 64
	var table [size]entry
	for address := range table {
		table[address].address = uint64(address)
	}
	modules := []*Module{nil, fakeModule("a"), fakeModule("b")}
	random := rand.New(rand.NewPCG(1, 2))
	var space Space
	for range 500 {
		m := modules[random.IntN(len(modules))]
		start := random.Uint64N(size)
		end := start + 1 + random.Uint64N(size-start)
		intoCode := random.Uint64N(codeSize - size)
		space.Map(m, start, end, codeOffset+intoCode)
		for address := start; address < end; address++ {
			table[address] = entry{nil, address}
			if m != nil {
				table[address] = entry{m, codeAddress + intoCode + address - start}
			}
		}

		for i, want := range table {
			address := uint64(i)
			if m, inModule := space.Find(address); (entry{m, inModule}) != want {
				t.Fatalf("%#x is %#x in %v, want %+v", address, inModule, m, want)
			}
			if space.Overlaps(proc.Mapping{Start: address, End: address + 1}) != (want.module != nil) {
				t.Fatalf("Overlaps is wrong at %#x", address)
			}
		}
	}
}

func TestAMappingOfDataHidesTheCodeUnderIt(t *testing.T) {
	m := fakeModule("a")
	var space Space
	space.Map(m, 100, 200, codeOffset)
	before := space
	space.Map(m, 100, 200, codeOffset+codeSize)
	if len(space) != 0 {
		t.Errorf("the space is %+v", space)
	}
	if found, _ := before.Find(150); found != m {
		t.Error("a copy of the space has changed")
	}
}
