package symbols

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"strings"

	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
)

// functionIndex finds a symbol table's functions by address. The names stay in the file.
type functionIndex struct {
	table     *elffile.SymbolTable
	functions []function // by address
}

// function is small, as a library can have millions.
type function struct {
	address uint64
	size    uint32
	symbol  uint32 // its index in the table
}

// indexFunctions ignores errors, as the sound start of a damaged table is of use.
func indexFunctions(table *elffile.SymbolTable) functionIndex {
	isCode := func(s elffile.Symbol) bool { return s.IsFunction() && s.Size > 0 }
	count := 0
	_ = table.Each(func(s elffile.Symbol) {
		if isCode(s) {
			count++
		}
	})
	functions := make([]function, 0, count)
	_ = table.Each(func(s elffile.Symbol) {
		if isCode(s) {
			size := uint32(min(s.Size, math.MaxUint32))
			functions = append(functions, function{address: s.Address, size: size, symbol: s.Index})
		}
	})
	slices.SortFunc(functions, func(a, b function) int {
		return cmp.Or(cmp.Compare(a.address, b.address), cmp.Compare(a.symbol, b.symbol))
	})
	return functionIndex{table: table, functions: functions}
}

func (x functionIndex) firstAfter(address uint64) int {
	return sort.Search(len(x.functions), func(i int) bool { return x.functions[i].address > address })
}

// aliasesAt returns the names of the function at an address. It returns
// nothing rather than a function that only comes before the address.
func (x functionIndex) aliasesAt(address uint64) []alias {
	const maxAliases = 64 // a linker can fold thousands of equal functions into one
	end := x.firstAfter(address)
	if end == 0 {
		return nil
	}
	last := end - 1
	first := min(x.firstAfter(x.functions[last].address-1), last) // an address of 0 wraps around

	var aliases []alias
	for _, f := range x.functions[first:min(end, first+maxAliases)] {
		if address-f.address >= uint64(f.size) {
			continue
		}
		symbol := x.table.At(f.symbol)
		isInternal := symbol.IsLocal() || x.table.IsObsolete(symbol)
		aliases = append(aliases, alias{name: x.table.Name(symbol), isInternal: isInternal})
	}
	return aliases
}

// alias is one name of a function.
type alias struct {
	name       string
	isInternal bool // a new program can't link to it
}

// obscurity is least for the name that a caller would write: a public one, with few underscores in front, and short.
func (a alias) obscurity() int {
	const perUnderscore, ofInternal = 1000, 100000
	underscores := len(a.name) - len(strings.TrimLeft(a.name, "_"))
	obscurity := len(a.name) + perUnderscore*underscores
	if a.isInternal {
		obscurity += ofInternal
	}
	return obscurity
}
