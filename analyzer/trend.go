package analyzer

import (
	"cmp"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/ledger"
)

// trend is a steady climb that lasts to the end of the job's work.
type trend struct {
	climb
	counted    bool // it is a number of objects, not their size
	isFloor    bool
	steady     int64         // the part of the rise that came at an even pace
	sufficient bool          // it is long enough to be called a leak
	stopped    time.Duration // see findHostTrend
}

func (t *trend) stepCount() int64 {
	if t.counted {
		return max(t.steady-1, 1)
	}
	return int64(max(t.steps-1, 1))
}

func (t *trend) releases() int64 {
	_, released := t.curve[t.first:t.peak].traffic()
	return released
}

// findTrend returns the longest sufficient trend, else the longest other, else nil.
func (h *holding) findTrend(history ledger.History) *trend {
	t := h.findTrendInCount(history)
	if t != nil && t.sufficient {
		return t
	}
	if len(history) < leastStepsInBytes {
		return t
	}
	bytes := h.spare[0].of(history, byBytes)
	if inBytes := h.findTrendIn(bytes, bytes.active(), false, false); inBytes != nil && inBytes.sufficient &&
		history.Since(inBytes.from).Peak().Count-history.At(inBytes.from).Count < manySteps { // or the count has had its say
		return inBytes
	}
	return t
}

func (h *holding) findTrendInCount(history ledger.History) *trend {
	if history.Peak().Count < fewSteps {
		return nil
	}
	counts := h.spare[0].of(history, byCount)
	t := h.findTrendIn(counts, counts.active(), true, false)
	if t != nil && t.sufficient {
		return t
	}
	floor := h.findTrendIn(counts, h.spare[1].floorOf(counts.active()), true, true)
	if floor != nil && floor.sufficient {
		return floor
	}
	return cmp.Or(t, floor)
}

// findTrendIn keeps neither curve.
func (h *holding) findTrendIn(whole, active curve, counted, isFloor bool) (best *trend) {
	if len(active) < 2 {
		return nil
	}
	end := active[len(active)-1].to
	shortestFloor := (end - active[0].from) * 3 / 4
	for _, first := range active.windowStarts() {
		if best != nil && best.sufficient && 3*best.steady >= 2*best.rise {
			break
		}
		// Any floor rises towards its end, so only a long rise means anything.
		if isFloor && end-active[first].from < shortestFloor {
			break
		}
		t := trend{climb: active.climbFrom(first), counted: counted, isFloor: isFloor}
		if t.rise < fewSteps || t.span() <= 0 || isFloor && t.span() < shortestFloor || t.repeatsEarlierTooth() {
			continue
		}
		if t.steady = t.steadyRise(counted, isFloor || !t.clearOfNoise()); t.steady < fewSteps || !h.lastsToTheEnd(&t, whole) || h.isNextTooth(&t, whole) {
			continue
		}
		// A longer stretch that begins before the leak does has a poor pace.
		if t.sufficient = h.suffices(&t); t.sufficient && (best == nil || !best.sufficient || 2*t.steady > 3*best.steady) ||
			best == nil && (t.span() >= shortestLeak || t.steady >= smallestPool) {
			best = new(t)
		}
	}
	if best != nil {
		best.curve = slices.Clone(active)
	}
	return best
}

// windowStarts gives ever shorter stretches that reach to the curve's end, so
// that a leak is found after a warm-up or a healthy phase.
func (c curve) windowStarts() []int {
	const shortestWindow = 4900 * time.Millisecond
	starts, end := []int{0}, c[len(c)-1].to
	for length := end - c[0].from; length > shortestWindow; {
		length = max(length-length/8, shortestWindow)
		starts = append(starts, c.indexAt(end-length))
	}
	return slices.Compact(starts)
}

// A pool that is filled in a few bursts has many objects and few steps.
const leastSteps, leastStepsInBytes = 8, 20

func (h *holding) suffices(t *trend) bool {
	if !t.counted {
		return t.span() >= shortestLeak && t.steps >= leastStepsInBytes && t.clearOfNoise()
	}
	if t.steps < leastSteps && t.clearOfNoise() {
		return false
	}
	return t.span() >= shortestLeak && (t.steady >= manySteps || t.steady >= someSteps && !t.isFloor && t.swing <= 2 && t.span() >= (h.end-h.start)/2)
}

// lastsToTheEnd reports whether no more than a usual pause separates the
// trend's last high from the end of the work.
func (h *holding) lastsToTheEnd(t *trend, whole curve) bool {
	pause := 2*t.stall + t.span()/50
	lastAcquire := t.curve[len(t.curve)-1].to
	if lastAcquire-t.to > pause {
		return false // the site went on working and stayed level
	}
	end := h.workEnd(whole, lastAcquire)
	// A job that acquires nothing may be shutting down, which takes a while.
	const busy = 8
	allowance := min(t.span()/3, max(time.Minute, t.span()/20))
	if h.acquiresBetween(lastAcquire, end) >= busy {
		allowance = min(allowance, t.span()/6)
	}
	return end-lastAcquire <= max(pause, allowance)
}

// workEnd is when a curve's final teardown began, if the process ended soon
// after that. Otherwise it is when the process or the trace ended.
func (h *holding) workEnd(c curve, after time.Duration) time.Duration {
	active := c.active()
	if len(active) == 0 {
		return h.end
	}
	last := c[len(c)-1]
	climbing, level := after-c[0].from, active[len(active)-1].high
	if last.last > level/2 || h.end-last.to > max(longestShutdown, climbing/20) {
		return h.end
	}
	// A release or two after the last acquire is still part of the work.
	began := slices.IndexFunc(c[len(active)-1:], func(p point) bool { return p.last <= level-max(level/10, 2) || p.last == last.last })
	// What takes as long to go as it took to come is a phase, not a teardown.
	return max(c[len(active)-1+began].from, last.to-climbing/2, after)
}

func (h *holding) acquiresBetween(from, to time.Duration) (count int64) {
	for _, site := range h.Sites() {
		for _, bucket := range slices.Backward(site.History) {
			if bucket.From <= from {
				break
			} else if bucket.To <= to {
				count += bucket.Acquired
			}
		}
	}
	return count
}

// contributors are the sites that a group's trend is made of. That leaves out
// a pool that was filled at its start.
func (t *trend) contributors(group origin) origin {
	return slices.DeleteFunc(slices.Clone(group), func(site *ledger.Site) bool {
		history := ledger.History(site.History)
		start, early, end := history.At(t.from-1).Count, history.At(t.from+t.span()/4).Count, history.At(t.to).Count
		return end <= start || end == early && end-start > t.steady/4
	})
}
