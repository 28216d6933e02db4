package ledger

import "github.com/mrtrace/mrtrace/internal/trace"

func (a *Account) acquire(e *trace.Event) {
	if old := a.objects.get(e.Handle); old != nil {
		isOpenedAgain := e.Has(trace.FlagImported) && old.sharingOrZero().token == e.Token
		if isOpenedAgain {
			old.ensureSharing().references++
			return
		}
		a.supersede(old, e)
	}
	// The kernel can list a region before the call that makes it has returned.
	if listed := a.adopted.get(keyOf(e).number()); listed != nil {
		listed.remove(e)
		a.BeforeAttach--
	}
	var owner *Object
	if e.Has(trace.FlagImported) && e.Condition == trace.Sound {
		e, owner = a.resolveImport(e)
	}
	if e.Kind.Has(trace.EndsWithContext) {
		a.process.assumeContext()
	}

	a.noteAcquire(e.Time)
	o := a.insert(e)
	a.Acquired += o.weight()
	o.site.Acquired = o.site.Acquired.Plus(o.amount())
	o.link(owner, e)
}

// supersede ends an object whose handle is given out again: it was released, though we have not heard yet.
func (a *Account) supersede(old *Object, by *trace.Event) {
	switch {
	case old.Has(trace.FlagDoubtful): // so it did go with a context
		old.removeImplicitly(by)
	case by.Has(trace.FlagDescriptor):
		a.process.closeEarly(by.Handle, by)
		if a.objects.get(by.Handle) == old { // its descriptor was never seen
			old.remove(by)
		}
	case a.IsSampled(): // no release will follow
		a.Released += old.weight()
		old.remove(by)
	default:
		old.remove(by)
		a.Superseded++
	}
}

// adopt adds an object that the kernel lists, and that is older than the probes.
func (a *Account) adopt(e *trace.Event) {
	if a.adopted.get(keyOf(e).number()) != nil {
		return
	}
	a.BeforeAttach++
	if e.Has(trace.FlagSizeUnknown) {
		a.UnknownSizes++
	}
	a.insert(e)
}

// addView notes a handle to an object that exists elsewhere.
func (a *Account) addView(e *trace.Event) {
	a.Imported++
	if e.Has(trace.FlagOnGPU) {
		a.restoreCoverage(e)
		return
	}
	put(&a.views, e.Handle, new(*e))
}

// reallocate takes a realloc as a release of the old handle, which is in Offset, and an acquire.
func (a *Account) reallocate(e *trace.Event) {
	if old := a.find(&trace.Event{Handle: e.Offset, Time: e.Time, Duration: e.Duration}); old != nil {
		a.Released += old.weight()
		old.remove(e)
	}
	acquire := *e
	acquire.Op = trace.OpAcquire
	acquire.Context = 0 // it had the old size
	a.acquire(&acquire)
}

// change alters an object in place, as ibv_rereg_mr does. The object stays with its site.
func (a *Account) change(e *trace.Event) {
	o := a.find(e)
	if o == nil {
		return
	}
	before := o.amount()
	needsNewLinks := e.Has(trace.FlagNewRange | trace.FlagNewAccess | trace.FlagNewDomain)
	a.countInDomain(o, -1)
	if needsNewLinks {
		o.unlink(e)
		o.Flags &^= trace.FlagOnGPU
	}
	o.copyChanges(e)
	a.move(o.site, e.Time, o.amount().Minus(before))
	if needsNewLinks {
		o.link(nil, new(o.event()))
	}
	a.countInDomain(o, 1)
}

// copyChanges takes over what an OpChange's flags name, and the new key.
func (o *Object) copyChanges(e *trace.Event) {
	changed := o.attributes
	if e.Has(trace.FlagNewRange) {
		o.Address = e.Address
		o.Length = e.Length
	}
	if e.Has(trace.FlagNewDomain) {
		changed.Domain = e.Domain
	}
	if e.Has(trace.FlagNewAccess) {
		changed.Access = e.Access
		o.Flags &^= trace.FlagOnDemand
		o.Flags |= e.Flags & trace.FlagOnDemand
	}
	o.group = o.account.groupOf(o.site, changed)
	if !o.isAdopted {
		l := o.account.process.ledger
		l.unindexRegion(o)
		o.LKey = e.LKey
		l.indexRegion(o)
	}
}
