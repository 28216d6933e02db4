package growth

import (
	"fmt"
	"slices"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// plateau is for sites that held many objects and show no stream. They have to have shown a bound to be harmless.
func (j *Judge) plateau(place sites.Group) (Result, bool) {
	if place.Acquired().Count < limits.SmallestPool {
		return Result{}, false
	}
	top := j.topOf(place)
	if top.count < limits.SmallestPool {
		return Result{}, false
	}
	r := Result{Objects: place.AtPeak(), Verdict: verdict.Benign}
	held := units.Count(top.count, j.account.Kind.Noun())
	if top.isBound {
		r.Evidence = fmt.Sprintf("Never held more than %s, while %s came and went.", held, units.Number(top.turnover))
		return r, true
	}
	level := max(j.censusOf(place).workEnd-top.filled.End, 0)
	needed := max(limits.ShortestPlateau, top.filled.Length())
	siblings := j.causes()[place[0].Stack.Cause]
	switch {
	case level >= needed:
		r.Evidence = fmt.Sprintf("Reached %s, and did not grow in the %s after that.", held, units.Duration(level))
	case len(siblings) > len(place) && len(siblings) <= int(limits.ThinObjects) && j.topOf(siblings).isBound:
		r.Evidence = fmt.Sprintf("Reached %s, in the place of those of the site's other callers.", held)
	default:
		r.Verdict = verdict.Undecided
		r.Evidence = fmt.Sprintf("Reached %s in %s, and the work ended %s later. "+
			"That is too soon to tell a leak from a pool or cache.",
			held, units.Duration(top.filled.Length()), units.Duration(level))
		r.Advice = TraceLonger(needed - level)
	}
	return r, true
}

// top is the most objects that some sites held.
type top struct {
	count  int64
	filled sites.Period // until they first held about that many
	// turnover is what they made after that. IsBound says that at their earlier rate it would clearly have added up.
	turnover int64
	isBound  bool
}

func (j *Judge) topOf(group sites.Group) top {
	history := group.History()
	t := top{count: history.Peak().Count}
	if t.count == 0 {
		return t
	}
	noise := max(deepestFall(history, t.count), t.count/50) + j.MostLost(group)
	full := slices.IndexFunc(history, func(b trace.Bucket) bool { return b.High.Count >= t.count-noise })
	first := full
	var madeToFill int64
	for ; first > 0 && history[first-1].Last.Count > t.count/4; first-- {
		madeToFill += history[first].Acquired
	}
	for _, b := range history[full+1:] {
		t.turnover += b.Acquired
	}
	t.filled = sites.Period{Start: history[first].From, End: history[full].To}
	t.filled.Start = max(t.filled.Start-t.filled.Length()/3, history[0].From)
	gained := float64(t.count-noise) * 3 / 4
	expected := float64(t.turnover) * min(gained/float64(madeToFill+1), 1)
	t.isBound = t.turnover >= limits.SmallestPool && (noise >= t.count/2 || expected >= 2*float64(noise))
	return t
}

// deepestFall is how far a count fell on its way to its peak.
func deepestFall(history ledger.History, peak int64) (fall int64) {
	var high int64
	for _, b := range history {
		if b.High.Count == peak {
			break
		}
		fall = max(fall, high-b.Low.Count)
		high = max(high, b.High.Count)
		fall = max(fall, high-b.Last.Count)
	}
	return fall
}
