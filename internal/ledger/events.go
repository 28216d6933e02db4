package ledger

import (
	"maps"
	"slices"

	"github.com/mrtrace/mrtrace/internal/trace"
)

func (l *Ledger) applyEvent(e *trace.Event) error {
	if e.Process == 0 || !defined(l.Processes, e.Process) || !defined(l.Stacks, e.Stack) || !defined(l.Stacks, e.Other) || !defined(l.Devices, e.Device) {
		return errReference
	}
	if e.Since < 0 || e.Since > longestTrace {
		return errTime
	}
	if err := l.advance(e.Time); err != nil {
		return err
	}
	p := l.Processes[e.Process]
	a := p.account(e.Kind)
	if e.Has(trace.FlagFailed) {
		a.fail(e)
		return nil
	}
	a.makeGood(e)
	if e.Has(trace.FlagUnreadable) {
		a.Unreadable++
	}
	if e.Kind == trace.KindHost && !a.applyToHost(e) || e.Kind != trace.KindHost && !a.applyToObjects(e) && !p.applyToProcess(e) {
		l.Unknown++
	}
	return nil
}

func (a *Account) applyToObjects(e *trace.Event) (known bool) {
	switch e.Op {
	case trace.OpAcquire:
		a.acquire(e)
	case trace.OpRelease:
		a.release(e)
	case trace.OpChange:
		a.change(e)
	case trace.OpResize:
		if old := a.find(&trace.Event{Handle: e.Offset, Time: e.Time, Duration: e.Duration}); old != nil {
			a.Released++
			old.remove(e)
		}
		acquire := *e
		acquire.Op = trace.OpAcquire
		a.acquire(&acquire)
	case trace.OpImport:
		a.Imported++
		a.views[e.Handle] = &Object{Event: *e}
	case trace.OpUnimport:
		delete(a.views, e.Handle)
	case trace.OpExport:
		a.export(e)
	case trace.OpRetain:
		a.retain(e)
	case trace.OpMap:
		a.mapObject(e)
	case trace.OpUnmap:
		a.unmap(e)
	case trace.OpAdopt:
		a.adopt(e)
	case trace.OpVanish:
		if object := a.find(e); object != nil {
			a.Vanished++
			object.remove(e)
		}
	case trace.OpCloseDomain:
	default:
		return false
	}
	return true
}

func (p *Process) applyToProcess(e *trace.Event) (known bool) {
	switch e.Op {
	case trace.OpOpenContext:
		p.openContext(e)
	case trace.OpDropContext:
		p.dropContext(e)
	case trace.OpCloseContext:
		if e.Kind == trace.KindCUDADevice {
			p.closeContext(e)
		} else {
			p.account(e.Kind).closeDevice(e)
		}
	case trace.OpCloseDescriptors:
		p.closeDescriptors(e)
	case trace.OpCopyDescriptor:
		p.copyDescriptor(e)
	default:
		return false
	}
	return true
}

func (a *Account) acquire(e *trace.Event) {
	// A handle that is given out again was released, though we have not heard yet.
	switch old := a.objects[e.Handle]; {
	case old == nil:
	case e.Has(trace.FlagImported) && old.Token == e.Token:
		old.References++
		return
	case old.Has(trace.FlagDoubtful):
		old.removeImplicitly(e)
	case e.Has(trace.FlagDescriptor):
		a.process.closeDescriptor(e.Handle, e)
		a.process.closesAhead[e.Handle]++
	default:
		old.remove(e)
		a.Superseded++
	}
	// The kernel can list a region before the call that makes it has returned.
	if listed := a.adopted[keyOf(e)]; listed != nil {
		listed.remove(e)
		a.BeforeAttach--
	}
	var owner *Object
	if e.Has(trace.FlagImported) && e.Condition == trace.Sound {
		e = new(*e)
		if owner = a.process.ledger.exports[e.Token]; owner != nil {
			e.Length, e.Device, e.Flags = owner.Length, owner.Device, e.Flags|owner.Flags&trace.FlagHost
		} else if e.Length == 0 {
			a.UnknownSizes++
		}
	}
	if slices.Contains(contextKinds, e.Kind) {
		a.process.noteUnseenContext(e)
	}
	a.Acquired++
	a.noteAcquire(e.Time)
	object := a.insert(e)
	object.site.Acquired = object.site.Acquired.Plus(object.amount())
	object.tie(owner)
}

func (a *Account) adopt(e *trace.Event) {
	if a.adopted[keyOf(e)] != nil {
		return
	}
	a.BeforeAttach++
	if e.Has(trace.FlagSizeUnknown) {
		a.UnknownSizes++
	}
	a.insert(e)
}

