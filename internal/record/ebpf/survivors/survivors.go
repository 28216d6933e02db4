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

// Sample is the calls so far.
type Sample struct {
	live      map[uint64]block
	frees     map[trace.ID]bool // the stacks that have had a block freed
	turnsOver map[int]bool      // and the size classes
	older     map[int]int64     // by size class, the bytes freed of blocks from before the sample
}

type block struct {
	stack trace.ID
	size  int64
	at    time.Duration
}

// New starts a sample.
func New() *Sample {
	return &Sample{live: map[uint64]block{}, frees: map[trace.ID]bool{}, turnsOver: map[int]bool{}, older: map[int]int64{}}
}

// classOf has four classes for each power of two.
func classOf(size int64) int {
	shift := max(bits.Len64(uint64(size))-3, 0)
	return shift<<3 | int(size>>shift)
}

// Allocated notes a block.
func (s *Sample) Allocated(address uint64, size int64, stack trace.ID, at time.Duration) {
	s.live[address] = block{stack, size, at}
}

// Freed notes the end of a block, which may be older than the sample.
func (s *Sample) Freed(address uint64, size int64) {
	if b, known := s.live[address]; known {
		s.frees[b.stack], s.turnsOver[classOf(b.size)] = true, true
		delete(s.live, address)
	} else {
		s.older[classOf(size)] += size
	}
}

// Kept returns what each stack has added for good, largest first. Blocks from
// after a time are left out as too young, and so are those that replace older ones.
func (s *Sample) Kept(before time.Duration) (kept []trace.StackAmount) {
	type key struct {
		stack trace.ID
		class int
	}
	type amount struct{ count, bytes float64 }
	amounts := map[key]*amount{}
	for _, b := range s.live {
		if k := (key{b.stack, classOf(b.size)}); b.at < before {
			amounts[k] = cmp.Or(amounts[k], &amount{})
			amounts[k].count++
			amounts[k].bytes += float64(b.size)
		}
	}
	// cancel sets freed bytes against some of the amounts, and returns the rest.
	cancel := func(freed float64, wanted func(key) bool) float64 {
		var total float64
		for k, a := range amounts {
			if wanted(k) {
				total += a.bytes
			}
		}
		for k, a := range amounts {
			if share := max(1-freed/total, 0); wanted(k) && total > 0 {
				a.count, a.bytes = a.count*share, a.bytes*share
			}
		}
		return max(freed-total, 0)
	}
	// A stack that is seen to free its blocks is the likelier owner of the older ones too.
	var rest float64
	for _, class := range slices.Sorted(maps.Keys(s.older)) {
		left := cancel(float64(s.older[class]), func(k key) bool { return k.class == class && s.frees[k.stack] })
		if !s.turnsOver[class] {
			left = cancel(left, func(k key) bool { return k.class == class })
		}
		rest += left
	}
	cancel(rest, func(k key) bool { return s.frees[k.stack] })

	byStack := map[trace.ID]amount{}
	for k, a := range amounts {
		byStack[k.stack] = amount{byStack[k.stack].count + a.count, byStack[k.stack].bytes + a.bytes}
	}
	for stack, a := range byStack {
		if a.count >= 0.5 {
			kept = append(kept, trace.StackAmount{Stack: stack, Amount: trace.Amount{Count: int64(a.count + 0.5), Bytes: int64(a.bytes + 0.5)}})
		}
	}
	slices.SortFunc(kept, func(a, b trace.StackAmount) int {
		return cmp.Or(cmp.Compare(b.Amount.Bytes, a.Amount.Bytes), cmp.Compare(a.Stack, b.Stack))
	})
	return kept
}
