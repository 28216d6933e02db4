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

// The resident size is the truth about host memory, so it has the last word on what seems to pile up there.

// confirmOnHost amends a result on mappings, or on a heap's steps or unsampled blocks. It reports whether
// anything is left to say. Every program maps memory as it starts, and much that it never touches.
func (j *Judge) confirmOnHost(p *pile, r *Result) bool {
	t := r.Trend
	if r.Verdict != verdict.Leak && !j.growsAfterLoading(r) || r.Verdict == verdict.Benign {
		return false
	}
	if r.Verdict == verdict.Leak && t.IsWhileLoading(j.process.Samples) {
		r.doubt(doubt{"The process was loading libraries all that time, as when it starts.", TraceLonger(t.Span())})
	}
	if j.account.Kind == trace.KindHeap { // whose blocks have no pages of their own to look at
		r.Touched = 1
		return true
	}
	r.Touched = touchedShare(r.Sites, t)
	if r.Verdict == verdict.Leak && j.residentFallsShort(p, t, r.Touched*float64(r.Rate.Bytes)) {
		const reason = "But the resident size did not keep up, as when older memory is being replaced."
		r.doubt(doubt{reason, TraceLonger(t.Span() / 2)})
	}
	if change, isKnown := measureResident(j.process.Resident, t.From, t.To); isKnown {
		if grown := float64(r.Rate.Bytes) * t.Span().Seconds(); grown > 0 {
			r.Touched = min(r.Touched, change.most(j.process)/grown)
		}
		if change.net > 0 {
			r.Evidence += fmt.Sprintf(" Resident memory rose by %s meanwhile.", units.Bytes(change.net))
		}
	}
	return r.Touched >= limits.LeastTouched
}

// growsAfterLoading reports whether a result's sites gained enough to mention after the last library was loaded.
func (j *Judge) growsAfterLoading(r *Result) bool {
	started := r.Trend.From
	if loads := j.process.Samples[trace.MetricCodeFiles]; len(loads) > 0 {
		started = max(started, loads[len(loads)-1].To)
	}
	history := r.Sites.History()
	gain := history.Peak().Minus(history.At(started))
	needsSize := r.Sites[0].IsHeap() || r.Trend.Span() < ShortestLeak
	return gain.Count >= FewSteps && (gain.Bytes >= SmallestHeapLeak || !needsSize)
}

// touchedShare is how much of what some sites gained in a trend was resident. It is 1 if that was never looked at.
func touchedShare(group sites.Group, t *Trend) float64 {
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

// residentFallsShort is doubtIfEvicting for mappings from before an attach, of which only the resident size tells.
func (j *Judge) residentFallsShort(p *pile, t *Trend, bytesPerSecond float64) bool {
	resident := j.process.Resident
	if !j.process.Recording.Attached || len(resident) == 0 {
		return false
	}
	earlier, _ := resident.Split(t.From)
	newHeight := float64(resident.At(t.To).Bytes - earlier.Peak().Bytes + residentLag(j.process))
	isNextRound := newHeight < bytesPerSecond*t.Span().Seconds()/2 && t.Span() < scale(j.Work.Length(), 1-1.0/64)
	if isNextRound && p.fates.lifetime > 0 && (p.stream == nil || !p.census.hasMixedFates(p.stream)) {
		return true
	}
	for length := t.Span() * 7 / 8; length >= t.Span()/32; length /= 2 {
		before, _ := measureResident(resident, t.From, t.To-length)
		tail, isKnown := measureResident(resident, t.To-length, t.To)
		// Steps can be large, and the kernel's count lags.
		expected := bytesPerSecond * (length - 2*t.Stall - time.Second/2).Seconds()
		noise := float64(max(before.swing, tail.swing) + residentLag(j.process))
		if isKnown && float64(tail.net) < expected/3 && expected-float64(tail.net) > noise {
			return true
		}
	}
	return false
}

// compareWithKernel finds how much of a result's blocks is resident. It lets the kernel's totals
// veto a large claim, since a block that was freed past the library seems to live for ever.
func compareWithKernel(p *sites.Process, r *Result) {
	r.Touched = 1
	resident, isKnown := measureResident(p.Resident, r.Trend.From, r.Trend.To)
	if !isKnown || mayHaveHadOneLook(p) {
		return
	}
	claimed := float64(r.Trend.Rise)
	r.Touched = min(max(resident.most(p)/claimed, 0), 1)
	least := limits.LeastKernelShare * claimed
	if claimed < limits.EnoughBytes || resident.most(p) >= least {
		if resident.net > 0 {
			r.Evidence += fmt.Sprintf(" Resident memory rose by %s meanwhile.", units.Bytes(resident.net))
		}
		return
	}
	data := dataSizeOf(p)
	if mapped, _ := measureResident(data, r.Trend.From, r.Trend.To); mapped.most(p) >= least {
		r.Evidence += " Little of them is resident so far."
		return
	}
	const unseen = "they were freed where the library can't see it, as by mallocx or under RTLD_DEEPBIND"
	if r.Trend.Rise-r.Margin > max(data.Peak().Bytes, p.Resident.Peak().Bytes) {
		r.Verdict = verdict.Benign
		r.Evidence += " But the process never had that much memory, so " + unseen + "."
		r.Advice = ""
		return
	}
	r.Verdict = verdict.Undecided
	r.Evidence += " But the process did not grow: either they fill room that the heap had, or " + unseen + "."
	r.Advice = TraceLonger(r.Trend.Span())
}

// mayHaveHadOneLook is for a process with samples. A size that was written once looks level. But if that one sample
// came late, the tracer was starved, and may not have looked again.
func mayHaveHadOneLook(p *sites.Process) bool {
	const latestFirstLook = time.Second
	first, last := p.Resident[0], p.Resident[len(p.Resident)-1]
	return first.From == last.To && first.From-p.Start > latestFirstLook
}

// dataSizeOf returns how much writable memory a process had, resident or not.
func dataSizeOf(p *sites.Process) ledger.History {
	if data := p.Samples[trace.MetricData]; len(data) > 0 {
		return data
	}
	return p.Account(trace.KindHost).Sites.History()
}

// ResidentRise returns by how many bytes a resident size rose in a stretch, if it was sampled there.
func ResidentRise(resident ledger.History, from, to time.Duration) (bytes int64, isKnown bool) {
	change, isKnown := measureResident(resident, from, to)
	return change.net, isKnown
}

type residentChange struct {
	net   int64
	swing int64 // the deepest fall
	rise  int64 // to the highest point
}

// most is the largest rise that the noise could hide.
func (c residentChange) most(p *sites.Process) float64 {
	return float64(c.rise*3/2 + c.swing + residentLag(p))
}

func residentLag(p *sites.Process) int64 {
	const smallestPage = 4096
	return limits.ResidentLag * max(p.Recording.PageSize, smallestPage)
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
	start := resident.At(from).Bytes
	high := start
	var swing int64
	_, later := resident.Split(from)
	for i := 0; i < len(later) && later[i].From < to; i++ {
		swing = max(swing, high-later[i].Low.Bytes)
		high = max(high, later[i].High.Bytes)
	}
	return residentChange{
		net:   resident.At(to).Bytes - start,
		swing: swing,
		rise:  high - start,
	}, true
}
