// Package survivors finds out, from short stretches of malloc and free, whose blocks stay.
//
// The call that makes a heap grow is seldom the one to blame: a block that lives for a moment meets
// the end of the heap as often as any. Nor is it enough that a block is live when a stretch ends,
// since the job's step can be longer than the stretch. So a [Sample] counts only the blocks that
// have outlived what their stack frees, and a [Follower] goes on checking some of those after the
// probes have left. A [Clock] says what the probes have cost, and how far the job has got meanwhile.
//
// Nothing here is safe for concurrent use.
package survivors

import (
	"cmp"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

const (
	mostStacks = 64
	// A block counts once it is so many times as old as the oldest that its stack has freed.
	lifetimeFactor = 2
	// The blocks of this last part of a sample are too young in any case.
	youngPart = 8
	pageSize  = 4096
)

// Block is one that was allocated in a sample.
type Block struct {
	Address uint64
	Length  int64 // as it was asked for
	Size    int64 // what it takes of the heap
	Stack   trace.ID
	Time    time.Duration // on the trace's clock
	Work    time.Duration // on the sample's Clock
}

// Sample is the calls of one stretch.
type Sample struct {
	live map[uint64]Block // by address
	// lifetimes has the longest of each stack that has freed a block, or 0, on the sample's Clock.
	lifetimes map[trace.ID]time.Duration
	// classFrees has the size classes of which a block was both allocated and freed.
	classFrees map[sizeClass]bool
	stacks     map[trace.ID]bool

	// What was freed of blocks from before the sample: bytes by class, or if the size is not known, a count by page.
	olderFreed   map[sizeClass]int64
	olderUnsized map[uint64]int64
	// sizeByPage stands in for those sizes: allocators that don't give them keep blocks of one size together.
	sizeByPage map[uint64]int64
}

// New starts a sample.
func New() *Sample {
	return &Sample{
		live:         map[uint64]Block{},
		lifetimes:    map[trace.ID]time.Duration{},
		classFrees:   map[sizeClass]bool{},
		stacks:       map[trace.ID]bool{},
		olderFreed:   map[sizeClass]int64{},
		olderUnsized: map[uint64]int64{},
		sizeByPage:   map[uint64]int64{},
	}
}

// Allocated notes a block. One that is live at its address has been freed by a function that has no probe.
func (s *Sample) Allocated(b Block) {
	if old, isLive := s.live[b.Address]; isLive {
		s.end(old, b.Work)
	}
	s.live[b.Address] = b
	s.stacks[b.Stack] = true
	s.sizeByPage[b.Address/pageSize] = b.Size
}

// UnknownSize is that of a freed block whose allocator does not say.
const UnknownSize = -1

// Freed notes the end of a block. The size is used only if the block is older than the sample.
func (s *Sample) Freed(address uint64, size int64, work time.Duration) {
	b, isKnown := s.live[address]
	switch {
	case isKnown:
		s.end(b, work)
	case size == UnknownSize:
		s.olderUnsized[address/pageSize]++
	default:
		s.olderFreed[classOf(size)] += size
	}
}

func (s *Sample) end(b Block, work time.Duration) {
	s.lifetimes[b.Stack] = max(s.lifetimes[b.Stack], work-b.Work)
	s.classFrees[classOf(b.Size)] = true
	delete(s.live, b.Address)
}

// Stacks returns those that have allocated.
func (s *Sample) Stacks() map[trace.ID]bool { return s.stacks }

// Stayed is what one stack has added for good, with the blocks that it is judged by, oldest first.
type Stayed struct {
	trace.Survivors
	Blocks []Block
}

// Stayed returns what each stack has added by a time on the sample's Clock, largest first. It leaves
// out the blocks that are too young to tell, and those that replace older ones.
func (s *Sample) Stayed(work time.Duration) []Stayed {
	over := func(stack trace.ID) time.Duration {
		return work - max(work/youngPart, lifetimeFactor*s.lifetimes[stack])
	}
	blocks := map[trace.ID][]Block{}
	kept := tally{}
	inUse := tally{}
	for _, b := range s.live {
		switch {
		case b.Size == 0:
		case b.Work < over(b.Stack):
			blocks[b.Stack] = append(blocks[b.Stack], b)
			kept.add(b)
		case work-b.Work < lifetimeFactor*s.lifetimes[b.Stack]:
			inUse.add(b)
		}
	}
	s.deductOlder(kept, inUse)

	var all []Stayed
	for stack, amount := range kept.byStack() {
		all = append(all, Stayed{Survivors: trace.Survivors{Stack: stack, Amount: amount, Over: over(stack)}})
	}
	slices.SortFunc(all, func(a, b Stayed) int {
		return cmp.Or(cmp.Compare(b.Amount.Bytes, a.Amount.Bytes), cmp.Compare(a.Stack, b.Stack))
	})
	all = all[:min(len(all), mostStacks)]
	for i := range all {
		all[i].setBlocks(blocks[all[i].Stack])
	}
	return all
}

// setBlocks takes at least one.
func (s *Stayed) setBlocks(blocks []Block) {
	slices.SortFunc(blocks, func(a, b Block) int { return cmp.Compare(a.Work, b.Work) })
	var previous time.Duration
	for _, b := range blocks {
		s.Pause = max(s.Pause, b.Work-previous)
		previous = b.Work
	}
	s.Blocks = blocks
	s.First = blocks[0].Time
	s.Last = blocks[len(blocks)-1].Time
	s.Idle = s.Over - previous
}
