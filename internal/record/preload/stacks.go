package preload

import (
	"hash/maphash"
	"slices"
	"unsafe"

	"github.com/mrtrace/mrtrace/internal/record/code"
	"github.com/mrtrace/mrtrace/internal/symbolize/python"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// A recursive program has no end of distinct stacks, and each one that enters the trace stays in the
// tracer's memory. These bound how many a process gets.
const (
	// maxBriefStacks is the number from which a new stack of brief blocks is only the allocator's function.
	maxBriefStacks = 4096
	// maxWholeStacks is the number from which any new stack is cut to cutDepth frames.
	maxWholeStacks = 16384
	cutDepth       = 12
	// maxStacks is the number from which any new stack is only the allocator's function.
	maxStacks = 24576
	// maxTableFrames counts as maxWholeStacks, for a process whose stacks are very deep.
	maxTableFrames = 2 << 20
)

// A stack may come to be a finding, and so needs its lines, once it has made lasting blocks in so many
// batches, or of so many bytes. Most of those of a program's start never do.
const (
	batchesThatMatter = 3
	bytesThatMatter   = 1 << 20
)

// stack is a distinct one of a process.
type stack struct {
	function uint8
	end      trace.StackEnd
	within   trace.ID // the stack of the probed call with which it goes on, or 0
	frames   frames   // kept only for the length of a batch

	id         trace.ID // 0 until the trace has it
	hasLasting bool     // the trace has a block of it that outlived its batch
	examples   int      // brief blocks that were kept for that reason
}

// definedStack is what the trace has got of one. Unlike a stack, it outlasts changes of the process's code.
type definedStack struct {
	// These are of lasting blocks.
	bytes     float64
	batches   int
	lastBatch int

	matters bool
}

// definer is the trace's table of stacks, as one process sees it.
type definer interface {
	// intern appends the callers of the stack within, unless that is 0.
	intern(stack code.Stack, pythonFrames []uint64, within trace.ID) trace.ID
	wantLines(stack trace.ID)
}

// stackTable knows a process's stacks by a hash of their frames. It defines one in the trace only when a block is kept.
type stackTable struct {
	trace definer
	batch int // counts from 1
	seed  maphash.Seed

	byHash        map[uint64]*stack
	waiting       []uint64 // the hashes of those that have their frames
	waitingFrames int

	defined       map[trace.ID]*definedStack
	definedFrames int
}

func newStackTable(to definer) *stackTable {
	return &stackTable{
		trace: to, batch: 1, seed: maphash.MakeSeed(),
		byHash: map[uint64]*stack{}, defined: map[trace.ID]*definedStack{},
	}
}

func (t *stackTable) hashOf(words []uint64) uint64 {
	const wordSize = 8
	return maphash.Bytes(t.seed, unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(words))), wordSize*len(words)))
}

// find returns the stack of a well-formed sample. It does not keep the slices.
func (t *stackTable) find(s *sample, taken frames, within trace.ID) *stack {
	hash := t.hashOf(taken.native) ^ t.hashOf(taken.python)<<1
	hash ^= uint64(within)<<16 ^ uint64(s.function)<<8 ^ uint64(s.stackEnd)
	found := t.byHash[hash]
	if found == nil {
		found = &stack{function: s.function, end: stackEnds[s.stackEnd], within: within}
		t.byHash[hash] = found
	}
	if !found.hasLasting && found.frames.native == nil {
		found.frames = frames{native: slices.Clone(taken.native), python: slices.Clone(taken.python)}
		t.waiting = append(t.waiting, hash)
		t.waitingFrames += len(taken.native) + len(taken.python)
	}
	return found
}

// define gives a stack its ID for a block that is kept, and returns how many frames that added to the trace.
// Those of lasting blocks come first in a batch.
func (t *stackTable) define(s *stack, isLasting bool) (newFrames int) {
	if s.hasLasting || s.id != 0 && !isLasting {
		return 0
	}
	s.hasLasting = isLasting
	taken := code.Stack{Callee: code.Location{Function: functionNames[s.function]}, End: s.end, MayWait: true}
	kept := s.frames
	count := len(t.defined)
	isCrowded := count >= maxWholeStacks || t.definedFrames >= maxTableFrames
	switch {
	case !isLasting && (count >= maxBriefStacks || isCrowded):
		kept = frames{}
		taken.End = trace.StackNotTaken
	case count >= maxStacks:
		kept = frames{}
		taken.End = trace.StackDropped
	case isCrowded && len(kept.native) > cutDepth:
		kept.native = kept.native[:cutDepth]
		kept.python = kept.python[:min(len(kept.python), cutDepth*python.FrameWords)]
		taken.End = trace.StackDropped
	}
	taken.Callers = kept.callers()
	within := s.within
	if isCut := len(kept.native) < len(s.frames.native); isCut {
		within = 0
	}
	s.id = t.trace.intern(taken, kept.python, within)
	if t.defined[s.id] != nil {
		return 0
	}
	t.defined[s.id] = &definedStack{}
	newFrames = max(len(kept.native), len(kept.python)/python.FrameWords)
	t.definedFrames += newFrames
	return newFrames
}

// noteLasting counts a lasting block to its stack, which has been defined.
func (t *stackTable) noteLasting(s *stack, bytes float64) {
	d := t.defined[s.id]
	d.bytes += bytes
	if d.lastBatch != t.batch {
		d.lastBatch = t.batch
		d.batches++
	}
	if !d.matters && (d.batches >= batchesThatMatter || d.bytes >= bytesThatMatter) {
		d.matters = true
		t.trace.wantLines(s.id)
	}
}

// endBatch lets go of the frames, and of the stacks that had no block kept.
func (t *stackTable) endBatch() {
	for _, hash := range t.waiting {
		s := t.byHash[hash]
		s.frames = frames{}
		if s.id == 0 {
			delete(t.byHash, hash)
		}
	}
	t.batch++
	t.waiting = nil
	t.waitingFrames = 0
	if len(t.byHash) > 2*maxStacks {
		t.forget()
	}
}

// forget is for when addresses change their meaning. It must come between two batches.
func (t *stackTable) forget() { clear(t.byHash) }
