package elffile

import (
	"bufio"
	"debug/elf"
	"encoding/binary"
	"errors"
	"io"
	"slices"
)

// streamBuffer is how much is read at once of what is read in order.
const streamBuffer = 64 << 10

// Symbol is an entry of a SymbolTable. It is small, and has no name until that is asked for.
type Symbol struct {
	Address, Size uint64
	Index         uint32 // in its table
	nameOffset    uint32
	info          uint8
}

// decodeSymbol reads an Elf64_Sym, without the reflection of binary.Decode.
func decodeSymbol(entry []byte, index uint32) Symbol {
	return Symbol{
		Index:      index,
		nameOffset: binary.LittleEndian.Uint32(entry),
		info:       entry[4],
		Address:    binary.LittleEndian.Uint64(entry[8:]),
		Size:       binary.LittleEndian.Uint64(entry[16:]),
	}
}

func isDefined(entry []byte) bool {
	return elf.SectionIndex(binary.LittleEndian.Uint16(entry[6:])) != elf.SHN_UNDEF
}

// IsFunction tells code from data.
func (s Symbol) IsFunction() bool { return elf.ST_TYPE(s.info) == elf.STT_FUNC }

// IsLocal reports whether only its own source file can refer to the symbol.
func (s Symbol) IsLocal() bool { return elf.ST_BIND(s.info) == elf.STB_LOCAL }

// SymbolTable reads from the file each time, as a large library's symbols take hundreds of megabytes.
// It is safe for concurrent use.
type SymbolTable struct {
	entries, names, versions *io.SectionReader
}

// DynamicSymbols returns the table of what the file exports, .dynsym. It is empty if the file has none.
func (f *File) DynamicSymbols() *SymbolTable {
	t := f.symbolTable(elf.SHT_DYNSYM)
	if s := f.sectionOfType(elf.SHT_GNU_VERSYM); s != nil {
		t.versions = f.reader(s.Off, s.Size)
	}
	return t
}

// Symtab returns the full table, .symtab. It is empty if the file was stripped.
func (f *File) Symtab() *SymbolTable { return f.symbolTable(elf.SHT_SYMTAB) }

func (f *File) symbolTable(sectionType elf.SectionType) *SymbolTable {
	empty := f.reader(0, 0)
	s := f.sectionOfType(sectionType)
	if s == nil {
		return &SymbolTable{entries: empty, names: empty, versions: empty}
	}
	return &SymbolTable{entries: f.reader(s.Off, s.Size), names: f.stringTableOf(s), versions: empty}
}

func (f *File) stringTableOf(s *Section) *io.SectionReader {
	if int(s.Link) >= len(f.Sections) {
		return f.reader(0, 0)
	}
	linked := &f.Sections[s.Link]
	return f.reader(linked.Off, linked.Size)
}

func stringAt(stringTable io.ReaderAt, offset uint32) string {
	var text [MaxName]byte
	n, _ := stringTable.ReadAt(text[:], int64(offset))
	return cString(text[:n])
}

// Each visits in order the symbols that the file defines. If the table is cut short, it fails after visiting some.
func (t *SymbolTable) Each(visit func(Symbol)) error {
	count := t.entries.Size() / elf.Sym64Size
	if err := checkLimit("symbols", uint64(count), maxSymbols); err != nil {
		return err
	}
	const batchSize = streamBuffer / elf.Sym64Size
	buffer := make([]byte, min(count, batchSize)*elf.Sym64Size)
	for index := int64(0); index < count; {
		batch := buffer[:min(count-index, batchSize)*elf.Sym64Size]
		if n, _ := t.entries.ReadAt(batch, index*elf.Sym64Size); n < len(batch) {
			return errTruncated
		}
		for entry := range slices.Chunk(batch, elf.Sym64Size) {
			if isDefined(entry) {
				visit(decodeSymbol(entry, uint32(index)))
			}
			index++
		}
	}
	return nil
}

// At returns the symbol with an Index. It has nothing else if it can't be read.
func (t *SymbolTable) At(index uint32) Symbol {
	var entry [elf.Sym64Size]byte
	if n, _ := t.entries.ReadAt(entry[:], int64(index)*elf.Sym64Size); n < len(entry) {
		return Symbol{Index: index}
	}
	return decodeSymbol(entry[:], index)
}

// Name returns a symbol's name, cut at MaxName, or "" if it can't be read.
func (t *SymbolTable) Name(s Symbol) string { return stringAt(t.names, s.nameOffset) }

// version returns a symbol's entry in .gnu.version, or 0.
func (t *SymbolTable) version(s Symbol) elf.VersionIndex {
	var entry [2]byte
	_, _ = t.versions.ReadAt(entry[:], int64(s.Index)*int64(len(entry)))
	return elf.VersionIndex(binary.LittleEndian.Uint16(entry[:]))
}

// IsObsolete reports whether a symbol is name@VERSION, which only old programs link to.
func (t *SymbolTable) IsObsolete(s Symbol) bool { return t.version(s).IsHidden() }

// find returns the symbols with one of the names, with or without a version.
// So as to read each table in order, it first finds where the names are, and then the symbols that point there.
func (t *SymbolTable) find(names []string) ([]Symbol, error) {
	var offsets []uint32
	err := t.Each(func(s Symbol) { offsets = append(offsets, s.nameOffset) })
	if err != nil || len(offsets) == 0 {
		return nil, err
	}
	slices.Sort(offsets)
	wanted, err := t.keepOffsetsOf(names, slices.Compact(offsets))
	if err != nil || len(wanted) == 0 {
		return nil, err
	}

	var found []Symbol
	var count uint64
	readErr := t.Each(func(s Symbol) {
		if _, isWanted := slices.BinarySearch(wanted, s.nameOffset); !isWanted {
			return
		}
		count++
		if count <= maxDefinitions {
			found = append(found, s)
		}
	})
	if err := errors.Join(readErr, checkLimit("functions to probe", count, maxDefinitions)); err != nil {
		return nil, err
	}
	return found, nil
}

// keepOffsetsOf filters sorted offsets in the string table, in place, to those at which one of the names is.
func (t *SymbolTable) keepOffsetsOf(names []string, offsets []uint32) ([]uint32, error) {
	isWanted := map[string]bool{}
	longest := 0
	for _, name := range names {
		isWanted[name] = true
		longest = max(longest, len(name))
	}

	in := bufio.NewReaderSize(nil, streamBuffer)
	var position int64
	kept := offsets[:0]
	for _, offset := range offsets {
		if skip := int64(offset) - position; skip < int64(in.Buffered()) {
			_, _ = in.Discard(int(skip))
		} else {
			in.Reset(io.NewSectionReader(t.names, int64(offset), t.names.Size()))
		}
		position = int64(offset)

		text, _ := in.Peek(longest + 1)
		if len(text) == 0 {
			return nil, errors.New("a symbol's name is missing")
		}
		end := slices.IndexFunc(text, func(c byte) bool { return c == 0 || c == '@' })
		if end > 0 && isWanted[string(text[:end])] {
			kept = append(kept, offset)
		}
	}
	return kept, nil
}
