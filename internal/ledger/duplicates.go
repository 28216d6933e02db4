package ledger

import "github.com/mrtrace/mrtrace/internal/trace"

// rangeKey is a hash that is equal for regions that could stand in for each other.
type rangeKey uint64

func (k rangeKey) tableKey() uint64 { return uint64(k) }

func (o *Object) rangeKey() rangeKey {
	var key uint64
	for _, value := range [...]uint64{o.Domain, o.Address, o.Length, uint64(o.Access)} {
		key = (key ^ value) * goldenRatio
		key ^= key >> 29
	}
	return rangeKey(key)
}

// copyCounts counts the regions of each range. Nearly all ranges have one, which takes no counter.
type copyCounts struct {
	ranges table[rangeKey]
	extra  map[rangeKey]int64 // beyond the first
}

// checkDuplicate gives a new object the condition Duplicate if its range is registered already,
// or if a checkpoint's event says that it was.
func (o *Object) checkDuplicate(e *trace.Event) {
	copies := o.countCopy()
	if o.isDMABuf() || copies < 2 && e.Condition != trace.Duplicate {
		return
	}
	site := o.setCondition(trace.Duplicate, 0, max(o.Time, e.Since))
	site.MostCopies = max(site.MostCopies, copies)
	if copies == 2 {
		site.RepeatedRanges = site.RepeatedRanges.Plus(o.amount())
	}
}

// hasKnownRange reports whether the object is a region or dma-buf that can be compared with others.
func (o *Object) hasKnownRange() bool {
	if o.isDMABuf() {
		return !o.Has(trace.FlagUnreadable)
	}
	if !o.isRegion() || o.Domain == 0 || o.Bytes() == 0 || o.Has(trace.FlagUnreadable) {
		return false
	}
	return !o.Has(trace.FlagDMABuf) || o.backing() != nil
}

// countCopy returns how many regions the object's range now has, or 0 if its range is not known.
func (o *Object) countCopy() int64 {
	if !o.hasKnownRange() {
		return 0
	}
	o.isCounted = true
	counts := &o.account.copies
	key := o.rangeKey()
	if !counts.ranges.has(key.tableKey()) {
		counts.ranges.add(key)
		return 1
	}
	extra := counts.extra[key] + 1
	put(&counts.extra, key, extra)
	return 1 + extra
}

func (o *Object) uncountCopy() {
	if !o.isCounted {
		return
	}
	o.isCounted = false
	counts := &o.account.copies
	key := o.rangeKey()
	switch counts.extra[key] {
	case 0:
		counts.ranges.remove(key.tableKey())
	case 1:
		delete(counts.extra, key)
	default:
		counts.extra[key]--
	}
}
