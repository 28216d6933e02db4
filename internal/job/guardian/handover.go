package guardian

import (
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A thread can have one tracer only. When the job wants ptrace for itself (a
// debugger, LeakSanitizer, another mrtrace), the guardian gives up the process
// in question. That process is still traced, but no longer held.

// handover is a thread that waits until a process has been given up.
type handover struct {
	tid, pid int
}

func (t *tracer) stepAside(tid int, reason HoldReason) {
	// LeakSanitizer's helper, which is not ours to hold, attaches to its own parent.
	pid := t.tracees[tid].pid
	if reason == HoldPtraceRefused {
		if pid = t.wantedProcess(tid); pid == 0 || !repeatPtraceCall(tid) {
			t.resume(tid, 0)
			return
		}
	}
	for other, thread := range t.tracees {
		if thread.pid == pid {
			thread.leaving = true
			if other != tid {
				_ = ptrace(unix.PTRACE_INTERRUPT, other, 0)
			}
		}
	}
	t.handovers = append(t.handovers, handover{tid, pid})
}

// wantedProcess is the process of ours that a thread's refused ptrace call was for, or 0.
func (t *tracer) wantedProcess(tid int) int {
	request, wanted := ptraceArguments(tid)
	if request == unix.PTRACE_TRACEME {
		return t.tracees[tid].pid
	}
	// In a pid namespace of its own, the caller's numbers are not ours.
	if request != unix.PTRACE_ATTACH && request != unix.PTRACE_SEIZE || len(strings.Fields(statusField(tid, "NSpid"))) != len(strings.Fields(statusField(unix.Getpid(), "NSpid"))) {
		return 0
	}
	pid, _ := strconv.Atoi(statusField(wanted, "Tgid"))
	if t.tracees[wanted] == nil {
		return 0
	}
	return pid
}

func (t *tracer) completeHandovers() {
	t.handovers = slices.DeleteFunc(t.handovers, func(h handover) bool {
		for tid, thread := range t.tracees {
			waits := slices.ContainsFunc(t.handovers, func(other handover) bool { return other.tid == tid })
			if thread.pid == h.pid && thread.leaving && !thread.exiting && !waits {
				return false
			}
		}
		t.resume(h.tid, 0)
		return true
	})
}
