package ledger

import (
	"math"
	"math/bits"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// A site sums its objects' lifetimes up in cohorts, by the cells of time in which they were born and died.
// In a site with a condition, an object is born when that begins, and dies when it ends.
// Cells double in width as the process ages, so a site has a few hundred cohorts at most, and usually a few.

const (
	mostCells    = 64
	narrowestAge = time.Second // a younger process has the cells of this age
	// Deaths in the latest recentCells keep their cell, as they may turn out to be the teardown.
	// Of the older ones, oldDeathCells make one.
	recentCells   = 2
	oldDeathCells = 8
	// fewCohorts are not worth merging.
	fewCohorts = 32
	// The living are sorted when they are asked for, so their cells can be as narrow as this part of their age.
	livingResolution = 8
	narrowestLiving  = 1 << 27 * time.Nanosecond
)

// CellWidth is the resolution of a process's cohorts, and of its sampled blocks' histories: between a 64th
// and a 32nd of its age. Cells start at the multiples of their width.
func CellWidth(age time.Duration) time.Duration {
	return powerOfTwoAbove(max(age, narrowestAge) / mostCells)
}

func powerOfTwoAbove(d time.Duration) time.Duration { return 1 << bits.Len64(uint64(d)) }

func (a *Account) cellWidth(at time.Duration) time.Duration {
	return CellWidth(at - max(a.process.Time, a.process.ledger.Start))
}

// cellOf is at.Truncate(width) for a power of two, without a division.
func cellOf(at, width time.Duration) time.Duration { return at &^ (width - 1) }

// lifeClass tells apart the lifetimes of under a cell, by factors of four. It is 0 for the others.
func lifeClass(longest, width time.Duration) int {
	if longest >= width {
		return 0
	}
	return 1 + bits.Len64(uint64(longest/time.Millisecond))/2
}

// cohortKey is equal for the cohorts that can be one.
type cohortKey struct {
	born, died time.Duration // where the cells start
	lifeClass  int
}

// releasedKey returns the key of released objects, as of some time.
func releasedKey(c *trace.Cohort, now, width time.Duration) cohortKey {
	const noCell = -1
	key := cohortKey{cellOf(c.BornTo, width), cellOf(c.DiedTo, width), lifeClass(c.Longest, width)}
	switch {
	case now-key.died < recentCells*width:
	case key.lifeClass > 0: // only how long they lived is still of interest
		key.born = noCell
		key.died = noCell
	default:
		key.died = cellOf(key.died, oldDeathCells*width)
	}
	return key
}

// retire enters the cohort of an object that has just ended among those that a site has released.
func (a *Account) retire(site *Site, ended trace.Cohort, at time.Duration) {
	now := max(at, ended.BornTo)
	ended.DiedFrom = now
	ended.DiedTo = now
	ended.Longest = now - ended.BornTo
	width := a.cellWidth(now)
	born := cellOf(ended.BornTo, width)
	died := cellOf(now, width)
	class := lifeClass(ended.Longest, width)
	// Those of the latest cell are at the end.
	for i := len(site.Released) - 1; i >= 0 && site.Released[i].DiedTo >= died; i-- {
		c := &site.Released[i]
		if cellOf(c.BornTo, width) == born && lifeClass(c.Longest, width) == class {
			absorbCohort(c, &ended)
			return
		}
	}
	if n := len(site.Released); n >= fewCohorts && site.Released[n-1].DiedTo < cellOf(now, oldDeathCells*width) {
		site.Released = mergeCohorts(site.Released, now, width)
	}
	site.Released = append(site.Released, ended)
}

// mergeCohorts joins those with equal keys, in place.
func mergeCohorts(cohorts []trace.Cohort, now, width time.Duration) []trace.Cohort {
	merged := cohorts[:0]
	indexes := make(map[cohortKey]int, len(cohorts))
	for _, c := range cohorts {
		key := releasedKey(&c, now, width)
		if i, isKnown := indexes[key]; isKnown {
			absorbCohort(&merged[i], &c)
			continue
		}
		indexes[key] = len(merged)
		merged = append(merged, c)
	}
	return merged
}

func absorbCohort(into, other *trace.Cohort) {
	into.BornFrom = min(into.BornFrom, other.BornFrom)
	into.BornTo = max(into.BornTo, other.BornTo)
	into.DiedFrom = min(into.DiedFrom, other.DiedFrom)
	into.DiedTo = max(into.DiedTo, other.DiedTo)
	into.Longest = max(into.Longest, other.Longest)
	into.Samples += other.Samples
	into.Amount = into.Amount.Plus(other.Amount)
	into.Variance += min(other.Variance, math.MaxUint64-into.Variance)
}

// bornAt returns the cohort of one living object.
func bornAt(at time.Duration, amount trace.Amount) trace.Cohort {
	return trace.Cohort{BornFrom: at, BornTo: at, Samples: 1, Amount: amount}
}

func (o *Object) cohort() trace.Cohort {
	c := bornAt(o.Time, o.amount())
	c.Variance = o.variance()
	return c
}

// areInTime reports whether the times of some cohorts are in order, between the start and now.
func (l *Ledger) areInTime(cohorts []trace.Cohort) bool {
	isPeriod := func(from, to time.Duration) bool { return 0 <= from && from <= to && to <= l.Now }
	return !slices.ContainsFunc(cohorts, func(c trace.Cohort) bool {
		return !isPeriod(c.BornFrom, c.BornTo) || !isPeriod(c.DiedFrom, c.DiedTo) || !isPeriod(0, c.Longest)
	})
}
