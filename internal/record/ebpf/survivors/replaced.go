package survivors

import (
	"maps"
	"math"
	"math/bits"
	"slices"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// A pool that turns over slowly has new blocks that outlast a sample, and old ones that go meanwhile.

// deductOlder sets the older blocks that were freed against the new ones that are likely to have replaced them.
// First come those that are in use as the sample ends, since as many were when it began. Of those
// that were kept, a stack that is seen to free its blocks is the likelier owner of the older ones too.
func (s *Sample) deductOlder(kept, inUse tally) {
	older := maps.Clone(s.olderFreed)
	for page, count := range s.olderUnsized {
		size := s.sizeByPage[page]
		older[classOf(size)] += count * size
	}
	frees := func(g group) bool {
		_, hasFreed := s.lifetimes[g.stack]
		return hasFreed
	}

	var unmatched float64
	for _, class := range slices.Sorted(maps.Keys(older)) {
		freed := inUse.deduct(float64(older[class]), func(g group) bool { return g.class == class })
		freed = kept.deduct(freed, func(g group) bool { return g.class == class && frees(g) })
		if !s.classFrees[class] {
			freed = kept.deduct(freed, func(g group) bool { return g.class == class })
		}
		unmatched += freed
	}
	kept.deduct(inUse.deduct(unmatched, frees), frees)
}

// sizeClass is a range of sizes. There are four for each power of two.
type sizeClass int

func classOf(size int64) sizeClass {
	const leadingBits = 3
	shift := max(bits.Len64(uint64(size))-leadingBits, 0)
	return sizeClass(shift<<leadingBits | int(size>>shift))
}

// group is the blocks of one stack in one size class.
type group struct {
	stack trace.ID
	class sizeClass
}

// amount can have fractions of blocks, since what is deducted is shared out.
type amount struct{ count, bytes float64 }

func (a amount) plus(b amount) amount { return amount{a.count + b.count, a.bytes + b.bytes} }

type tally map[group]amount

func (t tally) add(b Block) {
	g := group{b.Stack, classOf(b.Size)}
	t[g] = t[g].plus(amount{count: 1, bytes: float64(b.Size)})
}

// deduct takes freed bytes from some of the groups, in proportion to their bytes, and returns what they can't cover.
func (t tally) deduct(freed float64, from func(group) bool) (rest float64) {
	var total float64
	for g, a := range t {
		if from(g) {
			total += a.bytes
		}
	}
	if total > 0 {
		shareLeft := max(1-freed/total, 0)
		for g, a := range t {
			if from(g) {
				t[g] = amount{a.count * shareLeft, a.bytes * shareLeft}
			}
		}
	}
	return max(freed-total, 0)
}

// byStack rounds each stack's sum to whole blocks and bytes, and leaves out those with none.
func (t tally) byStack() map[trace.ID]trace.Amount {
	sums := map[trace.ID]amount{}
	for g, a := range t {
		sums[g.stack] = sums[g.stack].plus(a)
	}
	rounded := map[trace.ID]trace.Amount{}
	for stack, sum := range sums {
		if count := int64(math.Round(sum.count)); count > 0 {
			rounded[stack] = trace.Amount{Count: count, Bytes: int64(math.Round(sum.bytes))}
		}
	}
	return rounded
}
