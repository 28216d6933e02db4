// Package debuginfo finds the source lines and inlined calls at an address, in DWARF 2 to 5.
//
// It reads only the unit that has the address, a page at a time. Go's debug/dwarf needs
// every section whole in memory, and allocates whatever a damaged file declares.
package debuginfo

import (
	"cmp"
	"debug/dwarf"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// The limits. docs/trace-format.md lists them.
const (
	mostItems      = 1 << 20 // units or their ranges in a file; rows, scopes or attributes in a unit
	mostPaths      = 1 << 16
	mostAttributes = 256
	mostCached     = 1 << 18 // items, beside those of the unit that is being read
	longestLookup  = time.Minute
)

// Data is the debug data of one file. It is not safe for concurrent use.
type Data struct {
	// Shared is the file into which dwz has moved what several have in common, or nil.
	Shared *Data
	// Size is that of the sections that are read, unpacked.
	Size uint64

	info, abbreviations, addressRanges, linePrograms, rangeLists, oldRanges *elffile.Contents
	texts, lineTexts, textOffsets, addresses                                *elffile.Contents

	index    []unitRange
	indexers []func() // that have yet to add to it
	starts   []uint64 // of the units, as far as they are known
	units    map[uint64]*unit
	cached   int
	deadline time.Time
	gaveUp   bool
}

func (d *Data) sections() map[string]**elffile.Contents {
	return map[string]**elffile.Contents{
		"info": &d.info, "abbrev": &d.abbreviations, "aranges": &d.addressRanges, "line": &d.linePrograms, "rnglists": &d.rangeLists,
		"ranges": &d.oldRanges, "str": &d.texts, "line_str": &d.lineTexts, "str_offsets": &d.textOffsets, "addr": &d.addresses,
	}
}

// Open reads next to nothing. The file must stay open.
func Open(file *elffile.File) (_ *Data, err error) {
	d := &Data{starts: []uint64{0}, units: map[uint64]*unit{}}
	d.indexers = []func(){d.indexAddressRanges, d.indexOtherUnits}
	for name, section := range d.sections() {
		if *section, err = file.Open(".debug_" + name); err != nil {
			return nil, err
		}
		d.Size += (*section).Size
	}
	return d, nil
}

// Rest gives back the memory that only makes the next lookup faster.
func (d *Data) Rest() {
	d.units, d.cached = map[uint64]*unit{}, 0
	for _, section := range d.sections() {
		(*section).Rest()
	}
	if d.Shared != nil {
		d.Shared.Rest()
	}
}

// survive lets a bug through, so that the fuzzer finds it.
func survive(parse func()) (err error) {
	defer func() {
		cause := recover()
		if err, _ = cause.(error); cause != nil && !errors.Is(err, errDamaged) && !errors.Is(err, errLimit) && !errors.Is(err, errSlow) {
			panic(cause)
		}
	}()
	parse()
	return nil
}

// Lookup returns the lines at an address, innermost first. Demangle makes a linkage name readable.
func (d *Data) Lookup(address uint64, demangle func(string) string) (lines []trace.Line, err error) {
	if d.gaveUp {
		return nil, errSlow
	}
	if d.deadline = time.Now().Add(longestLookup); d.Shared != nil {
		d.Shared.deadline = d.deadline
	}
	err = survive(func() {
		if u := d.unitFor(address); u != nil {
			lines = u.lookup(address, demangle)
		}
	})
	if d.gaveUp = time.Now().After(d.deadline); err != nil {
		return nil, fmt.Errorf("at %#x: %w", address, err)
	}
	return lines, nil
}

func (u *unit) lookup(address uint64, demangle func(string) string) (lines []trace.Line) {
	if !u.isRead {
		u.isRead = true // a damaged unit is read once, and then has nothing
		u.lines, u.scopes = u.readLines(), u.readScopes()
		u.data.cached += len(u.lines.rows) + len(u.lines.files) + len(u.lines.folders) + len(u.scopes)
	}
	var place trace.Line
	if row := covering(u.lines.rows, address); row != nil {
		place = trace.Line{File: u.fileName(uint64(row.file)), Number: row.number}
	}
	for _, s := range slices.Backward(u.scopes) {
		if !s.has(address) {
			continue
		}
		tag, entry := u.entryAt(s.entry)
		if isOutermost := tag == dwarf.TagSubprogram; isOutermost || len(lines) < trace.MaxLines-1 {
			place.Function = u.name(entry, demangle)
			if lines = append(lines, place); isOutermost {
				return lines
			}
		}
		if place = (trace.Line{Number: uint32(entry[callLine].number)}); entry[callFile].class != absent {
			place.File = u.fileName(entry[callFile].number)
		}
	}
	if place.File != "" {
		lines = append(lines, place)
	}
	return lines
}

// name follows an entry to its declaration. A linkage name has the scope, but
// is used only if it is mangled: C libraries give their functions aliases there.
func (u *unit) name(entry attributes, demangle func(string) string) (name string) {
	const maxReferences = 8
	for range maxReferences {
		linkage := u.text(entry[linkageName])
		if readable := demangle(linkage); readable != linkage {
			return readable
		}
		name = cmp.Or(name, u.text(entry[plainName]))

		next := entry[origin]
		switch {
		case next.class == sharedReference && u.data.Shared != nil:
			u = u.data.Shared.unitAround(next.number)
		case next.class != reference:
			return name
		case next.number < u.first || next.number >= u.end:
			u = u.data.unitAround(next.number)
		}
		_, entry = u.entryAt(next.number)
	}
	return name
}
