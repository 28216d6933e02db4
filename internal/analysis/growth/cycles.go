package growth

import (
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// A job that fills memory and empties it, again and again, is always in the middle of a climb.

// repeatsEarlierCycle reports whether the curve has been this high before, and
// has climbed for long enough that this climb may be one more cycle.
func (k *climb) repeatsEarlierCycle() bool {
	earlier := k.curve[:k.first]
	isNewHeight := k.curve[k.peak].high-earlier.highest() >= k.Rise/2
	isMuchLonger := k.Span() >= (k.From-k.curve[0].from)*3/2
	if isNewHeight || isMuchLonger {
		return false
	}
	var busy time.Duration
	for i, p := range earlier {
		if p.acquired > 0 && i > 0 {
			busy += min(p.from-earlier[i-1].to, 2*k.Stall) + p.to - p.from
		}
	}
	return busy >= k.Span()/3 || k.Rise < 8*k.swing
}

// cycle is a rise and the fall after it, as indexes into a curve.
type cycle struct{ start, top, bottom int }

// lastCycle returns the last one that has fallen by at least half.
func (c curve) lastCycle() (last cycle, found bool) {
	var rising cycle
	var base, top int64
	for i, p := range c {
		if p.high > top && i > rising.start {
			rising.top = i
			top = p.high
		}
		// In a bucket that holds a fall, only the last level is known to come after it.
		if top-p.last < max((top-base)/2, FewSteps) {
			base = min(base, p.last)
			continue
		}
		isSmall := 2*(top-base) < c[last.top].high-c[last.bottom].low
		isSoon := 4*(p.to-c[last.top].from) < c[last.top].to-c[last.start].from
		if found && isSmall && isSoon {
			last.bottom = i // the same fall goes on
		} else {
			last = cycle{rising.start, rising.top, i}
			found = true
		}
		rising = cycle{i, i, i}
		base = p.last
		top = p.last
	}
	return last, found
}

// isNextCycle reports whether a trend follows the fall of an earlier climb
// in the whole curve, and has not yet gone on for much longer than that did.
func (t *trend) isNextCycle(whole curve, older olderObjects) bool {
	const leastBuckets = 6
	upToStart := whole[:min(whole.indexAt(t.From+t.Span()/8)+1, len(whole))]
	previous, found := upToStart.lastCycle()
	if !found {
		return false
	}
	top := whole[previous.top]
	bottom := whole[previous.bottom]
	seen := float64(top.high - bottom.low)
	height := seen
	if t.Counted {
		height *= older.fallFactor(top.from, bottom.to+t.Stall, seen)
	}
	length := float64(top.from-whole[previous.start].from) * height / seen
	isMostlyUnseen := height > 2*seen
	if isMostlyUnseen { // so its pace is not known
		length = max(length, float64(t.Span())*height/float64(t.Rise))
	}
	wasGradual := previous.top-previous.start >= leastBuckets || isMostlyUnseen
	isComparable := 4*height >= float64(t.curve[t.peak].high-bottom.low)
	isInTime := float64(t.To-bottom.to) < 1.5*length
	return wasGradual && isComparable && isInTime
}

// olderObjects is what shows of an account's objects from before the attach.
type olderObjects struct {
	mayExist bool
	// unknown falls with each release of one.
	unknown ledger.History
	// Of older mappings only the resident size tells, and peak has their usual size.
	areMappings bool
	resident    ledger.History
	peak        trace.Amount
}

func olderObjectsOf(p *sites.Process, a *sites.Account) olderObjects {
	return olderObjects{
		mayExist:    p.Recording.Attached,
		unknown:     a.UnknownHistory,
		areMappings: a.Kind == trace.KindHost,
		resident:    p.Resident,
		peak:        a.Peak,
	}
}

// fallFactor is how many times larger a fall in count was than what was seen, with the older objects that went in it.
func (o olderObjects) fallFactor(from, to time.Duration, seen float64) float64 {
	if !o.mayExist {
		return 1
	}
	if o.areMappings {
		change, _ := measureResident(o.resident, from-time.Second, to+time.Second)
		seenBytes := seen * float64(max(o.peak.Bytes, 1)) / float64(max(o.peak.Count, 1))
		return max(float64(change.swing)/seenBytes, 1)
	}
	if released := o.unknown.At(from-1).Count - o.unknown.At(to).Count; released >= smallestPool {
		return 1 + float64(released)/seen
	}
	return 1
}
