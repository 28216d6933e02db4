package preload

import (
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/record/calls"
	"github.com/mrtrace/mrtrace/internal/record/code"
	"github.com/mrtrace/mrtrace/internal/record/probes"
	"github.com/mrtrace/mrtrace/internal/trace"
)

const (
	// maxCallStacks bounds the hashes that are kept for a script that compiles new code without end.
	maxCallStacks = 1 << 15
	// limitsInterval is how often the limits are read for a call that keeps failing.
	limitsInterval = time.Second
)

// callWriter turns the calls of one process into events. It allocates nothing for a known stack.
type callWriter struct {
	*stream
	ring     ringReader // of the latest pass
	frames   stackReader
	host     calls.Host
	segments segments

	// known has stacks by the library's hashes, and older those from before it was told to forget them.
	known, older map[uint64]trace.ID
	libraries    map[*code.Module]bool // that the trace names for this process

	now        time.Duration // when the pass began
	lastMoved  time.Duration // when the ring was last seen to move, or to be empty
	limitsDue  time.Duration
	blindSpots uint32 // that have been noted

	// These are reused.
	call   call
	event  trace.Event
	values probes.Values
}

// longestWrite is how long an unfinished call may hold up those after it.
const longestWrite = 200 * time.Millisecond

func newCallWriter(s *stream, segments segments) *callWriter {
	s.recorder.Write(&trace.Wrapped{Process: s.process.ID})
	return &callWriter{
		stream: s, segments: segments, frames: stackReader{shared: s.memory.shared},
		known: map[uint64]trace.ID{}, libraries: map[*code.Module]bool{},
	}
}

// open starts a pass. After an error the memory is corrupt.
func (w *callWriter) open(hasEnded bool) (err error) {
	w.ring, err = openRing(w.memory.shared, hasEnded)
	w.now = w.latest
	if !hasEnded {
		w.now = w.recorder.Now()
	}
	w.frames.chunksRead = 0
	w.noteBlindSpots()
	return err
}

func (w *callWriter) close() {
	w.ring.close()
	if oldest := oldestCall(w.memory.shared); w.ring.read > 0 || oldest == nil {
		w.lastMoved = w.now
	} else if w.now-w.lastMoved > longestWrite {
		oldest.abandon()
	}
	if w.frames.lacksCodes || len(w.known) >= maxCallStacks {
		w.forgetStacks()
	}
	w.frames.askForCodes()
}

// isBusy reports whether the last pass found much. The writer may be nil.
func (w *callWriter) isBusy() bool { return w != nil && w.ring.read >= callCount/16 }

func (w *callWriter) forgetStacks() {
	w.older = w.known
	w.known = map[uint64]trace.ID{}
	for i := range w.memory.knownStacks {
		atomic.StoreUint64(&w.memory.knownStacks[i], 0)
	}
}

// timeOfCall keeps to the process's life in the trace, whatever the process says.
func (w *callWriter) timeOfCall(reading uint64) time.Duration {
	return max(min(w.clock.toTrace(reading), w.now), w.recorder.Ledger.Processes[w.process.ID].Time)
}

func (w *callWriter) write(c *call) error {
	if c.frameCount > 0 {
		if err := w.defineStack(c); err != nil {
			return err
		}
	}
	e := &w.event
	*e = trace.Event{Time: w.timeOfCall(c.ended), Process: w.process.ID, Thread: c.thread}
	w.values = probes.Values{
		Fields: c.fields, Blob: c.blob, File: c.inode, Result: c.result, Errno: c.errorNumber, Failed: c.hasFailed != 0,
		UnreadableField: c.unreadable&(1<<probes.FieldCount-1) != 0,
		UnreadableBlob:  c.unreadable>>probes.FieldCount != 0,
	}
	switch c.sort {
	case sortRow:
		if int(c.number) >= len(probes.Table) || probes.Table[c.number].Sampled {
			return errCall
		}
		w.writeRow(c, e)
	case sortSyscall, sortBlock:
		w.writeSyscall(c, e)
	case sortClose, sortCopy:
		changed := calls.Descriptors{First: uint32(c.fields[0]), Last: uint32(c.fields[1]), IsCopy: c.sort == sortCopy}
		changed.Write(w.recorder, e)
	default:
		return errCall
	}
	return nil
}

