// Package trace is the event model and the .mrt file format, which
// docs/trace-format.md specifies. A `field` tag is a protobuf field number.
package trace

import "time"

// ID names a device, module, location, stack, process or cgroup. Records of each of
// these types are numbered from 1 in the order written, and 0 means none.
type ID uint32

// Record is a pointer to one of the types in recordTypes, or to an Event.
type Record any

// recordTypes gives each record's field number in a block. Numbers are never reused.
var recordTypes = map[int]Record{
	1:  (*Header)(nil),
	3:  (*Device)(nil),
	4:  (*Module)(nil),
	5:  (*Location)(nil),
	6:  (*Symbol)(nil),
	7:  (*Stack)(nil),
	8:  (*Process)(nil),
	9:  (*Exit)(nil),
	10: (*Library)(nil),
	11: (*Gap)(nil),
	12: (*Loss)(nil),
	13: (*Sample)(nil),
	14: (*Clock)(nil),
	15: (*Checkpoint)(nil),
	16: (*Totals)(nil),
	17: (*SiteTotals)(nil),
	18: (*SampleHistory)(nil),
	19: (*GPU)(nil),
	20: (*Cgroup)(nil),
	21: (*Residency)(nil),
	22: (*HeapWindow)(nil),
	23: (*MallocSample)(nil),
}

const eventsField = 2

// Header is the first record.
type Header struct {
	TraceID      string `field:"1"` // random, so that a copy is recognised
	Tool         string `field:"2"`
	Architecture string `field:"3"`
	Host         string `field:"4"`
	Kernel       string `field:"5"`
	BootID       string `field:"6"`
	StartUnix    int64  `field:"7"` // nanoseconds
	StartUptime  int64  `field:"8"` // CLOCK_MONOTONIC, to align the traces of one boot
	PageSize     uint64 `field:"9"`
	Attached     bool   `field:"10"` // the processes were running already
	Probed       []Kind `field:"11"`
	Sampled      bool   `field:"12"` // there were no probes, and events are the differences between listings
	Launch       Launch `field:"13"`
}

// Launch is what was known of a job before it started.
type Launch struct {
	Launcher string `field:"1"` // the command's name, if it starts ranks
	Ranks    int64  `field:"2"` // that it was asked for; 0 if that is not known
	// IsPart says that the tracer was itself started as a rank or on each node, so that there are other traces.
	IsPart bool `field:"3"`
	// SharesLimit says that the tracer was under the job's memory limit, and would be killed first.
	SharesLimit bool `field:"4"`
}

// Device is an adapter or a GPU.
type Device struct {
	Name string `field:"1"`
}

// Module is an executable or a library.
type Module struct {
	Path    string `field:"1"`
	Name    string `field:"2"`
	BuildID string `field:"3"` // in hexadecimal
	Version string `field:"4"` // of a library whose settings depend on it
}

// Location is a place in code. A return address is stored less one, inside its call.
type Location struct {
	Module  ID     `field:"1"`
	Address uint64 `field:"2"` // as in the ELF file; absolute if Module is 0
}

// Symbol names a location. It can come long after the location, or never.
type Symbol struct {
	Location ID     `field:"1"`
	Lines    []Line `field:"2"` // innermost first; all but the last are inlined
}

// Line is a function and a place in its source.
type Line struct {
	Function string `field:"1"`
	File     string `field:"2"`
	Number   uint32 `field:"3"`
}

// Stack is a call stack, innermost first.
type Stack struct {
	Locations []ID     `field:"1"`
	End       StackEnd `field:"2"`
}

// StackEnd says why a stack ends where it does.
type StackEnd uint8

// The ends of a stack.
const (
	StackWhole StackEnd = iota
	StackNotTaken
	StackDropped
	StackUnknownCode
	StackNoUnwindInfo
	StackBadUnwindInfo
	StackUnreadable
	StackTooDeep
)

// Reason explains a stack that was cut. It is empty for any other.
func (e StackEnd) Reason() string {
	switch e {
	case StackWhole, StackNotTaken:
		return ""
	case StackDropped:
		return "there was no room or time to copy the stack"
	case StackUnknownCode:
		return "the last frame is in code that belongs to no readable file"
	case StackNoUnwindInfo:
		return "the last frame's code has no unwind information"
	case StackBadUnwindInfo:
		return "the last frame's unwind information can't be followed"
	case StackUnreadable:
		return "the rest of the stack's memory could not be read"
	case StackTooDeep:
		return "the stack is too deep"
	}
	return "the stack was cut"
}

// Process is one program image: an exec ends it and starts another.
type Process struct {
	Time        time.Duration `field:"1"`
	PID         uint32        `field:"2"`
	Parent      ID            `field:"3"` // the image that forked it or that it replaced
	Command     string        `field:"4"`
	Environment []string      `field:"5"` // NAME=value, for launcher and cache settings only
	Forked      bool          `field:"6"` // it began as a copy of its parent
}

// Exit ends a process.
type Exit struct {
	Time        time.Duration `field:"1"`
	Process     ID            `field:"2"`
	Cause       ExitCause     `field:"3"`
	WaitStatus  uint32        `field:"4"`
	OutOfMemory bool          `field:"5"` // the kernel killed it for that
}

// ExitCause is how a process ended.
type ExitCause uint8

// The causes of an exit.
const (
	ExitNormal    ExitCause = iota // with a WaitStatus
	ExitByExec                     // the same pid goes on as another Process
	ExitUnnoticed                  // it was found to be gone
)

// Library says that probes for a kind are live in a module of a process.
type Library struct {
	Time    time.Duration `field:"1"`
	Process ID            `field:"2"`
	Module  ID            `field:"3"`
	Kind    Kind          `field:"4"`
}

// Gap says that calls may have gone unseen, in a number that is not known.
type Gap struct {
	Time          time.Duration `field:"1"`
	Process       ID            `field:"2"`
	Kind          Kind          `field:"3"` // 0 for all
	Reason        string        `field:"4"`
	HidesReleases bool          `field:"5"` // and lasts, so that growth proves nothing
	Duration      time.Duration `field:"6"` // if the gap has closed
}

// Loss counts events that happened and could not be recorded. Losses add up.
type Loss struct {
	Time      time.Duration `field:"1"`
	Process   ID            `field:"2"` // 0 if not known
	Calls     int64         `field:"3"`
	Lifecycle int64         `field:"4"` // forks, execs, exits and library loads
	Syscalls  int64         `field:"5"` // that map or unmap host memory
}

// Total is the number of events of all sorts.
func (l *Loss) Total() int64 { return l.Calls + l.Lifecycle + l.Syscalls }

// HeapWindow says for what time all of a process's calls of malloc and its family are in the trace.
type HeapWindow struct {
	Process ID            `field:"1"`
	From    time.Duration `field:"2"`
	To      time.Duration `field:"3"`
}

// Clock says that the trace is complete up to a time. One closes every flush.
type Clock struct {
	Time  time.Duration `field:"1"`
	Final bool          `field:"2"` // the tracer stopped in good order
}
