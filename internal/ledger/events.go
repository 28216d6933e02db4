package ledger

import (
	"slices"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// ApplyEvent is Apply, for a ledger that has its header.
func (l *Ledger) ApplyEvent(e *trace.Event) error {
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
		acquire.Op, acquire.Context = trace.OpAcquire, 0
		a.acquire(&acquire)
	case trace.OpImport:
		if a.Imported++; e.Has(trace.FlagOnGPU) { // see writeCoverage
			a.coverageOf(e.Device).bytes = e.Bytes()
		} else {
			put(&a.views, e.Handle, new(*e))
		}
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
	switch old := a.objects.get(e.Handle); {
	case old == nil:
	case e.Has(trace.FlagImported) && old.readSharing().token == e.Token:
		old.shared().references++
		return
	case old.Has(trace.FlagDoubtful):
		old.removeImplicitly(e)
	case e.Has(trace.FlagDescriptor):
		a.process.closeAhead(e.Handle, e)
		if a.objects.get(e.Handle) == old { // its descriptor was never seen
			old.remove(e)
		}
	default:
		old.remove(e)
		a.Superseded++
	}
	// The kernel can list a region before the call that makes it has returned.
	if listed := a.adopted.get(keyOf(e).number()); listed != nil {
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
	object.tie(owner, e)
}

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

// holderOf returns the account that a release concerns, as one CUDA function frees several kinds.
func (a *Account) holderOf(e *trace.Event) *Account {
	if !a.Kind.Has(trace.FreedByAddress) || a.find(e) != nil {
		return a
	}
	holder := a
	for _, kind := range contextKinds {
		switch other := a.process.Accounts[kind]; {
		case other == nil || !kind.Has(trace.FreedByAddress):
		case other.find(e) != nil:
			return other
		case holder.Superseded == 0 && other.Superseded > 0:
			holder = other
		}
	}
	return holder
}

func (a *Account) release(e *trace.Event) {
	object := a.find(e)
	if object == nil {
		a = a.holderOf(e)
		object = a.find(e)
	}
	switch {
	case object != nil && (object.Kind == trace.KindCUDAVMM || object.Kind == trace.KindCUDAIPC):
		object.dropReference(e)
	case object != nil:
		object.account.Released++
		if object.remove(e); object.ties == nil { // so nothing refers to it
			a.spare = object
		}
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
			if object := owner.find(e); object != nil && object.Key() == keyOf(e) && (object.Time <= child.Time || object.isAdopted) {
				return object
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
	before, isRetied := object.amount(), e.Has(trace.FlagNewRange|trace.FlagNewAccess|trace.FlagNewDomain)
	if a.countInDomain(object, -1); isRetied {
		object.untie(e)
		object.Flags &^= trace.FlagOnGPU
	}
	traits := object.traits
	if e.Has(trace.FlagNewRange) {
		object.Address, object.Length = e.Address, e.Length
	}
	if e.Has(trace.FlagNewDomain) {
		traits.Domain = e.Domain
	}
	if e.Has(trace.FlagNewAccess) {
		traits.Access = e.Access
		object.Flags = object.Flags&^trace.FlagOnDemand | e.Flags&trace.FlagOnDemand
	}
	if object.family = a.familyOf(object.site, traits); !object.isAdopted {
		a.process.ledger.removeKey(object)
		object.LKey = e.LKey
		a.process.ledger.addKey(object)
	}
	if a.move(object.site, e.Time, object.amount().Minus(before)); isRetied {
		object.tie(nil, new(object.event()))
	}
	a.countInDomain(object, 1)
}
