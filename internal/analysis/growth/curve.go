package growth

import (
	"math"
	"slices"
	"sort"
	"time"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// curve is one measure of a history: its count or its bytes.
type curve []point

// point is one measure of a trace.Bucket.
type point struct {
	from, to           time.Duration
	low, high, last    int64
	acquired, released int64
}

func byCount(a trace.Amount) int64 { return a.Count }
func byBytes(a trace.Amount) int64 { return a.Bytes }

func curveOf(history ledger.History, measure func(trace.Amount) int64) curve {
	return curve(nil).refill(history, measure)
}

// refill is curveOf in the memory of c.
func (c curve) refill(history ledger.History, measure func(trace.Amount) int64) curve {
	c = slices.Grow(c[:0], len(history))[:len(history)]
	for i := range history {
		b := &history[i]
		c[i] = point{b.From, b.To, measure(b.Low), measure(b.High), measure(b.Last), b.Acquired, b.Released}
	}
	return c
}

// floor is the level that the curve never falls below again. Batches and spikes
// of any height leave no mark on it, and a leak under them does.
func (c curve) floor() curve { return curve(nil).refillWithFloor(c) }

// refillWithFloor is the floor of source, in the memory of c.
func (c curve) refillWithFloor(source curve) curve {
	c = append(c[:0], source...)
	lowest := int64(math.MaxInt64)
	for i := len(source) - 1; i >= 0; i-- {
		level := min(source[i].last, lowest)
		lowest = min(level, source[i].low)
		if i == len(source)-1 { // the last bucket can hold a batch, or the start of the teardown
			level = min(source.levelBefore(i)+1, source[i].high)
			lowest = level
		}
		c[i].low = level
		c[i].high = level
		c[i].last = level
	}
	return c
}

// end is when the last point ends. There must be one.
func (c curve) end() time.Duration { return c[len(c)-1].to }

func (c curve) levelBefore(i int) int64 {
	if i == 0 {
		return 0
	}
	return c[i-1].last
}

// indexAt is the first point that ends at or after a time.
func (c curve) indexAt(at time.Duration) int {
	return sort.Search(len(c), func(i int) bool { return c[i].to >= at })
}

// active leaves out the teardown: whatever follows the last acquire.
func (c curve) active() curve {
	for i, p := range slices.Backward(c) {
		if p.acquired > 0 || p.high > c.levelBefore(i) {
			return c[:i+1]
		}
	}
	return nil
}

func (c curve) highest() (high int64) {
	for _, p := range c {
		high = max(high, p.high)
	}
	return high
}

// traffic counts the acquires and releases.
func (c curve) traffic() (acquired, released int64) {
	for _, p := range c {
		acquired += p.acquired
		released += p.released
	}
	return acquired, released
}

// windowStarts gives ever shorter stretches that reach to the curve's end, so
// that a leak is found after a warm-up or a healthy phase.
func (c curve) windowStarts() []int {
	const shortestWindow = 4900 * time.Millisecond
	starts := []int{0}
	for length := c.end() - c[0].from; length > shortestWindow; {
		length = max(length-length/8, shortestWindow)
		starts = append(starts, c.indexAt(c.end()-length))
	}
	return slices.Compact(starts)
}

// workEnd is when the curve's final teardown began, if the tracing ended soon
// after that. Otherwise it is that end. The curve stopped climbing at top.
func (c curve) workEnd(top, end time.Duration) time.Duration {
	active := c.active()
	if len(active) == 0 {
		return end
	}
	last := c[len(c)-1]
	climbing := top - c[0].from
	level := active[len(active)-1].high
	if last.last > level/2 || end-last.to > max(LongestShutdown, climbing/20) {
		return end
	}
	// A release or two after the last acquire is still part of the work.
	rest := c[len(active)-1:]
	began := slices.IndexFunc(rest, func(p point) bool {
		return p.last <= level-max(level/10, 2) || p.last == last.last
	})
	// What takes as long to go as it took to come is a phase, not a teardown.
	return max(rest[began].from, last.to-climbing/2, top)
}

// envelope cuts a stretch into equal parts. For each it returns the lowest
// level in it, and the highest since the stretch began.
func (c curve) envelope(from, to time.Duration, parts int) (lows, highs []int64) {
	lows = make([]int64, 0, parts)
	highs = make([]int64, 0, parts)
	i := c.indexAt(from)
	level := c.levelBefore(i)
	high := level
	for part := 1; part <= parts; part++ {
		end := from + (to-from)/time.Duration(parts)*time.Duration(part)
		if part == parts {
			end = max(end, to)
		}
		low := level
		for ; i < len(c) && c[i].to <= end; i++ {
			if c[i].to < to { // the last bucket can hold the start of the teardown
				low = min(low, c[i].low)
			}
			high = max(high, c[i].high)
			level = c[i].last
		}
		lows = append(lows, low)
		highs = append(highs, high)
	}
	return lows, highs
}
