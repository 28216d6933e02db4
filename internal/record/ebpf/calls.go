package ebpf

import (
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
	w.writeEvent(call, e)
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
		w.writeEvent(call, e)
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

func (w *callWriter) writeEvent(call *bpf.Call, e *trace.Event) {
	if e.Op == trace.OpAcquire && call.Values.Failed {
		call.Limits.Write(w.recorder, e)
	}
	w.recorder.Write(e)
}

func (w *callWriter) writeDescriptors(p *process, r *bpf.Descriptors) {
	if p != nil {
		e := trace.Event{Time: w.recorder.Since(r.Time), Process: p.ID, Thread: uint32(r.TID)}
		r.Write(w.recorder, &e)
	}
}
