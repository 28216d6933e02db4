package bpf

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/record/calls"
	"github.com/mrtrace/mrtrace/internal/record/probes"
)

// Now reads the clock that the programs use, which is CLOCK_MONOTONIC.
func Now() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
	return time.Duration(now.Nano())
}

// Record is a *Call, *Syscall, *Fork, *Exec, *StrangerExec, *Exit, *AnchorExit, *CodeMapped,
// *Seccomp, *Ptrace or *Descriptors.
type Record interface{ Common() Header }

// Header is what all records have.
type Header struct {
	PID, TID int
	Time     time.Duration // on the clock of Now
	Held     bool          // the thread waits until the record has been handled
}

// Common returns h.
func (h Header) Common() Header { return h }

// Call is a finished call of a probed function. It is valid until the next Read.
type Call struct {
	Header
	Started time.Duration
	Row     int // in probes.Table
	Values  probes.Values
	Layout  uint64 // changes whenever the process maps code
	// The stack, if it was taken, is in one of these.
	Walked []byte // return addresses, 8 bytes each
	Copied *StackCopy
	// Python has the thread's Python frames, as bpf/cpython.h lays them out.
	Python      []uint64
	PythonIsCut bool
	Limits      calls.Limits // if it failed
	// LostBefore is, for a call of an allocator, the Calls and Sampled that its process had lost by then.
	LostBefore int64
}

// Syscall is a system call that changes host memory. Its number is the Row, and its
// arguments are the first Fields. It is valid until the next Read.
type Syscall struct {
	Call
	IsMemory bool // what mmap has mapped is not a file on disk or a device
	// Inode is that of a file in memory, or 0. WasMapped says that some process had mapped that before.
	Inode     uint64
	WasMapped bool
}

// Fork is a new process.
type Fork struct {
	Header
	Parent       int
	SharesMemory bool // with its parent, whose probes serve it too
}

// Exec is a process that has started another program.
type Exec struct {
	Header
	Name         string
	Lost         Lost // by the program before
	IsPrivileged bool // it is set-uid or the like, or the user may not read it
}

// StrangerExec is the same for a process that is not followed.
type StrangerExec struct{ Header }

// Exit is the end of a process's last thread.
type Exit struct {
	Header
	WaitStatus  uint32
	OutOfMemory bool
	Lost        Lost
}

// AnchorExit is the end of the thread that a living process's probes were tied to.
type AnchorExit struct{ Header }

// CodeMapped is an executable mapping of a file.
type CodeMapped struct {
	Header
	Address, Length, Offset, Inode uint64
}

// Seccomp is a process that has just restricted its system calls.
type Seccomp struct{ Header }

// Ptrace is any process of the machine that has begun to trace another, or has asked to be traced.
type Ptrace struct {
	Header
	Name string
}

// Descriptors were closed or copied.
type Descriptors struct {
	Header
	calls.Descriptors
}
