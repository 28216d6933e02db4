package growth

import (
	"math"
	"slices"
	"time"
)

// climb is a stretch of a curve that ends at its own highest point.
type climb struct {
	Trend
	curve       curve
	first, peak int   // indexes into curve
	swing       int64 // the deepest fall on the way, which is the noise
}

// climbFrom measures the climb from a point to the highest one after it.
func (c curve) climbFrom(first int) climb {
	const slots = 64
	k := climb{curve: c, first: first, peak: first}
	newHighs := make([]time.Duration, 0, slots)
	high := c.levelBefore(first)
	low := min(high, c[first].low)
	var swing int64
	for i := first; i < len(c); i++ {
		// Within a bucket the order is unknown, so only its end is set against its own high.
		if i > first {
			swing = max(swing, high-c[i].low)
		}
		if c[i].high > high {
			if len(newHighs) > 0 {
				k.Stall = max(k.Stall, c[i].to-newHighs[len(newHighs)-1])
			}
			if i > first {
				k.swing = swing
			}
			high = c[i].high
			newHighs = append(newHighs, c[i].to)
			k.peak = i
		}
		swing = max(swing, high-c[i].last)
	}
	k.From = c[first].from
	k.To = c[k.peak].to
	k.Rise = high - low - k.swing

	slot := k.Span()/slots + 1
	for i, at := range newHighs {
		newHighs[i] = (at - k.From) / slot
	}
	k.Steps = len(slices.Compact(newHighs))
	return k
}

func (k *climb) isClearOfNoise() bool { return k.Rise >= 2*k.swing }

// steadyRise returns how much the climb rose at an even pace, or 0 if its floor
// and its ceiling did not both rise in every part. Noise passes that test by
// chance now and then, so a climb that is within its noise gets more parts.
func (k *climb) steadyRise(isNoisy bool) int64 {
	parts := 4
	if isNoisy {
		parts = 8
	} else if k.Counted && k.Rise < 8 {
		parts = 2
	}
	lows, highs := k.curve.envelope(k.From, k.To, parts)
	// The first part is left out of the pace, as it may hold a pool.
	pace := float64(highs[parts-1]-highs[0]) / float64(parts-1)
	if isNoisy { // and the last can end in a spike
		pace = min(pace, float64(highs[parts-2]-highs[0])/float64(parts-2)*9/8)
	}
	needed := pace / 3
	if k.Counted {
		needed = pace/2 - math.Sqrt(pace) // allows for steps that come at random
	}
	least := min(slices.Min(differences(lows)), slices.Min(differences(highs)))
	isUneven := float64(least) < needed
	switch {
	case least < 1:
		return 0
	case !isUneven:
		return min(k.Rise, int64(pace*(float64(parts)+1)))
	case k.Counted && k.isClearOfNoise() && least > k.swing/2:
		return least * int64(parts) // what is left without its jumps and its speeding up
	}
	return 0
}

func differences(values []int64) []int64 {
	steps := make([]int64, 0, 8)
	for i := 1; i < len(values); i++ {
		steps = append(steps, values[i]-values[i-1])
	}
	return steps
}

// isSlowing reports whether a climb in count gains less from quarter to quarter, by more than chance would have it.
func (k climb) isSlowing() bool {
	_, highs := k.curve.envelope(k.From, k.To, 4)
	gains := differences(append([]int64{k.curve.levelBefore(k.first)}, highs...))

	// A job that has moved on to a slower phase keeps that pace.
	_, eighths := k.curve.envelope(k.To-k.Span()/4, k.To, 2)
	seventh := float64(eighths[0] - highs[2])
	eighth := float64(eighths[1] - eighths[0])
	decay := math.Pow(float64(gains[3])/float64(max(gains[1], 1)), 0.25)
	if keepsPace := eighth-seventh*decay > 1.5*math.Sqrt(seventh+eighth); keepsPace {
		return false
	}

	fell := func(from, to int, sigmas float64) bool {
		return float64(gains[from]-gains[to]) > sigmas*math.Sqrt(float64(gains[from]+gains[to]))
	}
	fellEarly := fell(0, 1, 0) && fell(1, 2, 0)
	fellFurther := fell(2, 3, 0.5) || fell(0, 1, 2.5) && fell(1, 2, 1.5)
	fellByMuch := fell(1, 3, 2.5) && 3*gains[3] < 2*gains[1]
	return fellEarly && fellFurther && fellByMuch
}

// roseSince reports whether a climb kept at least half of its pace after a time.
func (k *climb) roseSince(at time.Duration) bool {
	gain := k.curve[k.peak].high - k.curve[k.curve.indexAt(at)].high
	return gain > 0 && 2*float64(gain)*k.Span().Seconds() >= float64(k.Rise)*(k.To-at).Seconds()
}
