package ebpf

import (
	"cmp"

	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/bpf"
	"github.com/mrtrace/mrtrace/internal/record/probes"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// callWriter turns calls of probed functions into events. This is the hot path: it allocates nothing for a known stack.
type callWriter struct {
	recorder    *record.Recorder
	processes   *record.Processes
	stacks      *stackReader
	heapWindow  *heapWindow
	heapSampler *heapSampler
	reconciler  *reconciler

	event trace.Event // reused
}

// write takes nil for a process that is not known.
func (w *callWriter) write(p *process, call *bpf.Call) {
	at := w.recorder.Since(call.Time)
	if p == nil {
		// A child can inherit working breakpoints after the record of its fork was lost.
		w.recorder.Write(&trace.Loss{Time: at, Calls: 1})
		return
	}
	e := &w.event
	*e = trace.Event{Time: at, Duration: call.Time - call.Started, Process: p.ID, Thread: uint32(call.TID)}
	probes.Table[call.Row].Decode(e, &call.Values)
	if e.Kind == trace.KindHeap {
		w.writeHeapCall(p, call, e)
		return
	}
	if e.Op == 0 {
		return
	}
	e.Stack = w.stacks.idOf(p, call, "")
	e.Device = w.recorder.DeviceID(call.Values.Device)
	w.writeEvent(p, call, e)
	w.processes.AnnounceCall(&p.Process, e)
	if e.Kind == trace.KindMR {
		w.reconciler.noteCall(p, e)
	}
}

// writeHeapCall passes a call of an allocator to the process's sample, and writes it if it is in the window of --heap.
func (w *callWriter) writeHeapCall(p *process, call *bpf.Call, e *trace.Event) {
	isNews := p.heap.lastFreed.isNews(e)
	if p.heap.sample != nil {
		w.heapSampler.noteCall(p, call, e, isNews)
	}
	if isNews && w.heapWindow.contains(p, call) {
		e.Stack = w.stacks.idOf(p, call, "")
		w.writeEvent(p, call, e)
	}
}

// lastFreed has some of the addresses that a process has freed, and not been given again.
type lastFreed [16]uint64

// isNews notes a call of an allocator. It returns false for a free of nothing, and for one that was
// seen already, as when operator delete calls free.
func (l *lastFreed) isNews(e *trace.Event) bool {
	const alignment = 16
	slot := &l[e.Handle/alignment%uint64(len(l))]
	isRepeat := *slot == e.Handle
	if e.Op == trace.OpRelease {
		*slot = e.Handle
		return e.Handle != 0 && !isRepeat
	}
	if isRepeat {
		*slot = 0
	}
	return true
}

func (w *callWriter) writeEvent(p *process, call *bpf.Call, e *trace.Event) {
	if e.Op == trace.OpAcquire && call.Values.Failed {
		writeLimits(w.recorder, p, call)
	}
	w.recorder.Write(e)
}

// writeLimits records what a process had and was allowed at the moment that a call failed.
func writeLimits(recorder *record.Recorder, p *process, call *bpf.Call) {
	recorder.WriteSample(&trace.Sample{Time: recorder.Since(call.Time), Process: p.ID, Readings: []trace.Reading{
		{Metric: trace.MetricPinned, Value: call.Limits.Pinned},
		{Metric: trace.MetricMemlockLimit, Value: call.Limits.Memlock},
		{Metric: trace.MetricMappings, Value: call.Limits.Mappings},
		{Metric: trace.MetricAddressSpace, Value: call.Limits.Mapped},
		{Metric: trace.MetricAddressSpaceLimit, Value: call.Limits.AddressSpace},
	}})
}

// writeDescriptors records that descriptors were closed or copied, if one of them stands for an object.
func (w *callWriter) writeDescriptors(p *process, r *bpf.Descriptors) {
	if p == nil {
		return
	}
	held := w.recorder.Ledger.Processes[p.ID]
	first := uint64(r.First)
	last := uint64(r.Last)
	e := trace.Event{Time: w.recorder.Since(r.Time), Process: p.ID, Thread: uint32(r.TID), Handle: first}
	if r.IsCopy {
		e.Op = trace.OpCopyDescriptor
		e.Descriptor = int32(r.Last)
		e.Kind = cmp.Or(held.KindOfDescriptors(first, first), held.KindOfDescriptors(last, last))
	} else {
		e.Op = trace.OpCloseDescriptors
		e.Length = last - first + 1
		e.Kind = held.KindOfDescriptors(first, last)
	}
	if e.Kind != 0 {
		w.recorder.Write(&e)
	}
}
