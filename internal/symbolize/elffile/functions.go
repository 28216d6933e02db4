package elffile

import (
	"debug/elf"
	"encoding/binary"
	"strings"
)

// Function is a function that the file defines.
type Function struct {
	Name     string
	Version  string // "" if the symbol has none
	Obsolete bool   // name@VERSION, which only old programs link to
	Local    bool   // only its own source file can refer to it
	Address  uint64
	Size     uint64
}

// Exports finds the functions with some names in the dynamic symbol table, in every version that they have.
// An error says that the table is damaged, or wraps [ErrLimit].
func (f *File) Exports(names ...string) ([]Function, error) {
	return f.functions(f.DynamicSymbols(), names)
}

// Internals is Exports for the full symbol table. It finds nothing if that was stripped.
func (f *File) Internals(names ...string) ([]Function, error) {
	return f.functions(f.Symtab(), names)
}

// Defined is Exports for symbols of any type, by name. A damaged table has none.
func (f *File) Defined(names ...string) map[string]Symbol {
	table := f.DynamicSymbols()
	symbols, _ := table.find(names)
	byName := map[string]Symbol{}
	for _, s := range symbols {
		byName[table.Name(s)] = s
	}
	return byName
}

func (f *File) functions(table *SymbolTable, names []string) ([]Function, error) {
	symbols, err := table.find(names)
	if len(symbols) == 0 {
		return nil, err
	}
	versionNames := f.versionNames()
	var functions []Function
	for _, s := range symbols {
		if s.IsFunction() {
			functions = append(functions, table.function(s, versionNames))
		}
	}
	return functions, nil
}

func (t *SymbolTable) function(s Symbol, versionNames map[uint16]uint32) Function {
	name, version, versionIsInName := strings.Cut(t.Name(s), "@")
	function := Function{Name: name, Local: s.IsLocal(), Address: s.Address, Size: s.Size}
	if versionIsInName { // as the full table has it: name@OLD, or name@@DEFAULT
		version, isDefault := strings.CutPrefix(version, "@")
		function.Version = version
		function.Obsolete = !isDefault
		return function
	}
	index := t.version(s)
	function.Obsolete = index.IsHidden()
	if offset, found := versionNames[index.Index()]; found {
		function.Version = stringAt(t.names, offset)
	}
	return function
}

// versionNames returns, by the index of each version that the file defines, where its name is in the string table.
func (f *File) versionNames() map[uint16]uint32 {
	const (
		verdefSize   = 20 // of an Elf64_Verdef
		verNdxGlobal = 1  // stands for the file itself
	)
	section := f.sectionOfType(elf.SHT_GNU_VERDEF)
	if section == nil {
		return nil
	}
	names := map[uint16]uint32{}
	data, _ := f.readAt(section.Off, section.Size)
	for len(data) >= verdefSize {
		index := binary.LittleEndian.Uint16(data[4:])
		aux := int(binary.LittleEndian.Uint32(data[12:])) // an Elf64_Verdaux, which starts with the name
		next := int(binary.LittleEndian.Uint32(data[16:]))
		if index > verNdxGlobal && aux+4 <= len(data) {
			names[index] = binary.LittleEndian.Uint32(data[aux:])
		}
		if next < verdefSize || next > len(data) {
			break
		}
		data = data[next:]
	}
	return names
}
