package ebpf

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/record/code"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/bpf"
	"github.com/mrtrace/mrtrace/internal/symbolize/python"
	"github.com/mrtrace/mrtrace/internal/symbolize/unwind"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// stackReader gives the stack of a record its ID. The programs copy a stack that they can't walk.
// It is unwound here, and the rules of its frames are published, so that they can walk it next time.
type stackReader struct {
	programs *bpf.Programs
	table    *code.Stacks
	targets  *targets
	spaces   *spaces

	// These are reused, so that a known stack costs no allocation.
	key     []byte
	callers []uint64
}

// maxCachedStacks bounds the cache of a script that compiles new code without end.
const maxCachedStacks = 1 << 14

// stackCache is what holds for a process until it maps more code.
type stackCache struct {
	walked    map[string]trace.ID      // by callee, return addresses and Python frames
	published map[uint64]time.Duration // the uptime at which a rule was, by return address
	hasReread bool                     // /proc has been asked for unknown code
}

func (c *stackCache) reset() { *c = stackCache{} }

// idOf returns the ID of a call's stack. Syscall is the name of a system call, and empty for a probed function.
func (r *stackReader) idOf(p *process, call *bpf.Call, syscall string) trace.ID {
	if call.Copied != nil {
		frames, end := r.unwind(p, call)
		return r.intern(p, call.Row, syscall, frames, scriptOf(p, call), end)
	}
	// The name's length tells a system call from the row with its number.
	r.key = binary.AppendUvarint(r.key[:0], uint64(call.Row)<<8|uint64(len(syscall)))
	r.key = binary.AppendUvarint(r.key, uint64(len(call.Walked)))
	r.key = append(r.key, call.Walked...)
	for _, word := range call.Python {
		r.key = binary.NativeEndian.AppendUint64(r.key, word)
	}
	if id, known := p.stacks.walked[string(r.key)]; known && !call.PythonIsCut {
		return id
	}
	frames, end := walkedFrames(call.Walked)
	script := scriptOf(p, call)
	id := r.intern(p, call.Row, syscall, frames, script, end)
	if p.stacks.walked == nil || len(p.stacks.walked) >= maxCachedStacks {
		p.stacks.walked = map[string]trace.ID{}
	}
	if !script.IsCut {
		p.stacks.walked[string(r.key)] = id
	}
	return id
}

func scriptOf(p *process, call *bpf.Call) python.Stack {
	script := p.python.codes.Resolve(call.Python)
	script.IsCut = script.IsCut || call.PythonIsCut
	return script
}

// isOwnCall reports whether the preloaded library has made a system call. It makes its own without libc.
func isOwnCall(p *process, call *bpf.Call) bool {
	const wordSize = 8
	var caller uint64
	if call.Copied != nil {
		caller = call.Copied.Registers[unwind.PCRegister]
	} else if len(call.Walked) >= wordSize {
		caller = binary.NativeEndian.Uint64(call.Walked)
	}
	m, _ := p.Space.Find(caller)
	return m.IsOwn()
}

func walkedFrames(returnAddresses []byte) ([]unwind.Frame, trace.StackEnd) {
	if len(returnAddresses) == 0 {
		return nil, trace.StackNotTaken
	}
	const wordSize = 8
	var frames []unwind.Frame
	for word := range slices.Chunk(returnAddresses, wordSize) {
		frames = append(frames, unwind.Frame{PC: binary.NativeEndian.Uint64(word)})
	}
	return frames, trace.StackWhole
}

func (r *stackReader) intern(
	p *process, row int, syscall string, frames []unwind.Frame, script python.Stack, end trace.StackEnd,
) trace.ID {
	callee := code.Location{Function: syscall}
	if syscall == "" {
		callee = r.targets.locate(p.Space, row)
	}
	r.callers = r.callers[:0]
	for _, frame := range frames {
		r.callers = append(r.callers, frame.Address())
	}
	return r.table.Intern(code.Stack{Callee: callee, Callers: r.callers, Script: script, End: end}, p.Space, p.Thread)
}

func (r *stackReader) unwind(p *process, call *bpf.Call) ([]unwind.Frame, trace.StackEnd) {
	copied := call.Copied
	frames, end := copied.Unwind(p.Space.UnwindTable)
	if end == trace.StackUnknownCode && !p.stacks.hasReread { // mprotect and mremap make code too
		r.spaces.readMissing(p)
		p.stacks.hasReread = true
		frames, end = copied.Unwind(p.Space.UnwindTable)
	}
	if end == trace.StackUnreadable && copied.Dropped {
		end = trace.StackDropped
	}
	isTooComplex := func(f unwind.Frame) bool { return f.Step.Base == unwind.NotSimple }
	if end == trace.StackWhole && !slices.ContainsFunc(frames, isTooComplex) {
		r.publish(p, call, frames)
	}
	return frames, end
}

func (r *stackReader) publish(p *process, call *bpf.Call, frames []unwind.Frame) {
	if p.stacks.published == nil {
		p.stacks.published = map[uint64]time.Duration{}
	}
	now := bpf.Now()
	for _, frame := range frames {
		// A copy from before the rule was published is no sign that the rule has been evicted.
		if p.stacks.published[frame.PC] < call.Time {
			r.programs.AddUnwindRule(p.PID, call.Layout, frame)
			p.stacks.published[frame.PC] = now
		}
	}
}
