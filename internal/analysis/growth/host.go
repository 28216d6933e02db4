package growth

import (
	"fmt"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

const (
	leastTouched = 1.0 / 32
	// The kernel's count of resident pages lags by about this much.
	residentSlack = 512 << 10
)

// confirmOnHost amends the result on a trend by the tests that only host memory needs, and reports whether
// anything is left to say. Every program maps memory as it starts, and much that it never touches.
func confirmOnHost(p *sites.Process, a *sites.Account, t *trend, r *Result) bool {
	if !a.Kind.IsHost() {
		return true
	}
	if !t.Sufficient {
		// All that a short-lived process does is start up.
		if !growsAfterStartUp(r.Sites, t, p.Samples[trace.MetricCodeFiles]) || IsPassingHelper(p, a.Period) {
			return false
		}
	} else if r.Verdict == verdict.Leak && t.IsWhileLoading(p.Samples) {
		r.Verdict = verdict.Undecided
		r.Evidence += " The process was loading libraries all that time, as when it starts."
		r.Advice = TraceLonger(t.Span())
	}
	if t.stopped >= t.Span() {
		r.Verdict = verdict.Benign
		r.Advice = ""
	}
	if a.Kind == trace.KindHeap { // whose blocks have no pages of their own to look at
		r.Touched = 1
		return true
	}
	compareWithResident(p.Resident, t, r)
	return r.Touched >= leastTouched
}

// growsAfterStartUp reports whether a group gained enough to mention after the last library was loaded.
func growsAfterStartUp(group sites.Group, t *trend, loads ledger.History) bool {
	started := t.From
	if len(loads) > 0 {
		started = max(started, loads[len(loads)-1].To)
	}
	history := group.History()
	gain := history.Peak().Minus(history.At(started))
	needsSize := group[0].IsHeap() || t.Span() < ShortestLeak
	return gain.Count >= FewSteps && (gain.Bytes >= SmallestHeapLeak || !needsSize)
}

// compareWithResident finds how much of some growth in mappings was touched, and doubts a leak that left no mark.
func compareWithResident(resident ledger.History, t *trend, r *Result) {
	r.Touched = touchedShare(r.Sites, t)
	if r.Verdict == verdict.Leak && residentLevelsOff(resident, t, r.Touched*float64(r.Rate.Bytes)) {
		r.Verdict = verdict.Undecided
		r.Evidence += " But the resident size did not keep up, as when older memory is being replaced."
		r.Advice = TraceLonger(t.Span() / 2)
	}
	change, isKnown := measureResident(resident, t.From, t.To)
	if !isKnown {
		return
	}
	if grown := float64(r.Rate.Bytes) * t.Span().Seconds(); grown > 0 {
		r.Touched = min(r.Touched, float64(change.most)/grown)
	}
	if change.net > 0 {
		r.Evidence += fmt.Sprintf(" Resident memory rose by %s meanwhile.", units.Bytes(change.net))
	}
}

// touchedShare is how much of what some sites gained in a trend was resident. It is 1 if that was never looked at.
func touchedShare(group sites.Group, t *trend) float64 {
	from := t.From + t.Span()/4
	var mapped, resident float64
	for _, site := range group {
		// A look has what was mapped in Count, and what was resident in Bytes.
		before := ledger.History(site.Resident).At(from)
		for _, look := range site.Resident {
			if look.To > from && look.From <= t.To && look.Last.Count > before.Count {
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

// residentLevelsOff is tailIsLevel for host memory, of whose older mappings only the resident size tells.
func residentLevelsOff(resident ledger.History, t *trend, bytesPerSecond float64) bool {
	starts, end := t.tails()
	for _, start := range append(starts, t.From+t.Span()/8) {
		before, _ := measureResident(resident, t.From, start)
		tail, isKnown := measureResident(resident, start, end)
		// Steps can be large, and the kernel's count lags.
		expected := bytesPerSecond * (end - start - 2*t.Stall - time.Second/2).Seconds()
		noise := float64(max(before.swing, tail.swing) + residentSlack)
		if isKnown && float64(tail.net) < expected/3 && expected-float64(tail.net) > noise {
			return true
		}
	}
	return false
}

// ResidentRise returns by how many bytes a resident size rose in a stretch, if it was sampled there.
func ResidentRise(resident ledger.History, from, to time.Duration) (bytes int64, isKnown bool) {
	change, isKnown := measureResident(resident, from, to)
	return change.net, isKnown
}

type residentChange struct {
	net   int64
	swing int64 // the deepest fall
	most  int64 // the largest rise that the noise could hide
}

func measureResident(resident ledger.History, from, to time.Duration) (_ residentChange, isKnown bool) {
	if len(resident) == 0 {
		return residentChange{}, false
	}
	// A level size has no samples but the first, so a short stretch may have had no look at all.
	from = max(from, resident[0].To)
	if to-from < time.Second {
		return residentChange{}, false
	}
	var high, swing int64
	for _, b := range resident.Since(from) {
		if b.From < to {
			swing = max(swing, high-b.Low.Bytes)
			high = max(high, b.High.Bytes)
		}
	}
	start := resident.At(from).Bytes
	return residentChange{
		net:   resident.At(to).Bytes - start,
		swing: swing,
		most:  (high-start)*3/2 + swing + residentSlack,
	}, true
}
