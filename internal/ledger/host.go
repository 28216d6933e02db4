package ledger

import (
	"iter"
	"slices"
	"time"

	"github.com/google/btree"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Host memory has no handles. Any call can take away any part of any mapping,
// so it is kept as ranges of addresses, each charged to a site.

// Mapping is host memory that one call made, or what is left of it.
type Mapping struct {
	Start, End uint64
	Site       *Site // nil if it is only reserved
}

type hostMemory struct {
	mapped, reserved mappings
	heapEnd          uint64
	ahead            []earlyUnmap
	registered       registrations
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

// mappings are ranges that don't overlap. The zero value is empty.
type mappings struct{ tree *btree.BTreeG[Mapping] }

func (ms *mappings) add(m Mapping) {
	if ms.tree == nil {
		ms.tree = btree.NewG(treeDegree, func(a, b Mapping) bool { return a.Start < b.Start })
	}
	ms.tree.ReplaceOrInsert(m)
}

// overlapping returns the highest first.
func (ms *mappings) overlapping(start, end uint64) (found []Mapping) {
	if ms.tree != nil && start < end {
		ms.tree.DescendLessOrEqual(Mapping{Start: end - 1}, func(m Mapping) bool {
			if m.End > start {
				found = append(found, m)
			}
			return m.Start > start
		})
	}
	return found
}

// cut takes a range out, and tells of each part taken and of how many pieces its mapping is left in.
func (ms *mappings) cut(start, end uint64, taken func(part Mapping, pieces int64)) {
	for _, m := range ms.overlapping(start, end) {
		var pieces int64
		if m.Start < start {
			ms.add(Mapping{m.Start, start, m.Site})
			pieces++
		} else {
			ms.tree.Delete(m)
		}
		if m.End > end {
			ms.add(Mapping{end, m.End, m.Site})
			pieces++
		}
		taken(Mapping{max(m.Start, start), min(m.End, end), m.Site}, pieces)
	}
}

func (ms *mappings) all(yield func(Mapping) bool) {
	if ms.tree != nil {
		ms.tree.Ascend(yield)
	}
}

// inherit takes what a forked child needs to tell its own growth. What its parent had is not that.
func (h *hostMemory) inherit(parent *hostMemory) {
	if h.heapEnd = parent.heapEnd; parent.reserved.tree != nil {
		h.reserved.tree = parent.reserved.tree.Clone()
	}
}

// Mappings yields a living process's host memory by address.
func (p *Process) Mappings() iter.Seq[Mapping] { return p.host.mapped.all }

// HasReserved reports whether making a range writable would add to the process's memory.
func (p *Process) HasReserved(address, length uint64) bool {
	return len(p.host.reserved.overlapping(address, pageUp(address+length))) > 0
}

func (a *Account) applyToHost(e *trace.Event) (known bool) {
	start, end := e.Address, max(pageUp(e.Address+uint64(e.Bytes())), e.Address)
	switch host := &a.process.host; e.Op {
	case trace.OpAcquire:
		a.clearFor(start, end, e)
		a.addMapping(start, end, e.Flags, e)
	case trace.OpMap:
		a.clearFor(start, end, e)
		a.process.reuse(span{start: start, end: end}, e)
	case trace.OpReserve:
		if a.clearFor(start, end, e); start < end {
			host.reserved.add(Mapping{Start: start, End: end})
		}
	case trace.OpCommit:
		host.reserved.cut(start, end, func(part Mapping, _ int64) { a.addMapping(part.Start, part.End, trace.FlagHeap, e) })
	case trace.OpUnmap:
		a.unmapHost(start, end, e)
	case trace.OpRelease:
		if found := host.mapped.overlapping(start, start+1); len(found) > 0 {
			a.unmapHost(start, found[0].End, e)
		}
	case trace.OpDiscard:
		for _, m := range host.mapped.overlapping(start, end) {
			if m.Site.Flags&trace.FlagShared == 0 { // shared pages stay where they are
				a.process.freeHost(max(m.Start, start), min(m.End, end), e)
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
	a.process.host.mapped.add(Mapping{start, end, site})
	a.process.reuse(span{start: start, end: end}, by)
}

func (a *Account) dropMappings(start, end uint64, at time.Duration) {
	host := &a.process.host
	host.reserved.cut(start, end, func(Mapping, int64) {})
	host.mapped.cut(start, end, func(part Mapping, pieces int64) {
		if pieces == 0 {
			a.Released++
		}
		a.move(part.Site, at, trace.Amount{Count: pieces - 1, Bytes: -int64(part.End - part.Start)})
	})
}

// clearFor makes room for a new mapping.
func (a *Account) clearFor(start, end uint64, by *trace.Event) {
	const mostAhead = 64
	host := &a.process.host
	if !by.Has(trace.FlagReplaces) && len(host.mapped.overlapping(start, end))+len(host.reserved.overlapping(start, end)) > 0 {
		host.ahead = append(host.ahead[max(len(host.ahead)-mostAhead, 0):], earlyUnmap{start, end, by.Thread, by.Time})
	}
	if a.dropMappings(start, end, by.Time); by.Has(trace.FlagReplaces) {
		a.process.freeHost(start, end, by)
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
	old := host.mapped.overlapping(oldStart, oldEnd)
	charged := max(end-start, oldEnd-oldStart) - (oldEnd - oldStart)
	for _, m := range old {
		charged += min(m.End, oldEnd) - max(m.Start, oldStart)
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
		host.mapped.tree.Delete(old[0])
		a.dropMappings(start, end, e.Time)
		host.mapped.add(Mapping{end - charged, end, site})
		site.Acquired.Bytes += max(growth, 0)
		a.move(site, e.Time, trace.Amount{Bytes: growth})
		a.process.reuse(span{start: start, end: end}, e)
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
		write(new(e))
	}
	for m := range p.host.reserved.all {
		e.Op, e.Address, e.Length = trace.OpReserve, m.Start, m.End-m.Start
		write(new(e))
	}
	for m := range p.host.mapped.all {
		e.Op, e.Address, e.Length, e.Stack, e.Flags = trace.OpAcquire, m.Start, m.End-m.Start, m.Site.Stack, m.Site.Flags
		write(new(e))
	}
}
