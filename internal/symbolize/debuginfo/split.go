package debuginfo

import (
	"cmp"
	"path"

	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
)

// With -gsplit-dwarf a unit is a skeleton: it has the line table, and its entries are in a .dwo file, or in a
// package (.dwp) of many. Section 7.3 of DWARF 5 has both, and GNU's forms for version 4 differ only in numbers.

// SplitFiles finds those. Each function returns nil if it can't, and a file must stay open until DropCaches.
type SplitFiles struct {
	Package func() *elffile.File
	// Object takes the path that the compiler wrote to.
	Object func(path string) *elffile.File
}

// contribution is where a unit's parts of a package's sections start. In a .dwo file all start at 0.
type contribution struct{ info, abbrev, strOffsets, rnglists uint64 }

// readSplit returns the rest of a skeleton, or nil if it is none, or that is missing or damaged.
func (u *unit) readSplit() (split *unit) {
	name := u.stringOf(u.root[atDwoName])
	files := u.data.SplitFiles
	if name == "" || files == nil {
		return nil
	}
	if !path.IsAbs(name) {
		name = path.Join(u.stringOf(u.root[atCompDir]), name)
	}
	if file := files.Package(); file != nil {
		_ = try(func() { split = u.splitIn(file) })
	}
	if split != nil {
		return split
	}
	if file := files.Object(name); file != nil {
		_ = try(func() { split = u.splitIn(file) })
	}
	return split
}

func (u *unit) dwoID() uint64 { return cmp.Or(u.idInHeader, u.root[atDwoID].number) }

func (u *unit) splitIn(file *elffile.File) *unit {
	open := func(name string) *elffile.Contents {
		contents, err := file.Open(name)
		require(err == nil, errMalformed)
		return contents
	}
	d := &Data{unitStarts: []uint64{0}, units: map[uint64]*unit{}, deadline: u.data.deadline}
	for name, section := range d.byName() {
		*section = open(name + ".dwo")
	}
	d.addr, d.ranges = u.data.addr, u.data.ranges

	var parts contribution
	index := open(".debug_cu_index")
	if index.Size > 0 {
		parts = d.findInPackage(index, u.dwoID())
	}
	d.abbrevBase = parts.abbrev
	split := d.unitAt(parts.info)
	// Units of types can come first.
	for split.dwoID() != u.dwoID() {
		require(index.Size == 0, errMalformed)
		split = d.unitAt(split.end)
	}

	split.root[atLowPC] = u.root[atLowPC]
	split.root[atAddrBase] = u.root[atAddrBase]
	split.root[atStrOffsetsBase].number = parts.strOffsets
	split.listsBase = u.root[atGNURangesBase].number
	if split.version >= 5 { // whose tables have headers: a length, and some more bytes
		lengthSize := 2*split.offsetSize - 4
		split.root[atStrOffsetsBase].number += lengthSize + 4
		split.root[atRnglistsBase].number = parts.rnglists + lengthSize + 8
		split.listsBase = parts.rnglists
	}
	return split
}

// The columns of a package's index that matter here.
const (
	sectInfo       = 1
	sectAbbrev     = 3
	sectStrOffsets = 6
	sectRnglists   = 8 // from version 5 on
)

// findInPackage reads .debug_cu_index. That has a hash table of IDs, one of rows, and a row of offsets for each unit.
func (d *Data) findInPackage(index *elffile.Contents, id uint64) (parts contribution) {
	const headerSize, idSize, cellSize = 16, 8, 4
	header := d.cursorAt(index, cellSize)
	columns := header.fixed(cellSize)
	header.skip(cellSize) // the number of units
	slots := header.fixed(cellSize)
	require(slots > 0 && slots <= maxItems && columns <= maxAttributes, errLimit)
	rows := headerSize + slots*idSize
	offsets := rows + slots*cellSize

	slot, stride := id%slots, id>>32%slots|1
	for tries := slots; d.cursorAt(index, headerSize+slot*idSize).fixed(idSize) != id; tries-- {
		require(tries > 0, errMalformed)
		slot = (slot + stride) % slots
	}
	row := d.cursorAt(index, rows+slot*cellSize).fixed(cellSize)
	names, cells := d.cursorAt(index, offsets), d.cursorAt(index, offsets+row*columns*cellSize)
	wanted := map[uint64]*uint64{
		sectInfo: &parts.info, sectAbbrev: &parts.abbrev,
		sectStrOffsets: &parts.strOffsets, sectRnglists: &parts.rnglists,
	}
	for range columns {
		part, offset := wanted[names.fixed(cellSize)], cells.fixed(cellSize)
		if part != nil {
			*part = offset
		}
	}
	return parts
}
