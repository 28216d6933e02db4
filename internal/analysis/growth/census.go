package growth

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// cohort is some objects of one site.
type cohort struct {
	*trace.Cohort
	site *sites.Site
	// mass is their number where all objects are seen, and else their bytes.
	mass float64
}

// frame is what a census has to know of the trace.
type frame struct {
	traced sites.Period
	// finalized is when the process entered a finalizer, or else the end of the traced time.
	finalized time.Duration
	hasEnded  bool
	isCounted bool // see cohort.mass
	isSampled bool
}

func (f frame) massOf(a trace.Amount) float64 {
	if f.isCounted {
		return float64(a.Count)
	}
	return float64(a.Bytes)
}

// census divides the objects of some sites into those that were released in the course of the work, and those
// that were kept to its end. A release in the final teardown says nothing of a lifetime, so such an object was kept.
type census struct {
	frame
	group sites.Group
	// kept are the oldest first, and released the longest-lived first.
	kept, released []cohort
	// workEnd is when a finalizer began, or most of what was kept had been released, or else the end.
	workEnd time.Duration
	// cell is the resolution of all these times.
	cell time.Duration
}

func (f frame) takeCensus(group sites.Group) *census {
	traced := f.traced
	c := &census{frame: f, group: group, workEnd: traced.End, cell: ledger.CellWidth(traced.Length())}
	lastBirth := c.lastLastingBirth()
	if lastBirth <= f.finalized { // or the sites work on, as they can after MPI_Finalize
		c.workEnd = f.finalized
	}
	teardown := traced.End + 1
	if f.hasEnded || c.workEnd < traced.End {
		earliest := c.workEnd - shutdownOf(traced.Length())
		teardown = max(earliest, lastBirth)
	}
	var living, released int
	for _, site := range group {
		living += len(site.Living)
		released += len(site.Released)
	}
	c.kept = make([]cohort, 0, living)
	c.released = make([]cohort, 0, released)
	for _, site := range group {
		for i := range site.Living {
			c.kept = append(c.kept, cohort{&site.Living[i], site, f.massOf(site.Living[i].Amount)})
		}
		for i := range site.Released {
			blocks := cohort{&site.Released[i], site, f.massOf(site.Released[i].Amount)}
			if blocks.DiedFrom < teardown {
				c.released = append(c.released, blocks)
			} else {
				c.kept = append(c.kept, blocks)
			}
		}
	}
	c.findWorkEnd()
	slices.SortFunc(c.kept, func(a, b cohort) int { return cmp.Compare(a.BornFrom, b.BornFrom) })
	slices.SortFunc(c.released, func(a, b cohort) int { return cmp.Compare(b.Longest, a.Longest) })
	return c
}

// findWorkEnd goes by mass, since the release that follows an array's last move is not yet the teardown.
func (c *census) findWorkEnd() {
	var tornDown []cohort
	var left float64
	for _, blocks := range c.kept {
		if c.isBrief(blocks.Cohort) {
			continue
		}
		left += blocks.mass / 2
		if blocks.DiedTo > 0 {
			tornDown = append(tornDown, blocks)
		}
	}
	slices.SortFunc(tornDown, func(a, b cohort) int { return cmp.Compare(a.DiedFrom, b.DiedFrom) })
	for _, blocks := range tornDown {
		left -= blocks.mass
		if left < 0 {
			c.workEnd = min(c.workEnd, blocks.DiedFrom)
			return
		}
	}
}

// isBrief reports whether some blocks were released too soon for their cohort to say when they were born.
func (c *census) isBrief(blocks *trace.Cohort) bool {
	return blocks.DiedTo > 0 && blocks.Longest < c.cell
}

// lastLastingBirth is when the sites last did work that lasted. A teardown has temporaries too.
func (c *census) lastLastingBirth() (last time.Duration) {
	for _, site := range c.group {
		for _, cohorts := range [][]trace.Cohort{site.Living, site.Released} {
			for i := range cohorts {
				if !c.isBrief(&cohorts[i]) {
					last = max(last, cohorts[i].BornTo)
				}
			}
		}
	}
	return last
}

// lifetime is the longest of the released blocks, but for a set-up and a few strays. It is 0 if there are none.
func (c *census) lifetime(work sites.Period) time.Duration {
	// The first half can hold a large set-up, which must not make strays of a small cache's evictions.
	lateSamples := sumOf(bornSince(c.kept, work.Start+work.Length()/2)).Samples
	strays := int64(float64(lateSamples) * limits.StrayShare)
	for _, blocks := range withoutSetUp(c.released) {
		strays -= blocks.Samples
		if strays < 0 {
			return blocks.Longest
		}
	}
	return 0
}

