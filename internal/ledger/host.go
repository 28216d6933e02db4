package ledger

import (
	"iter"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Host memory has no handles. Any call can take away any part of any mapping,
// so it is kept as ranges of addresses, each charged to a site.

// Mapping is host memory that one call made, or what is left of it.
type Mapping struct {
	Start, End uint64
	Site       *Site
}

type hostMemory struct {
	mapped, reserved ranges[*Site] // what is only reserved has none
	heapEnd          uint64
	ahead            []earlyUnmap
	registered       overlaps // the objects that pin host memory
}

// earlyUnmap is a range that was mapped anew while the ledger still had it:
// another thread has unmapped it, and that call's record is yet to come.
type earlyUnmap struct {
	start, end uint64
	thread     uint32 // that mapped it
	at         time.Duration
}

const (
	basePage  = 4096
	siteFlags = trace.FlagHeap | trace.FlagShared
)

func pageUp(address uint64) uint64 { return (address + basePage - 1) &^ (basePage - 1) }

// inherit takes what a forked child needs to tell its own growth. What its parent had is not that.
func (h *hostMemory) inherit(parent *hostMemory) {
	h.heapEnd, h.reserved.byStart = parent.heapEnd, parent.reserved.byStart.clone()
}

// Mappings yields a living process's host memory by address.
func (p *Process) Mappings() iter.Seq[Mapping] {
	return func(yield func(Mapping) bool) {
		p.host.mapped.all(func(s span, site *Site) bool { return yield(Mapping{s.start, s.end, site}) })
	}
}

// HasReserved reports whether making a range writable would add to the process's memory.
func (p *Process) HasReserved(address, length uint64) bool {
	return p.host.reserved.overlaps(span{address, pageUp(address + length)})
}

func (a *Account) applyToHost(e *trace.Event) (known bool) {
	start, end := e.Address, max(pageUp(e.Address+uint64(e.Bytes())), e.Address)
	switch host := &a.process.host; e.Op {
	case trace.OpAcquire:
		a.clearFor(start, end, e)
		a.addMapping(start, end, e.Flags, e)
	case trace.OpMap:
		a.clearFor(start, end, e)
		a.process.reuse(span{start, end}, e)
	case trace.OpReserve:
		if a.clearFor(start, end, e); start < end {
			host.reserved.add(span{start, end}, nil)
		}
	case trace.OpCommit:
		host.reserved.cut(span{start, end}, func(part span, _ *Site, _ int64) { a.addMapping(part.start, part.end, trace.FlagHeap, e) })
	case trace.OpUnmap:
		a.unmapHost(start, end, e)
	case trace.OpRelease:
		if s, _, found := host.mapped.last(spanOf(start, 1)); found {
			a.unmapHost(start, s.end, e)
		}
	case trace.OpDiscard:
		for s, site := range host.mapped.overlapping(span{start, end}) {
			if site.Flags&trace.FlagShared == 0 { // shared pages stay where they are
				a.process.freeHost(max(s.start, start), min(s.end, end), e)
			}
		}
	case trace.OpBreak:
		a.moveBreak(pageUp(e.Address), e)
	case trace.OpResize:
		a.resize(end, e)
	default:
		return false
	}
	return true
}

func (a *Account) addMapping(start, end uint64, flags trace.Flags, by *trace.Event) {
	if start >= end {
		return
	}
	site, amount := a.site(siteKey{stack: by.Stack, flags: flags & siteFlags}), trace.Amount{Count: 1, Bytes: int64(end - start)}
	a.Acquired++
	site.Acquired = site.Acquired.Plus(amount)
	a.move(site, by.Time, amount)
	a.process.host.mapped.add(span{start, end}, site)
	a.process.reuse(span{start, end}, by)
}

func (a *Account) dropMappings(start, end uint64, at time.Duration) {
	host := &a.process.host
	host.reserved.cut(span{start, end}, func(span, *Site, int64) {})
	host.mapped.cut(span{start, end}, func(part span, site *Site, pieces int64) {
		if pieces == 0 {
			a.Released++
		}
		a.move(site, at, trace.Amount{Count: pieces - 1, Bytes: -int64(part.size())})
	})
}

// clearFor makes room for a new mapping.
func (a *Account) clearFor(start, end uint64, by *trace.Event) {
	const mostAhead = 64
	host := &a.process.host
	if by.Has(trace.FlagReplaces) {
		a.dropMappings(start, end, by.Time)
		a.process.freeHost(start, end, by)
	} else if s := (span{start, end}); host.mapped.overlaps(s) || host.reserved.overlaps(s) {
		host.ahead = append(host.ahead[max(len(host.ahead)-mostAhead, 0):], earlyUnmap{start, end, by.Thread, by.Time})
		a.dropMappings(start, end, by.Time)
	}
}

func (a *Account) unmapHost(start, end uint64, by *trace.Event) {
	host := &a.process.host
	if start >= end {
		return
	}
	for i, early := range host.ahead {
		if early.start < end && start < early.end && early.thread != by.Thread && by.Time-early.at < Grace {
			host.ahead = slices.Delete(host.ahead, i, i+1)
			a.unmapHost(start, early.start, by)
			a.unmapHost(early.end, end, by)
			return
		}
	}
	a.dropMappings(start, end, by.Time)
	a.process.freeHost(start, end, by)
}

func (a *Account) moveBreak(to uint64, by *trace.Event) {
	from := a.process.host.heapEnd
	switch a.process.host.heapEnd = to; {
	case from == 0:
	case to > from:
		a.dropMappings(from, to, by.Time)
		a.addMapping(from, to, trace.FlagHeap, by)
	default:
		a.unmapHost(to, from, by)
	}
}

// resize charges the call with what was charged before and with the growth.
// The rest is older than the trace, or is a file.
func (a *Account) resize(end uint64, e *trace.Event) {
	host, start := &a.process.host, e.Address
	oldStart, oldEnd := e.Offset, max(pageUp(e.Offset+e.Context), e.Offset)
	var old []Mapping
	charged := max(end-start, oldEnd-oldStart) - (oldEnd - oldStart)
	for s, site := range host.mapped.overlapping(span{oldStart, oldEnd}) {
		old, charged = append(old, Mapping{s.start, s.end, site}), charged+s.overlap(span{oldStart, oldEnd})
	}
	charged = min(charged, end-start)
	if start != oldStart {
		a.process.freeHost(oldStart, oldEnd, e)
	} else if end < oldEnd {
		a.process.freeHost(end, oldEnd, e)
	}

	var flags trace.Flags
	if len(old) > 0 {
		flags = old[0].Site.Flags
	}
	if len(old) == 1 && old[0].Site.Stack == e.Stack && oldStart <= old[0].Start && old[0].End <= oldEnd && charged > 0 {
		// In one step, since a fall to nothing and back would hide a steady rise.
		site, growth := old[0].Site, int64(charged)-int64(old[0].End-old[0].Start)
		host.mapped.remove(span{old[0].Start, old[0].End})
		a.dropMappings(start, end, e.Time)
		host.mapped.add(span{end - charged, end}, site)
		site.Acquired.Bytes += max(growth, 0)
		a.move(site, e.Time, trace.Amount{Bytes: growth})
		a.process.reuse(span{start, end}, e)
		return
	}
	a.dropMappings(oldStart, oldEnd, e.Time)
	a.dropMappings(start, end, e.Time)
	a.addMapping(end-charged, end, flags, e)
}

// writeHostMemory writes events that map it all again. They come before any
// registration, so that none of them looks like a reuse of its addresses.
func (p *Process) writeHostMemory(write func(trace.Record)) {
	e := trace.Event{Process: p.ID, Kind: trace.KindHost, Op: trace.OpBreak, Address: p.host.heapEnd}
	if e.Address != 0 {
		write(&e)
	}
	for s := range p.host.reserved.all {
		e.Op, e.Address, e.Length = trace.OpReserve, s.start, s.size()
		write(&e)
	}
	for m := range p.Mappings() {
		e.Op, e.Address, e.Length, e.Stack, e.Flags = trace.OpAcquire, m.Start, m.End-m.Start, m.Site.Stack, m.Site.Flags
		write(&e)
	}
}
