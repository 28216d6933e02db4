package growth

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// doubtOf gives what else than a leak could explain a group's trend, if anything could.
func doubtOf(a *sites.Account, group sites.Group, t *trend) (evidence, advice string) {
	levelsOff, replacesOthers := cacheSigns(a, group, t)
	lost := a.Coverage.Lost
	lossMatters := !t.Counted || t.Steady-lost < max(min(manySteps, t.Steady/2), t.Steady/3)
	switch {
	case t.stopped >= t.Span():
		return fmt.Sprintf("Then it stayed level for %s. If the job was idle by then, look again.",
			units.Duration(t.stopped)), ""
	case t.stopped > 0:
		return fmt.Sprintf("Then it stopped, but only for the last %s.", units.Duration(t.stopped)),
			TraceLonger(t.Span() - t.stopped)
	case levelsOff:
		return "Towards the end it stayed level while the calls went on, as in a cache that has filled.",
			TraceLonger(t.Span() / 2)
	case replacesOthers:
		return fmt.Sprintf("Older %ss were released at the same pace, "+
			"as in a full cache whose entries are being replaced.", a.Kind.Noun()), TraceLonger(t.Span())
	case a.PossiblyReleased > 0 && 2*a.PossiblyReleased >= t.Steady:
		return "Contexts were destroyed meanwhile, and may have taken them along.",
			"Free the memory before its context goes, and trace again."
	case a.Coverage.ReleasesHidden:
		return "A release function was not watched, so they may have been released.",
			"See the warnings for why, and trace again."
	case lost > 0 && lossMatters:
		return fmt.Sprintf("The trace lost %s, and a lost release looks like a leak.", units.Count(lost, "call")),
			"Trace again with a larger --ring-size."
	case t.Counted && (t.isSlowing() || t.curve.climbFrom(0).isSlowing()):
		return "The growth is slowing down, as in a cache that fills up.", TraceLonger(t.To - t.curve[0].from)
	case !t.Counted && t.releases() > 0 && !a.Kind.IsHost():
		return "Their number is level, and each is released: only the sizes grow.", "Check that the sizes have a bound."
	case !t.Sufficient:
		return "That is too little to tell a leak from a pool or cache that is still filling.",
			TraceLonger(max(ShortestLeak, t.timePerStep()*manySteps) - t.Span())
	}
	return "", ""
}

// cacheSigns looks for the signs of a full cache in a group, and in all sites with its cause.
func cacheSigns(a *sites.Account, group sites.Group, t *trend) (levelsOff, replacesOthers bool) {
	levelsOff, replacesOthers = tailIsLevel(a, group, t)
	siblings := siblingsOf(group, a.Exact)
	if len(siblings) <= len(group) {
		return levelsOff, replacesOthers
	}
	together, withOthers := tailIsLevel(a, siblings, t)
	return levelsOff || together, replacesOthers || withOthers || t.driftsBetween(siblings)
}

// siblingsOf returns a group with all sites that have its cause.
func siblingsOf(group, all sites.Group) sites.Group {
	first := group[0]
	if first.Condition != trace.Sound || first.IsHeap() {
		return group
	}
	return all.Where(func(site *sites.Site) bool {
		return site.Stack.Cause == first.Stack.Cause || slices.Contains(group, site)
	})
}

// driftsBetween reports whether a climb is only a drift between the callers of a full cache.
func (t *trend) driftsBetween(siblings sites.Group) bool {
	if !t.Counted {
		return false
	}
	all := curveOf(siblings.History(), byCount).active()
	first := all.indexAt(t.From + t.Span()/4)
	if first >= len(all)-1 {
		return false
	}
	low := int64(math.MaxInt64)
	high := int64(0)
	for _, p := range all[first : len(all)-1] {
		low = min(low, p.low)
		high = max(high, p.high)
	}
	gain := all[len(all)-2].last - all[first].last
	return high-low < t.Steady && gain < t.Steady/4
}

// A cache that has just filled can look like a leak over most of a trace. What
// gives it away is the tail: the site goes on acquiring, and the level stays.

// tails are ever longer stretches at the end of a trend's work.
func (t *trend) tails() (starts []time.Duration, end time.Duration) {
	end = t.curve.end()
	for _, part := range []time.Duration{64, 32, 16, 8, 4, 2} {
		starts = append(starts, end-(end-t.From)/part)
	}
	return starts, end
}

// fallsShort reports whether a gain is far less than was to be expected, beyond chance and noise.
func fallsShort(gain, expected, noise float64) bool {
	return gain < expected/3 && expected-gain > 3*math.Sqrt(expected)+noise
}

// tailIsLevel reports whether a trend in count has ended although its sites work on,
// or else whether that is so with the older objects that went meanwhile.
func tailIsLevel(a *sites.Account, group sites.Group, t *trend) (itself, withOthers bool) {
	if !t.Counted {
		return false, false
	}
	whole := curveOf(group.History(), byCount).active()
	starts, end := t.tails()
	first := whole.indexAt(t.From + t.Span()/8) // past any pool
	for _, start := range starts {
		split := whole.indexAt(start)
		if split <= first || split >= len(whole)-1 {
			continue
		}
		gain, expected := whole.tailGain(first, split)
		noise := float64(whole[:split].climbFrom(first).swing)
		if fallsShort(float64(gain), expected, noise) {
			return true, false
		}
		if a.Kind.IsHost() {
			continue
		}
		fall, rise := othersBetween(a, group, start, end)
		if 2*fall >= gain && fallsShort(float64(gain+rise-fall), expected, noise) {
			return false, true
		}
	}
	return false, false
}

// tailGain returns what the curve gains from split on, and what the stretch from first to split leads one to expect.
func (c curve) tailGain(first, split int) (gain int64, expected float64) {
	before := c[first:split]
	tail := c[split : len(c)-1] // the last bucket can hold the start of the teardown
	earlierGain := before[len(before)-1].last - c.levelBefore(first)
	acquiredBefore, _ := before.traffic()
	acquiredLater, _ := tail.traffic()
	byTime := float64(tail.end()-before.end()) / float64(before.end()-before[0].from+1)
	byCalls := float64(acquiredLater) / float64(max(acquiredBefore, 1))
	return tail[len(tail)-1].last - c.levelBefore(split), float64(earlierGain) * min(byTime, byCalls)
}

// othersBetween adds up how far the sites outside a group fell, beyond their noise, and how far they rose.
func othersBetween(a *sites.Account, group sites.Group, from, to time.Duration) (fall, rise int64) {
	unknown := ledger.History(a.UnknownHistory)
	// The release of a lost acquire is unknown too.
	fall = max(unknown.At(from).Count-unknown.At(to-1).Count-a.Coverage.Lost/2, 0)
	for _, site := range a.Sites {
		if slices.Contains(group, site) {
			continue
		}
		lowest := site.History.At(from).Count
		last := site.History.At(to - 1).Count
		rise += max(last-lowest, 0)
		older, recent := site.History.Split(from - (to-from)/2)
		if len(older) > 0 {
			lowest = min(lowest, older.Last().Count)
		}
		recent, _ = recent.Split(from)
		for i := range recent {
			lowest = min(lowest, recent[i].Low.Count)
		}
		fall += max(lowest-last, 0)
	}
	return fall, rise
}
