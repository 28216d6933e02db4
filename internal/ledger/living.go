package ledger

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// LivingCohorts sums up the live objects by site, oldest first. The caller must not change the cohorts.
func (a *Account) LivingCohorts() map[*Site][]trace.Cohort {
	return a.livingCohorts(func(*Object) bool { return true })
}

func (a *Account) livingCohorts(isWanted func(*Object) bool) map[*Site][]trace.Cohort {
	now := a.process.ledger.End(a.process)
	widest := a.cellWidth(now)
	cellAt := func(born time.Duration) time.Duration {
		width := powerOfTwoAbove(max(now-born, 0) / livingResolution)
		return cellOf(born, min(max(width, narrowestLiving), widest))
	}
	byCell := func(c trace.Cohort, cell time.Duration) int { return cmp.Compare(cellAt(c.BornFrom), cell) }

	bySite := make(map[*Site][]trace.Cohort, len(a.sites))
	for _, site := range a.sites {
		if len(site.Living) > 0 {
			bySite[site] = slices.Clone(site.Living)
		}
	}
	for site, one := range a.living(isWanted) {
		cohorts := bySite[site]
		if i, isKnown := slices.BinarySearchFunc(cohorts, cellAt(one.BornFrom), byCell); isKnown {
			absorbCohort(&cohorts[i], &one)
		} else {
			bySite[site] = slices.Insert(cohorts, i, one)
		}
	}
	return bySite
}

// living yields a cohort for each mapping and each wanted object, and for the objects whose condition began together.
func (a *Account) living(isWanted func(*Object) bool) iter.Seq2[*Site, trace.Cohort] {
	return func(yield func(*Site, trace.Cohort) bool) {
		for o := range a.Objects() {
			if isWanted(o) && !yield(o.site, o.cohort()) {
				return
			}
		}
		if isHostMapping(a.Kind) {
			for s, m := range a.process.host.mapped.all {
				if !yield(m.site, bornAt(m.born, amountOf(s))) {
					return
				}
			}
		}
		for _, site := range a.sites {
			if site.onsets == nil {
				continue
			}
			for since, amount := range site.onsets.byTime.ascend {
				c := bornAt(time.Duration(since), amount)
				c.Samples = amount.Count
				if !yield(site, c) {
					return
				}
			}
		}
	}
}

// foldLiving keeps the cohorts of an ended process's mappings or sampled blocks, so that those can be let go.
func (a *Account) foldLiving() {
	for site, cohorts := range a.LivingCohorts() {
		site.Living = cohorts
	}
	a.objects = table[*Object]{}
}
