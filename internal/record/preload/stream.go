package preload

import (
	"fmt"
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/code"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// stream records the heap of one process, and its calls if the library wraps those.
type stream struct {
	recorder *record.Recorder
	stacks   *code.Stacks
	process  *record.Process
	memory   *memory
	clock    clock
	reader   *reader
	batch    *batch
	joiner   joiner
	code     *codeFinder // nil if the tracker follows the process's code
	calls    *callWriter // nil unless they are wrapped

	// Each change is given a time between these, whatever the process says.
	earliest, latest time.Duration

	hasNewCode bool       // the latest pass had a file to find, and so the next may have more
	lost       trace.Loss // so far
}

// clock is a process's CLOCK_MONOTONIC, as the reading that it had at the start of the trace.
type clock time.Duration

func (c clock) toTrace(reading uint64) time.Duration {
	return time.Duration(reading) - time.Duration(c)
}

func (c clock) fromTrace(at time.Duration) uint64 { return uint64(max(at+time.Duration(c), 0)) }

// newStream takes over an offer's memory, and says in the trace that the process is sampled.
// Files is nil if the tracker follows the process's code.
func newStream(session *record.Session, p *record.Process, o offer, files *files) *stream {
	recorder := session.Recorder
	random := rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64()))
	s := &stream{
		recorder: recorder, stacks: session.Stacks, process: p, memory: o.memory, clock: o.clock,
		reader: newReader(o.memory.shared),
		// A tracker that polls has the process only from when it was met.
		earliest: max(o.started, recorder.Ledger.Processes[p.ID].Time),
	}
	s.batch = newBatch(p.ID, recorder.Write, newStackTable(s), random)
	allocatorAddress := o.memory.header.allocator
	if files != nil {
		s.code = &codeFinder{files: files, process: p, notes: &o.memory.notes, beforeChange: s.beforeCodeGoes}
		s.code.startPass()
		s.code.enterAt(allocatorAddress)
	}
	if allocatorAddress == 0 {
		return s
	}
	preloaded := &trace.Preloaded{Time: s.earliest, Process: p.ID}
	if allocator, _ := p.Space.Find(allocatorAddress); allocator != nil {
		preloaded.Allocator = allocator.Name
	}
	recorder.Write(preloaded)
	return s
}

// beginPass is followed by the reading of the calls, and then by readSamples.
func (s *stream) beginPass(now time.Duration) {
	s.latest = max(now, s.earliest)
	s.hasNewCode = false
	if s.code != nil {
		s.code.startPass()
	}
	s.noteIfConfined()
}

// readSamples adds to the batch what happened up to a time. After an error the stream must be closed.
func (s *stream) readSamples(until time.Duration, hasEnded bool) error {
	limit := s.clock.fromTrace(until)
	if hasEnded {
		limit = math.MaxUint64
	}
	err := s.reader.read(limit, s)
	s.joiner.join(s.batch.stacks, until)
	return err
}

func (s *stream) timeOf(reading uint64) time.Duration {
	s.earliest = min(max(s.clock.toTrace(reading), s.earliest), s.latest)
	return s.earliest
}

func (s *stream) born(slot int32, born *sample, stack frames) error {
	s.findCode(born.codeVersion)
	if s.batch.isFull() {
		s.joiner.join(s.batch.stacks, s.earliest)
		s.writeBatch()
	}
	at := s.timeOf(born.born)
	block, err := s.batch.addBirth(at, slot, born, stack)
	if err == nil && s.code == nil {
		s.joiner.addIfCut(at, block, born, stack.native)
	}
	return err
}

// findCode reads the notes on files up to a version.
func (s *stream) findCode(version uint32) {
	if s.code != nil && version > s.code.version {
		s.code.catchUp(version)
		s.hasNewCode = true
	}
}

func (s *stream) died(slot int32, dead *sample) { s.batch.addDeath(s.timeOf(dead.died), slot, dead) }

func (s *stream) intern(stack code.Stack, pythonFrames []uint64, within trace.ID) trace.ID {
	stack.Script = s.reader.codes.Resolve(pythonFrames)
	if outer := s.recorder.Ledger.Stacks[within]; len(outer.Locations) > 0 {
		stack.Outer = outer.Locations[1:] // the sample has its own frame in the probed function
		stack.End = outer.End
	}
	return s.stacks.Intern(stack, s.process.Space, s.process.Thread)
}

func (s *stream) wantLines(stack trace.ID) {
	s.stacks.WantLines(s.recorder.Ledger.Stacks[stack].Locations)
}

func (s *stream) writeBatch() {
	s.batch.flush()
	s.joiner.giveUp()
}

// beforeCodeGoes writes the stacks that are waiting, while their addresses still mean what they did.
func (s *stream) beforeCodeGoes() {
	s.writeBatch()
	s.batch.stacks.forget()
}

// flush writes all that has been read, and what the library has lost.
func (s *stream) flush() {
	s.writeBatch()
	s.earliest = s.latest // as the trace is now complete up to there
	header := &s.memory.header
	more := trace.Loss{
		Time: s.latest, Process: s.process.ID,
		Samples:  gainOf(&header.lostBirths, &s.lost.Samples),
		Calls:    gainOf(&header.lostCalls, &s.lost.Calls),
		Syscalls: gainOf(&header.lostSyscalls, &s.lost.Syscalls),
	}
	if more.Total() > 0 {
		s.recorder.Write(&more)
	}
}

// gainOf returns how far a counter of the library's has risen above what is known, and brings that up to date.
func gainOf(counter *uint64, known *int64) int64 {
	const beyondAnyCount = 1 << 40
	gain := max(int64(min(atomic.LoadUint64(counter), beyondAnyCount))-*known, 0)
	*known += gain
	return gain
}

func (s *stream) noteIfConfined() {
	if atomic.LoadUint32(&s.memory.header.confined) != 0 {
		const reason = "it restricted its own system calls, so its heap was not sampled from then on"
		s.recorder.NoteGap(s.process.ID, trace.Gap{Kind: trace.KindHeap, Reason: reason})
		s.calls.noteEnd("it restricted its own system calls")
	}
}

// abandon is for after an error in reading. Blocks that seem live from now on may have been freed.
func (s *stream) abandon(err error) {
	s.writeBatch()
	reason := fmt.Sprintf("the memory in which its heap samples come was overwritten (%v), so sampling ended", err)
	s.recorder.NoteGap(s.process.ID, trace.Gap{Kind: trace.KindHeap, Reason: reason, HidesReleases: true})
	s.calls.noteEnd("the memory in which they come was overwritten")
}
