package rules

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/internal/analysis/growth"
	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// With neither probes nor the preloaded library there are only totals and RDMA netlink's list, so a finding has a
// kind and a rank and no call.

const adviceOnPrivilege = "Trace again as root or with file capabilities; `mrtrace doctor` says how."

func adviceWithoutCalls(p *sites.Process) string {
	if p.Recording.Preload {
		return "Without probes there is no call site. " + adviceOnPrivilege
	}
	return "To get the call and its line, start the job with `mrtrace run -- ...`, which needs no privilege."
}

// CommonSizes returns the commonest sizes of the regions that only netlink knows of.
func CommonSizes(a *sites.Account) []trace.SizeCount {
	const most = 5
	sizes := slices.Clone(a.Sizes)
	slices.SortStableFunc(sizes, func(a, b trace.SizeCount) int {
		return cmp.Or(cmp.Compare(b.Peak, a.Peak), cmp.Compare(b.Bytes, a.Bytes))
	})
	return slices.Clone(sizes[:min(len(sizes), most)]) // so that a report does not keep the rest
}

// describeWithoutProbes gives the observations of regions their sizes, in place of a stack.
func describeWithoutProbes(a *sites.Account, p *sites.Process, found []Observation) {
	if a.Kind != trace.KindMR {
		return
	}
	var parts []string
	for _, size := range CommonSizes(a) {
		parts = append(parts, fmt.Sprintf("%s of %s", units.Number(size.Peak), units.Bytes(size.Bytes)))
	}
	for i := range found {
		o := &found[i]
		if len(o.Sites) == 0 || !o.IsSuspect() {
			continue
		}
		o.Evidence += " The regions' sizes, at most at once: " + strings.Join(parts, ", ") + "."
		if o.Verdict == verdict.Leak {
			o.Advice = adviceWithoutCalls(p)
		}
	}
}

// judgeWithoutProbes calls a rise a leak if what is mapped climbs with it, which first touch does not bring about.
func judgeWithoutProbes(o *Observation, p *sites.Process, rise residentRise) {
	const leastSteps = 10
	mapped := p.Samples[trace.MetricData]
	gain := mapped.Since(rise.From+rise.Span()/2).Peak().Bytes - mapped.At(rise.From+rise.Span()/8).Bytes
	if gain < rise.Rise/4 {
		return
	}
	o.Unexplained = nil
	o.Evidence = rise.words + ", and the process mapped more all the while."
	o.Advice = adviceWithoutCalls(p)
	if rise.couldBeLeak(p, leastSteps) {
		o.Verdict = verdict.Leak
	} else {
		o.Advice = growth.TraceLonger(rise.Span()) + " " + o.Advice
	}
}
