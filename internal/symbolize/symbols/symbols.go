// Package symbols names addresses: function, file, line and inlined calls.
// It joins a file's symbol tables with its DWARF data, wherever that is kept.
package symbols

import (
	"cmp"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/internal/symbolize/debuginfo"
	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Table names the addresses of one file, as the file has them.
// Name may be called at any time; of the other methods, only one at a time.
type Table struct {
	functions  []functionIndex // one for each symbol table
	debug      *debuginfo.Data // nil if there is none
	debugFiles []*openFile
	split      splitFiles
}

// Open reads a file's symbols, and those of its separate debug file. Path is
// where the file is, and roots are the file systems to search, such as "/".
// What is missing or damaged is left out. The file must stay open.
func Open(file *elffile.File, path string, roots []string) *Table {
	t := &Table{split: splitFiles{modulePath: path, roots: roots}}
	t.addSymbols(file.DynamicSymbols())
	t.addSymbols(file.Symtab())
	if hasDebugInfo(file) {
		t.openDebugInfo(file, path, roots)
		return t
	}
	if separate := findDebugFile(file, path, roots); separate != nil {
		t.debugFiles = append(t.debugFiles, separate)
		t.addSymbols(separate.Symtab())
		t.openDebugInfo(separate.File, separate.path, roots)
	}
	return t
}

func (t *Table) addSymbols(table *elffile.SymbolTable) {
	t.functions = append(t.functions, indexFunctions(table))
}

func (t *Table) openDebugInfo(file *elffile.File, path string, roots []string) {
	debug, err := debuginfo.Open(file)
	if err != nil {
		return
	}
	t.debug = debug
	debug.SplitFiles = &debuginfo.SplitFiles{Package: t.split.findPackage, Object: t.split.findObject}
	if supplementary := findSupplementaryFile(file, path, roots); supplementary != nil {
		t.debugFiles = append(t.debugFiles, supplementary)
		debug.Supplementary, _ = debuginfo.Open(supplementary.File)
	}
}

// Close closes the separate debug files, and not the file that Open was given.
func (t *Table) Close() {
	for _, file := range t.debugFiles {
		file.close()
	}
	t.split.close()
}

// DebugSize returns how many bytes of debug data Lookup may have to go through.
func (t *Table) DebugSize() uint64 {
	if t.debug == nil {
		return 0
	}
	return t.debug.Size
}

// DropCaches gives back the memory that only makes the next Lookup faster.
func (t *Table) DropCaches() {
	if t.debug != nil {
		t.debug.DropCaches()
	}
	t.split.close()
}

// symbolAt returns, of several aliases, the one that a caller would write, or "".
func (t *Table) symbolAt(address uint64) string {
	var aliases []alias
	for _, index := range t.functions {
		aliases = append(aliases, index.aliasesAt(address)...)
	}
	if len(aliases) == 0 {
		return ""
	}
	return slices.MinFunc(aliases, func(a, b alias) int { return cmp.Compare(a.obscurity(), b.obscurity()) }).name
}

// Name returns the function at an address by the symbol tables alone, or "". It is always quick.
func (t *Table) Name(address uint64) string { return Demangle(t.symbolAt(address)) }

// Lookup returns the lines at an address, innermost first: one for each inlined call, and one for the function.
// Without debug data there is at most one, which has only the function's name. A first lookup can take seconds.
func (t *Table) Lookup(address uint64) []trace.Line {
	var lines []trace.Line
	if t.debug != nil {
		lines, _ = t.debug.Lookup(address, Demangle) // the symbol may still serve
	}
	symbol := t.symbolAt(address)
	if symbol == "" {
		return lines
	}
	if len(lines) == 0 {
		return []trace.Line{{Function: Demangle(symbol)}}
	}
	outermost := &lines[len(lines)-1]
	// The debug name of a static C++ function lacks its scope.
	lacksScope := isMangled(symbol) && !strings.Contains(outermost.Function, "::")
	if outermost.Function == "" || lacksScope {
		outermost.Function = Demangle(symbol)
	}
	return lines
}
