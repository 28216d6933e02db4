package ebpf

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/bpf"
	"github.com/mrtrace/mrtrace/internal/record/probes"
	"github.com/mrtrace/mrtrace/internal/symbolize/unwind"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// stacks gives each distinct stack and location its ID in the trace.
type stacks struct {
	*symbolizer
	recorder  *record.Recorder
	programs  *bpf.Programs
	locations map[place]trace.ID
	ids       map[string]trace.ID
	key       []byte
}

type place struct {
	module   *module
	address  uint64
	function string // set for the probed function, whose own symbol may be an alias
}

// stackCache is what holds for a process until it maps more code.
type stackCache struct {
	walked    map[string]trace.ID      // by row and return addresses
	published map[uint64]time.Duration // by return address
	reread    bool
}

func (c *stackCache) forgetStacks() { *c = stackCache{} }

func newStacks(r *record.Recorder, programs *bpf.Programs) *stacks {
	return &stacks{symbolizer: newSymbolizer(r), recorder: r, programs: programs, locations: map[place]trace.ID{}, ids: map[string]trace.ID{}}
}

// callee is a row of the probe table, or a system call's name.
type callee struct {
	row     int
	syscall string
}

// of returns a call's stack. It calls reread if the stack leads to code that the process was not known to have.
func (st *stacks) of(p *process, call *bpf.Call, syscall string, reread func()) trace.ID {
	called := callee{call.Row, syscall}
	if call.Copied != nil {
		frames, end := st.unwind(p, call, reread)
		return st.intern(p, called, frames, end)
	}
	st.key = append(binary.AppendUvarint(st.key[:0], uint64(call.Row)<<8|uint64(len(syscall))), call.Walked...)
	if id, known := p.walked[string(st.key)]; known {
		return id
	}
	end := trace.StackNotTaken
	var frames []unwind.Frame
	for word := range slices.Chunk(call.Walked, 8) {
		frames, end = append(frames, unwind.Frame{PC: binary.NativeEndian.Uint64(word)}), trace.StackWhole
	}
	if p.walked == nil {
		p.walked = map[string]trace.ID{}
	}
	id := st.intern(p, called, frames, end)
	p.walked[string(st.key)] = id
	return id
}

func (st *stacks) unwind(p *process, call *bpf.Call, reread func()) ([]unwind.Frame, trace.StackEnd) {
	code := func(address uint64) (*unwind.Table, uint64) {
		m, inFile := p.space.find(address)
		if m == nil {
			return nil, 0
		}
		return m.unwindTable(), inFile
	}
	frames, end := unwind.Unwind(call.Copied.Registers, call.Copied.Word, code)
	if end == trace.StackUnknownCode && !p.reread { // mprotect and mremap make code too
		reread()
		p.reread = true
		frames, end = unwind.Unwind(call.Copied.Registers, call.Copied.Word, code)
	}
	if end == trace.StackUnreadable && call.Copied.Dropped {
		end = trace.StackDropped
	}
	if end == trace.StackWhole && !slices.ContainsFunc(frames, func(f unwind.Frame) bool { return f.Step.Base == unwind.NotSimple }) {
		st.publish(p, call, frames)
	}
	return frames, end
}

func (st *stacks) publish(p *process, call *bpf.Call, frames []unwind.Frame) {
	if p.published == nil {
		p.published = map[uint64]time.Duration{}
	}
	now := bpf.Now()
	for _, frame := range frames {
		// A copy from before the rule was published is no sign that the rule has been evicted.
		if p.published[frame.PC] < call.Time {
			st.programs.Publish(p.pid, call.Layout, frame)
			p.published[frame.PC] = now
		}
	}
}

func (st *stacks) intern(p *process, called callee, frames []unwind.Frame, end trace.StackEnd) trace.ID {
	stack := trace.Stack{Locations: []trace.ID{st.location(p, probedPlace(p, called))}, End: end}
	for _, frame := range frames {
		m, address := p.space.find(frame.Address())
		stack.Locations = append(stack.Locations, st.location(p, place{module: m, address: address}))
	}
	key := []byte{byte(end)}
	for _, location := range stack.Locations {
		key = binary.AppendUvarint(key, uint64(location))
	}
	id, known := st.ids[string(key)]
	if !known {
		st.recorder.Write(&stack)
		id = record.LastID(st.recorder.Ledger.Stacks)
		st.ids[string(key)] = id
	}
	return id
}

// probedPlace is the function that was called. The record does not say in which
// module, so of several that define it, this is the one that was mapped last.
func probedPlace(p *process, called callee) place {
	if called.syscall != "" {
		return place{function: called.syscall}
	}
	for _, in := range slices.Backward(p.space) {
		matches := in.module.matches
		if in.module.allocator != nil {
			matches = slices.Concat(matches, in.module.allocator.matches)
		}
		for _, match := range matches {
			if match.Row == called.row {
				return place{in.module, match.Function.Address, match.Probe().Symbol}
			}
		}
	}
	return place{function: probes.Table[called.row].Symbol}
}

func (st *stacks) location(p *process, at place) trace.ID {
	id, known := st.locations[at]
	if known {
		return id
	}
	st.recorder.Write(&trace.Location{Module: moduleID(st.recorder, at.module), Address: at.address})
	id = record.LastID(st.recorder.Ledger.Locations)
	st.locations[at] = id
	if at.function != "" {
		st.recorder.Write(&trace.Symbol{Location: id, Lines: []trace.Line{{Function: at.function}}})
	} else if at.module != nil {
		st.request(id, at.module, at.address, p.anchor.Root())
	}
	return id
}
