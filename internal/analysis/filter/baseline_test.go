package filter_test

import (
	"testing"

	"github.com/mrtrace/mrtrace/internal/analysis/filter"
	"github.com/mrtrace/mrtrace/internal/analysis/growth"
	"github.com/mrtrace/mrtrace/internal/analysis/rules"
	"github.com/mrtrace/mrtrace/internal/analysis/stacks"
	"github.com/mrtrace/mrtrace/internal/analysis/synthetic"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// In the base keep leaked for north. Now it leaks for south too, at no more than twice the rate.
func TestWhatABaseKnowsOfAHeap(t *testing.T) {
	const rate = 1 << 20
	j := synthetic.Lasting(6).Leaking("keep north", 90).Leaking("keep south", 30).Of(trace.KindHeap)
	heap := rules.Apply(j.Collect(t)).Judged[0].Account(trace.KindHeap)
	north := heap.Sites[0].Stack.Info

	var (
		ofBlocks  = filter.BaseFinding{}
		ofGlimpse = filter.BaseFinding{Glimpsed: true}
		ofSuspect = filter.BaseFinding{Glimpsed: true, Unconfirmed: true}

		blocks     = rules.Observation{Method: rules.MethodPreload, Margin: 12 * synthetic.RegionSize}
		fewSamples = rules.Observation{Method: rules.MethodPreload, Margin: 100 * synthetic.RegionSize}
		glimpse    = rules.Observation{Method: rules.MethodSample, Sampled: true}
		suspect    = rules.Observation{Method: rules.MethodSteps, Sampled: true, Unconfirmed: true}
	)
	for name, c := range map[string]struct {
		base      filter.BaseFinding
		now       rules.Observation
		wantFresh int64
	}{
		"blocks show a new caller":                {ofBlocks, blocks, 30},
		"unless it has few samples":               {ofBlocks, fewSamples, 0},
		"a glimpse may have missed it":            {ofGlimpse, blocks, 0},
		"a glimpse may have it by chance":         {ofBlocks, glimpse, 0},
		"a suspect does not hide confirmed leaks": {ofSuspect, blocks, 120},
		"nor a confirmed glimpse":                 {ofSuspect, glimpse, 120},
		"it hides a suspect":                      {ofSuspect, suspect, 0},
		"as a confirmed leak does":                {ofBlocks, suspect, 0},
	} {
		c.base.Rule = rules.Growth
		c.base.Kind = "host"
		c.base.Verdict = verdict.Leak
		c.base.Rate = rate * 3 / 4
		c.base.Stack = north
		c.base.Callers = []*stacks.Info{north}
		f := filter.Filter{Base: filter.Baseline{}}
		f.Base.Add(c.base)

		c.now.Rule = rules.Growth
		c.now.Verdict = verdict.Leak
		c.now.Rate = growth.Rate{Bytes: rate}
		c.now.Objects = heap.Sites.Left()
		fresh, known := f.Apply(trace.KindHeap, []rules.Observation{c.now})
		if count(fresh) != c.wantFresh || count(known) != 120-c.wantFresh {
			t.Errorf("%s: %d are new and %d known", name, count(fresh), count(known))
		}
	}
}
