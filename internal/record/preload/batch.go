package preload

import (
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// How many blocks of one process go into the trace. A block costs it about 15 bytes.
var (
	// lastingAllowance is for blocks that outlive their batch. The burst takes in a program's start.
	lastingAllowance = allowance{perSecond: 400, burst: 8192}
	// briefAllowance is for those that are born and die in one.
	briefAllowance = allowance{perSecond: 100, burst: 1024}
)

const (
	// examplesPerStack is how many brief blocks are kept in any case of a stack that also has lasting ones.
	// The lasting are judged against their lifetimes.
	examplesPerStack = 4
	// alwaysKeptLength is that of lasting blocks of which a process can't have many.
	alwaysKeptLength = 16 << 20
	// framesPerBlock is how many frames of a new stack cost the trace as much as a block.
	framesPerBlock = 16
	// A batch is written early when it has so many changes, or frames of new stacks.
	maxBatchChanges = 1 << 14
	maxBatchFrames  = 1 << 18
)

var errTooManyBlocks = errors.New("it has more live samples than room for them")

// block is a sampled block that was born in the present batch.
type block struct {
	length  uint64
	weight  uint32
	stack   *stack
	hasDied bool

	chance     float64 // of going into the trace
	keptWeight uint32  // with which it does, or 0
}

// bytes is how much the block stands for. An empty one takes memory too.
func (b *block) bytes() float64 { return float64(b.weight) * float64(max(b.length, 1)) }

// step is a birth or a death that is waiting to be written.
type step struct {
	time    time.Duration
	address uint64
	block   *block // nil for the death of one that is in the trace
	thread  uint32
	op      trace.Op
}

// liveBlock is one that is in the trace or in the batch, and has not died.
type liveBlock struct {
	slot  int32
	birth int32 // its index among the batch's steps, or inTrace
}

const inTrace = -1

// batch gathers a process's births and deaths between two flushes of the trace, and writes a
// share of them. Waiting shows which blocks are brief, and so can be spared most easily.
type batch struct {
	process trace.ID
	write   func(trace.Record)
	stacks  *stackTable
	random  *rand.Rand

	lasting, brief allowance
	steps          []step
	live           map[uint64]liveBlock // by address
}

func newBatch(process trace.ID, write func(trace.Record), stacks *stackTable, random *rand.Rand) *batch {
	return &batch{
		process: process, write: write, stacks: stacks, random: random,
		lasting: lastingAllowance, brief: briefAllowance, live: map[uint64]liveBlock{},
	}
}

// addBirth takes times that never go back, as does addDeath. The block's stack can be changed until the flush.
func (b *batch) addBirth(at time.Duration, slot int32, s *sample, stack frames) (*block, error) {
	if replaced, isLive := b.live[s.address]; isLive {
		b.addDeath(at, replaced.slot, &sample{address: s.address})
	}
	if len(b.live) >= sampleCount {
		return nil, errTooManyBlocks
	}
	born := &block{length: s.length, weight: s.weight, stack: b.stacks.find(s, stack, 0), chance: 1}
	b.live[s.address] = liveBlock{slot: slot, birth: int32(len(b.steps))}
	b.steps = append(b.steps, step{
		time: at, address: s.address, block: born, thread: s.birthThread, op: trace.OpAcquire,
	})
	return born, nil
}

// isFull reports whether the batch should be written without waiting for the trace's flush.
func (b *batch) isFull() bool {
	return len(b.steps) >= maxBatchChanges || b.stacks.waitingFrames >= maxBatchFrames
}

// addDeath ignores a block that was thinned away, or that another has replaced at its address.
func (b *batch) addDeath(at time.Duration, slot int32, s *sample) {
	live, isLive := b.live[s.address]
	if !isLive || live.slot != slot {
		return
	}
	delete(b.live, s.address)
	death := step{time: at, address: s.address, thread: s.deathThread, op: trace.OpRelease}
	if live.birth != inTrace {
		death.block = b.steps[live.birth].block
		death.block.hasDied = true
	}
	b.steps = append(b.steps, death)
}

// flush writes the batch, and starts the next.
func (b *batch) flush() {
	if len(b.steps) == 0 {
		return
	}
	b.thin(b.steps[len(b.steps)-1].time)
	var event trace.Event
	for _, s := range b.steps {
		isKept := s.block == nil || s.block.keptWeight > 0
		if s.op == trace.OpAcquire && !s.block.hasDied {
			b.settle(s.address, isKept)
		}
		if !isKept {
			continue
		}
		event = trace.Event{
			Time: s.time, Process: b.process, Thread: s.thread, Kind: trace.KindHeap, Op: s.op,
			Handle: s.address, Address: s.address,
		}
		if s.op == trace.OpAcquire {
			event.Length = s.block.length
			event.Weight = s.block.keptWeight
			event.Stack = s.block.stack.id
		}
		b.write(&event)
	}
	b.steps = nil
	b.stacks.endBatch()
}

// settle notes what has become of a block that outlives the batch.
func (b *batch) settle(address uint64, isKept bool) {
	if isKept {
		b.live[address] = liveBlock{slot: b.live[address].slot, birth: inTrace}
	} else {
		delete(b.live, address)
	}
}

// thin decides which of the batch's blocks are kept, and defines their stacks.
func (b *batch) thin(now time.Duration) {
	var lasting, brief []*block
	for _, s := range b.steps {
		switch {
		case s.op != trace.OpAcquire:
		case s.block.hasDied:
			brief = append(brief, s.block)
		default:
			lasting = append(lasting, s.block)
		}
	}
	isLarge := func(b *block) bool { return b.length >= alwaysKeptLength }
	shareOut(slices.DeleteFunc(slices.Clone(lasting), isLarge), b.lasting.left(now))
	b.choose(lasting, &b.lasting)

	shareOut(brief, b.brief.left(now))
	for _, block := range brief {
		if block.stack.hasLasting && block.stack.examples < examplesPerStack {
			block.stack.examples++
			block.chance = 1
		}
	}
	b.choose(brief, &b.brief)
}

func (b *batch) choose(blocks []*block, from *allowance) {
	for _, block := range blocks {
		block.keptWeight = draw(block, b.random)
		if block.keptWeight == 0 {
			continue
		}
		newFrames := b.stacks.define(block.stack, !block.hasDied)
		if !block.hasDied {
			b.stacks.noteLasting(block.stack, block.bytes()/block.chance)
		}
		from.spend(1 + float64(newFrames)/framesPerBlock)
	}
}
