package debuginfo

import (
	"slices"
	"sort"
)

// unitRange is some code of a unit.
type unitRange struct {
	span
	unitStart uint64
}

// unitFor returns the unit with the code at an address, or nil.
func (d *Data) unitFor(address uint64) *unit {
	// Not every compiler adds to .debug_aranges. What it lacks takes a look at every unit.
	for covering(d.index, address) == nil && len(d.indexers) > 0 {
		indexer := d.indexers[0]
		d.indexers = d.indexers[1:]
		_ = try(indexer) // the sound start is of use
		d.sortIndex()
	}
	if found := covering(d.index, address); found != nil {
		return d.unitAt(found.unitStart)
	}
	return nil
}

// sortIndex also drops the ranges that lie inside others, as covering would not look past them. Every unit
// that uses a template or an inline function lists the one copy that the linker has kept.
func (d *Data) sortIndex() {
	sortByAddress(d.index)
	var end uint64
	d.index = slices.DeleteFunc(d.index, func(r unitRange) bool {
		isInside := r.high <= end
		end = max(end, r.high)
		return isInside
	})
}

func (d *Data) addToIndex(code span, unitStart uint64) {
	if len(d.index) > 0 {
		last := &d.index[len(d.index)-1]
		if last.unitStart == unitStart && last.high == code.low {
			last.high = code.high
			return
		}
	}
	require(len(d.index) < maxItems, errLimit)
	d.index = append(d.index, unitRange{code, unitStart})
}

func (d *Data) indexAranges() {
	c := d.cursorAt(d.aranges, 0)
	for c.offset < d.aranges.Size {
		d.indexArangeSet(c)
	}
}

// indexArangeSet reads one unit's header and tuples, each of which is an address and a length.
func (d *Data) indexArangeSet(c *cursor) {
	const tupleSize = 2 * addressSize
	start := c.offset
	end, offsetSize := c.initialLength()
	c.skip(2) // version
	unitStart := c.fixed(offsetSize)
	require(c.byte() == addressSize, errMalformed)
	require(c.byte() == 0, errMalformed)   // segment_selector_size
	c.skip((start - c.offset) % tupleSize) // up to a multiple of that from the start

	for c.offset+tupleSize <= end {
		if code := c.spanWithLength(); code.isCode() {
			d.addToIndex(code, unitStart)
		}
	}
	c.skip(end - c.offset)
}

func (c *cursor) spanWithLength() span {
	low := c.fixed(addressSize)
	return span{low, low + c.fixed(addressSize)}
}

// indexUnlistedUnits adds the units that are not in the index yet, by the ranges of their first entries.
func (d *Data) indexUnlistedUnits() {
	isListed := map[uint64]bool{}
	for _, listed := range d.index {
		isListed[listed.unitStart] = true
	}
	for i := 0; d.unitStarts[i] < d.info.Size; i++ {
		start := d.unitStarts[i]
		d.findUnitStartAfter(start)
		if isListed[start] {
			continue
		}
		u := d.unitAt(start)
		u.eachRange(&u.root, func(code span) { d.addToIndex(code, start) })
	}
}

// findUnitStartAfter extends unitStarts until the last is beyond an offset.
func (d *Data) findUnitStartAfter(offset uint64) {
	last := d.unitStarts[len(d.unitStarts)-1]
	for last <= offset {
		require(len(d.unitStarts) < maxItems, errLimit)
		last, _ = d.cursorAt(d.info, last).initialLength()
		d.unitStarts = append(d.unitStarts, last)
	}
}

// unitAround returns the unit that has the entry at an offset.
func (d *Data) unitAround(offset uint64) *unit {
	d.findUnitStartAfter(offset)
	after := sort.Search(len(d.unitStarts), func(i int) bool { return d.unitStarts[i] > offset })
	return d.unitAt(d.unitStarts[after-1])
}
