package filter_test

import (
	"testing"

	"github.com/mrtrace/mrtrace/internal/analysis/filter"
	"github.com/mrtrace/mrtrace/internal/analysis/rules"
	"github.com/mrtrace/mrtrace/internal/analysis/stacks"
	"github.com/mrtrace/mrtrace/internal/analysis/synthetic"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/trace"
)

func count(found []*rules.Observation) (objects int64) {
	for _, o := range found {
		objects += o.Amount().Count
	}
	return objects
}

func TestOneLeakIsSplitByItsCallers(t *testing.T) {
	j := synthetic.Lasting(6).Leaking("pin north", 90).Leaking("pin south", 60).Leaking("pin east", 30)
	found := rules.Apply(j.Collect(t)).Judged[0].Account(trace.KindMR).Found
	if len(found) != 1 {
		t.Fatalf("got %+v", found)
	}
	south := &stacks.Info{Frames: []stacks.Frame{{Function: "pin.isra.0", Line: 99}, {Function: "south"}}}
	for baseVerdict, wantKnown := range map[verdict.Verdict]int64{verdict.Leak: 60, verdict.Undecided: 0} {
		f := filter.Filter{Suppressions: []filter.Suppression{{Pattern: "north"}}, Base: filter.Baseline{}}
		f.Base.Add(filter.BaseFinding{
			Rule: rules.Growth, Kind: "mr", Verdict: baseVerdict, Stack: south, Callers: []*stacks.Info{south},
		})
		fresh, known := f.Apply(trace.KindMR, found)
		if f.Suppressions[0].Count != 90 || count(known) != wantKnown || count(fresh) != 90-wantKnown {
			t.Errorf("with a base that is %s: %d suppressed, %d known and %d new",
				baseVerdict, f.Suppressions[0].Count, count(known), count(fresh))
		}
	}
}
