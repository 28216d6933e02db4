package faults

import (
	"cmp"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

const (
	// leastStay is how long a page has to stay before it counts.
	leastStay  = time.Second
	maxTouches = 1024
)

// touch is a sampled fault.
type touch struct {
	time    time.Duration
	address uint64
	bytes   uint64 // that it stands for
	stack   *stack
}

// stack is a distinct one of a process.
type stack struct {
	addresses []uint64
	end       trace.StackEnd
	id        trace.ID // 0 until the trace has it
}

// touches are the latest of a process that may have stayed, oldest first.
type touches []touch

// add drops the earlier touches that a new one stands for too. A temporary is mapped at one place again and again,
// so its old pages would seem to be there still.
func (all *touches) add(t touch) {
	*all = slices.DeleteFunc(*all, func(old touch) bool {
		return max(old.address, t.address)-min(old.address, t.address) < t.bytes/2
	})
	if len(*all) == maxTouches {
		*all = slices.Delete(*all, 0, 1)
	}
	*all = append(*all, t)
}

// stackBytes is one stack's part of what has stayed.
type stackBytes struct {
	stack *stack
	bytes uint64
}

// stayed sums up the touches from one time to another, the most first, and counts them.
func (all touches) stayed(from, to time.Duration) (sums []stackBytes, count int64) {
	byStack := map[*stack]uint64{}
	for _, t := range all {
		if from <= t.time && t.time <= to {
			byStack[t.stack] += t.bytes
			count++
		}
	}
	for s, bytes := range byStack {
		sums = append(sums, stackBytes{s, bytes})
	}
	slices.SortFunc(sums, func(a, b stackBytes) int { return cmp.Compare(b.bytes, a.bytes) })
	return sums, count
}
