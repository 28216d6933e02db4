package rules

import (
	"github.com/mrtrace/mrtrace/internal/analysis/growth"
	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Growth is the rule that says whether what a site holds piles up. Package growth does the judging.
const Growth = "growth"

func checkGrowth(in input, found []Observation) []Observation {
	for _, r := range in.growth.Sites() {
		found = append(found, observeSites(r, in.growth, in.account, in.process))
	}
	if r, grows := in.growth.Heap(); grows {
		found = append(found, observeSteps(r, in.process))
	}
	return found
}

func observeGrowth(r growth.Result) Observation {
	return Observation{
		Rule:     Growth,
		Verdict:  r.Verdict,
		Evidence: r.Evidence,
		Advice:   r.Advice,
		Objects:  r.Objects,
		Trend:    r.Trend,
		Rate:     r.Rate,
		Touched:  r.Touched,
		Margin:   r.Margin,
	}
}

func observeSites(r growth.Result, judge *growth.Judge, a *sites.Account, p *sites.Process) Observation {
	o := observeGrowth(r)
	switch {
	case a.Preloaded:
		o.Method = MethodPreload
	case a.Kind == trace.KindHeap:
		o.Method = MethodWindow
	}
	doubtConnections(&o, a.Kind, p)
	if o.Verdict == verdict.Leak {
		adviseOnLeak(&o, a.Kind, p)
	}
	if o.Trend != nil {
		o.rejudge = func(part sites.Group) (Observation, bool) {
			again, isNotable := judge.Group(part)
			if !isNotable {
				return Observation{}, false
			}
			return observeSites(again, judge, a, p), true
		}
	}
	return o
}
