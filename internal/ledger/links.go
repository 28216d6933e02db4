package ledger

import (
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// ties are how an object hangs together with others.
type ties struct {
	backing *Object
	sharing *sharing
	since   time.Duration // when its condition began
	other   trace.ID      // the stack of the second party to that
	place   int32         // among its backing's dependents
}

// sharing is what only an object has that others can refer to, or that refers to another's memory.
type sharing struct {
	// dependents are what goes wrong if it is freed: registrations, dma-bufs and imports.
	dependents []*Object
	// These are the calls that are still in force.
	mappings, exports []trace.Event
	descriptors       []uint64
	// These are as in trace.Event.
	token                  uint64
	descriptor, references int32
}

func (o *Object) tied() *ties {
	if o.ties == nil {
		o.ties = &ties{}
	}
	return o.ties
}

func (o *Object) shared() *sharing {
	if o.tied().sharing == nil {
		o.ties.sharing = &sharing{}
	}
	return o.ties.sharing
}

// readSharing returns a copy, and so makes none for an object that has none.
func (o *Object) readSharing() sharing {
	if o.ties == nil || o.ties.sharing == nil {
		return sharing{}
	}
	return *o.ties.sharing
}

func (o *Object) backing() *Object {
	if o.ties == nil {
		return nil
	}
	return o.ties.backing
}

func (o *Object) dependOn(backing *Object) {
	t, s := o.tied(), backing.shared()
	t.backing, t.place, s.dependents = backing, int32(len(s.dependents)), append(s.dependents, o)
}

func (o *Object) leaveBacking() {
	takeOut(&o.ties.backing.ties.sharing.dependents, o.ties.place).ties.place = o.ties.place
	o.ties.backing = nil
}

func (o *Object) isAllocation() bool {
	return o.Kind == trace.KindCUDAIPC || o.Kind.Has(trace.FreedByAddress) && !o.Has(trace.FlagRegistered)
}

func (o *Object) usesAddresses() bool {
	return o.Kind == trace.KindMR && !o.Has(trace.FlagOnDemand) || o.Kind == trace.KindGDR || o.Kind == trace.KindDMABuf || o.Has(trace.FlagRegistered)
}

// tie joins a new object to what it stands on. An object from a checkpoint brings its condition.
func (o *Object) tie(owner *Object, e *trace.Event) {
	p := o.account.process
	if o.Has(trace.FlagDescriptor) {
		p.openDescriptor(uint64(e.Descriptor), o, e)
	}
	if o.isAllocation() {
		p.allocate(o.span(), o, e)
	}
	switch {
	case e.Condition != trace.Sound && e.Condition != trace.Duplicate:
		if o.enter(e.Condition, e.Other, e.Since); e.Condition == trace.MemoryFreed && o.usesAddresses() {
			o.orphan()
		}
	case owner != nil:
		o.dependOn(owner)
	case o.usesAddresses():
		o.findBacking(e)
		if copies := o.countCopy(); copies > 1 || e.Condition == trace.Duplicate {
			site := o.enter(trace.Duplicate, 0, max(o.Time, e.Since))
			site.MostCopies = max(site.MostCopies, copies)
		}
	}
	if o.Has(trace.FlagOnGPU) {
		o.account.cover(o, 1)
	}
}

// findBacking takes the allocation that it overlaps most. A range that was
// rounded to pages touches its neighbours, and their frees do no harm.
func (o *Object) findBacking(e *trace.Event) {
	p := o.account.process
	// The address of a dma-buf registration is only what the adapter will be told.
	if o.Has(trace.FlagDMABuf) {
		if buffer := p.descriptors[uint64(e.Descriptor)]; buffer != nil && buffer.Kind == trace.KindDMABuf {
			o.Address = buffer.Address + e.Offset
		}
	}
	var best *Object
	var most uint64
	for s, candidate := range p.allocations.overlapping(o.span()) {
		if overlap := s.overlap(o.span()); overlap > most {
			best, most = candidate, overlap
		}
	}
	if best == nil {
		p.host.register(o)
		return
	}
	o.dependOn(best)
	if o.Kind != trace.KindDMABuf && best.Kind != trace.KindCUDAPinned && !best.Has(trace.FlagHost) {
		o.Flags |= trace.FlagOnGPU
	}
}

// allocate gives addresses to an object.
func (p *Process) allocate(s span, o *Object, by *trace.Event) {
	for old := range p.allocations.overlapping(s) {
		p.allocations.remove(old) // its release has not returned yet, or was lost
	}
	if s.size() > 0 {
		p.allocations.add(s, o)
	}
	p.reuse(s, by)
}

// reuse marks what still stands on the last owner of some addresses.
func (p *Process) reuse(s span, by *trace.Event) {
	for _, o := range p.orphans.overlapping(s) {
		if by.Kind == trace.KindHost && o.Has(trace.FlagOnGPU) {
			continue // the driver's own doing
		}
		if o.Kind != trace.KindDMABuf && o.ties.since <= by.Time && o.span().overlap(s) >= min(o.span().size(), s.size())/2 {
			o.unplace()
			o.enter(trace.AddressReused, o.ties.other, by.Time)
		}
	}
}

// free takes addresses away from an object.
func (p *Process) free(s span, owner *Object, by *trace.Event) {
	if found, o, _ := p.allocations.last(s); found == s && o == owner {
		p.allocations.remove(s)
	}
	for _, o := range owner.dependents(func(o *Object) bool { return o.usesAddresses() && o.span().overlap(s) > 0 }) {
		o.loseBacking(by.Stack, by)
		o.orphan()
	}
}

func (o *Object) dependents(wanted func(*Object) bool) []*Object {
	if o.ties == nil {
		return nil
	}
	return selected(slices.Values(o.readSharing().dependents), wanted)
}

func (o *Object) loseBacking(other trace.ID, by *trace.Event) {
	o.leaveBacking()
	o.uncountCopy()
	o.enter(trace.MemoryFreed, other, by.Time)
}

// abandonImports is for an owner that lets go, or ends.
func (o *Object) abandonImports(by *trace.Event) {
	for _, dependent := range o.dependents(func(o *Object) bool { return o.Has(trace.FlagImported) }) {
		dependent.loseBacking(o.Stack, by)
	}
	l := o.account.process.ledger
	for _, export := range o.readSharing().exports {
		if l.exports[export.Token] == o {
			l.endExport(o, export.Token, by.Time)
		}
	}
}

// untie is for an object that goes.
func (o *Object) untie(by *trace.Event) {
	p := o.account.process
	if o.isAllocation() {
		p.free(o.span(), o, by)
	}
	if o.Has(trace.FlagOnGPU) {
		o.account.cover(o, -1)
	}
	o.unplace()
	o.uncountCopy()
	if o.recover(by.Time); o.backing() != nil {
		o.leaveBacking()
	}
	if o.ties == nil || o.ties.sharing == nil {
		return
	}
	s := o.ties.sharing
	for _, mapping := range s.mappings {
		p.free(spanOf(mapping.Address, mapping.Length), o, by)
	}
	o.abandonImports(by)
	for _, fd := range s.descriptors {
		delete(p.descriptors, fd)
	}
	s.mappings, s.exports, s.descriptors = nil, nil, nil
}
