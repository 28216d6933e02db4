package debuginfo

import (
	"cmp"
	"debug/dwarf"
	"slices"
	"sort"
)

// unit is a compilation unit.
type unit struct {
	data                   *Data
	start, firstEntry, end uint64 // in .debug_info
	encoding
	abbreviations map[uint64]*abbreviation // by code
	root          attributes               // of the first entry
	idInHeader    uint64                   // of a skeleton or a split unit
	listsBase     uint64                   // of a split unit: what its offsets of range lists count from

	// The body is read at the first lookup in the unit's code.
	bodyIsRead bool
	lines      lineTable
	scopes     []scope // by address
	split      *unit   // the rest of a skeleton, or nil
}

// entries returns the unit that has them.
func (u *unit) entries() *unit { return cmp.Or(u.split, u) }

// scope is a range of a function or an inlined call.
type scope struct {
	span
	entry uint64 // its offset; that of a function is below those of the calls inlined into it
	reach uint64 // the highest end among this scope and those before it
}

// unitAt returns the unit at an offset, with its header and its first entry read.
func (d *Data) unitAt(start uint64) *unit {
	if u := d.units[start]; u != nil {
		return u
	}
	if d.cachedItems > maxCachedItems {
		d.dropUnits()
	}
	u := &unit{data: d, start: start}
	c := d.cursorAt(d.info, start)
	abbrevOffset := u.readHeader(c)
	u.firstEntry = c.offset
	u.abbreviations = d.readAbbreviations(d.abbrevBase+abbrevOffset, &u.encoding)
	u.readAttributes(c, u.readAbbreviationCode(c), &u.root)
	d.units[start] = u
	return u
}

// The types of unit whose headers have more than a compilation unit's.
const (
	utType         = 0x02
	utSkeleton     = 0x04
	utSplitCompile = 0x05
	utSplitType    = 0x06
)

// readHeader returns where the unit's abbreviations are.
func (u *unit) readHeader(c *cursor) (abbrevOffset uint64) {
	u.end, u.offsetSize = c.initialLength()
	u.version = c.version()
	if u.version < 5 {
		abbrevOffset = c.fixed(u.offsetSize)
		require(c.byte() == addressSize, errMalformed)
		return abbrevOffset
	}
	unitType := c.byte()
	require(c.byte() == addressSize, errMalformed)
	abbrevOffset = c.fixed(u.offsetSize)
	switch unitType {
	case utSkeleton, utSplitCompile:
		u.idInHeader = c.fixed(8)
	case utType, utSplitType:
		c.skip(8 + u.offsetSize) // type_signature and type_offset
	}
	return abbrevOffset
}

// readBody reads the line table and the scopes. A damaged unit is read once, and then has neither.
func (u *unit) readBody() {
	if u.bodyIsRead {
		return
	}
	u.bodyIsRead = true
	lines := u.readLineTable()
	u.split = u.readSplit()
	scopes := u.entries().readScopes()
	slices.SortFunc(scopes, func(a, b scope) int { return cmp.Compare(a.low, b.low) })
	var reach uint64
	for i := range scopes {
		reach = max(reach, scopes[i].high)
		scopes[i].reach = reach
	}
	u.lines = lines
	u.scopes = scopes
}

// bodyItems is the size of the body, as far as it has been read. That of nil is 0.
func (u *unit) bodyItems() int {
	if u == nil {
		return 0
	}
	return len(u.lines.rows) + len(u.lines.files) + len(u.lines.directories) + len(u.scopes)
}

// scopesAt returns those that contain an address, innermost first.
func (u *unit) scopesAt(address uint64) (found []scope) {
	after := sort.Search(len(u.scopes), func(i int) bool { return u.scopes[i].low > address })
	for i := after - 1; i >= 0 && u.scopes[i].reach > address; i-- {
		if u.scopes[i].contains(address) {
			found = append(found, u.scopes[i])
		}
	}
	slices.SortFunc(found, func(a, b scope) int { return cmp.Compare(b.entry, a.entry) })
	return found
}

// readScopes goes through all the unit's entries, which is where a lookup spends its time.
func (u *unit) readScopes() []scope {
	var scopes []scope
	var entry attributes
	c := u.data.cursorAt(u.data.info, u.firstEntry)
	for c.offset < u.end {
		offset := c.offset
		abbrev := u.readAbbreviationCode(c)
		isScope := abbrev.tag == dwarf.TagSubprogram || abbrev.tag == dwarf.TagInlinedSubroutine
		if !isScope && !abbrev.sizeVaries {
			c.skip(abbrev.size)
			continue
		}
		u.readAttributes(c, abbrev, &entry)
		if !isScope {
			continue
		}
		u.eachRange(&entry, func(code span) {
			require(len(scopes) < maxItems, errLimit)
			scopes = append(scopes, scope{span: code, entry: offset})
		})
	}
	return scopes
}
