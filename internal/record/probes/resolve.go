package probes

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Match is a function of the table in one file.
type Match struct {
	Row      int // in Table
	Function elffile.Function
	Problem  string // why it can't be probed, if so
}

// Probe returns the match's row.
func (m *Match) Probe() *Probe { return &Table[m.Row] }

// KindsOf lists the kinds of memory that some functions handle.
func KindsOf(matches []Match) []trace.Kind {
	var kinds []trace.Kind
	for _, match := range matches {
		kinds = append(kinds, match.Probe().Kinds()...)
	}
	slices.Sort(kinds)
	return slices.Compact(kinds)
}

// Resolve finds the table's functions, less the sampled ones, by what a file defines, whatever its
// name. Releases come first: probed in that order, no object seems to leak while the probes go in.
// It fails for a damaged file, and for one that seems to have such functions but can't be searched.
func Resolve(file *elffile.File) ([]Match, error) {
	symbols := symbolsOf(func(p *Probe) bool { return !p.Sampled })
	if len(file.Sections) == 0 {
		return nil, whyUnsearchable(file, symbols)
	}
	functions, err := file.Exports(symbols...)
	if err == nil && len(match(functions)) == 0 {
		// A library that was linked in statically exports nothing.
		functions, err = file.Internals(symbols...)
	}
	if err != nil {
		return nil, err
	}
	return releasesFirst(match(functions)), nil
}

// ResolveAllocator is Resolve for the sampled functions: malloc and its family. They come in the table's order.
func ResolveAllocator(file *elffile.File) ([]Match, error) {
	symbols := symbolsOf(func(p *Probe) bool { return p.Sampled })
	if len(file.Sections) == 0 {
		return nil, whyUnsearchable(file, symbols)
	}
	// An executable exports only those of its allocator's functions that some library calls.
	exports, exportsErr := file.Exports(symbols...)
	internals, internalsErr := file.Internals(symbols...)
	if err := cmp.Or(exportsErr, internalsErr); err != nil {
		return nil, err
	}
	isExported := func(f elffile.Function) bool {
		return slices.ContainsFunc(exports, func(exported elffile.Function) bool { return exported.Name == f.Name })
	}
	functions := slices.Concat(exports, slices.DeleteFunc(internals, isExported))
	// Anything can have a function called free.
	isMalloc := func(f elffile.Function) bool { return !f.Local && (f.Name == "malloc" || f.Name == "mi_malloc") }
	if !slices.ContainsFunc(functions, isMalloc) {
		return nil, nil
	}
	return match(functions), nil
}

// IsGlibc reports whether a file is the C library or its loader, whatever it is called, or has the former linked in.
func IsGlibc(file *elffile.File) bool {
	if soname := file.Soname(); soname != "" {
		return soname == "libc.so.6" || strings.HasPrefix(soname, "ld-linux")
	}
	internals, _ := file.Internals("_int_malloc")
	return len(internals) > 0
}

func symbolsOf(isWanted func(*Probe) bool) []string {
	var symbols []string
	for i := range Table {
		if isWanted(&Table[i]) {
			symbols = append(symbols, Table[i].Symbol)
		}
	}
	return symbols
}

// whyUnsearchable is for a file with no sections. It returns nil if that has none of the symbols anyway.
func whyUnsearchable(file *elffile.File, symbols []string) error {
	mentioned, err := file.Mentions(symbols...)
	if !mentioned {
		return err
	}
	return errors.New("it has no section headers")
}

func releasesFirst(matches []Match) []Match {
	var releases, others []Match
	for _, m := range matches {
		if m.Probe().Releases() {
			releases = append(releases, m)
		} else {
			others = append(others, m)
		}
	}
	return append(releases, others...)
}

// match pairs functions with their rows, in the table's order. It matches no address twice.
func match(functions []elffile.Function) []Match {
	byName := map[string][]elffile.Function{}
	for _, f := range functions {
		byName[f.Name] = append(byName[f.Name], f)
	}
	var matches []Match
	taken := map[uint64]bool{}
	for row := range Table {
		probe := &Table[row]
		isRowsVersion := func(f elffile.Function) bool { return f.Version == probe.Version }
		versions := byName[probe.Symbol]
		hasRowsVersion := slices.ContainsFunc(versions, isRowsVersion)
		for _, f := range versions {
			isOlder := f.Obsolete && !isRowsVersion(f)
			if isOlder || taken[f.Address] {
				continue
			}
			taken[f.Address] = true
			m := Match{Row: row, Function: f}
			// A default version beside the row's is a later one, whose arguments may differ.
			if hasRowsVersion && !isRowsVersion(f) {
				m.Problem = fmt.Sprintf("its version %s is newer than this mrtrace", f.Version)
			}
			matches = append(matches, m)
		}
	}
	return matches
}
