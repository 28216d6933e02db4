package symbols

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"strings"

	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
)

// functions finds a symbol table's function by address. The names stay in the file.
type functions struct {
	table  *elffile.SymbolTable
	places []place
}

type place struct {
	address     uint64
	size, index uint32
}

func indexFunctions(table *elffile.SymbolTable) functions {
	isCode := func(s elffile.Symbol) bool { return s.IsFunction() && s.Size > 0 }
	count := 0
	_ = table.Each(func(s elffile.Symbol) {
		if isCode(s) {
			count++
		}
	})
	places := make([]place, 0, count)
	_ = table.Each(func(s elffile.Symbol) { // the sound start of a table is of use
		if isCode(s) {
			places = append(places, place{s.Address, uint32(min(s.Size, math.MaxUint32)), s.Index})
		}
	})
	slices.SortFunc(places, func(a, b place) int { return cmp.Or(cmp.Compare(a.address, b.address), cmp.Compare(a.index, b.index)) })
	return functions{table, places}
}

// alias is one name of a function.
type alias struct {
	name      string
	obscurity int
}

// aliasesAt returns nothing rather than a function that only comes before the address.
func (f *functions) aliasesAt(address uint64) (aliases []alias) {
	const mostAliases = 64 // a linker can fold thousands of equal functions into one
	firstAfter := func(address uint64) int {
		return sort.Search(len(f.places), func(i int) bool { return f.places[i].address > address })
	}
	end := firstAfter(address)
	if end == 0 {
		return nil
	}
	start := min(firstAfter(f.places[end-1].address-1), end-1)
	for _, p := range f.places[start:min(end, start+mostAliases)] {
		if address-p.address >= uint64(p.size) {
			continue
		}
		symbol := f.table.At(p.index)
		a := alias{name: f.table.Name(symbol)}
		if a.obscurity = len(a.name) + 1000*(len(a.name)-len(strings.TrimLeft(a.name, "_"))); symbol.IsLocal() || f.table.IsObsolete(symbol) {
			a.obscurity += 100000
		}
		aliases = append(aliases, a)
	}
	return aliases
}
