package ledger

import "github.com/mrtrace/mrtrace/internal/trace"

// An object that counts references lives while it has a handle, a mapping or a descriptor.
// VMM memory can have all three. An IPC import lives until it is closed as often as it was
// opened, and a dma-buf until its last descriptor is closed.

// noHandle is the references, which count from 0 for the first, of an object that has none left.
const noHandle = -1

func (a *Account) retain(e *trace.Event) {
	o := a.objects.get(e.Handle)
	if o == nil {
		// An older allocation, whose matching release is then no sign that memory went.
		a.unknownRetains++
		return
	}
	o.ensureSharing().references++
	if o.Condition == trace.Sound {
		o.links.other = e.Stack // to be named if this reference is the one that stays
	}
}

func (o *Object) dropReference(by *trace.Event) {
	s := o.ensureSharing()
	s.references = max(s.references-1, noHandle)
	o.Flags |= trace.FlagHandleReleased
	o.checkReferences(by)
}

// checkReferences ends an object that nothing holds, and marks one that only seems to be gone.
func (o *Object) checkReferences(by *trace.Event) {
	s := o.ensureSharing()
	hasHandle := s.references >= 0 && !o.Kind.Has(trace.HeldByDescriptors)
	if !hasHandle && len(s.mappings) == 0 && len(s.descriptors) == 0 {
		o.account.Released++
		o.remove(by)
		return
	}
	if o.Kind.Has(trace.MappedSeparately) {
		o.checkHiddenReference(by.Time)
	}
}
