package capture

import (
	"cmp"

	"github.com/mrtrace/mrtrace/internal/bpf"
	"github.com/mrtrace/mrtrace/internal/probes"
	"github.com/mrtrace/mrtrace/internal/trace"
)

func (s *session) called(call *bpf.Call) {
	p := s.processes[call.PID]
	if p == nil {
		// A child can inherit working breakpoints after the record of its fork was lost.
		s.write(&trace.Loss{Time: s.since(call.Time), Calls: 1})
		return
	}
	e := &s.event
	*e = trace.Event{Time: s.since(call.Time), Duration: call.Time - call.Started, Process: p.id, Thread: uint32(call.TID)}
	probes.Table[call.Row].Decode(e, &call.Values)
	if e.Kind == trace.KindHeap && (!s.isInHeapWindow(p, call) || e.Op == trace.OpRelease && e.Handle == 0) {
		return
	}
	e.Stack, e.Device = s.stacks.of(p, call, "", func() { s.readAddressSpace(p) }), s.deviceID(call.Values.Device)
	if e.Op == trace.OpAcquire {
		s.noteLimits(p, call)
	}
	if s.write(e); e.Kind == trace.KindMR {
		s.noteCall(p, e)
	}
}

// descriptorsChanged records only what concerns GPU memory.
func (s *session) descriptorsChanged(r *bpf.Descriptors) {
	p := s.processes[r.PID]
	if p == nil {
		return
	}
	held, first, last := s.ledger.Processes[p.id], uint64(r.First), uint64(r.Last)
	e := trace.Event{Time: s.since(r.Time), Process: p.id, Thread: uint32(r.TID), Handle: first}
	if r.IsCopy {
		e.Op, e.Descriptor, e.Kind = trace.OpCopyDescriptor, int32(r.Last), cmp.Or(held.KindOfDescriptors(first, first), held.KindOfDescriptors(last, last))
	} else {
		e.Op, e.Length, e.Kind = trace.OpCloseDescriptors, last-first+1, held.KindOfDescriptors(first, last)
	}
	if e.Kind != 0 {
		s.write(&e)
	}
}

func (s *session) deviceID(name []byte) trace.ID {
	id, known := s.devices[string(name)]
	if !known {
		s.write(&trace.Device{Name: string(name)})
		id = lastID(s.ledger.Devices)
		s.devices[string(name)] = id
	}
	return id
}
