package unwind

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"slices"
	"sort"

	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
)

// searchTable is the binary search table of .eh_frame_hdr.
type searchTable struct {
	// entries are sorted, and nil if the file has no table. Each has two
	// offsets from base: of a function's start, and of its FDE.
	entries []byte
	base    uint64
}

const (
	searchEntrySize = 8
	fdeColumn       = 4 // where an entry has its second offset
)

func readSearchTable(file *elffile.File) searchTable {
	const (
		usualEncodings = "\x01\x1b\x03\x3b" // version 1 with 4-byte relative entries, as every linker writes
		countOffset    = 8
		headerSize     = 12
	)
	i := slices.IndexFunc(file.Segments, func(p elf.Prog64) bool { return elf.ProgType(p.Type) == elf.PT_GNU_EH_FRAME })
	if i < 0 {
		return searchTable{}
	}
	segment := file.Segments[i]
	data, err := file.Read(segment.Vaddr, segment.Filesz)
	if err != nil || len(data) < headerSize || !bytes.HasPrefix(data, []byte(usualEncodings)) {
		return searchTable{}
	}
	entries := data[headerSize:]
	count := min(int(binary.LittleEndian.Uint32(data[countOffset:])), len(entries)/searchEntrySize)
	return searchTable{entries: entries[:count*searchEntrySize], base: segment.Vaddr}
}

// nearestFDE returns where the FDE is of the last function that starts at or before an address.
func (s searchTable) nearestFDE(address uint64) (fdeAddress uint64, found bool) {
	count := len(s.entries) / searchEntrySize
	after := sort.Search(count, func(i int) bool { return s.addressAt(i*searchEntrySize) > address })
	if after == 0 {
		return 0, false
	}
	return s.addressAt((after-1)*searchEntrySize + fdeColumn), true
}

func (s searchTable) addressAt(position int) uint64 {
	offset := int32(binary.LittleEndian.Uint32(s.entries[position:]))
	return s.base + uint64(offset)
}
