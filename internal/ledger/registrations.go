package ledger

import (
	"slices"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// registrations finds the objects that pin host memory, by address. Most are
// gone before anything is unmapped, so they wait in a list until then.
type registrations struct {
	waiting []*Object // each has its index plus one as its slot
	indexed spans
}

const indexedSlot = -1

func (r *registrations) add(o *Object) {
	r.waiting = append(r.waiting, o)
	o.slot = int32(len(r.waiting))
}

func (r *registrations) remove(o *Object) {
	if o.slot == indexedSlot {
		r.indexed.remove(o.span())
	} else if o.slot > 0 && int(o.slot) <= len(r.waiting) { // a process that has ended has no list
		last := r.waiting[len(r.waiting)-1]
		r.waiting[o.slot-1], last.slot = last, o.slot
		r.waiting = r.waiting[:len(r.waiting)-1]
	}
	o.slot = 0
}

func (r *registrations) overlapping(with span) []span {
	for _, o := range r.waiting {
		r.indexed.add(o.span(), true)
		o.slot = indexedSlot
	}
	r.waiting = r.waiting[:0]
	return r.indexed.overlapping(with)
}

// register takes an object that does not stand on CUDA memory.
func (h *hostMemory) register(o *Object) {
	if o.Kind != trace.KindMR && o.Kind != trace.KindCUDAPinned || o.Has(trace.FlagDMABuf|trace.FlagUnreadable) || o.Bytes() == 0 {
		return
	}
	h.registered.add(o)

	// The vote is among the first of a site's new highs, and then a few.
	const firstVoters, laterVoters = 64, 16
	site := o.site
	if n := site.Live.Count; n > firstVoters && n%laterVoters != 0 || n == 1 && site.Acquired.Count > firstVoters {
		return
	}
	var vote trace.ID
	middle := o.Address + o.Length/2
	if found := h.mapped.overlapping(middle, middle+1); len(found) > 0 {
		vote = found[0].Site.Stack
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
	found := p.host.registered.overlapping(span{start: start, end: end})
	slices.SortFunc(found, func(a, b span) int { return oldestFirst(a.object, b.object) })
	for _, s := range found {
		p.host.registered.remove(s.object)
		s.object.uncountCopy()
		s.object.enter(trace.MemoryFreed, by.Stack, by.Time)
		p.orphans.add(s, true)
	}
}

// rangeKey is equal for registrations that could stand in for each other.
func (o *Object) rangeKey() (key uint64) {
	for _, value := range [...]uint64{o.Domain, o.Address, o.Length, uint64(o.Access)} {
		key = (key ^ value) * 0x9e3779b97f4a7c15
		key ^= key >> 29
	}
	return key
}

func (o *Object) countCopy() {
	a := o.account
	if o.Kind != trace.KindMR || o.Domain == 0 || o.Bytes() == 0 || o.Has(trace.FlagUnreadable) || o.Has(trace.FlagDMABuf) && o.ties == nil {
		return
	}
	if a.copies == nil {
		a.copies = map[uint64]int32{}
	}
	key := o.rangeKey()
	copies := a.copies[key] + 1
	if a.copies[key], o.isCounted = copies, true; copies > 1 {
		o.enter(trace.Duplicate, 0, o.Time)
		site := o.troubledSite()
		site.MostCopies = max(site.MostCopies, int64(copies))
	}
}

func (o *Object) hasCopies() bool { return o.isCounted && o.account.copies[o.rangeKey()] > 1 }

func (o *Object) uncountCopy() {
	if !o.isCounted {
		return
	}
	key, copies := o.rangeKey(), o.account.copies
	if o.isCounted = false; copies[key] > 1 {
		copies[key]--
	} else {
		delete(copies, key)
	}
}
