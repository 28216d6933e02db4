package growth

import (
	"fmt"
	"math"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/ledger"
)

// A stack that adds to a full cache keeps all that it makes, for as long as older entries are there to go.

// tail is a stretch at the end of the work, with what the lasting objects of some sites gained in it.
type tail struct {
	sites.Period
	// evicted is the mass of the old objects that went at an even pace, and turnover that of all that went.
	gain, evicted, turnover float64
}

// doubtIfEvicting looks for a full cache whose older entries came from other stacks, or from before the attach.
func (j *Judge) doubtIfEvicting(p *pile) {
	if !p.isLeak() {
		return
	}
	// Of an earlier round of filling and emptying, an attach has seen only the end.
	since := j.account.Start
	if p.stream != nil && p.census.hasMixedFates(p.stream) {
		since = p.trend.From + p.trend.Span()/4
	}
	older := j.olderReleasedIn(sites.Period{Start: since, End: p.trend.To})
	mass := j.frame.massOf(p.size.Amount)
	isReplacing := older > 0 && limits.OverdueAge*older > mass*p.overdue/p.size.Mass
	for _, t := range j.tailsAround(p) {
		share := float64(p.trend.To-t.Start) / float64(p.trend.Span())
		expected := share * mass
		isInTrend := t.Start >= p.trend.From && p.trend.To-t.Start >= t.Length()/2
		// Other objects that come and go can hide a leak's gain by chance.
		samples := share * float64(p.size.Samples)
		chance := limits.Sigmas * math.Sqrt(max(t.turnover/expected-1, 0)*samples)
		isClear := samples >= max(limits.UnlikelyGap, chance)
		isReplacing = isReplacing || isInTrend && isClear && 2*t.evicted >= expected && 3*t.gain < expected
	}
	if isReplacing {
		p.doubt.reason = fmt.Sprintf("Older %ss were released meanwhile, "+
			"as in a full cache whose entries are being replaced.", j.account.Kind.Noun())
		p.doubt.advice = TraceLonger(p.trend.Span())
	}
}

// olderReleasedIn counts the releases of objects from before the attach.
func (j *Judge) olderReleasedIn(period sites.Period) float64 {
	if !j.frame.isCounted {
		return 0
	}
	unknown := ledger.History(j.account.UnknownHistory)
	released := float64(unknown.At(period.Start-1).Count - unknown.At(period.End).Count)
	// The release of a lost acquire is unknown too.
	lost := float64(j.account.Coverage.Lost) * float64(period.Length()) / float64(max(j.account.Length(), 1))
	return max(released-lost, 0)
}

// tailsAround returns ever shorter tails of the sites that could share a cache with a pile, if they evict at all.
// In host memory those are the callers of one function.
func (j *Judge) tailsAround(p *pile) []tail {
	key, group := "", j.judged
	if j.account.Kind.IsHost() {
		key = p.Heaviest().Stack.Cause
		group = j.causes()[key]
	}
	tails, isKnown := j.tails[key]
	if isKnown {
		return tails
	}
	c := j.censusOf(group)
	for length := (c.workEnd - j.Work.Start) / 2; length >= limits.ShortestStream/2; length /= 2 {
		t := tail{Period: sites.Period{Start: c.workEnd - length, End: c.workEnd}}
		middle := t.End - length/2
		early := j.evictedIn(c, sites.Period{Start: t.Start, End: middle}, length)
		late := j.evictedIn(c, sites.Period{Start: middle, End: t.End}, length)
		t.evicted = 2 * min(early, late)
		if t.evicted == 0 {
			continue
		}
		for _, blocks := range c.released {
			if !c.isBrief(blocks.Cohort) {
				t.turnover += blocks.mass * shareIn(t.Period, blocks.DiedFrom, blocks.DiedTo)
			}
		}
		t.gain = c.gainIn(t.Period).Mass - j.olderReleasedIn(t.Period)
		if resident, isSampled := ResidentRise(j.process.Resident, t.Start, t.End); isSampled && j.account.Preloaded {
			t.gain = min(t.gain, 2*float64(resident)) // which has no margin of error
		}
		tails = append(tails, t)
	}
	j.tails[key] = tails
	return tails
}

// evictedIn is the mass of the objects that went in a period, and were older than some age and than a short phase.
func (j *Judge) evictedIn(c *census, period sites.Period, age time.Duration) float64 {
	mass := j.olderReleasedIn(period)
	for _, blocks := range c.released {
		if blocks.Longest < max(age, j.Work.Length()/4) {
			break
		}
		mass += blocks.mass * shareIn(period, blocks.DiedFrom, blocks.DiedTo)
	}
	return mass
}
