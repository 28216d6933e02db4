package elffile

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"io"
	"slices"
	"strings"
)

// Function is a function that the file defines.
type Function struct {
	Name     string
	Version  string // "" if the symbol has none
	Obsolete bool   // name@VERSION, which only old programs link to
	Local    bool
	Address  uint64
	Size     uint64
}

// Exports finds the functions with some names in the dynamic symbol table.
func (f *File) Exports(names ...string) ([]Function, error) {
	return f.functions(f.DynamicSymbols(), names)
}

// Internals finds them in the full symbol table, unless that was stripped.
func (f *File) Internals(names ...string) ([]Function, error) {
	return f.functions(f.AllSymbols(), names)
}

func (f *File) functions(table *SymbolTable, names []string) (list []Function, _ error) {
	symbols, err := table.find(names)
	if len(symbols) == 0 {
		return nil, err
	}
	versions := f.versions()
	for _, s := range symbols {
		function := Function{Name: table.Name(s), Obsolete: table.IsObsolete(s), Local: s.IsLocal(), Address: s.Address, Size: s.Size}
		if name, version, found := strings.Cut(function.Name, "@"); found { // as a full table has it
			version, isCurrent := strings.CutPrefix(version, "@")
			function.Name, function.Version, function.Obsolete = name, version, !isCurrent
		} else if offset, found := versions[table.version(s).Index()]; found {
			function.Version = textAt(table.names, offset)
		}
		if s.IsFunction() {
			list = append(list, function)
		}
	}
	return list, nil
}

// versions returns where the name of each version is that the file defines.
func (f *File) versions() map[uint16]uint32 {
	const definitionSize, fileItself = 20, 1
	names := map[uint16]uint32{}
	section := f.sectionOfType(elf.SHT_GNU_VERDEF)
	if section == nil {
		return nil
	}
	for data, _ := f.readAt(section.Off, section.Size); len(data) >= definitionSize; {
		number, nameAt, next := binary.LittleEndian.Uint16(data[4:]), int(binary.LittleEndian.Uint32(data[12:])), int(binary.LittleEndian.Uint32(data[16:]))
		if number > fileItself && nameAt+4 <= len(data) {
			names[number] = binary.LittleEndian.Uint32(data[nameAt:])
		}
		if next < definitionSize || next > len(data) {
			break
		}
		data = data[next:]
	}
	return names
}

// Mentions is for a file with no section headers. It reports whether its
// first segment, which has the dynamic symbols' names, has one of the names.
func (f *File) Mentions(names ...string) (bool, error) {
	i := slices.IndexFunc(f.Segments, isLoaded)
	if i < 0 {
		return false, nil
	}
	const overlap = 64 // longer than any name, so none is missed between two reads
	segment, window := f.part(f.Segments[i].Off, min(f.Segments[i].Filesz, maxRead)), make([]byte, overlap+streamBuffer)
	for {
		n, err := io.ReadFull(segment, window[overlap:])
		if slices.ContainsFunc(names, func(name string) bool { return bytes.Contains(window[:overlap+n], []byte(name)) }) {
			return true, nil
		}
		if err == io.EOF || err == io.ErrUnexpectedEOF {
			return false, nil
		} else if err != nil {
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
	for relocations := bytes.NewReader(f.SectionData(".rela.dyn")); relocations.Len() > 0; {
		var r elf.Rela64
		if err := binary.Read(relocations, binary.LittleEndian, &r); err != nil {
			return 0, err
		}
		symbol := elf.R_SYM64(r.Info)
		if elf.R_TYPE64(r.Info) == threadOffsetRelocation && (symbol == found[0].Index || symbol == 0 && uint64(r.Addend) == found[0].Address) {
			return r.Off, nil
		}
	}
	return 0, nil
}
