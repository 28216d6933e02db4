package trace

import (
	"reflect"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// ID names a device, module, location, stack, process or cgroup. Records of each of
// these types are numbered from 1 in the order written, and 0 means none.
type ID uint32

// Record is a pointer to an Event, or to one of the types in recordTypes.
// Every time.Duration in a record that is a point in time counts from the start of the trace.
type Record any

// recordTypes gives each record's field number in a block. Numbers are never reused.
var recordTypes = map[protowire.Number]reflect.Type{
	1:  reflect.TypeFor[Header](),
	3:  reflect.TypeFor[Device](),
	4:  reflect.TypeFor[Module](),
	5:  reflect.TypeFor[Location](),
	6:  reflect.TypeFor[Symbol](),
	7:  reflect.TypeFor[Stack](),
	8:  reflect.TypeFor[Process](),
	9:  reflect.TypeFor[Exit](),
	10: reflect.TypeFor[Library](),
	11: reflect.TypeFor[Gap](),
	12: reflect.TypeFor[Loss](),
	13: reflect.TypeFor[Sample](),
	14: reflect.TypeFor[Clock](),
	15: reflect.TypeFor[Checkpoint](),
	16: reflect.TypeFor[Totals](),
	17: reflect.TypeFor[SiteTotals](),
	18: reflect.TypeFor[SampleHistory](),
	19: reflect.TypeFor[GPU](),
	20: reflect.TypeFor[Cgroup](),
	21: reflect.TypeFor[Residency](),
	22: reflect.TypeFor[HeapWindow](),
	23: reflect.TypeFor[MallocSample](),
	24: reflect.TypeFor[Preloaded](),
	25: reflect.TypeFor[Unwatched](),
	26: reflect.TypeFor[Wrapped](),
	27: reflect.TypeFor[PageFaults](),
}

// recordNumbers is the reverse of recordTypes.
var recordNumbers = func() map[reflect.Type]protowire.Number {
	numbers := map[reflect.Type]protowire.Number{}
	for number, recordType := range recordTypes {
		numbers[recordType] = number
	}
	return numbers
}()

// eventsRecord is the number of a batch of events.
const eventsRecord = 2

// Header is the first record.
type Header struct {
	TraceID      string `field:"1"` // random, so that a copy is recognised
	Tool         string `field:"2"`
	Architecture string `field:"3"`
	Host         string `field:"4"`
	Kernel       string `field:"5"`
	BootID       string `field:"6"`
	StartUnix    int64  `field:"7"` // in nanoseconds, as is StartUptime
	StartUptime  int64  `field:"8"` // CLOCK_MONOTONIC, to align the traces of one boot
	PageSize     uint64 `field:"9"`
	Attached     bool   `field:"10"` // the processes were running already
	Probed       []Kind `field:"11"` // the kinds whose calls were watched
	Sampled      bool   `field:"12"` // there were no probes; unless Wrapped, events are differences between listings
	Launch       Launch `field:"13"`
	Preload      bool   `field:"14"` // the preloaded library was asked for; Preloaded says which processes had it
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
	Version string `field:"4"` // of a library in the catalog, or of an interpreter
	// IsInstalled says that it lies in a package manager's tree, such as a conda environment.
	IsInstalled bool `field:"5"`
	// HidesScripts says that it is a Python whose frames could not be read.
	HidesScripts bool `field:"6"`
}

// Location is a place in code. A return address is stored less one, inside its call.
type Location struct {
	Module  ID     `field:"1"`
	Address uint64 `field:"2"` // as in the ELF file; absolute if Module is 0
	// IsPython says that it is a line of Python, which the module has run. It has no address, and one Line.
	IsPython bool `field:"3"`
	// Callee is the function of another module that is called here. It is kept only for the user's code.
	Callee string `field:"4"`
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

// The ends of a stack. Reason explains those that are cuts. The numbers are part of the file format.
const (
	StackWhole    StackEnd = iota // it reaches the thread's first frame
	StackNotTaken                 // no copy of it was asked for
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

// The causes of an exit. The numbers are part of the file format.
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
	// IsOfOther says that what goes unseen is another process of the job, which may not be traced.
	IsOfOther bool `field:"7"`
}

// Unwatched says that a process has loaded the library of some hardware that is there, and whose calls have no probes.
type Unwatched struct {
	Time     time.Duration `field:"1"`
	Process  ID            `field:"2"`
	Hardware string        `field:"3"` // its name in the catalog
	Library  string        `field:"4"` // the file's name
}

// Loss counts events that happened and could not be recorded. Losses add up.
type Loss struct {
	Time      time.Duration `field:"1"`
	Process   ID            `field:"2"` // 0 if not known
	Calls     int64         `field:"3"`
	Lifecycle int64         `field:"4"` // forks, execs, exits and library loads
	Syscalls  int64         `field:"5"` // that map or unmap host memory
	Samples   int64         `field:"6"` // sampled blocks that found no room; a release is never lost
}

// Total is the number of events of all sorts.
func (l *Loss) Total() int64 { return l.Calls + l.Lifecycle + l.Syscalls + l.Samples }

// HeapWindow says for what time all of a process's calls of malloc and its family are in the trace.
type HeapWindow struct {
	Process ID            `field:"1"`
	From    time.Duration `field:"2"`
	To      time.Duration `field:"3"`
}

// Preloaded says that the preloaded library samples a process's heap from a time on.
// Each sampled block is an Event of KindHeap with a Weight, and is followed until it is released.
type Preloaded struct {
	Time      time.Duration `field:"1"`
	Process   ID            `field:"2"`
	Allocator string        `field:"3"` // the file name of the module that serves malloc
}

// Wrapped says that the preloaded library records the calls of all kinds in a process, and in those that it forks.
// It stands in for probes, and misses the mappings that the C library makes for itself.
type Wrapped struct {
	Process ID `field:"1"`
}

// PageFaults says which stacks touched the pages that a process gained in a time, and that stayed.
// The amounts are estimates from a sample, and count pages. It replaces the process's last one.
type PageFaults struct {
	Process ID            `field:"1"`
	From    time.Duration `field:"2"`
	To      time.Duration `field:"3"`
	Stayed  []StackAmount `field:"4"` // of the stacks with the most
	Samples int64         `field:"5"` // that stayed, of all stacks
}

// Clock says that the trace is complete up to a time. One closes every flush.
type Clock struct {
	Time  time.Duration `field:"1"`
	Final bool          `field:"2"` // the tracer stopped in good order
}
