package ebpf

import (
	"cmp"

	"github.com/mrtrace/mrtrace/internal/record/ebpf/bpf"
	"github.com/mrtrace/mrtrace/internal/record/probes"
	"github.com/mrtrace/mrtrace/internal/trace"
)

func (s *Session) called(call *bpf.Call) {
	p := s.processes[call.PID]
	if p == nil {
		// A child can inherit working breakpoints after the record of its fork was lost.
		s.Write(&trace.Loss{Time: s.since(call.Time), Calls: 1})
		return
	}
	e := &s.event
	*e = trace.Event{Time: s.since(call.Time), Duration: call.Time - call.Started, Process: p.id, Thread: uint32(call.TID)}
	probes.Table[call.Row].Decode(e, &call.Values)
	isRecorded := e.Kind != trace.KindHeap || s.isInHeapWindow(p, call)
	if e.Kind == trace.KindHeap && (e.Op == trace.OpRelease && e.Handle == 0 || !isRecorded && p.mallocs == nil) {
		return
	}
	e.Stack, e.Device = s.stacks.of(p, call, "", func() { s.readAddressSpace(p) }), s.DeviceID(call.Values.Device)
	if e.Kind == trace.KindHeap {
		s.noteMalloc(p, e, call)
	}
	if !isRecorded {
		return
	}
	if e.Op == trace.OpAcquire {
		s.noteLimits(p, call)
	}
	if s.Write(e); e.Kind == trace.KindMR {
		s.noteCall(p, e)
	}
}

// descriptorsChanged records only what concerns GPU memory.
func (s *Session) descriptorsChanged(r *bpf.Descriptors) {
	p := s.processes[r.PID]
	if p == nil {
		return
	}
	held, first, last := s.Ledger.Processes[p.id], uint64(r.First), uint64(r.Last)
	e := trace.Event{Time: s.since(r.Time), Process: p.id, Thread: uint32(r.TID), Handle: first}
	if r.IsCopy {
		e.Op, e.Descriptor, e.Kind = trace.OpCopyDescriptor, int32(r.Last), cmp.Or(held.KindOfDescriptors(first, first), held.KindOfDescriptors(last, last))
	} else {
		e.Op, e.Length, e.Kind = trace.OpCloseDescriptors, last-first+1, held.KindOfDescriptors(first, last)
	}
	if e.Kind != 0 {
		s.Write(&e)
	}
}