// withoutSetUp leaves out the longest-lived cohorts, if they came and went at once and far outlived all others.
func withoutSetUp(released []cohort) []cohort {
	for i, blocks := range released {
		first := released[0]
		if blocks.Longest < first.Longest/2 {
			return released[i:]
		}
		born := max(blocks.BornTo, first.BornTo) - min(blocks.BornFrom, first.BornFrom)
		died := max(blocks.DiedTo, first.DiedTo) - min(blocks.DiedFrom, first.DiedFrom)
		if max(born, died) > first.Longest/streamParts {
			return released
		}
	}
	return nil
}

// hasMixedFates reports whether, all through a stream, a fair share of what was made was released again.
func (c *census) hasMixedFates(s *stream) bool {
	for quarter := range 4 {
		var released float64
		for _, blocks := range c.released {
			released += blocks.mass * shareIn(s.timeOf(quarter), blocks.BornFrom, blocks.BornTo)
		}
		if released <= limits.MixedShare*(released+s.quarter(quarter)) {
			return false
		}
	}
	return true
}

// releasesInBatches reports whether the lasting objects went at a few moments, and not all along as a cache's do.
func (c *census) releasesInBatches() bool {
	whole := stream{Period: c.traced}
	var hasDeath uint64 // a bit for each slice
	for _, blocks := range c.released {
		if !c.isBrief(blocks.Cohort) {
			last := whole.indexOf(blocks.DiedTo, streamSlices)
			for i := whole.indexOf(blocks.DiedFrom, streamSlices); i <= last; i++ {
				hasDeath |= 1 << i
			}
		}
	}
	return bits.OnesCount64(hasDeath) <= streamSlices/streamParts
}

// overdue returns the kept blocks that were born in a period, and were not merely the last temporaries.
func (c *census) overdue(born sites.Period) (found []cohort) {
	for _, blocks := range c.kept {
		if blocks.BornTo > born.Start && blocks.BornTo <= born.End && !c.isBrief(blocks.Cohort) {
			found = append(found, blocks)
		}
	}
	return found
}

// gainIn is what the blocks that lasted gained in a period. Those that came and went in it add no variance.
func (c *census) gainIn(period sites.Period) (gain sum) {
	for _, blocks := range c.kept {
		if !c.isBrief(blocks.Cohort) {
			gain.add(blocks, shareIn(period, blocks.BornFrom, blocks.BornTo))
		}
	}
	for _, blocks := range c.released {
		if !c.isBrief(blocks.Cohort) {
			born := shareIn(period, blocks.BornFrom, blocks.BornTo)
			gain.add(blocks, born-shareIn(period, blocks.DiedFrom, blocks.DiedTo))
		}
	}
	return gain
}

func shareIn(period sites.Period, from, to time.Duration) float64 {
	return shareBefore(period.End, from, to) - shareBefore(period.Start, from, to)
}

// shareBefore is how much of something that is spread evenly over a stretch has come by some time.
func shareBefore(at, from, to time.Duration) float64 {
	switch {
	case at >= to:
		return 1
	case at <= from:
		return 0
	}
	return float64(at-from) / float64(to-from)
}

// bornSince takes cohorts that are the oldest first.
func bornSince(cohorts []cohort, at time.Duration) []cohort {
	first, _ := slices.BinarySearchFunc(cohorts, at, func(blocks cohort, at time.Duration) int {
		return cmp.Compare(blocks.BornFrom, at)
	})
	return cohorts[first:]
}

// sum is an estimate from some samples.
type sum struct {
	trace.Amount
	Samples        int64
	Mass, Variance float64
}

func sumOf(cohorts []cohort) (total sum) {
	for _, blocks := range cohorts {
		total.add(blocks, 1)
	}
	return total
}

// add counts a share of some blocks.
func (s *sum) add(blocks cohort, share float64) {
	s.Mass += share * blocks.mass
	s.Amount = s.Plus(scaleAmount(blocks.Amount, share))
	s.Samples += blocks.Samples
	s.Variance += share * share * float64(blocks.Variance)
}

func scaleAmount(a trace.Amount, factor float64) trace.Amount {
	scaled := func(n int64) int64 { return int64(math.Round(float64(n) * factor)) }
	return trace.Amount{Count: scaled(a.Count), Bytes: scaled(a.Bytes)}
}
