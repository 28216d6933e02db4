// Package survivors finds out, from a short stretch of malloc and free, whose
// blocks stay. The call that makes a heap grow is seldom the one to blame: a
// block that lives for a moment meets the end of the heap as often as any.
package survivors

import (
	"cmp"
	"maps"
	"math/bits"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Sample is the calls so far. It is not safe for concurrent use.
type Sample struct {
	live map[uint64]block // by address

	// The stacks and the size classes of which a block was both allocated and freed in the sample.
	stackFrees map[trace.ID]bool
	classFrees map[sizeClass]bool

	olderFreed map[sizeClass]int64 // the bytes freed of blocks from before the sample
}

type block struct {
	stack trace.ID
	size  int64
	at    time.Duration
}

// sizeClass is a range of sizes. There are four for each power of two.
type sizeClass int

func classOf(size int64) sizeClass {
	const leadingBits = 3
	shift := max(bits.Len64(uint64(size))-leadingBits, 0)
	return sizeClass(shift<<leadingBits | int(size>>shift))
}

// New starts a sample.
func New() *Sample {
	return &Sample{
		live:       map[uint64]block{},
		stackFrees: map[trace.ID]bool{},
		classFrees: map[sizeClass]bool{},
		olderFreed: map[sizeClass]int64{},
	}
}

// Allocated notes a block of size bytes.
func (s *Sample) Allocated(address uint64, size int64, stack trace.ID, at time.Duration) {
	s.live[address] = block{stack, size, at}
}

// Freed notes the end of a block. The size is used only if the block is older than the sample.
func (s *Sample) Freed(address uint64, size int64) {
	b, known := s.live[address]
	if !known {
		s.olderFreed[classOf(size)] += size
		return
	}
	s.stackFrees[b.stack] = true
	s.classFrees[classOf(b.size)] = true
	delete(s.live, address)
}

// Kept returns what each stack has added for good, largest first. Blocks from
// after a time are left out as too young, and so are those that replace older ones.
func (s *Sample) Kept(before time.Duration) []trace.StackAmount {
	kept := tally{}
	for _, b := range s.live {
		if b.at < before {
			g := group{b.stack, classOf(b.size)}
			kept[g] = kept[g].plus(amount{count: 1, bytes: float64(b.size)})
		}
	}
	s.deductOlder(kept)
	return kept.byStack()
}

// deductOlder sets the older blocks that were freed against the new ones that are likely to have replaced them.
// A stack that is seen to free its blocks is the likelier owner of the older ones too.
func (s *Sample) deductOlder(kept tally) {
	var unmatched float64
	for _, class := range slices.Sorted(maps.Keys(s.olderFreed)) {
		freed := float64(s.olderFreed[class])
		freed = kept.deduct(freed, func(g group) bool { return g.class == class && s.stackFrees[g.stack] })
		if !s.classFrees[class] {
			freed = kept.deduct(freed, func(g group) bool { return g.class == class })
		}
		unmatched += freed
	}
	kept.deduct(unmatched, func(g group) bool { return s.stackFrees[g.stack] })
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

// byStack rounds each stack's sum to whole blocks and bytes, and puts the largest first.
func (t tally) byStack() []trace.StackAmount {
	sums := map[trace.ID]amount{}
	for g, a := range t {
		sums[g.stack] = sums[g.stack].plus(a)
	}
	var stacks []trace.StackAmount
	for stack, sum := range sums {
		rounded := trace.Amount{Count: int64(sum.count + 0.5), Bytes: int64(sum.bytes + 0.5)}
		if rounded.Count > 0 {
			stacks = append(stacks, trace.StackAmount{Stack: stack, Amount: rounded})
		}
	}
	slices.SortFunc(stacks, func(a, b trace.StackAmount) int {
		return cmp.Or(cmp.Compare(b.Amount.Bytes, a.Amount.Bytes), cmp.Compare(a.Stack, b.Stack))
	})
	return stacks
}
