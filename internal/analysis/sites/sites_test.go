package sites_test

import (
	"slices"
	"testing"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/synthetic"
	"github.com/mrtrace/mrtrace/internal/trace"
)

func accountOf(t *testing.T, j *synthetic.Job, kind trace.Kind) *sites.Account {
	t.Helper()
	accounts := j.Collect(t).Processes[0].Accounts
	return accounts[slices.IndexFunc(accounts, func(a *sites.Account) bool { return a.Kind == kind })]
}

func TestADroppedStackGoesWithTheOnlyPlaceThatItCanBe(t *testing.T) {
	j := synthetic.Lasting(1).Leaking("f main", 1).Leaking("f ...", 9)
	a := accountOf(t, j, trace.KindMR)
	places := a.PlacesOf(a.Exact)
	if len(places) != 1 || places[0].Left().Heaviest().Stack.End != trace.StackWhole {
		t.Errorf("got %d places, or the dropped stack stands for them", len(places))
	}
	a = accountOf(t, j.Leaking("f other", 1), trace.KindMR)
	if places := a.PlacesOf(a.Exact); len(places) != 3 {
		t.Errorf("with two callers there are %d places", len(places))
	}
}

func TestWhatAGroupHeld(t *testing.T) {
	j := synthetic.Lasting(9).Evenly("early", 10, 0, 1, synthetic.At(4))
	j.Evenly("late", 5, 2, 3, synthetic.At(synthetic.Never)).Evenly("late", 2, 5, 6, synthetic.At(synthetic.Never))
	group := accountOf(t, j, trace.KindMR).Sites
	peak := group.AtPeak()
	if peak.Shares[group[0]].Count != 10 || peak.Shares[group[1]].Count != 5 || peak.Heaviest() != group[0] {
		t.Errorf("at the peak: %v", peak.Shares)
	}
	if left := group.Left(); left.Shares.Total().Count != 7 || left.Heaviest() != group[1] {
		t.Errorf("left: %v", left.Shares)
	}
}

func TestGapsAndLossesConcernTheirOwnKinds(t *testing.T) {
	j := synthetic.Lasting(1).With(
		&trace.Gap{Process: 1},
		&trace.Gap{Process: 1, Kind: trace.KindGDR, HidesReleases: true},
		&trace.Loss{Process: 1, Calls: 2, Syscalls: 30},
		&trace.Loss{Calls: 1},
	)
	for kind, want := range map[trace.Kind]sites.Coverage{
		trace.KindMR:   {Lost: 3, HasGaps: true},
		trace.KindGDR:  {Lost: 3, HasGaps: true, ReleasesHidden: true},
		trace.KindHost: {Lost: 30},
	} {
		got := accountOf(t, j, kind).Coverage
		if got.Lost != want.Lost || got.HasGaps != want.HasGaps || got.ReleasesHidden != want.ReleasesHidden {
			t.Errorf("%s: %+v", kind, got)
		}
	}
}

func TestAProgramThatOnlyExecsIsLeftOut(t *testing.T) {
	j := (&synthetic.Job{End: 1, Attached: true}).With(&trace.Exit{Process: 1, Cause: trace.ExitByExec})
	if got := len(j.Collect(t).Processes); got != 0 {
		t.Errorf("%d processes", got)
	}
	if got := len(j.Leaking("f", 1).Collect(t).Processes); got != 1 {
		t.Errorf("%d processes, though it registered memory", got)
	}
}
