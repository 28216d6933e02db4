package growth

import (
	"math/bits"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
)

const (
	streamParts  = 8  // in which a stream's pace is measured
	streamSlices = 32 // in which its steps are counted
)

// stream is a stretch in which blocks that stay kept being born, with no long pause and no set-up at its start.
type stream struct {
	// Period goes from the first birth to the last.
	sites.Period
	cohorts []cohort
	parts   [streamParts]float64 // the bytes born in each
	steps   int                  // the slices with a birth
	pause   sites.Period         // the longest
	faster  []cohort             // those that came just before it, too fast to be part of it
}

// findStream returns the stream that some cohorts end with, or nil. They must be the oldest first.
func findStream(cohorts []cohort) *stream {
	sincePause := cohorts
	for len(cohorts) > 0 {
		s := measureStream(cohorts)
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
func measureStream(cohorts []cohort) *stream {
	first := cohorts[0].BornFrom
	s := &stream{Period: sites.Period{Start: first, End: first}, cohorts: cohorts}
	for _, blocks := range cohorts {
		if blocks.BornFrom-s.End > s.pause.Length() {
			s.pause = sites.Period{Start: s.End, End: blocks.BornFrom}
		}
		s.End = max(s.End, blocks.BornTo)
	}
	if s.Length() < limits.ShortestStream {
		return nil
	}
	var hasBirth uint64 // a bit for each slice
	for _, blocks := range cohorts {
		s.eachPart(blocks, func(part int, share float64) { s.parts[part] += share * float64(blocks.Amount.Bytes) })
		// The samples of a cohort are taken to be evenly spaced.
		births := time.Duration(min(max(blocks.Samples, 1), streamSlices))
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

// quarter returns the bytes that were born in one, from 0 to 3.
func (s *stream) quarter(i int) float64 { return s.parts[2*i] + s.parts[2*i+1] }

// startsWithBurst compares with the pace at the end. That may be one sample short by chance.
func (s *stream) startsWithBurst() bool {
	last := s.cohorts[len(s.cohorts)-1]
	oneSample := float64(last.Amount.Bytes) / float64(max(last.Samples, 1))
	finalPace := min((s.quarter(3)+oneSample)/2, max(s.parts[streamParts-2], s.parts[streamParts-3])+oneSample)
	return max(s.parts[0], s.parts[1]) > limits.BurstPace*finalPace
}

// usualPart returns the bytes that at least half of the parts have.
func (s *stream) usualPart() float64 {
	sorted := s.parts
	slices.Sort(sorted[:])
	return sorted[streamParts/2]
}

func (s *stream) isSlowing() bool {
	hasSlowed := s.quarter(2)+s.quarter(3) < limits.SlowingHalf*(s.quarter(0)+s.quarter(1))
	fallsIn := func(i int) bool { return s.quarter(i) < limits.SlowingQuarter*s.quarter(i-1) }
	fallsAllAlong := fallsIn(1) && fallsIn(2) && s.quarter(3) < s.quarter(2)
	return hasSlowed && (fallsIn(3) || fallsAllAlong)
}

// hasStoppedBy reports whether the stream had ended well before some time.
func (s *stream) hasStoppedBy(at time.Duration) bool {
	usual := max(LongestShutdown, scale(s.Length(), limits.StopShare), scale(s.pause.Length(), limits.StopPauses))
	return at-s.End > min(usual, s.Length()/2)
}
