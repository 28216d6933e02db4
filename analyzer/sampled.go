package analyzer

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// Without probes there are only totals and RDMA netlink's list, so a finding has a kind and a rank and no stack.

const adviceWithoutProbes = "Without probes there is no call site. Trace again as root or with file capabilities; `mrtrace doctor` says how."

// sizes lists the commonest sizes of the regions that only netlink knows of.
func (h *holding) sizes() []Size {
	const most = 5
	sizes := []Size{}
	for _, s := range h.Sizes {
		sizes = append(sizes, Size{Bytes: s.Bytes, Count: s.Peak})
	}
	slices.SortStableFunc(sizes, func(a, b Size) int { return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(b.Bytes, a.Bytes)) })
	return sizes[:min(len(sizes), most)]
}

func withoutProbes(h *holding, found []observation) []observation {
	if !h.trace.Header.Sampled || h.Kind != trace.KindMR {
		return found
	}
	var parts []string
	for _, s := range h.sizes() {
		parts = append(parts, fmt.Sprintf("%s of %s", units.Number(s.Count), units.Bytes(s.Bytes)))
	}
	for i := range found {
		if o := &found[i]; len(o.origin) > 0 && o.verdict != Benign {
			if o.evidence += " The regions' sizes, at most at once: " + strings.Join(parts, ", ") + "."; o.verdict == Leak {
				o.advice = adviceWithoutProbes
			}
		}
	}
	return found
}

// judgeSampledHost calls a climb a leak if what is mapped climbs with it, as pages that are first touched don't do that.
func (h *holding) judgeSampledHost(k *climb, rose string, o observation) observation {
	const leastSteps = 10
	mapped := h.process.Samples[trace.MetricData]
	if gain := mapped.Since(k.from+k.span()/2).Peak().Bytes - mapped.At(k.from+k.span()/8).Bytes; gain < k.rise/4 {
		return o
	}
	o.unexplained, o.evidence, o.advice = "", rose+", and the process mapped more all the while.", adviceWithoutProbes
	if k.span() >= shortestLeak && k.steps >= leastSteps && h.end-k.to <= 2*k.stall+k.span()/3 &&
		o.trend.partsWithRise(h.process.Samples[trace.MetricCodeFiles]) < 3 {
		o.verdict = Leak
	} else {
		o.advice = traceLonger(k.span()) + " " + o.advice
	}
	return o
}
