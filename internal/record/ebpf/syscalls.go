package ebpf

import (
	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/bpf"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// syscallNames has the system calls that become events.
var syscallNames = map[int]string{
	unix.SYS_BRK:      "brk",
	unix.SYS_MMAP:     "mmap",
	unix.SYS_MREMAP:   "mremap",
	unix.SYS_MUNMAP:   "munmap",
	unix.SYS_MPROTECT: "mprotect",
	unix.SYS_MADVISE:  "madvise",
	unix.SYS_SHMAT:    "shmat",
	unix.SYS_SHMDT:    "shmdt",
}

// syscallWriter records the changes to processes' host memory.
type syscallWriter struct {
	recorder *record.Recorder
	stacks   *stackReader

	event trace.Event // reused
}

// hostState is what the syscallWriter keeps for a process.
type hostState struct {
	segments
	fallocated int64 // bytes in all
}

// write takes nil for a process that is not known.
func (w *syscallWriter) write(p *process, call *bpf.Syscall) {
	if p == nil || p.SharesMemory {
		return // the launcher, or a child that is about to exec
	}
	e := &w.event
	*e = trace.Event{Time: w.recorder.Since(call.Time), Process: p.ID, Thread: uint32(call.TID), Kind: trace.KindHost}
	if isEvent := w.decode(p, call, e); !isEvent {
		return
	}
	mapsOwnData := e.Flags&trace.FlagReplaces != 0 && p.Space.IsOwn(e.Address) // as the loader does
	if mapsOwnData || isOwnCall(p, &call.Call) {
		return
	}
	if call.Walked != nil || call.Copied != nil {
		e.Stack = w.stacks.idOf(p, &call.Call, syscallNames[call.Row])
	}
	if call.Values.Failed {
		writeLimits(w.recorder, p, &call.Call)
	}
	w.recorder.Write(e)
}

// decode fills in an event, or returns false for a call that makes none.
func (w *syscallWriter) decode(p *process, call *bpf.Syscall, e *trace.Event) (isEvent bool) {
	args := &call.Values.Fields
	result := call.Values.Result
	// Most of them take a range first.
	e.Address = args[0]
	e.Length = args[1]
	switch call.Row {
	case unix.SYS_BRK:
		e.Op = trace.OpBreak
		e.Address = result
		e.Length = 0
	case unix.SYS_MMAP:
		isEvent = decodeMmap(call, e)
		if e.Has(trace.FlagShared) && p.host.borrowsFile(call) {
			e.Flags |= trace.FlagImported
		}
		return isEvent
	case unix.SYS_MUNMAP:
		e.Op = trace.OpUnmap
	case unix.SYS_MREMAP:
		e.Op = trace.OpResize
		e.Offset = args[0]  // the old address
		e.Context = args[1] // the old length
		e.Address = result
		e.Length = args[2]
	case unix.SYS_MPROTECT:
		e.Op = trace.OpCommit
		return w.recorder.Ledger.Processes[p.ID].HasReserved(e.Address, e.Length)
	case unix.SYS_MADVISE:
		e.Op = trace.OpDiscard
	case unix.SYS_SHMGET:
		if creates := args[2]&unix.IPC_CREAT != 0 || args[0] == unix.IPC_PRIVATE; creates {
			p.host.lastSegment = sharedSegment{id: result, size: args[1]}
		}
		return false
	case unix.SYS_SHMAT:
		e.Op = trace.OpAcquire
		e.Flags = trace.FlagShared
		e.Address = result
		e.Length = segmentSize(p, args[0], result)
		if borrowsSegment(p, args[0], e.Length) {
			e.Flags |= trace.FlagImported
		}
	case unix.SYS_SHMDT:
		e.Op = trace.OpRelease
		e.Length = 0
	case unix.SYS_FALLOCATE:
		w.countFallocate(p, call)
		return false
	}
	return true
}

func decodeMmap(call *bpf.Syscall, e *trace.Event) (isEvent bool) {
	flags := call.Values.Fields[3]
	isWritable := call.Values.Fields[2]&unix.PROT_WRITE != 0
	isShared := flags&unix.MAP_SHARED != 0
	e.Address = call.Values.Result
	if flags&unix.MAP_FIXED != 0 {
		e.Flags |= trace.FlagReplaces
	}
	switch {
	case !call.IsMemory || flags&unix.MAP_STACK != 0:
		e.Op = trace.OpMap
	case isWritable && isShared:
		e.Op = trace.OpAcquire
		e.Flags |= trace.FlagShared
	case isWritable:
		e.Op = trace.OpAcquire
	case isShared:
		e.Op = trace.OpMap
	default:
		e.Op = trace.OpReserve
	}
	if !call.Values.Failed {
		return true
	}
	e.Flags = trace.FlagFailed
	e.Error = int32(unix.ENOMEM)
	e.Address = 0
	// Libraries ask for huge pages on the off chance.
	return e.Op == trace.OpAcquire && flags&unix.MAP_HUGETLB == 0
}

// countFallocate records how much a process has allocated in files, in whole MiB.
func (w *syscallWriter) countFallocate(p *process, call *bpf.Syscall) {
	const (
		largestLength = 1 << 40 // so that the sum can't overflow
		unit          = 1 << 20
	)
	p.host.fallocated += int64(min(call.Values.Fields[3], largestLength))
	w.recorder.WriteSample(&trace.Sample{Time: w.recorder.Since(call.Time), Process: p.ID, Readings: []trace.Reading{
		{Metric: trace.MetricFallocated, Value: p.host.fallocated / unit * unit},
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
