package ebpf

import (
	"time"

	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/bpf"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// HeapOptions say when calls of malloc and its family are watched.
type HeapOptions struct {
	// Every call is recorded in a window that opens After the start of the trace, and lasts For a time. 0 is no window.
	After, For time.Duration
	// Never leaves allocators alone outside the window, even where a heap grows.
	Never bool
}

// heapWindow knows whether every call of an allocator is being recorded, and since when in each process.
type heapWindow struct {
	options  HeapOptions
	recorder *record.Recorder
	targets  *targets

	latest windowChange
	end    time.Duration // 0 until it opens
}

// windowChange is what can happen to the window.
type windowChange int

const (
	windowUnchanged windowChange = iota
	windowOpened
	windowClosed
)

func (w *heapWindow) isAhead() bool { return w.options.For > 0 && w.latest == windowUnchanged }

func (w *heapWindow) isOpen() bool { return w.latest == windowOpened }

func (w *heapWindow) isAheadOrOpen() bool { return w.isAhead() || w.isOpen() }

// advance opens or closes the window if that is due. The caller then places or removes the probes.
func (w *heapWindow) advance(now time.Duration) windowChange {
	switch {
	case w.isAhead() && now >= w.options.After:
		w.latest = windowOpened
		w.end = now + w.options.For
	case w.isOpen() && now > w.end:
		w.latest = windowClosed
	default:
		return windowUnchanged
	}
	return w.latest
}

// startFor records that a process's part of the window begins. Its allocator's probes must be in place.
func (w *heapWindow) startFor(p *process) {
	now := w.recorder.Now()
	hasStarted := w.recorder.Ledger.Processes[p.ID].HeapWindow != nil
	if !hasStarted && now < w.end && len(w.targets.allocatorsIn(p.Space)) > 0 {
		w.recorder.Write(&trace.HeapWindow{Process: p.ID, From: now, To: w.end})
	}
}

// contains leaves out calls made while the probes were going in, whose frees may have gone unseen.
func (w *heapWindow) contains(p *process, call *bpf.Call) bool {
	window := w.recorder.Ledger.Processes[p.ID].HeapWindow
	started := w.recorder.Since(call.Started)
	return window != nil && window.From <= started && started <= window.To
}
