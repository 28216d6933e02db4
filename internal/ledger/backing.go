package ledger

import (
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Some objects own addresses, as a CUDA allocation does. Others only borrow them, as a
// registration does, and stand on an allocation or on host memory: their backing. When that is
// freed the borrower dangles (MemoryFreed), and its addresses may then go to another (AddressReused).

// ownsAddresses reports whether the object's own span is an allocation that others can stand on.
// One that is MappedSeparately gets its addresses later.
func (o *Object) ownsAddresses() bool {
	kind := o.Kind.Info()
	if kind.Overlaps == trace.BorrowedPeer {
		return true
	}
	return kind.Traits&trace.FreedByAddress != 0 && !o.Has(trace.FlagRegistered)
}

// borrowsAddresses reports whether the object holds on to memory that was allocated by another call.
func (o *Object) borrowsAddresses() bool {
	if o.Has(trace.FlagRegistered) {
		return true
	}
	return o.Kind.Info().Overlaps == trace.BorrowedHere && !o.Has(trace.FlagOnDemand)
}

// isGPUMemory is for an object that owns addresses.
func (o *Object) isGPUMemory() bool {
	return !o.Kind.Has(trace.PinsHostMemory) && !o.Has(trace.FlagHost)
}

// allocationAt returns the object that owns an address, or nil.
func (p *Process) allocationAt(address uint64) *Object {
	_, o, _ := p.allocations.last(spanOf(address, 1))
	return o
}

// findBacking links a new borrower to an allocation or, if it overlaps none, to host memory.
func (o *Object) findBacking(e *trace.Event) {
	p := o.account.process
	if o.Has(trace.FlagDMABuf) {
		o.locateInDMABuf(e)
	}
	backing := p.mostOverlapped(o.span())
	if backing == nil {
		p.host.register(o)
		return
	}
	o.dependOn(backing)
	if backing.isGPUMemory() && !o.isDMABuf() {
		o.Flags |= trace.FlagOnGPU
	}
}

// mostOverlapped returns the allocation that a span overlaps most, or nil. A range that was
// rounded to pages touches its neighbours, and their frees do no harm.
func (p *Process) mostOverlapped(with span) *Object {
	var best *Object
	var most uint64
	for s, candidate := range p.allocations.overlapping(with) {
		if overlap := s.overlap(with); overlap > most {
			best = candidate
			most = overlap
		}
	}
	return best
}

// allocate gives addresses to an object.
func (p *Process) allocate(s span, o *Object, by *trace.Event) {
	for old := range p.allocations.overlapping(s) {
		p.allocations.remove(old) // its release has not returned yet, or was lost
	}
	if s.size() > 0 {
		p.allocations.add(s, o)
	}
	p.markReused(s, by)
}

// free takes addresses away from an object, and leaves what borrowed them dangling.
func (p *Process) free(s span, owner *Object, by *trace.Event) {
	if found, o, _ := p.allocations.last(s); found == s && o == owner {
		p.allocations.remove(s)
	}
	borrowsSome := func(o *Object) bool { return o.borrowsAddresses() && o.span().overlap(s) > 0 }
	for _, o := range owner.dependents(borrowsSome) {
		o.loseBacking(by.Stack, by.Time)
		o.markDangling()
	}
}

// loseBacking is for an object whose backing goes. Other is the stack to name for that.
func (o *Object) loseBacking(other trace.ID, at time.Duration) {
	o.leaveBacking()
	o.uncountCopy()
	o.setCondition(trace.MemoryFreed, other, at)
}

// markDangling is for an object that stands on memory that was freed. It lets markReused find it.
func (o *Object) markDangling() {
	o.leaveOverlapIndex()
	o.isDangling = true
	o.account.process.dangling.add(o)
}

// leaveOverlapIndex takes an object out of the index that has its addresses, if any has.
func (o *Object) leaveOverlapIndex() {
	p := o.account.process
	if o.isDangling {
		p.dangling.remove(o)
	} else {
		p.host.registered.remove(o)
	}
}

// markReused gives the condition AddressReused to what still stands on the last owner of some addresses.
func (p *Process) markReused(s span, by *trace.Event) {
	for _, o := range p.dangling.overlapping(s) {
		isByDriver := isHostMapping(by.Kind) && o.Has(trace.FlagOnGPU) // which maps over the GPU's addresses
		if isByDriver || o.isDMABuf() {
			continue
		}
		wasFreedFirst := o.links.since <= by.Time
		overlapsHalf := o.span().overlap(s) >= min(o.span().size(), s.size())/2
		if wasFreedFirst && overlapsHalf {
			o.leaveOverlapIndex()
			o.setCondition(trace.AddressReused, o.links.other, by.Time)
		}
	}
}

// register takes a borrower that stands on no CUDA memory, if it pins host memory at a known address.
func (h *hostMemory) register(o *Object) {
	if !o.Kind.Has(trace.PinsHostMemory) || o.Has(trace.FlagDMABuf|trace.FlagUnreadable) || o.Bytes() == 0 {
		return
	}
	o.isDangling = false
	h.registered.add(o)
	h.voteOnBacking(o)
}

// The vote on a site's Backing is among the first of its new highs, and then a few.
const (
	firstVoters      = 64
	laterVoterStride = 16
)

// voteOnBacking counts the host site that an object lies in, in a running majority vote (Boyer-Moore).
func (h *hostMemory) voteOnBacking(o *Object) {
	site := o.site
	isLaterAndSkipped := site.Live.Count > firstVoters && site.Live.Count%laterVoterStride != 0
	isOnlyChurn := site.Live.Count == 1 && site.Acquired.Count > firstVoters
	if isLaterAndSkipped || isOnlyChurn {
		return
	}
	var vote trace.ID
	middle := spanOf(o.Address+o.Length/2, 1)
	if _, mappedBy, found := h.mapped.last(middle); found {
		vote = mappedBy.site.Stack
	}
	if site.BackingLead == 0 || site.Backing == vote {
		site.Backing = vote
		site.BackingLead = min(site.BackingLead+1, firstVoters)
	} else {
		site.BackingLead--
	}
}

// freeHost marks the registrations that go on pinning pages that the process has let go of.
func (p *Process) freeHost(s span, by *trace.Event) {
	for _, o := range p.host.registered.overlapping(s) {
		o.uncountCopy()
		o.setCondition(trace.MemoryFreed, by.Stack, by.Time)
		o.markDangling()
	}
}
