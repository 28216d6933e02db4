package rules

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/stacks"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// FailedRelease is the rule that finds releases that returned an error and were not tried again with success.
const FailedRelease = "failed-release"

var releasingOps = []trace.Op{trace.OpRelease, trace.OpCloseDomain, trace.OpUnmap, trace.OpCloseContext}

func checkFailedReleases(in input, found []Observation) []Observation {
	for _, f := range in.account.Failures {
		if !slices.Contains(releasingOps, f.Op) {
			continue
		}
		o := observeFailure(FailedRelease, f, in.account, in.process.Exit != nil)
		o.other = f.Other
		if !f.WasLive && f.Op == trace.OpRelease && f.Other != stacks.None {
			o.OtherParty = "It was first released here:"
		}
		if o.IsSuspect() {
			explainRelease(&o, in.account.Kind, f, in.process)
		}
		o.Failed.Reason = fmt.Sprint(f.Error, o.Advice)
		found = append(found, o)
	}
	return found
}

func explainRelease(o *Observation, kind trace.Kind, f sites.Failure, p *sites.Process) {
	switch {
	case usesCUDAStatus(kind) && f.Error == cudaHasShutDown:
		o.Verdict = verdict.Benign
		o.Evidence += " The driver had shut down and freed everything, as the process was ending."
	case f.Op == trace.OpCloseDomain:
		explainBusyDomain(o, f.Blockers, p)
	case f.WasLive && kind.IsVerbsObject():
		o.Evidence += " The " + kind.Noun() + " stays."
		o.Advice = "Check the call's result. " + kind.Info().Advice
	case f.WasLive:
		o.Evidence += " The memory stays held."
		o.Advice = "Check the call's result."
		if kind == trace.KindMR {
			o.Advice += " A region can't go while a memory window is bound to it."
		}
	case f.Other != stacks.None:
		o.Evidence += " The handle had been released already."
		o.Advice = "Release each handle once. " +
			"If it has been given out again by then, a second release frees another's memory."
	default:
		o.Evidence += " The handle was not one that a traced call had made and not yet released."
		o.Advice = "Check that the handle is valid, and is released only once."
	}
}

// explainBusyDomain makes an observation one of the objects that keep a protection domain from being freed.
func explainBusyDomain(o *Observation, blockers []sites.StackAmount, p *sites.Process) {
	const mostListed = 5
	o.Advice = "Release a domain's regions, queues, address handles and windows before freeing it, " +
		"and check the result. Until then all of it stays pinned."
	if len(blockers) == 0 {
		o.Evidence += " Nothing that a traced call made was in the domain, so older objects hold it."
		return
	}
	lines := sumByLine(blockers, p)
	o.other = lines[0].Stack
	o.OtherParty = "The " + kindOf(o.other, p).Info().Title + " that block it were made here:"
	o.Unattributed = trace.Amount{}
	var list []string
	for i, line := range lines {
		o.Unattributed = o.Unattributed.Plus(line.Amount)
		if i < mostListed {
			list = append(list, sites.Describe(kindOf(line.Stack, p), line.Amount)+" from "+describeLine(line.Stack))
		}
	}
	if more := len(lines) - mostListed; more > 0 {
		list = append(list, "those of "+units.Count(more, "more line"))
	}
	o.Evidence += " The domain still had " + strings.Join(list, ", ") + "."
}

// kindOf says what a stack that blocks a domain makes.
func kindOf(stack *stacks.Stack, p *sites.Process) trace.Kind {
	isOfStack := func(site *sites.Site) bool { return site.Stack.ID == stack.ID }
	for _, a := range p.Accounts {
		if a.Kind.IsVerbsObject() && slices.ContainsFunc(a.Sites, isOfStack) {
			return a.Kind
		}
	}
	return trace.KindMR
}

// sumByLine adds up the parts of one kind that come from one line of the user's. The largest comes first.
func sumByLine(parts []sites.StackAmount, p *sites.Process) (lines []sites.StackAmount) {
	index := map[string]int{}
	for _, part := range parts {
		line := kindOf(part.Stack, p).String() + describeLine(part.Stack)
		if i, isKnown := index[line]; isKnown {
			lines[i].Amount = lines[i].Amount.Plus(part.Amount)
			continue
		}
		index[line] = len(lines)
		lines = append(lines, part)
	}
	slices.SortStableFunc(lines, func(a, b sites.StackAmount) int { return sites.CompareAmounts(b.Amount, a.Amount) })
	return lines
}

func describeLine(stack *stacks.Stack) string {
	if len(stack.Frames) == 0 {
		return "before the attach"
	}
	if stack.Own < 0 {
		return "inside " + stack.Owner
	}
	own := stack.Frames[stack.Own]
	if own.Line > 0 {
		return fmt.Sprintf("%s (%s:%d)", own.Function, own.File, own.Line)
	}
	return strings.TrimSpace(own.Function + " in " + own.Module)
}
