package guardian

import (
	"slices"

	"golang.org/x/sys/unix"
)

// A thread can have one tracer only. When the job wants ptrace for itself (a
// debugger, LeakSanitizer, another mrtrace), the guardian gives up the process
// in question. That process is still traced, but no longer held.

// handover is a thread that waits until a process has been given up.
type handover struct {
	waiter int // the thread that wants ptrace
	pid    int // the process that it wants it on
}

// handleRefusedPtrace has a thread repeat its ptrace call after a handover, if the guardian was in the way.
func (t *tracer) handleRefusedPtrace(thread *tracee) {
	regs, ok := thread.returning()
	isRefused := ok && regs.call().number == unix.SYS_PTRACE && regs.result() == -int64(unix.EPERM)
	pid := t.wantedProcess(thread, regs.call())
	if !isRefused || pid == 0 || !thread.repeat(regs) {
		t.resume(thread.tid, 0)
		return
	}
	t.startHandover(thread.tid, pid)
}

// wantedProcess is the process of ours that a thread's ptrace call was for, or 0.
func (t *tracer) wantedProcess(thread *tracee, call systemCall) int {
	request := int32(call.arguments[0])
	target := int(int32(call.arguments[1]))
	switch request {
	case unix.PTRACE_TRACEME:
		return thread.pid
	case unix.PTRACE_ATTACH, unix.PTRACE_SEIZE:
		if t.tracees[target] != nil && inOurPIDNamespace(thread.tid) {
			return processOf(target)
		}
	}
	return 0
}

// startHandover stops each thread of a process so as to detach from it. The waiter is stopped already.
func (t *tracer) startHandover(waiter, pid int) {
	for tid, thread := range t.tracees {
		if thread.pid != pid {
			continue
		}
		thread.leaving = true
		if tid != waiter {
			_ = ptrace(unix.PTRACE_INTERRUPT, tid, 0)
		}
	}
	t.handovers = append(t.handovers, handover{waiter: waiter, pid: pid})
}

// completeHandovers resumes each waiter whose process has been given up.
func (t *tracer) completeHandovers() {
	t.handovers = slices.DeleteFunc(t.handovers, func(h handover) bool {
		if !t.hasGivenUp(h.pid) {
			return false
		}
		t.resume(h.waiter, 0)
		return true
	})
}

// hasGivenUp reports whether no thread of a process is still to stop and be detached.
func (t *tracer) hasGivenUp(pid int) bool {
	for tid, thread := range t.tracees {
		willStop := thread.pid == pid && thread.leaving && !thread.exiting
		if willStop && !t.isWaiter(tid) {
			return false
		}
	}
	return true
}

func (t *tracer) isWaiter(tid int) bool {
	return slices.ContainsFunc(t.handovers, func(h handover) bool { return h.waiter == tid })
}
