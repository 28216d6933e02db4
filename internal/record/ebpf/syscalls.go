package ebpf

import (
	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/bpf"
	"github.com/mrtrace/mrtrace/internal/trace"
)

var syscallNames = map[int]string{
	unix.SYS_BRK: "brk", unix.SYS_MMAP: "mmap", unix.SYS_MREMAP: "mremap", unix.SYS_MUNMAP: "munmap", unix.SYS_MPROTECT: "mprotect",
	unix.SYS_MADVISE: "madvise", unix.SYS_SHMAT: "shmat", unix.SYS_SHMDT: "shmdt",
}

// madeSyscall records a change to a process's host memory.
func (s *Session) madeSyscall(call *bpf.Syscall) {
	p := s.processes[call.PID]
	if p == nil || p.borrows {
		return // the launcher, or a child that is about to exec
	}
	e := &s.event
	*e = trace.Event{Time: s.since(call.Time), Process: p.id, Thread: uint32(call.TID), Kind: trace.KindHost}
	if !s.decodeSyscall(p, call, e) {
		return
	}
	if call.Walked != nil || call.Copied != nil {
		e.Stack = s.stacks.of(p, &call.Call, syscallNames[call.Row], func() { s.readAddressSpace(p) })
	}
	s.noteLimits(p, &call.Call)
	s.Write(e)
}

func (s *Session) decodeSyscall(p *process, call *bpf.Syscall, e *trace.Event) (matters bool) {
	args, result := call.Values.Fields, call.Values.Result
	e.Address, e.Length = args[0], args[1]
	switch call.Row {
	case unix.SYS_BRK:
		e.Op, e.Address, e.Length = trace.OpBreak, result, 0
	case unix.SYS_MMAP:
		return decodeMmap(call, e)
	case unix.SYS_MUNMAP:
		e.Op = trace.OpUnmap
	case unix.SYS_MREMAP:
		e.Op, e.Offset, e.Context, e.Address, e.Length = trace.OpResize, args[0], args[1], result, args[2]
	case unix.SYS_MPROTECT:
		e.Op = trace.OpCommit
		return s.Ledger.Processes[p.id].HasReserved(e.Address, e.Length)
	case unix.SYS_MADVISE:
		e.Op = trace.OpDiscard
	case unix.SYS_SHMGET:
		if args[2]&unix.IPC_CREAT != 0 || args[0] == unix.IPC_PRIVATE {
			p.lastSegment.id, p.lastSegment.size = result, args[1]
		}
		return false
	case unix.SYS_FALLOCATE:
		p.fallocated += int64(min(args[3], 1<<40))
		s.WriteSample(&trace.Sample{Time: e.Time, Process: p.id, Readings: []trace.Reading{{Metric: trace.MetricFallocated, Value: p.fallocated >> 20 << 20}}})
		return false
	case unix.SYS_SHMAT:
		e.Op, e.Flags, e.Address, e.Length = trace.OpAcquire, trace.FlagShared, result, p.segmentSize(args[0], result)
	case unix.SYS_SHMDT:
		e.Op, e.Length = trace.OpRelease, 0
	}
	return true
}

func decodeMmap(call *bpf.Syscall, e *trace.Event) (matters bool) {
	protection, flags := call.Values.Fields[2], call.Values.Fields[3]
	if flags&unix.MAP_FIXED != 0 {
		e.Flags |= trace.FlagReplaces
	}
	switch e.Address = call.Values.Result; {
	case !call.IsMemory || flags&unix.MAP_STACK != 0:
		e.Op = trace.OpMap
	case protection&unix.PROT_WRITE != 0:
		if e.Op = trace.OpAcquire; flags&unix.MAP_SHARED != 0 {
			e.Flags |= trace.FlagShared
		}
	case flags&unix.MAP_SHARED == 0:
		e.Op = trace.OpReserve
	default:
		e.Op = trace.OpMap
	}
	if call.Values.Failed {
		e.Flags, e.Error, e.Address = trace.FlagFailed, int32(unix.ENOMEM), 0
		// Libraries ask for huge pages on the off chance.
		return e.Op == trace.OpAcquire && flags&unix.MAP_HUGETLB == 0
	}
	return true
}

// segmentSize finds what shmat does not say. A segment that has been detached already gives 0.
func (p *process) segmentSize(id, address uint64) uint64 {
	if p.lastSegment.id == id && p.lastSegment.size > 0 {
		return p.lastSegment.size
	}
	found, _ := p.anchor.Mappings(func(permissions string) bool { return permissions[3] == 's' })
	for _, m := range found {
		if m.Start == address && m.Inode == id {
			return m.End - m.Start
		}
	}
	return 0
}

// adoptHostMemory notes where a running process's heaps can grow.
func (s *Session) adoptHostMemory(p *process) {
	mappings, _ := p.anchor.Mappings(func(string) bool { return true })
	e := trace.Event{Time: s.now(), Process: p.id, Kind: trace.KindHost}
	var heap proc.Mapping
	for _, m := range mappings {
		if m.Path == "[heap]" {
			heap = m
		} else if m.Inode == 0 && m.Permissions == "---p" {
			e.Op, e.Address, e.Length = trace.OpReserve, m.Start, m.End-m.Start
			s.Write(&e)
		}
	}
	if heap.End != 0 {
		e.Op, e.Address, e.Length = trace.OpBreak, heap.End, 0
		s.Write(&e)
	}
}

// noteLimits records what a process was allowed at the moment that a call failed.
func (s *Session) noteLimits(p *process, call *bpf.Call) {
	if l := call.Limits; call.Values.Failed {
		s.WriteSample(&trace.Sample{Time: s.since(call.Time), Process: p.id, Readings: []trace.Reading{
			{Metric: trace.MetricPinned, Value: l.Pinned}, {Metric: trace.MetricMemlockLimit, Value: l.Memlock},
			{Metric: trace.MetricMappings, Value: l.Mappings},
			{Metric: trace.MetricAddressSpace, Value: l.Mapped}, {Metric: trace.MetricAddressSpaceLimit, Value: l.AddressSpace},
		}})
	}
}
