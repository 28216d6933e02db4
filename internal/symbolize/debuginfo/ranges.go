package debuginfo

import "math"

// eachRange visits the code that an entry covers.
func (u *unit) eachRange(entry *attributes, visit func(span)) {
	add := func(s span) {
		if s.isCode() {
			visit(s)
		}
	}
	if entry[atLowPC].class != classAbsent && entry[atHighPC].class != classAbsent {
		add(u.contiguousRange(entry))
	}

	d := u.data
	switch list := entry[atRanges]; {
	case list.class == classRnglistIndex:
		offset := u.element(d.rnglists, atRnglistsBase, list.number, u.offsetSize)
		u.readRnglist(d.cursorAt(d.rnglists, u.root[atRnglistsBase].number+offset), add)
	case list.class == classConstant && u.version >= 5:
		u.readRnglist(d.cursorAt(d.rnglists, u.listsBase+list.number), add)
	case list.class == classConstant:
		u.readRanges(d.cursorAt(d.ranges, u.listsBase+list.number), add)
	}
}

func (u *unit) contiguousRange(entry *attributes) span {
	low := u.addressOf(entry[atLowPC])
	high := entry[atHighPC]
	if high.class == classConstant { // a length
		return span{low, low + high.number}
	}
	return span{low, u.addressOf(high)}
}

// The kinds of entry in a range list, from section 7.25 of DWARF 5.
const (
	rleEndOfList    = 0x00
	rleBaseAddressx = 0x01
	rleStartxEndx   = 0x02
	rleStartxLength = 0x03
	rleOffsetPair   = 0x04
	rleBaseAddress  = 0x05
	rleStartEnd     = 0x06
	rleStartLength  = 0x07
)

// readRnglist reads a list in .debug_rnglists.
func (u *unit) readRnglist(c *cursor, add func(span)) {
	base := u.addressOf(u.root[atLowPC])
	baseIsDropped := false // the unit's own base is often 0, and no tombstone
	for {
		switch c.byte() {
		case rleEndOfList:
			return
		case rleBaseAddressx:
			base = u.indexedAddress(c.uleb128())
			baseIsDropped = isTombstone(base)
		case rleBaseAddress:
			base = c.fixed(addressSize)
			baseIsDropped = isTombstone(base)
		case rleOffsetPair:
			low := base + c.uleb128()
			high := base + c.uleb128()
			if !baseIsDropped {
				add(span{low, high})
			}
		case rleStartxEndx:
			low := u.indexedAddress(c.uleb128())
			add(span{low, u.indexedAddress(c.uleb128())})
		case rleStartxLength:
			low := u.indexedAddress(c.uleb128())
			add(span{low, low + c.uleb128()})
		case rleStartEnd:
			low := c.fixed(addressSize)
			add(span{low, c.fixed(addressSize)})
		case rleStartLength:
			low := c.fixed(addressSize)
			add(span{low, low + c.uleb128()})
		default:
			panic(errMalformed)
		}
	}
}

// readRanges reads a list in .debug_ranges, which the versions before 5 have.
func (u *unit) readRanges(c *cursor, add func(span)) {
	const selectsBase = math.MaxUint64
	base := u.addressOf(u.root[atLowPC])
	for {
		low := c.fixed(addressSize)
		high := c.fixed(addressSize)
		switch {
		case low == 0 && high == 0:
			return
		case low == selectsBase:
			base = high
		default:
			add(span{base + low, base + high})
		}
	}
}
