package debuginfo

import "math"

type span struct{ low, high uint64 }

func (s span) has(address uint64) bool { return s.low <= address && address < s.high }

// wasKept tells real code from what the linker dropped, which it leaves at address 0, 1, -1 or -2.
func wasKept(address uint64) bool { return address > 1 && address < math.MaxUint64-1 }

// eachRange visits the code that an entry covers.
func (u *unit) eachRange(entry *attributes, visit func(span)) {
	add := func(low, high uint64) {
		if wasKept(low) && low < high {
			visit(span{low, high})
		}
	}
	if low, high := entry[lowAddress], entry[highAddress]; low.class != absent && high.class == constant {
		add(u.address(low), u.address(low)+high.number)
	} else if low.class != absent && high.class != absent {
		add(u.address(low), u.address(high))
	}
	switch list, d := entry[rangeList], u.data; {
	case list.class == rangesIndex:
		base := u.root[rangesBase]
		u.readRangeList(d.cursorAt(d.rangeLists, base.number+u.indexed(d.rangeLists, base, list.number, u.offsetSize)), add)
	case list.class == constant && u.version >= 5:
		u.readRangeList(d.cursorAt(d.rangeLists, list.number), add)
	case list.class == constant:
		u.readOldRanges(d.cursorAt(d.oldRanges, list.number), add)
	}
}

func (u *unit) readRangeList(c *cursor, add func(low, high uint64)) {
	const (
		endOfList = iota
		baseIndex
		startAndEndIndexes
		startIndexAndLength
		offsetPair
		baseAddress
		startAndEnd
		startAndLength
	)
	base, baseWasKept := u.address(u.root[lowAddress]), true
	for sort := c.byte(); sort != endOfList; sort = c.byte() {
		switch sort {
		case baseIndex:
			base = u.addressAt(c.unsigned())
			baseWasKept = wasKept(base)
		case baseAddress:
			base = c.fixed(u.addressSize)
			baseWasKept = wasKept(base)
		case offsetPair:
			if low, high := c.unsigned(), c.unsigned(); baseWasKept {
				add(base+low, base+high)
			}
		case startAndEndIndexes:
			add(u.addressAt(c.unsigned()), u.addressAt(c.unsigned()))
		case startAndEnd:
			add(c.fixed(u.addressSize), c.fixed(u.addressSize))
		case startIndexAndLength:
			low := u.addressAt(c.unsigned())
			add(low, low+c.unsigned())
		case startAndLength:
			low := c.fixed(u.addressSize)
			add(low, low+c.unsigned())
		default:
			panic(errDamaged)
		}
	}
}

func (u *unit) readOldRanges(c *cursor, add func(low, high uint64)) {
	base := u.address(u.root[lowAddress])
	for {
		switch low, high := c.fixed(u.addressSize), c.fixed(u.addressSize); {
		case low == 0 && high == 0:
			return
		case low == math.MaxUint64:
			base = high
		default:
			add(base+low, base+high)
		}
	}
}
