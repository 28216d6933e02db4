package ledger

import (
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// ApplyEvent is Apply, for a ledger that has its header. It neither keeps nor changes the event.
func (l *Ledger) ApplyEvent(e *trace.Event) error {
	hasStacks := defined(l.Stacks, e.Stack) && defined(l.Stacks, e.Other)
	if !l.hasProcess(e.Process) || !hasStacks || !defined(l.Devices, e.Device) {
		return errReference
	}
	if !inRange(e.Since) {
		return errTime
	}
	if err := l.advance(e.Time); err != nil {
		return err
	}

	a := l.Processes[e.Process].account(e.Kind)
	if e.Has(trace.FlagFailed) {
		a.addFailure(e)
		return nil
	}
	a.noteRetry(e)
	if e.Has(trace.FlagUnreadable) {
		a.Unreadable++
	}
	var known bool
	if isHostMapping(e.Kind) {
		known = a.applyToHost(e)
	} else {
		known = a.applyToObjects(e)
	}
	if !known {
		l.Unknown++
	}
	return nil
}

// applyToObjects reports whether it knows the event's operation.
func (a *Account) applyToObjects(e *trace.Event) (known bool) {
	p := a.process
	switch e.Op {
	case trace.OpAcquire:
		a.acquire(e)
	case trace.OpAdopt:
		a.adopt(e)
	case trace.OpChange:
		a.change(e)
	case trace.OpResize:
		a.reallocate(e)
	case trace.OpRelease:
		a.release(e)
	case trace.OpVanish:
		a.vanish(e)

	case trace.OpImport:
		a.addView(e)
	case trace.OpUnimport:
		delete(a.views, e.Handle)
	case trace.OpExport:
		a.export(e)
	case trace.OpRetain:
		a.retain(e)
	case trace.OpMap:
		a.mapObject(e)
	case trace.OpUnmap:
		p.unmapObjects(e)

	case trace.OpCloseDomain:
		p.releaseContainer(trace.KindDomain, e)
	case trace.OpOpenContext:
		p.openContext(e)
	case trace.OpDropContext:
		p.dropContext(e)
	case trace.OpCloseContext:
		if e.Kind.Has(trace.EndsWithContext) {
			p.closeContext(e)
		} else {
			p.releaseContainer(trace.KindVerbsContext, e)
			p.closeDevice(e)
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

// startOf is when a call began. The call can't have been about anything that is newer.
func startOf(e *trace.Event) time.Duration { return e.Time - e.Duration }
