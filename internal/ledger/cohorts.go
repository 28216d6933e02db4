package ledger

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// A site sums its sampled blocks up in cohorts, by the cells of time in which they were born and died.
// Cells double in width as the process ages, so a site has a few hundred cohorts at most, and usually a few.

const (
	mostCells    = 64
	narrowestAge = time.Second // a younger process has the cells of this age
	// Deaths in the latest recentCells keep their cell, as they may turn out to be the teardown.
	// Of the older ones, oldDeathCells make one.
	recentCells   = 2
	oldDeathCells = 8
	// The living are sorted when they are asked for, so their cells can be as narrow as this part of their age.
	livingResolution = 8
	narrowestLiving  = 1 << 27 * time.Nanosecond
)

// CellWidth is the resolution of the cohorts and histories of a process's sampled blocks: between a 64th
// and a 32nd of its age. Cells start at the multiples of their width.
func CellWidth(age time.Duration) time.Duration {
	return powerOfTwoAbove(max(age, narrowestAge) / mostCells)
}

func powerOfTwoAbove(d time.Duration) time.Duration { return 1 << bits.Len64(uint64(d)) }

// cohortKey is equal for the cohorts that can be one.
type cohortKey struct {
	born, died time.Duration // where the cells start
	lifeClass  int           // of blocks that lived for less than a cell; 0 for the others
}

// releasedKey returns the key of released blocks, as of some time.
func releasedKey(c *trace.Cohort, now, width time.Duration) cohortKey {
	const noCell = -1
	key := cohortKey{born: c.BornTo.Truncate(width), died: c.DiedTo.Truncate(width)}
	isBrief := c.Longest < width
	if isBrief {
		key.lifeClass = 1 + bits.Len64(uint64(c.Longest/time.Millisecond))/2
	}
	switch {
	case now-key.died < recentCells*width:
	case isBrief: // only how long they lived is still of interest
		key.born = noCell
		key.died = noCell
	default:
		key.died = key.died.Truncate(oldDeathCells * width)
	}
	return key
}

// addReleased returns cohorts with one more block, which is the latest to have died.
func addReleased(cohorts []trace.Cohort, block trace.Cohort, width time.Duration) []trace.Cohort {
	now := block.DiedTo
	key := releasedKey(&block, now, width)
	// Those of the latest cell are at the end.
	i := len(cohorts) - 1
	for ; i >= 0 && cohorts[i].DiedTo >= key.died; i-- {
		if releasedKey(&cohorts[i], now, width) == key {
			absorbCohort(&cohorts[i], &block)
			return cohorts
		}
	}
	if opensCell := i == len(cohorts)-1; opensCell && len(cohorts) > recentCells {
		cohorts = mergeCohorts(cohorts, func(c *trace.Cohort) cohortKey { return releasedKey(c, now, width) })
	}
	return append(cohorts, block)
}

// mergeCohorts joins those with equal keys, in place.
func mergeCohorts(cohorts []trace.Cohort, keyOf func(*trace.Cohort) cohortKey) []trace.Cohort {
	merged := cohorts[:0]
	indexes := map[cohortKey]int{}
	for _, c := range cohorts {
		key := keyOf(&c)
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

// cohort returns that of one living block.
func (o *Object) cohort() trace.Cohort {
	return trace.Cohort{BornFrom: o.Time, BornTo: o.Time, Samples: 1, Amount: o.amount(), Variance: o.variance()}
}

// LivingCohorts sums up the live blocks of a sampled account by site, oldest first.
// The caller must not change the cohorts.
func (a *Account) LivingCohorts() map[*Site][]trace.Cohort {
	if !a.IsSampled() {
		return nil
	}
	type place struct {
		site *Site
		born time.Duration
	}
	now := a.process.ledger.End(a.process)
	widest := a.cellWidth(now)
	bySite := map[*Site][]trace.Cohort{}
	for _, site := range a.sites {
		if len(site.Living) > 0 {
			bySite[site] = slices.Clone(site.Living)
		}
	}
	indexes := map[place]int{}
	for o := range a.Objects() {
		block := o.cohort()
		width := powerOfTwoAbove(max(now-o.Time, 0) / livingResolution)
		key := place{o.site, o.Time.Truncate(min(max(width, narrowestLiving), widest))}
		if i, isKnown := indexes[key]; isKnown {
			absorbCohort(&bySite[o.site][i], &block)
			continue
		}
		indexes[key] = len(bySite[o.site])
		bySite[o.site] = append(bySite[o.site], block)
	}
	for _, cohorts := range bySite {
		slices.SortStableFunc(cohorts, func(a, b trace.Cohort) int { return cmp.Compare(a.BornFrom, b.BornFrom) })
	}
	return bySite
}

// areInTime reports whether the times of some cohorts are in order, between the start and now.
func (l *Ledger) areInTime(cohorts []trace.Cohort) bool {
	isPeriod := func(from, to time.Duration) bool { return 0 <= from && from <= to && to <= l.Now }
	return !slices.ContainsFunc(cohorts, func(c trace.Cohort) bool {
		return !isPeriod(c.BornFrom, c.BornTo) || !isPeriod(c.DiedFrom, c.DiedTo) || !isPeriod(0, c.Longest)
	})
}
