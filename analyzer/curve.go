package analyzer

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

type point struct {
	from, to           time.Duration
	low, high, last    int64
	acquired, released int64
}

func byCount(a trace.Amount) int64 { return a.Count }
func byBytes(a trace.Amount) int64 { return a.Bytes }

func curveOf(history ledger.History, measure func(trace.Amount) int64) curve {
	return new(spareCurve).of(history, measure)
}

// spareCurve is room for one curve after another, as most are looked at once and show nothing.
type spareCurve struct{ room curve }

func (s *spareCurve) of(history ledger.History, measure func(trace.Amount) int64) curve {
	s.room = slices.Grow(s.room[:0], len(history))[:len(history)]
	for i := range history {
		b := &history[i]
		s.room[i] = point{b.From, b.To, measure(b.Low), measure(b.High), measure(b.Last), b.Acquired, b.Released}
	}
	return s.room
}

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
		acquired, released = acquired+p.acquired, released+p.released
	}
	return acquired, released
}

// climb is a stretch of a curve that ends at its own highest point.
type climb struct {
	curve       curve
	first, peak int
	from, to    time.Duration
	swing       int64         // the deepest fall on the way, which is the noise
	rise        int64         // net of the swing
	stall       time.Duration // the longest wait for a new high
	steps       int           // of 64 equal slots, those with a new high
}

func (c climb) span() time.Duration { return c.to - c.from }

// climbFrom measures the climb from a point to the highest one after it.
func (c curve) climbFrom(first int) climb {
	k := climb{curve: c, first: first, peak: first, from: c[first].from}
	highs := make([]time.Duration, 0, 64)
	high, swing, low := c.levelBefore(first), int64(0), min(c.levelBefore(first), c[first].low)
	for i := first; i < len(c); i++ {
		// Within a bucket the order is unknown, so only its end is set against its own high.
		if i > first {
			swing = max(swing, high-c[i].low)
		}
		if c[i].high > high {
			if len(highs) > 0 {
				k.stall = max(k.stall, c[i].to-highs[len(highs)-1])
			}
			if i > first {
				k.swing = swing
			}
			high, highs, k.peak = c[i].high, append(highs, c[i].to), i
		}
		swing = max(swing, high-c[i].last)
	}
	k.to, k.rise = c[k.peak].to, high-low-k.swing
	const slots = 64
	for i, at := range highs {
		highs[i] = (at - k.from) / (k.span()/slots + 1)
	}
	k.steps = len(slices.Compact(highs))
	return k
}

// envelope cuts a stretch into equal parts. For each it returns the lowest
// level in it, and the highest since the stretch began.
func (c curve) envelope(from, to time.Duration, parts int) (lows, highs []int64) {
	i := c.indexAt(from)
	level := c.levelBefore(i)
	high := level
	lows, highs = make([]int64, 0, parts), make([]int64, 0, parts)
	for part := 1; part <= parts; part++ {
		low := level
		for end := from + (to-from)/time.Duration(parts)*time.Duration(part); i < len(c) && (c[i].to <= end || part == parts && c[i].to <= to); i++ {
			// The last bucket can hold the start of the teardown.
			if c[i].to < to {
				low = min(low, c[i].low)
			}
			high, level = max(high, c[i].high), c[i].last
		}
		lows, highs = append(lows, low), append(highs, high)
	}
	return lows, highs
}

func differences(values []int64) []int64 {
	steps := make([]int64, 0, 8)
	for i := 1; i < len(values); i++ {
		steps = append(steps, values[i]-values[i-1])
	}
	return steps
}

func (c climb) clearOfNoise() bool { return c.rise >= 2*c.swing }

// steadyRise returns how much the climb rose at an even pace, or 0 if its floor
// and its ceiling did not both rise in every part. Noise passes that test by
// chance now and then, so a climb that is within its noise gets more parts.
func (c climb) steadyRise(counted, noisy bool) int64 {
	parts := 4
	if noisy {
		parts = 8
	} else if counted && c.rise < 8 {
		parts = 2
	}
	lows, highs := c.curve.envelope(c.from, c.to, parts)
	// The first part is left out of the pace, as it may hold a pool.
	mean := float64(highs[parts-1]-highs[0]) / float64(parts-1)
	if noisy { // and the last can end in a spike
		mean = min(mean, float64(highs[parts-2]-highs[0])/float64(parts-2)*9/8)
	}
	need := mean / 3
	if counted {
		need = mean/2 - math.Sqrt(mean) // allows for steps that come at random
	}
	switch least := min(slices.Min(differences(lows)), slices.Min(differences(highs))); {
	case least < 1, float64(least) < need && (!counted || !c.clearOfNoise() || least <= c.swing/2):
		return 0
	case float64(least) < need:
		return least * int64(parts) // what is left without its jumps and its speeding up
	}
	return min(c.rise, int64(mean*(float64(parts)+1)))
}

// slowing reports whether a climb in count gains less from quarter to quarter,
// by more than chance would have it.
func (c climb) slowing() bool {
	_, highs := c.curve.envelope(c.from, c.to, 4)
	gains := differences(append([]int64{c.curve.levelBefore(c.first)}, highs...))
	fell := func(from, to int, sigmas float64) bool {
		return float64(gains[from]-gains[to]) > sigmas*math.Sqrt(float64(gains[from]+gains[to]))
	}
	// A job that has moved on to a slower phase keeps that pace.
	_, late := c.curve.envelope(c.to-c.span()/4, c.to, 2)
	first, second := float64(late[0]-highs[2]), float64(late[1]-late[0])
	if second-first*math.Pow(float64(gains[3])/float64(max(gains[1], 1)), 0.25) > 1.5*math.Sqrt(first+second) {
		return false
	}
	return fell(0, 1, 0) && fell(1, 2, 0) && (fell(2, 3, 0.5) || fell(0, 1, 2.5) && fell(1, 2, 1.5)) && fell(1, 3, 2.5) && 3*gains[3] < 2*gains[1]
}

// repeatsEarlierTooth reports whether the curve has been this high before, and
// has climbed for long enough that this climb may be one more tooth of a saw.
func (c climb) repeatsEarlierTooth() bool {
	if c.curve[c.peak].high-c.curve[:c.first].highest() >= c.rise/2 || c.span() >= (c.from-c.curve[0].from)*3/2 {
		return false
	}
	var busy time.Duration
	for i, p := range c.curve[:c.first] {
		if p.acquired > 0 && i > 0 {
			busy += min(p.from-c.curve[i-1].to, 2*c.stall) + p.to - p.from
		}
	}
	return busy >= c.span()/3 || c.rise < 8*c.swing
}

// floor is the level that the curve never falls below again. Batches and spikes
// of any height leave no mark on it, and a leak under them does.
func (c curve) floor() curve { return new(spareCurve).floorOf(c) }

func (s *spareCurve) floorOf(c curve) curve {
	s.room = append(s.room[:0], c...)
	floor, lowest := s.room, int64(math.MaxInt64)
	for i := len(c) - 1; i >= 0; i-- {
		level := min(c[i].last, lowest)
		if i == len(c)-1 {
			level = min(c.levelBefore(i)+1, c[i].high) // the last bucket can hold a batch, or the start of the teardown
			lowest = level
		} else {
			lowest = min(level, c[i].low)
		}
		floor[i].low, floor[i].high, floor[i].last = level, level, level
	}
	return floor
}
