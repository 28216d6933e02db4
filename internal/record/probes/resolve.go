package probes

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Match is a function of the table in one file.
type Match struct {
	Row      int
	Function elffile.Function
	Problem  string // why it can't be probed, if so
}

// Probe returns the match's row.
func (m *Match) Probe() *Probe { return &Table[m.Row] }

// Resolve finds the table's functions by what a file defines, whatever its
// name. Releases come first: probed in that order, no object seems to leak
// while the probes go in.
func Resolve(file *elffile.File) ([]Match, error) {
	return resolve(file, symbolsOf(false), func(Match) bool { return false })
}

// ResolveAllocator is Resolve for malloc and its family, which that leaves out.
func ResolveAllocator(file *elffile.File) ([]Match, error) {
	matches, err := resolve(file, symbolsOf(true), func(m Match) bool { return m.Function.Local })
	// Anything can have a function called free.
	if !slices.ContainsFunc(matches, func(m Match) bool { return m.Probe().Symbol == "malloc" }) {
		return nil, err
	}
	return matches, err
}

func symbolsOf(allocator bool) (symbols []string) {
	for i := range Table {
		if (Table[i].Kind == trace.KindHeap) == allocator {
			symbols = append(symbols, Table[i].Symbol)
		}
	}
	return symbols
}

func resolve(file *elffile.File, symbols []string, unwanted func(Match) bool) ([]Match, error) {
	if len(file.Sections) == 0 {
		if mentioned, err := file.Mentions(symbols...); !mentioned {
			return nil, err
		}
		return nil, errors.New("it has no section headers")
	}
	exports, err := file.Exports(symbols...)
	if err != nil {
		return nil, err
	}
	matches := slices.DeleteFunc(match(exports), unwanted)
	if len(matches) == 0 {
		// A library that was linked in statically exports nothing.
		internals, err := file.Internals(symbols...)
		if err != nil {
			return nil, err
		}
		matches = slices.DeleteFunc(match(internals), unwanted)
	}
	slices.SortStableFunc(matches, func(a, b Match) int { return cmp.Compare(rank(a.Probe()), rank(b.Probe())) })
	return matches, nil
}

func rank(p *Probe) int {
	if p.Releases() {
		return 0
	}
	return 1
}

func match(functions []elffile.Function) (matches []Match) {
	byName := map[string][]elffile.Function{}
	for _, f := range functions {
		byName[f.Name] = append(byName[f.Name], f)
	}
	taken := map[uint64]bool{}
	for row, probe := range Table {
		candidates := byName[probe.Symbol]
		hasKnownVersion := slices.ContainsFunc(candidates, func(f elffile.Function) bool { return f.Version == probe.Version })
		for _, f := range candidates {
			if f.Obsolete && f.Version != probe.Version || taken[f.Address] {
				continue
			}
			taken[f.Address] = true
			m := Match{Row: row, Function: f}
			if hasKnownVersion && f.Version != probe.Version {
				m.Problem = fmt.Sprintf("its version %s is newer than this mrtrace", f.Version)
			}
			matches = append(matches, m)
		}
	}
	return matches
}
