package growth

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
)

const (
	streamParts  = 8  // in which a stream's pace is measured
	streamSlices = 64 // in which its steps are counted
)

// stream is a stretch in which blocks that stay kept being born, with no long pause and no set-up at its start.
type stream struct {
	// Period goes from the first birth to the last.
	sites.Period
	cohorts []cohort
	parts   [streamParts]float64 // the mass born in each
	steps   int                  // the slices with a birth
	pause   sites.Period         // the longest
	faster  []cohort             // those that came just before it, too fast to be part of it
}

// findStream returns the stream that some cohorts end with, or nil. They must be the oldest first.
func findStream(cohorts []cohort, shortest time.Duration) *stream {
	sincePause := cohorts
	for len(cohorts) > 0 {
		s := measureStream(cohorts, shortest)
		switch {
		case s == nil:
			return nil
		case s.pause.Length() > scale(s.Length(), limits.LongestPause):
			cohorts = bornSince(cohorts, s.pause.End)
			sincePause = cohorts
		case s.startsWithBurst():
			cohorts = bornSince(cohorts, s.Start+s.Length()/streamSlices)
		case s.steps < limits.DoubtSteps:
			return nil
		default:
			s.faster = sincePause[:len(sincePause)-len(cohorts)]
			return s
		}
	}
	return nil
}

// measureStream returns nil if the cohorts were born in too short a time.
func measureStream(cohorts []cohort, shortest time.Duration) *stream {
	first := cohorts[0].BornFrom
	s := &stream{Period: sites.Period{Start: first, End: first}, cohorts: cohorts}
	for _, blocks := range cohorts {
		if blocks.BornFrom-s.End > s.pause.Length() {
			s.pause = sites.Period{Start: s.End, End: blocks.BornFrom}
		}
		s.End = max(s.End, blocks.BornTo)
	}
	if s.Length() < max(shortest, time.Millisecond) {
		return nil
	}
	var hasBirth uint64 // a bit for each slice
	for _, blocks := range cohorts {
		s.eachPart(blocks, func(part int, share float64) { s.parts[part] += share * blocks.mass })
		// The samples of a cohort are taken to be evenly spaced.
		spanned := s.indexOf(blocks.BornTo, streamSlices) - s.indexOf(blocks.BornFrom, streamSlices) + 1
		births := time.Duration(min(max(blocks.Samples, 1), int64(spanned)))
		for i := range births {
			born := blocks.BornFrom + (blocks.BornTo-blocks.BornFrom)/max(births-1, 1)*i
			hasBirth |= 1 << s.indexOf(born, streamSlices)
		}
	}
	s.steps = bits.OnesCount64(hasBirth)
	return s
}

// indexOf says in which of some equal parts of the stream a time is.
func (s *stream) indexOf(at time.Duration, parts int) int {
	return min(int(shareBefore(at, s.Start, s.End)*float64(parts)), parts-1)
}

// eachPart visits the parts in which some blocks were born, with the share of them that each has.
func (s *stream) eachPart(blocks cohort, visit func(part int, share float64)) {
	last := s.indexOf(blocks.BornTo, streamParts)
	var earlier float64
	for part := s.indexOf(blocks.BornFrom, streamParts); part < last; part++ {
		end := s.Start + s.Length()/streamParts*time.Duration(part+1)
		share := shareBefore(end, blocks.BornFrom, blocks.BornTo)
		visit(part, share-earlier)
		earlier = share
	}
	visit(last, 1-earlier)
}

// quarter returns the mass that was born in one, from 0 to 3.
func (s *stream) quarter(i int) float64 { return s.parts[2*i] + s.parts[2*i+1] }

func (s *stream) timeOf(quarter int) sites.Period {
	from := s.Start + s.Length()/4*time.Duration(quarter)
	return sites.Period{Start: from, End: from + s.Length()/4}
}

// startsWithBurst compares with the pace at the end. That may be one sample short by chance.
func (s *stream) startsWithBurst() bool {
	last := s.cohorts[len(s.cohorts)-1]
	oneSample := last.mass / float64(max(last.Samples, 1))
	finalPace := min((s.quarter(3)+oneSample)/2, max(s.parts[streamParts-2], s.parts[streamParts-3])+oneSample)
	if s.resumes() {
		finalPace = max(finalPace, s.usualPart())
	}
	return max(s.parts[0], s.parts[1]) > limits.BurstPace*finalPace
}

// usualPart returns the mass that at least half of the parts have.
func (s *stream) usualPart() float64 {
	sorted := s.parts
	slices.Sort(sorted[:])
	return sorted[streamParts/2]
}

// isSlowing reports whether the stream still slows at its end, by more than the chance of its samples.
func (s *stream) isSlowing() bool {
	all := sumOf(s.cohorts)
	oneSample := all.Mass / float64(max(all.Samples, 1))
	second, third, last := s.quarter(1), s.quarter(2), s.quarter(3)
	chance := math.Sqrt((second + last) * oneSample)
	hasSlowed := last < limits.SlowingHalf*second && second-last > 2*chance
	fallsAllAlong := last < limits.SlowingQuarter*third && third < limits.SlowingQuarter*second
	return hasSlowed && (fallsAllAlong || s.endsInTrickle()) && !s.resumes()
}

// resumes reports whether the stream took up its usual pace again after a long pause, as when its machine has stalled.
func (s *stream) resumes() bool {
	part := s.Length() / streamParts
	since := sumOf(bornSince(s.cohorts, s.pause.End))
	expected := s.usualPart() * float64(s.End-s.pause.End) / float64(part)
	return s.pause.Length() >= part && since.Samples >= int64(limits.LeakSteps) && 2*since.Mass >= expected
}

// decays reports whether some cohorts come ever more slowly from their first on. The stream that
// they end with can be too thin to show that, as the last slots of a pool that fills on first use are.
func decays(cohorts []cohort) bool {
	whole := measureStream(cohorts, 0)
	falls := func(i int, share float64) bool { return whole.quarter(i) < share*whole.quarter(i-1) }
	return falls(1, limits.SlowingHalf) && falls(2, limits.SlowingHalf) && falls(3, limits.SlowingQuarter)
}

// hasEverLargerObjects reports whether none is smaller than those before it, and the last are far larger.
func (s *stream) hasEverLargerObjects() bool {
	bySize := func(a, b cohort) int { return cmp.Compare(meanSize(a), meanSize(b)) }
	first, last := s.cohorts[0], s.cohorts[len(s.cohorts)-1]
	return slices.IsSortedFunc(s.cohorts, bySize) && meanSize(last) >= limits.AlikeSize*max(meanSize(first), 1)
}

// endsInTrickle reports whether the stream's last quarter has next to nothing, as when a cache has filled.
func (s *stream) endsInTrickle() bool {
	return limits.BurstPace*s.quarter(3) < s.usualPart() && !s.resumes()
}
