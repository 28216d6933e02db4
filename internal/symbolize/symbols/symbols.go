// Package symbols names addresses: function, file, line and inlined calls.
package symbols

import (
	"cmp"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/internal/symbolize/debuginfo"
	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Table names the addresses of one file. Name may be called at any time; the other methods not at once.
type Table struct {
	functions []functions
	debug     *debuginfo.Data
	opened    []*debugFile
}

// Open reads a file's symbols, and those of its separate debug file. Path is
// where the file is, and roots are the file systems to search, such as "/".
// What is missing or damaged is left out. The file must stay open.
func Open(file *elffile.File, path string, roots []string) *Table {
	t := &Table{functions: []functions{indexFunctions(file.DynamicSymbols()), indexFunctions(file.AllSymbols())}}
	if !hasDebugInfo(file) {
		separate := findDebugFile(file, path, roots)
		if separate == nil {
			return t
		}
		file, path, t.opened = separate.File, separate.path, append(t.opened, separate)
		t.functions = append(t.functions, indexFunctions(file.AllSymbols()))
	}
	if t.debug, _ = debuginfo.Open(file); t.debug == nil {
		return t
	}
	if shared := findSharedDebugFile(file, path, roots); shared != nil {
		t.opened = append(t.opened, shared)
		t.debug.Shared, _ = debuginfo.Open(shared.File)
	}
	return t
}

// Close closes the separate debug files.
func (t *Table) Close() {
	for _, file := range t.opened {
		file.close()
	}
}

// DebugSize is how much debug data Lookup may have to go through.
func (t *Table) DebugSize() uint64 {
	if t.debug == nil {
		return 0
	}
	return t.debug.Size
}

// Rest gives back the memory that only makes the next Lookup faster.
func (t *Table) Rest() {
	if t.debug != nil {
		t.debug.Rest()
	}
}

// symbolAt returns, of several aliases, the one that a caller would write.
func (t *Table) symbolAt(address uint64) string {
	var aliases []alias
	for _, f := range t.functions {
		aliases = append(aliases, f.aliasesAt(address)...)
	}
	if len(aliases) == 0 {
		return ""
	}
	return slices.MinFunc(aliases, func(a, b alias) int { return cmp.Compare(a.obscurity, b.obscurity) }).name
}

// Name returns the function at an address by the symbol tables alone, or "". It is always quick.
func (t *Table) Name(address uint64) string { return Demangle(t.symbolAt(address)) }

// Lookup returns the lines at an address, innermost first.
func (t *Table) Lookup(address uint64) []trace.Line {
	var lines []trace.Line
	if t.debug != nil {
		lines, _ = t.debug.Lookup(address, Demangle)
	}
	symbol := t.symbolAt(address)
	if symbol == "" {
		return lines
	} else if len(lines) == 0 {
		lines = []trace.Line{{}}
	}
	// The debug name of a static C++ function lacks its scope.
	if outermost := &lines[len(lines)-1]; outermost.Function == "" || isMangled(symbol) && !strings.Contains(outermost.Function, "::") {
		outermost.Function = Demangle(symbol)
	}
	return lines
}