// holderOf returns the account that a release concerns, as one CUDA function frees several kinds.
func (a *Account) holderOf(e *trace.Event) *Account {
	if !a.Kind.FreedByAddress() || a.find(e) != nil {
		return a
	}
	holder := a
	for _, kind := range contextKinds {
		switch other := a.process.Accounts[kind]; {
		case other == nil || !kind.FreedByAddress():
		case other.find(e) != nil:
			return other
		case holder.Superseded == 0 && other.Superseded > 0:
			holder = other
		}
	}
	return holder
}

func (a *Account) release(e *trace.Event) {
	a = a.holderOf(e)
	object := a.find(e)
	switch {
	case object != nil && (object.Kind == trace.KindCUDAVMM || object.Kind == trace.KindCUDAIPC):
		object.dropReference(e)
	case object != nil:
		object.account.Released++
		object.remove(e)
	case a.Kind == trace.KindCUDAVMM && a.process.unknownRetains > 0:
		a.process.unknownRetains--
	default:
		a.Released++
		a.releaseUnknown(e)
	}
}

func (a *Account) releaseUnknown(e *trace.Event) {
	switch object := a.findElsewhere(e); {
	case object != nil:
		if object.remove(e); object.account != a {
			object.account.ImplicitlyReleased++
		}
	case a.Superseded > 0:
		a.Superseded--
	default:
		a.UnknownReleases++
		(*History)(&a.UnknownHistory).Record(e.Time, trace.Amount{Count: -a.UnknownReleases}, 0, 1)
	}
}

// findElsewhere finds the region behind a handle that was imported, or inherited through fork.
func (a *Account) findElsewhere(e *trace.Event) *Object {
	l := a.process.ledger
	if a.Kind != trace.KindMR {
		return nil
	} else if a.views[e.Handle] != nil {
		delete(a.views, e.Handle)
		return l.findByKey(keyOf(e))
	}
	for child := a.process; child.Parent != 0 && l.Processes[child.Parent].PID != child.PID; child = l.Processes[child.Parent] {
		if owner := l.Processes[child.Parent].Accounts[e.Kind]; owner != nil {
			if object := owner.find(e); object != nil && object.Key() == keyOf(e) && (object.Time <= child.Time || object.Op == trace.OpAdopt) {
				return object
			}
		}
	}
	return nil
}

func (l *Ledger) findByKey(key Key) *Object {
	// Newest first, as the keys of a process that has ended are given out again.
	for _, p := range slices.Backward(l.Processes[1:]) {
		if owner := p.Accounts[trace.KindMR]; owner != nil {
			for object := range owner.Objects() {
				if object.Key() == key {
					return object
				}
			}
		}
	}
	return nil
}

func (a *Account) change(e *trace.Event) {
	object := a.find(e)
	if object == nil {
		return
	}
	before := object.amount()
	a.countInDomain(object, -1)
	defer a.countInDomain(object, 1)
	if e.Has(trace.FlagNewRange | trace.FlagNewAccess | trace.FlagNewDomain) {
		object.untie(e)
		object.ties, object.Flags = nil, object.Flags&^trace.FlagOnGPU
		defer object.tie(nil)
	}
	if e.Has(trace.FlagNewRange) {
		object.Address, object.Length = e.Address, e.Length
	}
	if e.Has(trace.FlagNewDomain) {
		object.Domain = e.Domain
	}
	if e.Has(trace.FlagNewAccess) {
		object.Access = e.Access
		object.Flags = object.Flags&^trace.FlagOnDemand | e.Flags&trace.FlagOnDemand
	}
	if object.Op != trace.OpAdopt {
		object.LKey, object.RKey = e.LKey, e.RKey
	}
	a.move(object.site, e.Time, object.amount().Minus(before))
}

func (a *Account) closeDevice(e *trace.Event) {
	for _, object := range a.selected(func(o *Object) bool {
		return o.Op != trace.OpAdopt && o.Context == e.Context && o.Time <= e.Time-e.Duration
	}) {
		object.removeImplicitly(e)
	}
	maps.DeleteFunc(a.views, func(_ uint64, view *Object) bool { return view.Context == e.Context })
}

// end leaves what the process held in its accounts, as that is what is reported.
func (p *Process) end(exit *trace.Exit) {
	p.Exit, p.host = exit, hostMemory{}
	for _, kind := range slices.Sorted(maps.Keys(p.Accounts)) {
		for _, object := range p.Accounts[kind].selected(func(o *Object) bool { return o.ties != nil }) {
			object.abandonImports(&trace.Event{Time: exit.Time})
			if backing := object.ties.backing; backing != nil && backing.account.process != p {
				delete(backing.ties.dependents, object)
				object.ties.backing = nil
			}
		}
	}
}
