package ledger

import (
	"iter"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Host memory has no handles. Any call can take away any part of any mapping,
// so it is kept as ranges of addresses, each charged to a site.

const (
	hostKind = trace.KindHost
	basePage = 4096
	// hostSiteFlags are those that tell one stack's sites apart.
	hostSiteFlags  = trace.FlagHeap | trace.FlagShared | trace.FlagImported
	maxEarlyUnmaps = 64
)

// Mapping is host memory that one call made, or what is left of it.
type Mapping struct {
	Start, End uint64
	Site       *Site
}

// origin says where and when some host memory was mapped.
type origin struct {
	site *Site
	born time.Duration
}

func amountOf(s span) trace.Amount { return trace.Amount{Count: 1, Bytes: int64(s.size())} }

// hostMemory is a process's address space, as far as the trace shows it.
type hostMemory struct {
	mapped      ranges[origin]
	reserved    ranges[struct{}]
	heapEnd     uint64 // the break, rounded up to a page; 0 until it is known
	earlyUnmaps []earlyUnmap
	registered  overlapIndex // the objects that pin host memory
}

// earlyUnmap is a range that was mapped anew while the ledger still had it:
// another thread has unmapped it, and that call's record is yet to come.
type earlyUnmap struct {
	span
	thread uint32 // that mapped it
	at     time.Duration
}

// Mappings yields a living process's host memory by address. The ledger must not change meanwhile.
func (p *Process) Mappings() iter.Seq[Mapping] {
	return func(yield func(Mapping) bool) {
		p.host.mapped.all(func(s span, m origin) bool { return yield(Mapping{s.start, s.end, m.site}) })
	}
}

// HasReserved reports whether making a range writable would add to the process's memory.
func (p *Process) HasReserved(address, length uint64) bool {
	return p.host.reserved.overlaps(span{address, p.pageUp(address + length)})
}

func isHostMapping(kind trace.Kind) bool { return kind == hostKind }

func (p *Process) pageUp(address uint64) uint64 {
	page := max(p.ledger.Header.PageSize, basePage)
	return (address + page - 1) &^ (page - 1)
}

// pagesOf goes from an address to the end of the last page. It is empty where that would overflow.
func (p *Process) pagesOf(address, length uint64) span {
	return span{address, max(p.pageUp(address+length), address)}
}

// inherit takes what a forked child needs to tell its own growth. What its parent had is not that.
func (h *hostMemory) inherit(parent *hostMemory) {
	h.heapEnd = parent.heapEnd
	h.reserved = parent.reserved.clone()
}

// applyToHost reports whether it knows the event's operation.
func (a *Account) applyToHost(e *trace.Event) (known bool) {
	host := &a.process.host
	s := a.process.pagesOf(e.Address, uint64(e.Bytes()))
	switch e.Op {
	case trace.OpAcquire:
		a.clearFor(s, e)
		a.addMapping(s, e.Flags, e)
	case trace.OpMap: // of something that is not charged, such as a file
		a.clearFor(s, e)
		a.process.markReused(s, e)
	case trace.OpReserve:
		a.clearFor(s, e)
		if !s.isEmpty() {
			host.reserved.add(s, struct{}{})
		}
	case trace.OpCommit:
		host.reserved.cut(s, func(part span, _ struct{}, _ int64) { a.addMapping(part, trace.FlagHeap, e) })
	case trace.OpUnmap:
		a.unmapHost(s, e)
	case trace.OpRelease: // by its address alone, as shmdt does
		if mapping, _, found := host.mapped.last(spanOf(s.start, 1)); found {
			a.unmapHost(span{s.start, mapping.end}, e)
		}
	case trace.OpDiscard:
		a.discard(s, e)
	case trace.OpBreak:
		a.moveBreak(a.process.pageUp(e.Address), e)
	case trace.OpResize:
		a.remap(a.process.pagesOf(e.Offset, e.Context), s, e)
	default:
		return false
	}
	return true
}

func (a *Account) addMapping(s span, flags trace.Flags, by *trace.Event) {
	if s.isEmpty() {
		return
	}
	site := a.site(siteKey{stack: by.Stack, flags: flags & hostSiteFlags})
	amount := amountOf(s)
	a.Acquired++
	site.Acquired = site.Acquired.Plus(amount)
	a.move(site, by.Time, amount)
	a.process.host.mapped.add(s, origin{site, by.Time})
	a.process.markReused(s, by)
}

// dropMappings takes a range off the sites that it is charged to. It leaves registrations as they are.
func (a *Account) dropMappings(s span, at time.Duration) {
	host := &a.process.host
	host.reserved.cut(s, func(span, struct{}, int64) {})
	host.mapped.cut(s, func(part span, m origin, piecesLeft int64) {
		gone := amountOf(part)
		if piecesLeft == 0 {
			a.Released++
		} else {
			gone.Count = 0
		}
		a.retire(m.site, bornAt(m.born, gone), at)
		a.move(m.site, at, trace.Amount{Count: piecesLeft - 1, Bytes: -gone.Bytes})
	})
}

// clearFor makes room for a new mapping.
func (a *Account) clearFor(s span, by *trace.Event) {
	host := &a.process.host
	switch {
	case by.Has(trace.FlagReplaces):
		a.dropMappings(s, by.Time)
		a.process.freeHost(s, by)
	case host.mapped.overlaps(s) || host.reserved.overlaps(s):
		early := earlyUnmap{span: s, thread: by.Thread, at: by.Time}
		host.earlyUnmaps = append(lastOf(host.earlyUnmaps, maxEarlyUnmaps), early)
		a.dropMappings(s, by.Time)
	}
}

// unmapHost frees a range, but for any part that was dropped early and is another's by now.
func (a *Account) unmapHost(s span, by *trace.Event) {
	if s.isEmpty() {
		return
	}
	host := &a.process.host
	for i, early := range host.earlyUnmaps {
		racedWithIt := early.thread != by.Thread && by.Time-early.at < Grace
		if racedWithIt && early.overlap(s) > 0 {
			host.earlyUnmaps = slices.Delete(host.earlyUnmaps, i, i+1)
			a.unmapHost(span{s.start, early.start}, by)
			a.unmapHost(span{early.end, s.end}, by)
			return
		}
	}
	a.dropMappings(s, by.Time)
	a.process.freeHost(s, by)
}

// discard frees the pages of a range that stays mapped.
func (a *Account) discard(s span, by *trace.Event) {
	for mapping, m := range a.process.host.mapped.overlapping(s) {
		if m.site.Flags&trace.FlagShared == 0 { // shared pages stay where they are
			a.process.freeHost(mapping.intersect(s), by)
		}
	}
}

func (a *Account) moveBreak(to uint64, by *trace.Event) {
	from := a.process.host.heapEnd
	a.process.host.heapEnd = to
	switch {
	case from == 0: // this only tells where the heap is
	case to > from:
		a.dropMappings(span{from, to}, by.Time)
		a.addMapping(span{from, to}, trace.FlagHeap, by)
	default:
		a.unmapHost(span{to, from}, by)
	}
}

// remap charges a call of mremap with what was charged before and with the growth.
// The rest is older than the trace, or is a file.
func (a *Account) remap(from, to span, e *trace.Event) {
	p := a.process
	var old []Mapping
	chargedSize := max(to.size(), from.size()) - from.size()
	for s, m := range p.host.mapped.overlapping(from) {
		old = append(old, Mapping{s.start, s.end, m.site})
		chargedSize += s.overlap(from)
	}
	charged := span{to.end - min(chargedSize, to.size()), to.end}

	if to.start != from.start {
		p.freeHost(from, e)
	} else if to.end < from.end {
		p.freeHost(span{to.end, from.end}, e)
	}

	isOwnWholeMapping := len(old) == 1 && old[0].Site.Stack == e.Stack && from.contains(old[0].span())
	if isOwnWholeMapping && !charged.isEmpty() {
		a.resizeMapping(old[0], to, charged, e)
		return
	}
	var flags trace.Flags
	if len(old) > 0 {
		flags = old[0].Site.Flags
	}
	a.dropMappings(from, e.Time)
	a.dropMappings(to, e.Time)
	a.addMapping(charged, flags, e)
}

// resizeMapping changes the site's level in one step, since a fall to nothing and back would hide a steady rise.
func (a *Account) resizeMapping(old Mapping, to, charged span, e *trace.Event) {
	host := &a.process.host
	_, before, _ := host.mapped.last(old.span())
	a.retire(old.Site, bornAt(before.born, amountOf(old.span())), e.Time)
	host.mapped.remove(old.span())
	a.dropMappings(to, e.Time)
	host.mapped.add(charged, origin{old.Site, e.Time})
	growth := int64(charged.size()) - int64(old.span().size())
	old.Site.Acquired.Bytes += max(growth, 0)
	a.move(old.Site, e.Time, trace.Amount{Bytes: growth})
	a.process.markReused(to, e)
}

func (m Mapping) span() span { return span{m.Start, m.End} }

// addResidency skips the sites that the ledger does not have.
func (p *Process) addResidency(r *trace.Residency) {
	for _, sampled := range r.Sites {
		site := p.account(hostKind).sites[siteKey{stack: sampled.Stack, flags: sampled.Flags}]
		if site != nil {
			level := trace.Amount{Count: sampled.Mapped, Bytes: sampled.Resident}
			(*History)(&site.Resident).Record(r.Time, level, 0, 0)
		}
	}
}

// writeHostMemory writes events that map it all again. They come before any
// registration, so that none of them looks like a reuse of its addresses.
func (p *Process) writeHostMemory(write func(trace.Record)) {
	e := trace.Event{Process: p.ID, Kind: hostKind, Op: trace.OpBreak, Address: p.host.heapEnd}
	if p.host.heapEnd != 0 {
		write(&e)
	}
	e.Op = trace.OpReserve
	for s := range p.host.reserved.all {
		e.Address = s.start
		e.Length = s.size()
		write(&e)
	}
	e.Op = trace.OpAcquire
	for s, m := range p.host.mapped.all {
		e.Time = m.born
		e.Address = s.start
		e.Length = s.size()
		e.Stack = m.site.Stack
		e.Flags = m.site.Flags
		write(&e)
	}
}

// restartMappings is the part of restart that is for host memory.
func (a *Account) restartMappings(at time.Duration) {
	for _, m := range slices.Collect(a.process.Mappings()) {
		site := a.site(siteKey{flags: m.Site.Flags})
		a.process.host.mapped.add(m.span(), origin{site, at})
		a.move(site, at, amountOf(m.span()))
	}
}
