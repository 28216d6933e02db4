package guardian

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// tracer is the guardian's view of the job.
type tracer struct {
	socket     *os.File
	holds      Holds
	tracees    map[int]*tracee // by thread id
	leaderless map[int]bool    // processes whose first thread has ended
	held       []hold
	serial     uint64
	stalled    bool // mrtrace is not answering, so nothing is held
	handovers  []handover
}

type tracee struct {
	pid     int
	leaving bool // detach at its next stop
	exiting bool
	repair  *repair // of a system call that a stop has interrupted
}

type hold struct {
	tid      int
	serial   uint64
	deadline time.Time
}

func ptrace(request, tid int, data uintptr) syscall.Errno {
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, uintptr(request), uintptr(tid), 0, data, 0, 0)
	return errno
}

func (t *tracer) handleStops() {
	for {
		var status unix.WaitStatus
		tid, err := unix.Wait4(-1, &status, unix.WALL|unix.WNOHANG, nil)
		if err == unix.EINTR {
			continue
		} else if tid <= 0 {
			break
		}
		if status.Stopped() {
			t.handleStop(tid, status.StopSignal(), int(status>>16))
		} else {
			delete(t.tracees, tid)
			delete(t.leaderless, tid)
		}
	}
	t.completeHandovers()
}

func (t *tracer) handleStop(tid int, signal syscall.Signal, event int) {
	thread, known := t.tracees[tid]
	if !known {
		pid, _ := strconv.Atoi(statusField(tid, "Tgid"))
		thread = &tracee{pid: pid}
		t.tracees[tid] = thread
	}
	const systemCallStop = unix.SIGTRAP | 0x80
	if signal == systemCallStop {
		thread.followRepair(tid)
		t.resume(tid, 0)
		return
	}
	earlier := thread.suspendRepair(tid)
	switch event {
	case 0:
		t.handleSignal(tid, signal, earlier)
	case unix.PTRACE_EVENT_STOP:
		switch {
		case signal != unix.SIGTRAP && !thread.leaving:
			_ = ptrace(unix.PTRACE_LISTEN, tid, 0) // job control has stopped it, and SIGCONT will resume it
		case !known && thread.pid == tid:
			t.hold(tid, CatchUp)
		default:
			if thread.leaving {
				thread.startRepair(tid, earlier, func() bool { return true })
			}
			t.resume(tid, 0)
		}
	case unix.PTRACE_EVENT_EXEC:
		if former, err := unix.PtraceGetEventMsg(tid); err == nil && int(former) != tid {
			delete(t.tracees, int(former))
		}
		thread.exiting = false
		delete(t.leaderless, tid)
		t.hold(tid, CatchUp)
	case unix.PTRACE_EVENT_EXIT:
		thread.exiting = true
		// Probes are tied to the first thread, and to some other once that has gone.
		if (thread.pid == tid || t.leaderless[thread.pid]) && exitsAlone(tid) {
			t.leaderless[thread.pid] = true
			t.hold(tid, ThreadExiting)
		} else {
			t.resume(tid, 0)
		}
	default:
		t.resume(tid, 0)
	}
}

func (t *tracer) handleSignal(tid int, signal syscall.Signal, earlier *repair) {
	reason, isHold := t.holds.Take(tid, signal)
	switch {
	case !isHold:
		// Only a traced thread is woken by a signal that it ignores.
		t.tracees[tid].startRepair(tid, earlier, func() bool { return ignores(tid, signal) })
		t.resume(tid, signal)
	case reason == HoldForProbes:
		t.hold(tid, CatchUp)
	default:
		t.stepAside(tid, reason)
	}
}

func (t *tracer) hold(tid int, topic Topic) {
	if t.stalled || !t.tell(Request{Topic: topic, Value: int32(tid), Serial: t.serial + 1}) {
		t.resume(tid, 0)
		return
	}
	t.serial++
	t.held = append(t.held, hold{tid, t.serial, time.Now().Add(Patience)})
}

func (t *tracer) release(serial uint64) {
	for len(t.held) > 0 && t.held[0].serial <= serial {
		t.resume(t.held[0].tid, 0)
		t.held = t.held[1:]
	}
	t.completeHandovers()
}

// resume can fail only for a thread that has been killed, which wait will report.
func (t *tracer) resume(tid int, signal syscall.Signal) {
	switch thread := t.tracees[tid]; {
	case thread == nil:
	case thread.leaving:
		thread.suspendRepair(tid)
		if ptrace(unix.PTRACE_DETACH, tid, uintptr(signal)) == 0 {
			delete(t.tracees, tid)
		}
	case thread.repair != nil:
		_ = ptrace(unix.PTRACE_SYSCALL, tid, uintptr(signal))
	default:
		_ = ptrace(unix.PTRACE_CONT, tid, uintptr(signal))
	}
}

func (t *tracer) isTransferring() bool {
	for _, thread := range t.tracees {
		if thread.repair != nil && thread.repair.pieces != nil {
			return true
		}
	}
	return false
}

func statusField(tid int, name string) string {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", tid))
	_, rest, _ := strings.Cut(string(status), "\n"+name+":\t")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

func ignores(tid int, signal syscall.Signal) bool {
	in := func(set string) bool {
		mask, _ := strconv.ParseUint(statusField(tid, set), 16, 64)
		return mask&(1<<(signal-1)) != 0
	}
	// SIGCONT is left out: after a stop, an untraced call is interrupted too.
	byDefault := signal == unix.SIGCHLD || signal == unix.SIGURG || signal == unix.SIGWINCH
	return in("SigIgn") || byDefault && !in("SigCgt")
}
