// Package calls has what the probes and the preloaded library share in turning a job's calls into events, beyond the
// table of package probes: the system calls that change host memory, descriptors, and the limits at a failure.
package calls

import (
	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/cpu"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/probes"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// SyscallNames has the system calls that become events.
var SyscallNames = map[int]string{
	unix.SYS_BRK:      "brk",
	unix.SYS_MMAP:     "mmap",
	unix.SYS_MREMAP:   "mremap",
	unix.SYS_MUNMAP:   "munmap",
	unix.SYS_MPROTECT: "mprotect",
	unix.SYS_MADVISE:  "madvise",
	unix.SYS_SHMAT:    "shmat",
	unix.SYS_SHMDT:    "shmdt",
}

// Syscall is one that changes host memory.
type Syscall struct {
	Number   int
	Values   *probes.Values // its arguments are the first Fields
	IsMemory bool           // what mmap has mapped is not a file on disk or a device
	// Inode is that of a file in memory, or 0. WasMapped says that some process had mapped that before.
	Inode     uint64
	WasMapped bool
}

// Host decodes the system calls of one process. The zero value is ready.
type Host struct {
	lastSegment sharedSegment
	ownFiles    map[uint64]bool // by inode
}

// Decode fills in an event, or returns false for a call that makes none.
func (h *Host) Decode(recorder *record.Recorder, p *record.Process, call *Syscall, e *trace.Event) (isEvent bool) {
	args := &call.Values.Fields
	result := call.Values.Result
	// Most of them take a range first.
	e.Address = cpu.Untagged(args[0])
	e.Length = args[1]
	switch call.Number {
	case unix.SYS_BRK:
		e.Op = trace.OpBreak
		e.Address = result
		e.Length = 0
	case unix.SYS_MMAP:
		isEvent = decodeMmap(call, e)
		if e.Has(trace.FlagShared) && h.borrowsFile(call) {
			e.Flags |= trace.FlagImported
		}
		return isEvent
	case unix.SYS_MUNMAP:
		e.Op = trace.OpUnmap
	case unix.SYS_MREMAP:
		e.Op = trace.OpResize
		e.Offset = e.Address // the old address
		e.Context = args[1]  // the old length
		e.Address = result
		e.Length = args[2]
	case unix.SYS_MPROTECT:
		e.Op = trace.OpCommit
		return recorder.Ledger.Processes[p.ID].HasReserved(e.Address, e.Length)
	case unix.SYS_MADVISE:
		e.Op = trace.OpDiscard
	case unix.SYS_SHMGET:
		if creates := args[2]&unix.IPC_CREAT != 0 || args[0] == unix.IPC_PRIVATE; creates {
			h.lastSegment = sharedSegment{id: result, size: args[1]}
		}
		return false
	case unix.SYS_SHMAT:
		e.Op = trace.OpAcquire
		e.Flags = trace.FlagShared
		e.Address = result
		e.Length = h.segmentSize(p, args[0], result)
		if borrowsSegment(p, args[0], e.Length) {
			e.Flags |= trace.FlagImported
		}
	case unix.SYS_SHMDT:
		e.Op = trace.OpRelease
		e.Length = 0
	default:
		return false
	}
	return true
}

func decodeMmap(call *Syscall, e *trace.Event) (isEvent bool) {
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
