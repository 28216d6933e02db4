package ebpf

import (
	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/calls"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/bpf"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// syscallWriter records the changes to processes' host memory.
type syscallWriter struct {
	recorder *record.Recorder
	stacks   *stackReader

	event trace.Event // reused
}

// write takes nil for a process that is not known.
func (w *syscallWriter) write(p *process, call *bpf.Syscall) {
	if p == nil || p.SharesMemory {
		return // the launcher, or a child that is about to exec
	}
	e := &w.event
	*e = trace.Event{Time: w.recorder.Since(call.Time), Process: p.ID, Thread: uint32(call.TID), Kind: trace.KindHost}
	if call.Row == unix.SYS_FALLOCATE {
		w.countFallocate(p, call)
		return
	}
	made := calls.Syscall{
		Number: call.Row, Values: &call.Values, IsMemory: call.IsMemory, Inode: call.Inode, WasMapped: call.WasMapped,
	}
	if isEvent := p.host.Decode(w.recorder, &p.Process, &made, e); !isEvent {
		return
	}
	mapsOwnData := e.Flags&trace.FlagReplaces != 0 && p.Space.IsOwn(e.Address) // as the loader does
	if mapsOwnData || isOwnCall(p, &call.Call) {
		return
	}
	if call.Walked != nil || call.Copied != nil {
		e.Stack = w.stacks.idOf(p, &call.Call, calls.SyscallNames[call.Row])
	}
	if call.Values.Failed {
		call.Limits.Write(w.recorder, e)
	}
	w.recorder.Write(e)
}

// countFallocate records how much a process has allocated in files, in whole MiB.
func (w *syscallWriter) countFallocate(p *process, call *bpf.Syscall) {
	const (
		largestLength = 1 << 40 // so that the sum can't overflow
		unit          = 1 << 20
	)
	p.fallocated += int64(min(call.Values.Fields[3], largestLength))
	w.recorder.WriteSample(&trace.Sample{Time: w.recorder.Since(call.Time), Process: p.ID, Readings: []trace.Reading{
		{Metric: trace.MetricFallocated, Value: p.fallocated / unit * unit},
	}})
}

// adoptHostMemory notes where a running process's heaps can grow: in its reservations, and at its break.
func adoptHostMemory(recorder *record.Recorder, p *process) {
	mappings, _ := p.Thread.Mappings(func(string) bool { return true })
	now := recorder.Now()
	write := func(op trace.Op, address, length uint64) {
		recorder.Write(&trace.Event{
			Time: now, Process: p.ID, Kind: trace.KindHost, Op: op, Address: address, Length: length,
		})
	}
	var heap proc.Mapping
	for _, m := range mappings {
		if m.Path == "[heap]" {
			heap = m
		} else if m.Inode == 0 && m.Permissions == "---p" {
			write(trace.OpReserve, m.Start, m.End-m.Start)
		}
	}
	if heap.End != 0 {
		write(trace.OpBreak, heap.End, 0)
	}
}
