package probes

import (
	"errors"
	"fmt"
	"slices"

	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
)

// Match is a function of the table in one file.
type Match struct {
	Row      int // in Table
	Function elffile.Function
	Problem  string // why it can't be probed, if so
}

// Probe returns the match's row.
func (m *Match) Probe() *Probe { return &Table[m.Row] }

// Resolve finds the table's functions, less the sampled ones, by what a file defines, whatever its
// name. Releases come first: probed in that order, no object seems to leak while the probes go in.
// It fails for a damaged file, and for one that seems to have such functions but can't be searched.
func Resolve(file *elffile.File) ([]Match, error) {
	symbols := symbolsOf(func(p *Probe) bool { return !p.Sampled })
	return resolve(file, symbols, func(Match) bool { return false })
}

// ResolveAllocator is Resolve for the sampled functions: malloc and its family.
func ResolveAllocator(file *elffile.File) ([]Match, error) {
	symbols := symbolsOf(func(p *Probe) bool { return p.Sampled })
	matches, err := resolve(file, symbols, func(m Match) bool { return m.Function.Local })
	// Anything can have a function called free.
	hasMalloc := slices.ContainsFunc(matches, func(m Match) bool { return m.Probe().Symbol == "malloc" })
	if !hasMalloc {
		return nil, err
	}
	return matches, err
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

func resolve(file *elffile.File, symbols []string, isUnwanted func(Match) bool) ([]Match, error) {
	if len(file.Sections) == 0 {
		mentioned, err := file.Mentions(symbols...)
		if !mentioned {
			return nil, err
		}
		return nil, errors.New("it has no section headers")
	}
	exports, err := file.Exports(symbols...)
	if err != nil {
		return nil, err
	}
	matches := slices.DeleteFunc(match(exports), isUnwanted)
	if len(matches) == 0 {
		// A library that was linked in statically exports nothing.
		internals, err := file.Internals(symbols...)
		if err != nil {
			return nil, err
		}
		matches = slices.DeleteFunc(match(internals), isUnwanted)
	}
	return releasesFirst(matches), nil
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
