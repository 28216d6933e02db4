package analyzer

import (
	"slices"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// One cause can show in several kinds of memory, since they overlap.

// preferExact drops what was sampled of the allocator if --heap has found the leak itself.
func preferExact(host, heap *holding) {
	exact := slices.IndexFunc(heap.found, func(o observation) bool { return o.verdict == Leak })
	if exact < 0 {
		return
	}
	host.found = slices.DeleteFunc(host.found, func(o observation) bool {
		if len(o.origin) == 0 || !o.sampled && !host.infoOf(host.heaviest(&o)).viaAllocator {
			return false
		}
		// Registrations know their buffers only by the stacks that mapped them.
		heap.found[exact].mappedBy = slices.Concat(heap.found[exact].mappedBy, o.origin, o.mappedBy)
		return true
	})
}

// link joins leaked buffers to the registrations that they leave behind. It drops
// host memory that a leaking call of another kind takes for itself.
func link(holdings []*holding) {
	for _, host := range holdings {
		if !host.Kind.IsHost() {
			continue
		}
		for i := range host.found {
			buffers := &host.found[i]
			for _, h := range holdings {
				for j := range h.found {
					if other := &h.found[j]; !h.Kind.IsHost() && other.verdict != Benign && buffers.verdict != Benign && len(buffers.origin) > 0 {
						linkPair(host, buffers, h, other)
					}
				}
			}
		}
	}
	for _, h := range holdings {
		for i := range h.found {
			for j := range h.found {
				blocked, growing := &h.found[i], &h.found[j]
				isBlocker := func(site *ledger.Site) bool { return site.Stack == blocked.other }
				if blocked.verdict != Benign && (blocked.rule == "failed-release" && growing.verdict == Leak && slices.ContainsFunc(growing.origin, isBlocker) ||
					blocked.isShortage && growing.rule == "growth" && growing.verdict != Benign) {
					growing.linkTo(blocked)
				}
			}
		}
	}
}

func linkPair(host *holding, buffers *observation, h *holding, other *observation) {
	stack := host.trace.stack(host.stackOf(buffers))
	own := max(ownFrame(stack), 0)
	switch {
	case other.rule == "growth" && (h.Kind == trace.KindMR || h.Kind == trace.KindCUDAPinned) && slices.ContainsFunc(other.origin, func(site *ledger.Site) bool {
		isBacking := func(mapped *ledger.Site) bool { return site.BackingLead > 0 && site.Backing == mapped.Stack }
		return slices.ContainsFunc(buffers.origin, isBacking) || slices.ContainsFunc(buffers.mappedBy, isBacking)
	}):
		other.linkTo(buffers)
		other.other, other.otherIs = host.stackOf(buffers), "Their buffers are never freed, and come from here:"
	case other.verdict.AtLeast(buffers.verdict) && slices.ContainsFunc(other.origin, func(site *ledger.Site) bool {
		frames := h.trace.stack(site.Stack)
		return sourceKey(frames[max(ownFrame(frames), 0):]) == sourceKey(stack[own:]) ||
			len(frames) > 0 && slices.ContainsFunc(stack, func(f Frame) bool { return f.Function == frames[0].Function })
	}):
		buffers.isPartOfAnother = true
	}
}

// linkage is shared by linked observations, and collects their findings.
type linkage struct{ findings []*joined }

func (o *observation) linkTo(other *observation) {
	l := &linkage{}
	o.links, other.links = append(o.links, l), append(other.links, l)
}
