package analyzer

import (
	"fmt"
	"time"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// Host memory is judged by the tests of the growth rule, and then has to pass
// more: every program maps memory as it starts, and much that it never touches.
const (
	leastTouched = 1.0 / 32
	// The kernel's count of resident pages lags by about this much.
	residentSlack = 512 << 10
)

// findHostTrend also finds a long climb that has ended, if its memory is still there.
func (h *holding) findHostTrend(history ledger.History) *trend {
	if t := h.findTrend(history); t != nil || len(history) == 0 {
		return t
	}
	bytes, early := curveOf(history, byBytes), *h
	top := bytes.climbFrom(0)
	if early.end = top.to; top.span() < shortestLeak || bytes[len(bytes)-1].last < bytes[top.peak].high/2 {
		return nil
	}
	t := early.findTrend(history[:top.peak+1])
	if t == nil || !t.sufficient || t.partsWithRise(h.process.Samples[trace.MetricCodeFiles]) >= 2 {
		return nil
	}
	t.stopped = h.end - t.to
	return t
}

// keptBy is a site's level at the end of a trend, without what merely came and went there.
func (t *trend) keptBy(site *ledger.Site) trace.Amount {
	history, from := ledger.History(site.History), t.to-t.span()/16
	kept, lowest, comesAndGoes := history.At(t.to), history.At(from), false
	for _, b := range history.Since(from) {
		if b.To < t.to && b.Low.Bytes < lowest.Bytes {
			lowest = b.Low
		}
		if comesAndGoes = comesAndGoes || b.To < t.to && b.Released > 0; b.To == t.to && b.High.Bytes > kept.Bytes {
			kept = b.High // the teardown can begin in the last bucket
		}
	}
	if comesAndGoes {
		return lowest
	}
	return kept
}

// confirmOnHost makes the tests that only host memory needs, and reports whether anything is left to say.
func (h *holding) confirmOnHost(o *observation) bool {
	t := o.trend
	if !h.Kind.IsHost() {
		return true
	}
	loads := h.process.Samples[trace.MetricCodeFiles]
	if !t.sufficient {
		// All that a short-lived process does is start up.
		history, started := o.origin.history(), t.from
		if len(loads) > 0 {
			started = max(started, loads[len(loads)-1].To)
		}
		since, top := history.At(started), history.Peak()
		if top.Count-since.Count < fewSteps || top.Bytes-since.Bytes < smallestHeapLeak && (o.sampled || t.span() < shortestLeak) || h.isPassingHelper() {
			return false
		}
	} else if o.verdict == Leak && t.partsWithRise(loads) >= 3 {
		o.verdict, o.settings = Undecided, nil
		o.evidence, o.advice = o.evidence+" The process was loading libraries all that time, as when it starts.", traceLonger(t.span())
	}

	if t.stopped >= t.span() {
		o.verdict, o.advice = Benign, ""
	}
	o.touched = 1
	if h.Kind == trace.KindHeap {
		return true
	}
	rise, known := h.residentRise(t.from, t.to)
	o.touched = h.touchedShare(o.origin, t)
	if o.verdict == Leak && h.residentLevelsOff(t, o.touched*float64(o.bytesPerSecond)) {
		o.verdict, o.settings, o.advice = Undecided, nil, traceLonger(t.span()/2)
		o.evidence += " But the resident size did not keep up, as when older memory is being replaced."
	}
	if grown := float64(o.bytesPerSecond) * t.span().Seconds(); known && grown > 0 {
		o.touched = min(o.touched, float64(rise.most)/grown)
	}
	if known && rise.net > 0 {
		o.evidence += fmt.Sprintf(" Resident memory rose by %s meanwhile.", units.Bytes(rise.net))
	}
	return o.touched >= leastTouched
}

// isPassingHelper reports whether the process came and went in a small part of the job's time.
func (h *holding) isPassingHelper() bool {
	return h.process.Exit != nil && !h.wasKilled() && h.end-h.start < shortestLeak && h.trace.longestLife() > 3*(h.end-h.start)
}

func (h *holding) wasKilled() bool {
	const signalBits = 0x7f
	exit := h.process.Exit
	return exit != nil && (exit.OutOfMemory || exit.Cause == trace.ExitNormal && exit.WaitStatus&signalBits != 0)
}

// partsWithRise counts the quarters of a trend in which a metric rose.
func (t *trend) partsWithRise(metric ledger.History) (count int) {
	for part := range time.Duration(4) {
		if metric.At(t.from+t.span()*(part+1)/4).Bytes > metric.At(t.from+t.span()*part/4).Bytes {
			count++
		}
	}
	return count
}

// touchedShare is how much of what some sites gained in a trend was resident. It is 1 if that was never looked at.
func (h *holding) touchedShare(sites origin, t *trend) float64 {
	var mapped, resident float64
	for _, site := range sites {
		before := ledger.History(site.Resident).At(t.from + t.span()/4)
		for _, look := range site.Resident {
			if look.To > t.from+t.span()/4 && look.From <= t.to && look.Last.Count > before.Count {
				mapped += float64(look.Last.Count - before.Count)
				resident += float64(look.Last.Bytes - before.Bytes)
			}
		}
	}
	if mapped == 0 {
		return 1
	}
	return min(max(resident/mapped, 0), 1)
}

type residentRise struct{ net, swing, most int64 }

func (h *holding) resident() ledger.History {
	return ledger.Sum(h.process.Samples[trace.MetricAnonymous], h.process.Samples[trace.MetricShared])
}

// residentRise says how much the resident size rose in a stretch, and the most that its noise could hide.
func (h *holding) residentRise(from, to time.Duration) (_ residentRise, known bool) {
	// A level size has no samples but the first, so a short stretch may have had no look at all.
	history := h.resident()
	if len(history) == 0 || to-max(from, history[0].To) < time.Second {
		return residentRise{}, false
	}
	from = max(from, history[0].To)
	start, high, swing := history.At(from).Bytes, int64(0), int64(0)
	for _, b := range history.Since(from) {
		if b.From < to {
			high, swing = max(high, b.High.Bytes), max(swing, high-b.Low.Bytes)
		}
	}
	return residentRise{net: history.At(to).Bytes - start, swing: swing, most: (high-start)*3/2 + swing + residentSlack}, true
}
