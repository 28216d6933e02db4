package growth

import (
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
)

// A leak's size is that of the blocks that it kept, however uneven its pace. But a burst of
// other blocks is no part of it: a set-up, or one large buffer from the same function.

// eachOwn visits the stream's cohorts, and those before it, with the share of each that is the leak's.
func (s *stream) eachOwn(visit func(blocks cohort, share float64)) {
	even := s.evenShares()
	sizes := s.blockSizes(even)
	isAlike := func(blocks cohort) bool { return meanSize(blocks) <= limits.AlikeSize*sizes[blocks.site] }
	followsSetUp := len(s.faster) > 0 && !s.wasOnlyFaster()
	for _, blocks := range s.faster {
		if !followsSetUp && isAlike(blocks) {
			visit(blocks, 1)
		}
	}
	for _, blocks := range s.cohorts {
		isLarger := sizes[blocks.site] > 0 && !isAlike(blocks)
		var own float64
		s.eachPart(blocks, func(part int, share float64) {
			switch {
			case part == 0 && len(s.faster) > 0 && isLarger: // they are the set-up's last
			case part == 0 && followsSetUp, !isAlike(blocks):
				own += share * even[part]
			default:
				own += share
			}
		})
		visit(blocks, own)
	}
}

// evenShares says how much of each part came at the usual pace.
func (s *stream) evenShares() (shares [streamParts]float64) {
	usual := s.usualPart()
	for i, mass := range s.parts {
		isBurst := mass > limits.BurstPace*usual
		isSetUp := i == 0 && mass > usual && (len(s.faster) > 0 || mass > limits.Unevenness*slices.Max(s.parts[1:]))
		shares[i] = 1
		if isBurst || isSetUp {
			shares[i] = usual / mass
		}
	}
	return shares
}

// blockSizes returns how large each site's blocks get in the even parts, but for the first.
func (s *stream) blockSizes(evenShares [streamParts]float64) map[*sites.Site]float64 {
	sizes := map[*sites.Site]float64{}
	for _, blocks := range s.cohorts {
		if part := s.indexOf(blocks.BornFrom, streamParts); part > 0 && evenShares[part] == 1 {
			sizes[blocks.site] = max(sizes[blocks.site], meanSize(blocks))
		}
	}
	return sizes
}

func meanSize(blocks cohort) float64 {
	return float64(blocks.Amount.Bytes) / float64(max(blocks.Amount.Count, 1))
}

// wasOnlyFaster reports whether what came before the stream had a pace that a leak can have on a less busy machine.
func (s *stream) wasOnlyFaster() bool {
	// They can end with some of the stream itself, so it is the first half of them that counts.
	half := sumOf(s.faster).Mass / 2
	var first sum
	var end time.Duration
	for i := 0; i < len(s.faster) && first.Mass <= half; i++ {
		first.add(s.faster[i], 1)
		end = max(end, s.faster[i].BornTo)
	}
	expected := streamParts * s.usualPart() * float64(end-s.faster[0].BornFrom) / float64(s.Length())
	return first.Mass <= limits.SetUpPace*expected
}
