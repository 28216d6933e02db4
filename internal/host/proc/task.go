// Package proc reads what /proc says about traced processes.
//
// A process can end at any moment. A function that returns no error then gives a zero value, unless it says
// otherwise. All functions are safe for concurrent use, and those that read about memory can block on the
// process's locks.
package proc

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
)

// ErrGone means that a process or thread has ended.
var ErrGone = errors.New("no such process")

// The flags of a task in /proc/PID/stat: PF_* of the kernel's sched.h.
const (
	pfExiting    = 0x4
	pfForkNoExec = 0x40
	pfKthread    = 0x200000
)

// Task is a thread's id. A process whose first thread has ended shows its
// memory and environment only through another.
type Task int

func (t Task) path(names ...string) string {
	return filepath.Join(append([]string{"/proc", strconv.Itoa(int(t))}, names...)...)
}

// read returns what it can of one of the task's files.
func (t Task) read(name string) string { return readText(t.path(name)) }

// LiveTasks lists a process's threads that are not exiting, oldest first.
func LiveTasks(pid int) []Task {
	threads, _ := procfs.AllThreads(pid)
	var tasks []Task
	started := map[Task]uint64{}
	for _, thread := range threads {
		stat, err := thread.Stat()
		if err != nil || stat.Flags&pfExiting != 0 {
			continue
		}
		task := Task(thread.PID)
		tasks = append(tasks, task)
		started[task] = stat.Starttime
	}
	slices.SortStableFunc(tasks, func(a, b Task) int { return cmp.Compare(started[a], started[b]) })
	return tasks
}

// FaultsByThread returns how many page faults each of a process's threads has taken without reading a disk.
// The total includes the threads that have ended.
func FaultsByThread(pid int) (faults map[Task]uint64, total uint64) {
	if process, err := procfs.NewProc(pid); err == nil {
		stat, _ := process.Stat()
		total = uint64(stat.MinFlt)
	}
	threads, _ := procfs.AllThreads(pid)
	faults = map[Task]uint64{}
	for _, thread := range threads {
		if stat, err := thread.Stat(); err == nil {
			faults[Task(thread.PID)] = uint64(stat.MinFlt)
		}
	}
	return faults, total
}

// PID returns the task's process, or 0 if the task has gone.
func (t Task) PID() int { return int(numberField(t.read("status"), "Tgid")) }

// Name returns the name of the task's program.
func (t Task) Name() string { return strings.TrimSuffix(t.read("comm"), "\n") }

// Tracer returns the process that has the task under ptrace, or 0.
func (t Task) Tracer() Task {
	thread := Task(numberField(t.read("status"), "TracerPid"))
	if thread == 0 {
		return 0
	}
	return Task(thread.PID())
}

// Root returns the task's root folder as mrtrace can reach it.
func (t Task) Root() string { return t.path("root") }

// Environment returns the NAME=value entries that the program started with.
func (t Task) Environment() ([]string, error) {
	p, err := procfs.NewProc(int(t))
	if err != nil {
		return nil, err
	}
	return p.Environ()
}

// Arguments returns the words of the command line that are not empty.
func (t Task) Arguments() []string {
	return strings.FieldsFunc(t.read("cmdline"), func(r rune) bool { return r == 0 })
}

// Command completes the task's name, which the kernel cuts to 15 bytes. Where it can't, it returns short.
func (t Task) Command(short string) string {
	const maxCommLength = 15
	if len(short) < maxCommLength {
		return short
	}
	p, err := procfs.NewProc(int(t))
	if err != nil {
		return short
	}
	arguments, _ := p.CmdLine()
	executable, _ := p.Executable()

	// A script's name follows that of its interpreter, which may have an option.
	const scriptIsWithin = 3
	arguments = arguments[:min(len(arguments), scriptIsWithin)]
	for _, candidate := range append(arguments, executable) {
		if name := filepath.Base(candidate); strings.HasPrefix(name, short) {
			return name
		}
	}
	return short
}

// IsForked reports whether the task's process still runs the program that it was forked from.
func (t Task) IsForked() bool {
	p, err := procfs.NewProc(t.PID()) // every thread but the first has the flag
	if err != nil {
		return false
	}
	stat, _ := p.Stat()
	return stat.Flags&pfForkNoExec != 0
}
