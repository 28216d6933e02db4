package elffile

import (
	"bufio"
	"debug/elf"
	"encoding/binary"
	"errors"
	"io"
	"slices"
)

// Symbol is an entry of a SymbolTable. It is small, and has no name until that is asked for.
type Symbol struct {
	Address, Size uint64
	Index         uint32
	name          uint32
	info          uint8
}

// IsFunction tells code from data.
func (s Symbol) IsFunction() bool { return elf.ST_TYPE(s.info) == elf.STT_FUNC }

// IsLocal reports whether only its own source file can refer to the symbol.
func (s Symbol) IsLocal() bool { return elf.ST_BIND(s.info) == elf.STB_LOCAL }

// SymbolTable reads from the file each time, as a large library's symbols take hundreds of megabytes.
type SymbolTable struct {
	entries, names, versions *io.SectionReader
}

// DynamicSymbols is the table of what the file exports. It is empty if the file has none.
func (f *File) DynamicSymbols() *SymbolTable {
	t := f.symbolTable(elf.SHT_DYNSYM)
	if s := f.sectionOfType(elf.SHT_GNU_VERSYM); s != nil {
		t.versions = f.part(s.Off, s.Size)
	}
	return t
}

// AllSymbols is the full table. It is empty if the file was stripped.
func (f *File) AllSymbols() *SymbolTable { return f.symbolTable(elf.SHT_SYMTAB) }

func (f *File) symbolTable(kind elf.SectionType) *SymbolTable {
	none := f.part(0, 0)
	if s := f.sectionOfType(kind); s != nil {
		return &SymbolTable{f.part(s.Off, s.Size), f.textsOf(s), none}
	}
	return &SymbolTable{none, none, none}
}

func (f *File) textsOf(s *Section) *io.SectionReader {
	if int(s.Link) >= len(f.Sections) {
		return f.part(0, 0)
	}
	return f.part(f.Sections[s.Link].Off, f.Sections[s.Link].Size)
}

func textAt(texts io.ReaderAt, offset uint32) string {
	var text [MaxName]byte
	n, _ := texts.ReadAt(text[:], int64(offset))
	return string(untilNull(text[:n]))
}

const streamBuffer = 64 << 10

// Each visits the symbols that the file defines.
func (t *SymbolTable) Each(visit func(Symbol)) error {
	count := uint64(t.entries.Size() / elf.Sym64Size)
	if err := checkLimit("symbols", count, maxSymbols); err != nil {
		return err
	}
	buffer := make([]byte, min(count, streamBuffer/elf.Sym64Size)*elf.Sym64Size)
	for index := uint32(0); uint64(index) < count; {
		entries := buffer[:min(uint64(len(buffer)), (count-uint64(index))*elf.Sym64Size)]
		if n, _ := t.entries.ReadAt(entries, int64(index)*elf.Sym64Size); n < len(entries) {
			return errCut
		}
		for entry := range slices.Chunk(entries, elf.Sym64Size) {
			if order := binary.LittleEndian; elf.SectionIndex(order.Uint16(entry[6:])) != elf.SHN_UNDEF {
				visit(Symbol{Address: order.Uint64(entry[8:]), Size: order.Uint64(entry[16:]), Index: index, name: order.Uint32(entry), info: entry[4]})
			}
			index++
		}
	}
	return nil
}

// At returns the symbol with an Index.
func (t *SymbolTable) At(index uint32) Symbol {
	var s elf.Sym64
	_ = binary.Read(io.NewSectionReader(t.entries, int64(index)*elf.Sym64Size, elf.Sym64Size), binary.LittleEndian, &s)
	return Symbol{Address: s.Value, Size: s.Size, Index: index, name: s.Name, info: s.Info}
}

// Name is empty if it can't be read.
func (t *SymbolTable) Name(s Symbol) string { return textAt(t.names, s.name) }

// version returns the number of a symbol's version, and whether only old programs link to that.
func (t *SymbolTable) version(s Symbol) elf.VersionIndex {
	var number [2]byte
	_, _ = t.versions.ReadAt(number[:], 2*int64(s.Index))
	return elf.VersionIndex(binary.LittleEndian.Uint16(number[:]))
}

// IsObsolete reports whether a symbol is name@VERSION, which only old programs link to.
func (t *SymbolTable) IsObsolete(s Symbol) bool { return t.version(s).IsHidden() }

// find returns the symbols with one of the names, with or without a version. It reads each table in order.
func (t *SymbolTable) find(names []string) (found []Symbol, err error) {
	var offsets []uint32
	if err := t.Each(func(s Symbol) { offsets = append(offsets, s.name) }); err != nil || len(offsets) == 0 {
		return nil, err
	}
	slices.Sort(offsets)
	wanted, err := t.offsetsOf(names, slices.Compact(offsets))
	if err != nil || len(wanted) == 0 {
		return nil, err
	}
	var count uint64
	err = t.Each(func(s Symbol) {
		if _, is := slices.BinarySearch(wanted, s.name); is {
			if count++; count <= maxDefinitions {
				found = append(found, s)
			}
		}
	})
	if err = errors.Join(err, checkLimit("functions to probe", count, maxDefinitions)); err != nil {
		return nil, err
	}
	return found, nil
}

// offsetsOf keeps those of some sorted offsets at which one of the names is.
func (t *SymbolTable) offsetsOf(names []string, offsets []uint32) ([]uint32, error) {
	isWanted, longest := map[string]bool{}, 0
	for _, name := range names {
		isWanted[name], longest = true, max(longest, len(name))
	}
	in, position, kept := bufio.NewReaderSize(nil, streamBuffer), int64(0), offsets[:0]
	for _, offset := range offsets {
		if skip := int64(offset) - position; skip < int64(in.Buffered()) {
			_, _ = in.Discard(int(skip))
		} else {
			in.Reset(io.NewSectionReader(t.names, int64(offset), t.names.Size()))
		}
		position = int64(offset)
		start, _ := in.Peek(longest + 1)
		if len(start) == 0 {
			return nil, errors.New("a symbol's name is missing")
		}
		if end := slices.IndexFunc(start, func(c byte) bool { return c == 0 || c == '@' }); end > 0 && isWanted[string(start[:end])] {
			kept = append(kept, offset)
		}
	}
	return kept, nil
}
