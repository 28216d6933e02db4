package ledger

import (
	"math"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// A CUDA context takes its memory with it, but an allocation does not name its
// context, and the calls that switch contexts are too frequent to probe. So
// memory is written off only when no other context can have had it. Otherwise it gets FlagDoubtful.

// contextKind is the kind that the calls on contexts are filed under.
const contextKind = trace.KindCUDADevice

// contextKey names a context. The handle of a primary one is its device.
type contextKey struct {
	handle  uint64
	primary bool
}

// unseenContext is one that allocated while no call had created or retained any.
var unseenContext = contextKey{handle: math.MaxUint64, primary: true}

func contextKeyOf(e *trace.Event) contextKey { return contextKey{e.Handle, e.Has(trace.FlagPrimary)} }

func (p *Process) openContext(e *trace.Event) {
	key := contextKeyOf(e)
	if opened := p.contexts[key]; opened != nil && key.primary {
		opened.References++
		return
	}
	put(&p.contexts, key, new(*e))
}

// assumeContext is for a process that allocates, and so has a context even if none was seen.
func (p *Process) assumeContext() {
	if len(p.contexts) > 0 {
		return
	}
	put(&p.contexts, unseenContext, &trace.Event{
		Op:      trace.OpOpenContext,
		Kind:    contextKind,
		Process: p.ID,
		Handle:  unseenContext.handle,
		Flags:   trace.FlagPrimary,
	})
}

// dropContext releases a primary context, which the last release resets.
func (p *Process) dropContext(e *trace.Event) {
	key := contextKeyOf(e)
	opened := p.contexts[key]
	if opened != nil && opened.References > 0 {
		opened.References--
		return
	}
	delete(p.contexts, key)
	// References from before an attach can't be counted.
	wasLastReference := opened != nil && !p.ledger.Header.Attached
	if wasLastReference && len(p.contexts) == 0 {
		p.endOnlyContext(e)
	} else {
		p.endOneOfSeveralContexts(e, opened)
	}
}

// closeContext destroys a context, or resets a primary one.
func (p *Process) closeContext(e *trace.Event) {
	key := contextKeyOf(e)
	opened := p.contexts[key]
	onlyOtherIsUnseen := len(p.contexts) == 2 && p.contexts[unseenContext] != nil
	if opened == nil || key.primary && onlyOtherIsUnseen {
		// So this is the one that was not seen, and it is older than any call that opened it.
		delete(p.contexts, unseenContext)
		opened = nil
	}
	others := len(p.contexts)
	if p.contexts[key] != nil {
		others--
	}
	if !key.primary { // a reset leaves the references
		delete(p.contexts, key)
	}
	if others == 0 {
		p.endOnlyContext(e)
	} else {
		p.endOneOfSeveralContexts(e, opened)
	}
}

// endOnlyContext ends all objects that go with a context.
func (p *Process) endOnlyContext(e *trace.Event) {
	wasInIt := func(o *Object) bool { return !o.Has(trace.FlagOutlivesContext) && o.Time <= startOf(e) }
	for a := range p.accounts {
		if !a.Kind.Has(trace.EndsWithContext) {
			continue
		}
		for _, o := range oldestMatching(a.Objects(), wasInIt) {
			o.removeImplicitly(e)
		}
	}
}

// endOneOfSeveralContexts marks the objects that may have been the context's: those that were
// made during its life. Opened is nil if its start was not seen.
func (p *Process) endOneOfSeveralContexts(e, opened *trace.Event) {
	var since time.Duration
	if opened != nil {
		since = opened.Time
	}
	for a := range p.accounts {
		// A job can end contexts all the time, so search only where something can be found.
		if !a.Kind.Has(trace.EndsWithContext) || a.contextBound == 0 || a.LastAcquire < since {
			continue
		}
		for o := range a.Objects() {
			if o.isContextBound() && since <= o.Time && o.Time <= startOf(e) {
				o.Flags |= trace.FlagDoubtful
				a.PossiblyReleased++
				a.contextBound--
			}
		}
	}
}

// isContextBound reports whether the end of one of several contexts would be news to an object.
func (o *Object) isContextBound() bool {
	return !o.Has(trace.FlagOutlivesContext | trace.FlagDoubtful)
}
