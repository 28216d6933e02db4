package analyzer

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// failedRelease finds releases that returned an error and were not tried again with success.
func failedRelease(h *holding, found []observation) []observation {
	const cudaHasShutDown = 4
	for _, f := range h.Failures {
		if f.Op != trace.OpRelease && f.Op != trace.OpCloseDomain && f.Op != trace.OpUnmap && f.Op != trace.OpCloseContext {
			continue
		}
		o := h.failure("failed-release", &f)
		o.other = f.Other
		switch {
		case o.verdict == Benign:
		case !usesErrno(h.Kind) && f.Error == cudaHasShutDown:
			o.verdict, o.evidence = Benign, o.evidence+" The driver had shut down and freed everything, as the process was ending."
		case f.Op == trace.OpCloseDomain:
			h.explainBusyDomain(&o, &f)
		case f.WasLive:
			o.evidence += " The memory stays held."
			if o.advice = "Check the call's result."; h.Kind == trace.KindMR {
				o.advice += " A region can't go while a memory window is bound to it."
			}
		case f.Other != 0:
			o.evidence += " The handle had been released already."
			o.advice = "Release each handle once. If it has been given out again by then, a second release frees another's memory."
		default:
			o.evidence += " The handle was not one that a traced call had made and not yet released."
			o.advice = "Check that the handle is valid, and is released only once."
		}
		if !f.WasLive && f.Op == trace.OpRelease && f.Other != 0 {
			o.otherIs = "It was first released here:"
		}
		o.reason = fmt.Sprint(f.Error, o.advice)
		found = append(found, o)
	}
	return found
}

func (h *holding) explainBusyDomain(o *observation, f *trace.Failure) {
	o.advice = "Deregister a domain's regions and destroy its queue pairs before freeing it, and check the result. Until then all of it stays pinned."
	if len(f.Blockers) == 0 {
		o.evidence += " No region that a traced call made was in the domain, so queue pairs, address handles or older regions hold it."
		return
	}
	var blockers []trace.StackAmount
	for _, b := range f.Blockers {
		isSameLine := func(other trace.StackAmount) bool {
			return describePlace(h.trace.stack(other.Stack)) == describePlace(h.trace.stack(b.Stack))
		}
		if i := slices.IndexFunc(blockers, isSameLine); i >= 0 {
			blockers[i].Amount = blockers[i].Amount.Plus(b.Amount)
		} else {
			blockers = append(blockers, b)
		}
	}
	slices.SortStableFunc(blockers, func(a, b trace.StackAmount) int { return compareAmounts(b.Amount, a.Amount) })
	o.unattributed, o.other, o.otherIs = trace.Amount{}, blockers[0].Stack, "The regions that block it were registered here:"
	const mostListed = 5
	var list []string
	for i, blocker := range blockers {
		if o.unattributed = o.unattributed.Plus(blocker.Amount); i < mostListed {
			list = append(list, fmt.Sprintf("%s from %s", h.describe(blocker.Amount), describePlace(h.trace.stack(blocker.Stack))))
		}
	}
	if more := len(blockers) - mostListed; more > 0 {
		list = append(list, "those of "+units.Count(more, "more line"))
	}
	o.evidence += " The domain still had " + strings.Join(list, ", ") + "."
}

func describePlace(frames []Frame) string {
	own := ownFrame(frames)
	switch {
	case len(frames) == 0:
		return "before the attach"
	case own < 0:
		return "inside " + ownerOf(trace.KindMR, frames)
	case frames[own].Line > 0:
		return fmt.Sprintf("%s (%s:%d)", frames[own].Function, frames[own].File, frames[own].Line)
	}
	return strings.TrimSpace(frames[own].Function + " in " + frames[own].Module)
}
