package ledger

import (
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// An object that is MappedSeparately, as CUDA's VMM memory is, has no address of its own.
// Each of its mappings is an allocation, and holds it alive.

func (a *Account) mapObject(e *trace.Event) {
	o := a.objects.get(e.Handle)
	if o == nil {
		return
	}
	s := o.ensureSharing()
	s.mappings = append(s.mappings, *e)
	a.process.allocate(spanOf(e.Address, e.Length), o, e)
	o.checkReferences(e)
}

// unmapObjects ends the mappings in a range, but for those that were made after the call began.
func (p *Process) unmapObjects(e *trace.Event) {
	for mapped, o := range p.allocations.overlapping(spanOf(e.Address, e.Length)) {
		if !o.Kind.Has(trace.MappedSeparately) {
			continue
		}
		s := o.ensureSharing()
		before := len(s.mappings)
		s.mappings = slices.DeleteFunc(s.mappings, func(mapping trace.Event) bool {
			return mapping.Address == mapped.start && mapping.Time <= startOf(e)
		})
		if len(s.mappings) < before {
			p.free(mapped, o, e)
			o.checkReferences(e)
		}
	}
}

// checkHiddenReference is for an object that something holds. If it has been released and has
// no mapping, its program takes it for gone.
func (o *Object) checkHiddenReference(at time.Duration) {
	isMapped := len(o.links.sharing.mappings) > 0
	switch {
	case !isMapped && o.Has(trace.FlagHandleReleased) && o.Condition == trace.Sound:
		o.setCondition(trace.HiddenReference, o.lastHolder(), at)
	case isMapped && o.Condition == trace.HiddenReference:
		holder := o.links.other
		o.clearCondition(at)
		o.links.other = holder
	}
}

// lastHolder is the stack that took the reference that is left: an export, or else a retain.
func (o *Object) lastHolder() trace.ID {
	s := o.links.sharing
	if s.references < 0 && len(s.exports) > 0 {
		return s.exports[len(s.exports)-1].Stack
	}
	return o.links.other
}
