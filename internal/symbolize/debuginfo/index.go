package debuginfo

import (
	"cmp"
	"slices"
	"sort"
)

// unitRange is code of the unit that starts at an offset.
type unitRange struct {
	span
	unit uint64
}

func sortByAddress[T interface{ start() uint64 }](list []T) {
	slices.SortStableFunc(list, func(a, b T) int { return cmp.Compare(a.start(), b.start()) })
}

func (s span) start() uint64 { return s.low }

// covering searches a sorted list.
func covering[T interface {
	start() uint64
	has(uint64) bool
}](list []T, address uint64) *T {
	after := sort.Search(len(list), func(i int) bool { return list[i].start() > address })
	if after == 0 || !list[after-1].has(address) {
		return nil
	}
	return &list[after-1]
}

// unitFor returns the unit with the code at an address, or nil.
func (d *Data) unitFor(address uint64) *unit {
	// Not every compiler adds to .debug_aranges. What it lacks takes a look at every unit.
	for covering(d.index, address) == nil && len(d.indexers) > 0 {
		next := d.indexers[0]
		d.indexers = d.indexers[1:]
		_ = survive(next) // the sound start is of use
		d.tidyIndex()
	}
	if found := covering(d.index, address); found != nil {
		return d.unitAt(found.unit)
	}
	return nil
}

// tidyIndex drops the ranges that lie inside others, as covering would not look past them. Every unit
// that uses a template or an inline function lists the one copy that the linker has kept.
func (d *Data) tidyIndex() {
	sortByAddress(d.index)
	var end uint64
	d.index = slices.DeleteFunc(d.index, func(r unitRange) bool {
		isInside := r.high <= end
		end = max(end, r.high)
		return isInside
	})
}

func (d *Data) addToIndex(code span, unit uint64) {
	if last := len(d.index) - 1; last >= 0 && d.index[last].unit == unit && d.index[last].high == code.low {
		d.index[last].high = code.high
		return
	}
	need(len(d.index) < mostItems, errLimit)
	d.index = append(d.index, unitRange{code, unit})
}

func (d *Data) indexAddressRanges() {
	const pairSize = 16
	for c := d.cursorAt(d.addressRanges, 0); c.at < d.addressRanges.Size; {
		start := c.at
		end, offsetSize := c.extent()
		c.skip(2) // the version
		unit := c.fixed(offsetSize)
		addressSize, segmentSize := c.byte(), c.byte()
		need(addressSize == pairSize/2 && segmentSize == 0, errDamaged)
		for c.skip((start - c.at) % pairSize); c.at+pairSize <= end; {
			if low, size := c.fixed(pairSize/2), c.fixed(pairSize/2); wasKept(low) && low < low+size {
				d.addToIndex(span{low, low + size}, unit)
			}
		}
		c.skip(end - c.at)
	}
}

func (d *Data) indexOtherUnits() {
	isListed := map[uint64]bool{}
	for _, known := range d.index {
		isListed[known.unit] = true
	}
	for i := 0; d.starts[i] < d.info.Size; i++ {
		if d.findUnitsUpTo(d.starts[i]); !isListed[d.starts[i]] {
			u := d.unitAt(d.starts[i])
			u.eachRange(&u.root, func(code span) { d.addToIndex(code, u.start) })
		}
	}
}

func (d *Data) findUnitsUpTo(offset uint64) {
	for last := d.starts[len(d.starts)-1]; last <= offset; {
		need(len(d.starts) < mostItems, errLimit)
		last, _ = d.cursorAt(d.info, last).extent()
		d.starts = append(d.starts, last)
	}
}

// unitAround returns the unit that has an entry.
func (d *Data) unitAround(offset uint64) *unit {
	d.findUnitsUpTo(offset)
	after := sort.Search(len(d.starts), func(i int) bool { return d.starts[i] > offset })
	return d.unitAt(d.starts[after-1])
}
