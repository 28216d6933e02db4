package guardian

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// statusField returns a field of a thread's status in /proc, or "" if either is missing.
func statusField(tid int, name string) string {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", tid))
	_, rest, _ := strings.Cut(string(status), "\n"+name+":\t")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

// processOf returns the id of a thread's process, or 0 if the thread has gone.
func processOf(tid int) int {
	pid, _ := strconv.Atoi(statusField(tid, "Tgid"))
	return pid
}

// isDying reports whether a process has begun to exit. It can take seconds to get round to closing
// its sockets, but it gives up its memory first.
func isDying(pid int) bool {
	hasMemory := statusField(pid, "VmSize") != ""
	return !hasMemory && statusField(pid, "State") != ""
}

// inOurPIDNamespace reports whether the ids that a thread of the job uses are the guardian's too.
func inOurPIDNamespace(tid int) bool {
	depth := func(id int) int { return len(strings.Fields(statusField(id, "NSpid"))) }
	return depth(tid) == depth(unix.Getpid())
}

// ignores reports whether a signal would not have woken a thread that was not traced.
func ignores(tid int, signal syscall.Signal) bool {
	isIn := func(set string) bool {
		mask, _ := strconv.ParseUint(statusField(tid, set), 16, 64)
		return mask&(1<<(signal-1)) != 0
	}
	if isIn("SigIgn") {
		return true
	}
	// SIGCONT is left out: after a stop, an untraced call is interrupted too.
	ignoredByDefault := signal == unix.SIGCHLD || signal == unix.SIGURG || signal == unix.SIGWINCH
	return ignoredByDefault && !isIn("SigCgt")
}
