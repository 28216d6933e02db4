package analyzer

import (
	"math"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// A cache that has just filled can look like a leak over most of a trace. What
// gives it away is the tail: the site goes on acquiring, and the level stays.

// tails are ever longer stretches at the end of a trend's work.
func (t *trend) tails() (starts []time.Duration, end time.Duration) {
	end = t.curve[len(t.curve)-1].to
	for _, part := range []time.Duration{64, 32, 16, 8, 4, 2} {
		starts = append(starts, end-(end-t.from)/part)
	}
	return starts, end
}

// fallsShort reports whether a gain is far less than was to be expected, beyond chance and noise.
func fallsShort(gain, expected, noise float64) bool {
	return gain < expected/3 && expected-gain > 3*math.Sqrt(expected)+noise
}

// levelsOff reports whether a trend in count has ended although its site works on,
// and whether that is only so with the older objects that went meanwhile.
func (h *holding) levelsOff(sites origin, t *trend) (itself, withOthers bool) {
	if !t.counted {
		return false, false
	}
	whole := curveOf(sites.history(), byCount).active()
	starts, end := t.tails()
	first := whole.indexAt(t.from + t.span()/8) // past any pool
	for _, start := range starts {
		split := whole.indexAt(start)
		if split <= first || split >= len(whole)-1 {
			continue
		}
		// The last bucket can hold the start of the teardown.
		before, tail := whole[first:split], whole[split:len(whole)-1]
		earlier, later := before[len(before)-1].last-whole.levelBefore(first), tail[len(tail)-1].last-whole.levelBefore(split)
		acquiredBefore, _ := before.traffic()
		acquiredLater, _ := tail.traffic()
		byTime := float64(tail[len(tail)-1].to-before[len(before)-1].to) / float64(before[len(before)-1].to-before[0].from+1)
		expected := float64(earlier) * min(byTime, float64(acquiredLater)/float64(max(acquiredBefore, 1)))
		noise := float64(whole[:split].climbFrom(first).swing)
		if fallsShort(float64(later), expected, noise) {
			return true, false
		}
		if fall, rise := h.othersBetween(sites, start, end); h.Kind.IsHost() || 2*fall < later {
			continue
		} else if fallsShort(float64(later+rise-fall), expected, noise) {
			return false, true
		}
	}
	return false, false
}

// othersBetween adds up how far the other sites fell, beyond their noise, and how far they rose.
func (h *holding) othersBetween(sites origin, from, to time.Duration) (fall, rise int64) {
	unknown := ledger.History(h.UnknownHistory)
	fall = max(unknown.At(from).Count-unknown.At(to-1).Count-h.lostCalls()/2, 0) // the release of a lost acquire is unknown too
	for _, site := range h.Sites() {
		if slices.Contains(sites, site) {
			continue
		}
		history := ledger.History(site.History)
		lowest, last := history.At(from).Count, history.At(to-1).Count
		rise += max(last-lowest, 0)
		older, recent := history.Split(from - (to-from)/2)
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

// residentLevelsOff is the same for host memory, of whose older mappings only the resident size tells.
func (h *holding) residentLevelsOff(t *trend, bytesPerSecond float64) bool {
	starts, end := t.tails()
	for _, start := range append(starts, t.from+t.span()/8) {
		before, _ := h.residentRise(t.from, start)
		tail, known := h.residentRise(start, end)
		// Steps can be large, and the kernel's count lags.
		expected := bytesPerSecond * ((end - start) - 2*t.stall - time.Second/2).Seconds()
		if known && float64(tail.net) < expected/3 && expected-float64(tail.net) > float64(max(before.swing, tail.swing)+residentSlack) {
			return true
		}
	}
	return false
}

// siblingsOf returns all sites with the same cause as some.
func (h *holding) siblingsOf(sites origin) origin {
	cause := h.infoOf(sites[0]).cause
	if sites[0].Condition != trace.Sound || isHeap(sites[0]) {
		return sites
	}
	return slices.DeleteFunc(h.exactSites(), func(site *ledger.Site) bool { return h.infoOf(site).cause != cause && !slices.Contains(sites, site) })
}

// changesHands reports whether a climb is only a drift between the callers of a full cache.
func (t *trend) changesHands(siblings origin) bool {
	all := curveOf(siblings.history(), byCount).active()
	first := all.indexAt(t.from + t.span()/4)
	if !t.counted || first >= len(all)-1 {
		return false
	}
	var low, high int64 = math.MaxInt64, 0
	for _, p := range all[first : len(all)-1] {
		low, high = min(low, p.low), max(high, p.high)
	}
	return high-low < t.steady && all[len(all)-2].last-all[first].last < t.steady/4
}
