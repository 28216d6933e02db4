package growth

import (
	"cmp"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// A pool that is filled in a few bursts has many objects and few steps.
const (
	leastSteps        = 8
	leastStepsInBytes = 20
)

// trend is a steady climb that lasts to the end of the job's work.
type trend struct {
	climb
	isFloor bool          // it is a climb of the curve's floor
	stopped time.Duration // how long before the end it stopped; see findOnHost
}

func (t *trend) timePerStep() time.Duration {
	steps := int64(t.Steps)
	if t.Counted {
		steps = t.Steady
	}
	return t.Span() / time.Duration(max(steps-1, 1))
}

func (t *trend) releases() int64 {
	_, released := t.curve[t.first:t.peak].traffic()
	return released
}

// contributors are the sites that a group's trend is made of. That leaves out a pool that was filled at its start.
func (t *trend) contributors(group sites.Group) sites.Group {
	return group.Where(func(site *sites.Site) bool {
		start := site.History.At(t.From - 1).Count
		early := site.History.At(t.From + t.Span()/4).Count
		end := site.History.At(t.To).Count
		isPool := end == early && end-start > t.Steady/4
		return end > start && !isPool
	})
}

// keptObjects is what a group never released, which leaves out the objects
// that were merely in use at the peak. If a teardown released them, it is the peak.
func (t *trend) keptObjects(group sites.Group) sites.Objects {
	left := group.Left()
	kept := left.Shares.Total().Count
	least := t.Steady / 2
	switch {
	case t.isFloor: // which can end inside a batch
	case t.Counted:
		least = t.curve[t.peak].high - t.swing - t.Steady/10
	default:
		kept = left.Shares.Total().Bytes
	}
	if kept < least {
		return group.AtPeak()
	}
	return left
}

// finder looks for trends in the histories of one account.
type finder struct {
	traced sites.Period
	// all are the account's sites, whose calls show whether the job is at work.
	all sites.Group
	// codeFiles rises when the process loads a library.
	codeFiles ledger.History
	older     olderObjects

	// Most curves are looked at once and show nothing, so they share this room.
	levels, floor curve
}

func newFinder(p *sites.Process, a *sites.Account) finder {
	return finder{
		traced:    a.Period,
		all:       a.Sites,
		codeFiles: p.Samples[trace.MetricCodeFiles],
		older:     olderObjectsOf(p, a),
	}
}

// find returns the longest sufficient trend, else the longest other, else nil.
func (f *finder) find(history ledger.History) *trend {
	inCount := f.findInCount(history)
	if inCount.suffices() || len(history) < leastStepsInBytes {
		return inCount
	}
	f.levels = f.levels.refill(history, byBytes)
	inBytes := f.findIn(f.levels, f.levels.active(), ofBytes)
	if !inBytes.suffices() {
		return inCount
	}
	// If the count rose by much meanwhile, it has had its say.
	if history.Since(inBytes.From).Peak().Count-history.At(inBytes.From).Count >= manySteps {
		return inCount
	}
	return inBytes
}

func (t *trend) suffices() bool { return t != nil && t.Sufficient }

func (f *finder) findInCount(history ledger.History) *trend {
	if history.Peak().Count < FewSteps {
		return nil
	}
	f.levels = f.levels.refill(history, byCount)
	inCount := f.findIn(f.levels, f.levels.active(), ofCount)
	if inCount.suffices() {
		return inCount
	}
	f.floor = f.floor.refillWithFloor(f.levels.active())
	inFloor := f.findIn(f.levels, f.floor, ofCountsFloor)
	if inFloor.suffices() {
		return inFloor
	}
	return cmp.Or(inCount, inFloor)
}

// findOnHost also finds a long climb that has ended, if its memory is still there.
func (f *finder) findOnHost(history ledger.History) *trend {
	if t := f.find(history); t != nil || len(history) == 0 {
		return t
	}
	bytes := curveOf(history, byBytes)
	top := bytes.climbFrom(0)
	if top.Span() < ShortestLeak || bytes[len(bytes)-1].last < bytes[top.peak].high/2 {
		return nil
	}
	untilTop := *f
	untilTop.traced.End = top.To
	t := untilTop.find(history[:top.peak+1])
	if !t.suffices() || t.quartersWithRise(f.codeFiles) >= 2 {
		return nil
	}
	t.stopped = f.traced.End - t.To
	return t
}

// view says what a curve shows of a history.
type view int

const (
	ofBytes view = iota
	ofCount
	ofCountsFloor
)

// findIn looks for a trend in active, which is whole without its teardown, or the floor of that. It keeps neither.
func (f *finder) findIn(whole, active curve, v view) (best *trend) {
	if len(active) < 2 {
		return nil
	}
	isFloor := v == ofCountsFloor
	// Any floor rises towards its end, so only a long rise means anything.
	var shortest time.Duration
	if isFloor {
		shortest = (active.end() - active[0].from) * 3 / 4
	}
	for _, first := range active.windowStarts() {
		isGoodEnough := best.suffices() && 3*best.Steady >= 2*best.Rise
		if isGoodEnough || isFloor && active.end()-active[first].from < shortest {
			break
		}
		t := trend{climb: active.climbFrom(first), isFloor: isFloor}
		t.Counted = v != ofBytes
		if t.Rise < FewSteps || t.Span() <= 0 || t.Span() < shortest || t.repeatsEarlierCycle() {
			continue
		}
		t.Steady = t.steadyRise(isFloor || !t.isClearOfNoise())
		if t.Steady < FewSteps || !f.lastsToTheEnd(&t, whole) || t.isNextCycle(whole, f.older) {
			continue
		}
		t.Sufficient = t.isLongEnough(f.traced)
		if t.isBetterThan(best) {
			best = new(t)
		}
	}
	if best != nil {
		best.curve = slices.Clone(active)
	}
	return best
}

// isBetterThan sets a trend against the best of the longer ones, which can be nil.
func (t *trend) isBetterThan(longer *trend) bool {
	if longer == nil {
		return t.Sufficient || t.Span() >= ShortestLeak || t.Steady >= smallestPool
	}
	// A longer stretch that begins before the leak does has a poor pace.
	return t.Sufficient && (!longer.Sufficient || 2*t.Steady > 3*longer.Steady)
}

// isLongEnough reports whether a trend can be called a leak.
func (t *trend) isLongEnough(traced sites.Period) bool {
	if t.Span() < ShortestLeak {
		return false
	}
	if !t.Counted {
		return t.Steps >= leastStepsInBytes && t.isClearOfNoise()
	}
	if t.Steps < leastSteps && t.isClearOfNoise() {
		return false
	}
	isCleanAndLong := !t.isFloor && t.swing <= 2 && t.Span() >= traced.Length()/2
	return t.Steady >= manySteps || t.Steady >= someSteps && isCleanAndLong
}

// lastsToTheEnd reports whether no more than a usual pause separates the trend's last high from the end of the work.
func (f *finder) lastsToTheEnd(t *trend, whole curve) bool {
	pause := 2*t.Stall + t.Span()/50
	lastAcquire := t.curve.end()
	if lastAcquire-t.To > pause {
		return false // the site went on working and stayed level
	}
	end := whole.workEnd(lastAcquire, f.traced.End)
	// A job that acquires nothing may be shutting down, which takes a while.
	const busy = 8
	allowance := min(t.Span()/3, max(time.Minute, t.Span()/20))
	if acquiresBetween(f.all, lastAcquire, end) >= busy {
		allowance = min(allowance, t.Span()/6)
	}
	return end-lastAcquire <= max(pause, allowance)
}

func acquiresBetween(group sites.Group, from, to time.Duration) (count int64) {
	for _, site := range group {
		for _, bucket := range slices.Backward(site.History) {
			if bucket.From <= from {
				break
			}
			if bucket.To <= to {
				count += bucket.Acquired
			}
		}
	}
	return count
}
