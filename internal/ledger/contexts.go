package ledger

import (
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// A CUDA context takes its memory with it, but an allocation does not name its
// context, and the calls that switch contexts are too frequent to probe. So
// memory is written off only when no other context can have had it.

type contextKey struct {
	handle  uint64
	primary bool
}

// unseenContext is one that allocated while no call had created or retained any.
var unseenContext = contextKey{handle: ^uint64(0), primary: true}

func contextKeyOf(e *trace.Event) contextKey { return contextKey{e.Handle, e.Has(trace.FlagPrimary)} }

var contextKinds = []trace.Kind{trace.KindCUDAPinned, trace.KindCUDADevice, trace.KindCUDAManaged, trace.KindCUDAIPC}

func (p *Process) openContext(e *trace.Event) {
	if known := p.contexts[contextKeyOf(e)]; known != nil && e.Has(trace.FlagPrimary) {
		known.References++
	} else {
		put(&p.contexts, contextKeyOf(e), new(*e))
	}
}

func (p *Process) noteUnseenContext(e *trace.Event) {
	if len(p.contexts) == 0 {
		put(&p.contexts, unseenContext, &trace.Event{
			Op: trace.OpOpenContext, Kind: trace.KindCUDADevice, Process: e.Process, Handle: unseenContext.handle, Flags: trace.FlagPrimary,
		})
	}
}

// dropContext releases a primary context, which the last release resets.
func (p *Process) dropContext(e *trace.Event) {
	known := p.contexts[contextKeyOf(e)]
	if known != nil && known.References > 0 {
		known.References--
		return
	}
	delete(p.contexts, contextKeyOf(e))
	// References from before an attach can't be counted.
	p.endContext(e, known, len(p.contexts) == 0 && known != nil && !p.ledger.Header.Attached)
}

func (p *Process) closeContext(e *trace.Event) {
	key := contextKeyOf(e)
	known := p.contexts[key]
	if known == nil || key.primary && len(p.contexts) == 2 && p.contexts[unseenContext] != nil {
		delete(p.contexts, unseenContext) // so that is the one
		known = nil
	}
	others := len(p.contexts)
	if p.contexts[key] != nil {
		others--
	}
	if !key.primary { // a reset leaves the references
		delete(p.contexts, key)
	}
	p.endContext(e, known, others == 0)
}

// isUndoubted reports whether the end of one of several contexts would be news to an object.
func (o *Object) isUndoubted() bool { return !o.Has(trace.FlagOutlivesContext | trace.FlagDoubtful) }

func (p *Process) endContext(e, opened *trace.Event, wasAlone bool) {
	var since time.Duration
	if opened != nil && !wasAlone {
		since = opened.Time
	}
	for _, kind := range contextKinds {
		a := p.Accounts[kind]
		if a == nil || !wasAlone && (a.undoubted == 0 || a.LastAcquire < since) {
			continue
		}
		for _, o := range selected(a.Objects(), func(o *Object) bool {
			return (o.isUndoubted() || wasAlone && !o.Has(trace.FlagOutlivesContext)) && since <= o.Time && o.Time <= e.Time-e.Duration
		}) {
			if wasAlone {
				o.removeImplicitly(e)
			} else {
				o.Flags |= trace.FlagDoubtful
				a.PossiblyReleased++
				a.undoubted--
			}
		}
	}
}
