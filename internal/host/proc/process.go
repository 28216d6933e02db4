// Package proc reads what /proc says about traced processes.
package proc

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/prometheus/procfs"
)

// Task is a thread's id. A process whose first thread has ended shows its
// memory and environment only through another.
type Task int

func (t Task) path(names ...string) string {
	return filepath.Join(append([]string{"/proc", strconv.Itoa(int(t))}, names...)...)
}

// Root is the task's root folder as mrtrace can reach it.
func (t Task) Root() string { return t.path("root") }

// Environment returns the variables that the program started with.
func (t Task) Environment() ([]string, error) {
	p, err := procfs.NewProc(int(t))
	if err != nil {
		return nil, err
	}
	return p.Environ()
}

// Command completes a name that the kernel has cut to 15 bytes.
func (t Task) Command(short string) string {
	const longestShort = 15
	p, err := procfs.NewProc(int(t))
	if err != nil || len(short) < longestShort {
		return short
	}
	arguments, _ := p.CmdLine()
	executable, _ := p.Executable()
	// A script's name follows its interpreter's.
	for _, candidate := range append(arguments[:min(len(arguments), 3)], executable) {
		if name := filepath.Base(candidate); strings.HasPrefix(name, short) {
			return name
		}
	}
	return short
}

// PID returns the task's process, or 0 if the task has gone.
func (t Task) PID() int {
	pid, _ := strconv.Atoi(field(t.text("status"), "Tgid"))
	return pid
}

// Memory is a process's memory. If that could not be opened, each read says why. Close it.
type Memory struct {
	file *os.File
	err  error
}

// Memory opens the task's memory.
func (t Task) Memory() Memory {
	file, err := os.Open(t.path("mem"))
	return Memory{file, err}
}

// Read fills data.
func (m Memory) Read(address uint64, data []byte) error {
	if m.err != nil {
		return m.err
	}
	_, err := m.file.ReadAt(data, int64(address))
	return err
}

// Close can't fail.
func (m Memory) Close() { _ = m.file.Close() }

// ReadMemory is one read of the task's memory.
func (t Task) ReadMemory(address uint64, data []byte) error {
	memory := t.Memory()
	defer memory.Close()
	return memory.Read(address, data)
}

// Identity tells a process from a later one with the same pid.
type Identity struct {
	PID      int
	Parent   int
	Name     string
	Started  uint64
	Image    uint64 // changes at an exec. It is 0 if the process is not ours to look into
	IsKernel bool
}

// Identify returns ErrGone once all of a process's threads have ended.
func Identify(pid int) (Identity, error) {
	// This runs for every process on the machine, and procfs does not give the stack's address.
	const state, parent, flags, threads, started, stack, kernelThread = 0, 1, 6, 17, 19, 25, 0x200000
	text := Task(pid).text("stat")
	open, end := strings.IndexByte(text, '('), strings.LastIndexByte(text, ')')
	if open < 0 || end < open {
		return Identity{}, ErrGone
	}
	fields := strings.Fields(text[end+1:])
	number := func(i int) uint64 {
		n, _ := strconv.ParseUint(fields[i], 10, 64)
		return n
	}
	if len(fields) <= stack || (fields[state] == "Z" || fields[state] == "X") && number(threads) <= 1 {
		return Identity{}, ErrGone
	}
	return Identity{
		PID: pid, Parent: int(number(parent)), Name: text[open+1 : end], Started: number(started), Image: number(stack), IsKernel: number(flags)&kernelThread != 0,
	}, nil
}

// BelongsTo reports whether a process is wholly a user's own: one that the user could debug.
func BelongsTo(pid, uid int) bool {
	task := Task(pid)
	status := task.text("status")
	if strings.Contains(status, "\nState:\tZ") {
		task = append(LiveTasks(pid), task)[0] // the first thread has ended, and its files are root's
	}
	// The files of a process that has gained privilege, or has asked not to be looked into, are root's.
	info, err := os.Stat(task.path("environ"))
	return err == nil && int(info.Sys().(*syscall.Stat_t).Uid) == uid && strings.Contains(status, fmt.Sprintf("\nUid:\t%d\t%[1]d\t%[1]d\t", uid))
}

// UID is the task's real user.
func (t Task) UID() int {
	uid, _ := strconv.Atoi(strings.Fields(field(t.text("status"), "Uid") + " -1")[0])
	return uid
}

// RunsSetID reports whether the task's program is set-uid or set-gid.
func (t Task) RunsSetID() bool {
	info, err := os.Stat(t.path("exe"))
	return err == nil && info.Mode()&(os.ModeSetuid|os.ModeSetgid) != 0
}

// Arguments returns the command line.
func (t Task) Arguments() []string {
	return strings.FieldsFunc(t.text("cmdline"), func(r rune) bool { return r == 0 })
}

// Select checks a pid that a user gave. A thread's id selects its process.
func Select(id int) (int, error) {
	if _, err := Identify(id); err != nil {
		return 0, fmt.Errorf("there is no process %d on this machine; check the pid with `ps`, on the node that runs the job", id)
	}
	for _, task := range LiveTasks(id) {
		if _, err := task.Status(); err == nil {
			return task.PID(), nil
		}
	}
	return 0, fmt.Errorf("%d is a kernel thread or is exiting; give the pid of a running program", id)
}

// LiveTasks lists the threads that are not exiting, oldest first.
func LiveTasks(pid int) (tasks []Task) {
	const exiting = 0x4 // PF_EXITING
	threads, _ := procfs.AllThreads(pid)
	started := map[Task]uint64{}
	for _, thread := range threads {
		if stat, err := thread.Stat(); err == nil && stat.Flags&exiting == 0 {
			tasks = append(tasks, Task(thread.PID))
			started[Task(thread.PID)] = stat.Starttime
		}
	}
	slices.SortStableFunc(tasks, func(a, b Task) int { return int(started[a] - started[b]) })
	return tasks
}

// UnderSeccomp reports whether any of a process's threads is restricted in its system calls.
func UnderSeccomp(pid int) bool {
	return slices.ContainsFunc(LiveTasks(pid), func(task Task) bool {
		mode := field(task.text("status"), "Seccomp")
		return mode != "" && mode != "0"
	})
}

// Tree lists the wanted processes and their descendants, parents first,
// leaving out mrtrace itself.
func Tree(isRoot func(Identity) bool) ([]Identity, error) {
	all, err := procfs.AllProcs()
	if err != nil {
		return nil, err
	}
	children := map[int][]Identity{}
	var tree []Identity
	for _, p := range all {
		identity, err := Identify(p.PID)
		switch {
		case err != nil || p.PID == os.Getpid():
		case isRoot(identity):
			tree = append(tree, identity)
		default:
			children[identity.Parent] = append(children[identity.Parent], identity)
		}
	}
	slices.SortStableFunc(tree, func(a, b Identity) int { return cmp.Compare(a.Started, b.Started) })
	for i := 0; i < len(tree); i++ {
		tree = append(tree, children[tree[i].PID]...)
	}
	return tree, nil
}
