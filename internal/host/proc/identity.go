package proc

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
)

// Identity tells a process from a later one with the same pid.
type Identity struct {
	PID      int
	Parent   int
	Name     string // cut to 15 bytes
	Started  uint64 // in clock ticks since boot
	Image    uint64 // changes at an exec. It is 0 if the process is not ours to look into
	IsKernel bool
}

// Identify returns a process's identity, or ErrGone once all of its threads have ended.
func Identify(pid int) (Identity, error) { return parseStat(pid, Task(pid).read("stat")) }

// The fields of /proc/PID/stat, as proc(5) numbers them.
const (
	statState      = 3 // the first after the name
	statPPID       = 4
	statFlags      = 9
	statNumThreads = 20
	statStartTime  = 22
	statStartStack = 28
)

// parseStat runs for every process on the machine, and procfs does not give the stack's address.
func parseStat(pid int, text string) (Identity, error) {
	// The name is in parentheses, and can have any character in it.
	nameStart := strings.IndexByte(text, '(')
	nameEnd := strings.LastIndexByte(text, ')')
	if nameStart < 0 || nameEnd < nameStart {
		return Identity{}, ErrGone
	}
	fields := strings.Fields(text[nameEnd+1:])
	if len(fields) <= statStartStack-statState {
		return Identity{}, ErrGone
	}
	number := func(field int) uint64 {
		n, _ := strconv.ParseUint(fields[field-statState], 10, 64)
		return n
	}
	state := fields[0]
	firstThreadEnded := state == "Z" || state == "X"
	if firstThreadEnded && number(statNumThreads) <= 1 {
		return Identity{}, ErrGone
	}
	return Identity{
		PID:      pid,
		Parent:   int(number(statPPID)),
		Name:     text[nameStart+1 : nameEnd],
		Started:  number(statStartTime),
		Image:    number(statStartStack),
		IsKernel: number(statFlags)&pfKthread != 0,
	}, nil
}

// Select checks an id that a user gave, and returns its pid: a thread's id selects its process.
// An error is written for that user.
func Select(id int) (int, error) {
	if _, err := Identify(id); err != nil {
		return 0, fmt.Errorf("there is no process %d on this machine; "+
			"check the pid with `ps`, on the node that runs the job", id)
	}
	for _, task := range LiveTasks(id) {
		if _, err := task.Status(); err == nil {
			return task.PID(), nil
		}
	}
	return 0, fmt.Errorf("%d is a kernel thread or is exiting; give the pid of a running program", id)
}

// Tree lists the processes for which isRoot holds and their descendants, parents first.
// It leaves out mrtrace itself.
func Tree(isRoot func(Identity) bool) ([]Identity, error) {
	all, err := procfs.AllProcs()
	if err != nil {
		return nil, err
	}
	children := map[int][]Identity{}
	var tree []Identity
	for _, p := range all {
		identity, err := Identify(p.PID)
		if err != nil || p.PID == os.Getpid() {
			continue
		}
		if isRoot(identity) {
			tree = append(tree, identity)
		} else {
			children[identity.Parent] = append(children[identity.Parent], identity)
		}
	}
	slices.SortStableFunc(tree, func(a, b Identity) int { return cmp.Compare(a.Started, b.Started) })
	for i := 0; i < len(tree); i++ { // the list grows as it is walked
		tree = append(tree, children[tree[i].PID]...)
	}
	return tree, nil
}
