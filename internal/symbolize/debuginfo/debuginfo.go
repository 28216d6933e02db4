// Package debuginfo finds the source lines and inlined calls at an address, in DWARF 2 to 5.
//
// It reads only the unit that has the address, a page at a time. Go's debug/dwarf needs
// every section whole in memory, and allocates whatever a damaged file declares.
//
// A lookup finds the compilation unit (index.go, unit.go), takes the file and line from the unit's line table
// (linetable.go, lineprogram.go), and the functions from its debugging information entries (entry.go, lookup.go).
// Those can be in another file (split.go).
// Constants have the names that DWARF 5 gives them, less "DW_".
package debuginfo

import (
	"fmt"
	"time"

	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Data is the debug data of one file. It is not safe for concurrent use.
type Data struct {
	// Supplementary is the file into which dwz has moved what several have in common, or nil.
	// Set it before the first lookup.
	Supplementary *Data
	// SplitFiles can be set likewise.
	SplitFiles *SplitFiles
	// Size is that of the sections that are read, in bytes once decompressed.
	Size uint64

	sections
	abbrevBase uint64 // in a package of split units

	index      []unitRange
	indexers   []func() // that have yet to add to the index
	unitStarts []uint64 // as far as they are known; the last may be the end of .debug_info

	units       map[uint64]*unit // a cache, by start
	cachedItems int              // in those units, but for the body of current
	// current is the unit of the latest lookup. It outlasts the others: after link-time
	// optimisation it can have most of a program's code, and refer to all the rest for names.
	current *unit

	deadline time.Time // of the current lookup
	gaveUp   bool      // a lookup has missed its deadline
}

// sections are named as in the file, less ".debug_". One that is missing is empty.
type sections struct {
	info, abbrev, aranges, line, addr *elffile.Contents
	ranges, rnglists                  *elffile.Contents
	str, lineStr, strOffsets          *elffile.Contents
}

func (s *sections) byName() map[string]**elffile.Contents {
	return map[string]**elffile.Contents{
		".debug_info":        &s.info,
		".debug_abbrev":      &s.abbrev,
		".debug_aranges":     &s.aranges,
		".debug_line":        &s.line,
		".debug_addr":        &s.addr,
		".debug_ranges":      &s.ranges,
		".debug_rnglists":    &s.rnglists,
		".debug_str":         &s.str,
		".debug_line_str":    &s.lineStr,
		".debug_str_offsets": &s.strOffsets,
	}
}

// Open reads next to nothing. It fails if a section is too large, or its compression can't be read.
// The file must stay open.
func Open(file *elffile.File) (*Data, error) {
	d := &Data{unitStarts: []uint64{0}, units: map[uint64]*unit{}}
	d.indexers = []func(){d.indexAranges, d.indexUnlistedUnits}
	for name, section := range d.byName() {
		contents, err := file.Open(name)
		if err != nil {
			return nil, err
		}
		*section = contents
		d.Size += contents.Size
	}
	return d, nil
}

// DropCaches gives back the memory that only makes the next lookup faster.
func (d *Data) DropCaches() {
	d.current = nil
	d.dropUnits()
	for _, section := range d.byName() {
		(*section).DropCaches()
	}
	if d.Supplementary != nil {
		d.Supplementary.DropCaches()
	}
}

func (d *Data) dropUnits() {
	d.units = map[uint64]*unit{}
	d.cachedItems = 0
	if d.current != nil {
		d.units[d.current.start] = d.current
	}
}

// turnTo makes a unit the current one, and reads its body.
func (d *Data) turnTo(u *unit) {
	if d.current != u {
		d.cachedItems += d.current.bodyItems() - u.bodyItems()
		d.current = u
		if d.cachedItems > maxCachedItems {
			d.dropUnits()
		}
	}
	u.readBody()
	u.entries().data.deadline = d.deadline
}

// Lookup returns the lines at an address, innermost first: one for each inlined call, and one for the function.
// There are none if the data does not cover the address. Demangle makes a linkage name readable, and returns
// any other as it is.
//
// An error says that the data is malformed or beyond a limit. Once a lookup has taken too long, all later ones fail.
func (d *Data) Lookup(address uint64, demangle func(string) string) ([]trace.Line, error) {
	if d.gaveUp {
		return nil, errSlow
	}
	d.deadline = time.Now().Add(maxLookupTime)
	if d.Supplementary != nil {
		d.Supplementary.deadline = d.deadline
	}
	var lines []trace.Line
	err := try(func() {
		if u := d.unitFor(address); u != nil {
			d.turnTo(u)
			lines = u.lookup(address, demangle)
		}
	})
	d.gaveUp = time.Now().After(d.deadline)
	if err != nil {
		return nil, fmt.Errorf("at %#x: %w", address, err)
	}
	return lines, nil
}
