package ledger

import "github.com/mrtrace/mrtrace/internal/trace"

// register takes an object that does not stand on CUDA memory.
func (h *hostMemory) register(o *Object) {
	if o.Kind != trace.KindMR && o.Kind != trace.KindCUDAPinned || o.Has(trace.FlagDMABuf|trace.FlagUnreadable) || o.Bytes() == 0 {
		return
	}
	o.isOrphan = false
	h.registered.add(o)

	// The vote is among the first of a site's new highs, and then a few.
	const firstVoters, laterVoters = 64, 16
	site := o.site
	if n := site.Live.Count; n > firstVoters && n%laterVoters != 0 || n == 1 && site.Acquired.Count > firstVoters {
		return
	}
	var vote trace.ID
	if _, mapped, found := h.mapped.last(spanOf(o.Address+o.Length/2, 1)); found {
		vote = mapped.Stack
	}
	switch {
	case site.BackingLead == 0 || site.Backing == vote:
		site.Backing, site.BackingLead = vote, min(site.BackingLead+1, firstVoters)
	default:
		site.BackingLead--
	}
}

// freeHost marks the registrations that go on pinning pages that the process has let go of.
func (p *Process) freeHost(start, end uint64, by *trace.Event) {
	for _, o := range p.host.registered.overlapping(span{start, end}) {
		o.uncountCopy()
		o.enter(trace.MemoryFreed, by.Stack, by.Time)
		o.orphan()
	}
}

// orphan is for an object that stands on memory that was freed.
func (o *Object) orphan() {
	o.unplace()
	o.isOrphan = true
	o.account.process.orphans.add(o)
}

// unplace takes an object out of the index that has its addresses, if any has.
func (o *Object) unplace() {
	if p := o.account.process; o.isOrphan {
		p.orphans.remove(o)
	} else {
		p.host.registered.remove(o)
	}
}

// rangeKey is equal for registrations that could stand in for each other.
type rangeKey uint64

func (k rangeKey) tableKey() uint64 { return uint64(k) }

func (o *Object) rangeKey() rangeKey {
	var key uint64
	for _, value := range [...]uint64{o.Domain, o.Address, o.Length, uint64(o.Access)} {
		key = (key ^ value) * 0x9e3779b97f4a7c15
		key ^= key >> 29
	}
	return rangeKey(key)
}

// copies counts the registrations of each range.
type copies struct {
	ranges table[rangeKey]
	extra  map[rangeKey]int64 // beyond the first
}

// countCopy returns how many the object's range now has, or 0 if its range is not known.
func (o *Object) countCopy() int64 {
	if o.Kind != trace.KindMR || o.Domain == 0 || o.Bytes() == 0 || o.Has(trace.FlagUnreadable) || o.Has(trace.FlagDMABuf) && o.backing() == nil {
		return 0
	}
	c, key := &o.account.copies, o.rangeKey()
	if o.isCounted = true; c.ranges.indexOf(key.tableKey()) < 0 {
		c.ranges.add(key)
		return 1
	}
	put(&c.extra, key, c.extra[key]+1)
	return c.extra[key] + 1
}

func (o *Object) uncountCopy() {
	if !o.isCounted {
		return
	}
	c, key := &o.account.copies, o.rangeKey()
	switch o.isCounted = false; c.extra[key] {
	case 0:
		c.ranges.remove(key.tableKey())
	case 1:
		delete(c.extra, key)
	default:
		c.extra[key]--
	}
}