func (w *callWriter) writeRow(c *call, e *trace.Event) {
	e.Duration = max(e.Time-w.timeOfCall(c.started), 0)
	probes.Table[c.number].Decode(e, &w.values)
	if e.Op == 0 {
		return
	}
	e.Stack = w.stackOf(c)
	e.Device = w.recorder.DeviceID(w.values.Device)
	if e.Kind == trace.KindMR {
		w.process.LastRegionCall = e.Time
	}
	w.writeEvent(c, e)
}

func (w *callWriter) writeSyscall(c *call, e *trace.Event) {
	made := calls.Syscall{
		Number: int(c.number), Values: &w.values, IsMemory: c.backing == backingMemory, Inode: c.inode,
	}
	if c.inode != 0 && c.hasFailed == 0 {
		const offsetArgument = 5
		made.WasMapped = w.segments.wasMapped(c.inode) && c.fields[offsetArgument] == 0
	}
	e.Kind = trace.KindHost
	if isEvent := w.host.Decode(w.recorder, w.process, &made, e); !isEvent {
		return
	}
	if c.stack != 0 {
		e.Stack = w.stackOf(c)
	}
	w.writeEvent(c, e)
}

func (w *callWriter) writeEvent(c *call, e *trace.Event) {
	if e.Op == trace.OpAcquire && e.Has(trace.FlagFailed) && (c.isAwaited != 0 || w.now >= w.limitsDue) {
		w.limitsDue = w.now + limitsInterval
		if limits, err := calls.ReadLimits(w.process.Thread); err == nil {
			limits.Write(w.recorder, e)
		}
	}
	w.recorder.Write(e)
}

func (w *callWriter) defineStack(c *call) error {
	if c.frameCount > maxFrames || int(c.stackEnd) >= len(stackEnds) {
		return errStack
	}
	taken, err := w.frames.takeFrames(c.firstChunk, c.frameCount, c.pythonWords)
	if err != nil {
		return err
	}
	if c.codeVersion > w.code.version { // earlier samples are of the code as it was
		if err := w.reader.read(c.ended, w.stream); err != nil {
			return err
		}
	}
	w.findCode(c.codeVersion)
	stack := code.Stack{
		Callee: w.calleeOf(c), Callers: taken.callers(), Script: w.frames.codes.Resolve(taken.python),
		End: stackEnds[c.stackEnd], MayWait: c.sort == sortBlock,
	}
	w.known[c.stack] = w.stacks.Intern(stack, w.process.Space, w.process.Thread)
	return nil
}

// stackOf gives a call that has no frames a stack of just its function.
func (w *callWriter) stackOf(c *call) trace.ID {
	key := c.stack
	end := trace.StackDropped
	if key == 0 {
		key = c.callee<<16 | uint64(c.number)
		end = trace.StackNotTaken
	}
	id, isKnown := w.known[key]
	if !isKnown {
		id, isKnown = w.older[key]
	}
	if !isKnown {
		id = w.stacks.Intern(code.Stack{Callee: w.calleeOf(c), End: end}, w.process.Space, w.process.Thread)
		w.known[key] = id
	}
	return id
}

func (w *callWriter) calleeOf(c *call) code.Location {
	switch {
	case c.sort == sortBlock && c.number == unix.SYS_MUNMAP:
		return code.Location{Function: "free"}
	case c.sort == sortBlock:
		return code.Location{Function: "malloc"}
	case c.sort != sortRow || int(c.number) >= len(probes.Table):
		return code.Location{Function: calls.SyscallNames[int(c.number)]}
	}
	callee := code.Location{Function: probes.Table[c.number].Name()}
	if module, address := w.process.Space.Find(c.callee); module != nil {
		callee.Module = module
		callee.Address = address
		w.writeLibrary(module)
	}
	return callee
}
