package elffile

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"io"
	"slices"
)

// Soname returns the name that other files link to, or "".
func (f *File) Soname() string {
	const entrySize = 16 // of an Elf64_Dyn
	const maxEntries = 1 << 12
	dynamic := f.sectionOfType(elf.SHT_DYNAMIC)
	if dynamic == nil {
		return ""
	}
	count := min(dynamic.Size/entrySize, maxEntries)
	entries, _ := f.readAt(dynamic.Off, count*entrySize)
	for entry := range slices.Chunk(entries, entrySize) {
		tag := elf.DynTag(binary.LittleEndian.Uint64(entry))
		if tag == elf.DT_SONAME {
			return stringAt(f.stringTableOf(dynamic), binary.LittleEndian.Uint32(entry[8:]))
		}
	}
	return ""
}

// Mentions is for a file with no section headers. It reports whether its
// first segment, which has the dynamic symbols' names, has one of the names.
func (f *File) Mentions(names ...string) (bool, error) {
	i := slices.IndexFunc(f.Segments, isLoadable)
	if i < 0 {
		return false, nil
	}
	segment := f.reader(f.Segments[i].Off, min(f.Segments[i].Filesz, maxRead))

	const overlap = 64 // longer than any name, so none is missed between two reads
	window := make([]byte, overlap+streamBuffer)
	for {
		n, err := io.ReadFull(segment, window[overlap:])
		for _, name := range names {
			if bytes.Contains(window[:overlap+n], []byte(name)) {
				return true, nil
			}
		}
		if isEOF(err) {
			return false, nil
		}
		if err != nil {
			return false, err
		}
		copy(window, window[n:])
	}
}

// ErrnoSlot returns, for glibc, the address where the loader stores errno's
// offset from the thread pointer. For any other file it returns 0.
func (f *File) ErrnoSlot() (uint64, error) {
	if f.Soname() != "libc.so.6" {
		return 0, nil
	}
	found, err := f.DynamicSymbols().find([]string{"errno"})
	if len(found) == 0 {
		return 0, err
	}
	errno := found[0]

	relocations := bytes.NewReader(f.SectionData(".rela.dyn"))
	for relocations.Len() > 0 {
		var r elf.Rela64
		if err := binary.Read(relocations, binary.LittleEndian, &r); err != nil {
			return 0, err
		}
		symbol := elf.R_SYM64(r.Info)
		bySymbol := symbol == errno.Index
		byAddend := symbol == 0 && uint64(r.Addend) == errno.Address
		if elf.R_TYPE64(r.Info) == tlsOffsetRelocations[f.Machine] && (bySymbol || byAddend) {
			return r.Off, nil
		}
	}
	return 0, nil
}
