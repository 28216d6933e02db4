package analyzer

import (
	"time"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// tooth is a rise and the fall after it, as indexes into a curve.
type tooth struct{ start, top, bottom int }

// lastTooth returns the last one that has fallen by at least half.
func (c curve) lastTooth() (last tooth, found bool) {
	var rising tooth
	var base, top int64
	for i, p := range c {
		if p.high > top && i > rising.start {
			rising.top, top = i, p.high
		}
		// In a bucket that holds a fall, only the last level is known to come after it.
		if top-p.last < max((top-base)/2, fewSteps) {
			base = min(base, p.last)
			continue
		}
		if found && 2*(top-base) < c[last.top].high-c[last.bottom].low && 4*(p.to-c[last.top].from) < c[last.top].to-c[last.start].from {
			last.bottom = i // the same fall goes on
		} else {
			last, found = tooth{rising.start, rising.top, i}, true
		}
		rising, base, top = tooth{i, i, i}, p.last, p.last
	}
	return last, found
}

// isNextTooth reports whether a climb follows the fall of an earlier one, and has not yet gone on for much longer than that did.
func (h *holding) isNextTooth(t *trend, c curve) bool {
	const leastSteps = 6
	before, found := c[:min(c.indexAt(t.from+t.span()/8)+1, len(c))].lastTooth()
	if !found {
		return false
	}
	top, bottom := c[before.top], c[before.bottom]
	seen := float64(top.high - bottom.low)
	whole := seen * h.fallWithOlder(top.from, bottom.to+t.stall, seen, t)
	length := float64(top.from-c[before.start].from) * whole / seen
	if whole > 2*seen { // too little of it was seen to know its pace
		length = max(length, float64(t.span())*whole/float64(t.rise))
	}
	return (before.top-before.start >= leastSteps || whole > 2*seen) && 4*whole >= float64(t.curve[t.peak].high-bottom.low) && float64(t.to-bottom.to) < 1.5*length
}

// fallWithOlder is how many times larger a fall was, with what went in it from before the attach.
func (h *holding) fallWithOlder(from, to time.Duration, seen float64, t *trend) float64 {
	if !t.counted || h.trace.Start == 0 && !h.trace.Header.Attached {
		return 1
	}
	if h.Kind == trace.KindHost {
		rise, _ := h.residentRise(from-time.Second, to+time.Second)
		return max(float64(rise.swing)/(seen*float64(max(h.Peak.Bytes, 1))/float64(max(h.Peak.Count, 1))), 1)
	}
	unknown := ledger.History(h.UnknownHistory)
	if older := unknown.At(from-1).Count - unknown.At(to).Count; older >= smallestPool {
		return 1 + float64(older)/seen
	}
	return 1
}
