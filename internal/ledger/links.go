package ledger

import (
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// links are how an object relates to others. Few objects have any, so they are allocated apart.
type links struct {
	backing *Object // the allocation whose memory it pins, exports or imports
	sharing *sharing
	since   time.Duration // when its condition began
	other   trace.ID      // the stack of the second party to that
	place   int32         // among its backing's dependents
}

// sharing is for an object that others can refer to, or that refers to another process's memory.
type sharing struct {
	// dependents have it as their backing: registrations, dma-bufs and imports.
	dependents []*Object
	// These are the calls that are still in force.
	mappings, exports []trace.Event
	// descriptors are those that hold it open.
	descriptors []uint64
	// These are as in trace.Event. The references are noHandle once the last has been dropped.
	token                  uint64
	descriptor, references int32
}

func (o *Object) ensureLinks() *links {
	if o.links == nil {
		o.links = &links{}
	}
	return o.links
}

func (o *Object) ensureSharing() *sharing {
	links := o.ensureLinks()
	if links.sharing == nil {
		links.sharing = &sharing{}
	}
	return links.sharing
}

func (o *Object) hasSharing() bool { return o.links != nil && o.links.sharing != nil }

// sharingOrZero returns a copy, and so allocates nothing for an object that has none.
func (o *Object) sharingOrZero() sharing {
	if !o.hasSharing() {
		return sharing{}
	}
	return *o.links.sharing
}

func (o *Object) backing() *Object {
	if o.links == nil {
		return nil
	}
	return o.links.backing
}

func (o *Object) dependOn(backing *Object) {
	links := o.ensureLinks()
	s := backing.ensureSharing()
	links.backing = backing
	links.place = int32(len(s.dependents))
	s.dependents = append(s.dependents, o)
}

// leaveBacking is for an object that has a backing.
func (o *Object) leaveBacking() {
	s := o.links.backing.links.sharing
	moved := swapRemove(&s.dependents, o.links.place)
	moved.links.place = o.links.place
	o.links.backing = nil
}

// dependents returns the wanted ones, oldest first.
func (o *Object) dependents(wanted func(*Object) bool) []*Object {
	if !o.hasSharing() {
		return nil
	}
	return oldestMatching(slices.Values(o.links.sharing.dependents), wanted)
}

// link joins a new object to what it stands on, which for an import is its owner, if that is known.
// An object from a checkpoint brings its condition.
func (o *Object) link(owner *Object, e *trace.Event) {
	p := o.account.process
	if o.Has(trace.FlagDescriptor) {
		p.openDescriptor(uint64(e.Descriptor), o, e)
	}
	if o.ownsAddresses() {
		p.allocate(o.span(), o, e)
	}
	switch {
	case e.Condition != trace.Sound && e.Condition != trace.Duplicate:
		o.setCondition(e.Condition, e.Other, e.Since)
		if e.Condition == trace.MemoryFreed && o.borrowsAddresses() {
			o.markDangling()
		}
	case owner != nil:
		o.dependOn(owner)
	case o.borrowsAddresses():
		o.findBacking(e)
		o.checkDuplicate(e)
	}
	if o.Has(trace.FlagOnGPU) {
		o.account.cover(o, 1)
	}
}

// unlink is the reverse of link, for an object that goes. What stood on it gets a condition.
func (o *Object) unlink(by *trace.Event) {
	if o.ownsAddresses() {
		o.account.process.free(o.span(), o, by)
	}
	if o.Has(trace.FlagOnGPU) {
		o.account.cover(o, -1)
	}
	o.leaveOverlapIndex()
	o.uncountCopy()
	o.clearCondition(by.Time)
	if o.backing() != nil {
		o.leaveBacking()
	}
	if o.hasSharing() {
		o.endSharing(by)
	}
}

// endSharing ends an object's mappings, exports and descriptors.
func (o *Object) endSharing(by *trace.Event) {
	p := o.account.process
	s := o.links.sharing
	for _, mapping := range s.mappings {
		p.free(spanOf(mapping.Address, mapping.Length), o, by)
	}
	o.endExports(by.Time)
	for _, fd := range s.descriptors {
		delete(p.descriptors, fd)
	}
	s.mappings = nil
	s.exports = nil
	s.descriptors = nil
}
