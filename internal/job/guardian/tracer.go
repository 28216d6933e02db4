package guardian

import (
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// tracer is the guardian's view of the job. It decides what to do at each ptrace stop.
// Only the thread that has seized the job may use it.
type tracer struct {
	socket *os.File // to mrtrace
	holds  Holds

	tracees    map[int]*tracee // by thread id
	leaderless map[int]bool    // processes whose first thread has ended
	handovers  []handover

	held    []heldThread // oldest first
	serial  uint64       // of the latest hold
	stalled bool         // mrtrace is not answering, so nothing is held
}

// tracee is a thread of the job.
type tracee struct {
	pid, tid  int
	leaving   bool    // detach at its next stop
	isAwaited bool    // mrtrace is to hear when it has left
	exiting   bool    // it has made its last stop
	repair    *repair // of a system call that a stop has interrupted
	callMemory
}

func (t *tracee) isLeader() bool { return t.tid == t.pid }

// heldThread is a thread that waits for mrtrace's answer.
type heldThread struct {
	tid      int
	serial   uint64
	deadline time.Time
}

func newTracer(socket *os.File, holds Holds) *tracer {
	return &tracer{socket: socket, holds: holds, tracees: map[int]*tracee{}, leaderless: map[int]bool{}}
}

// seize puts a thread under ptrace, and with it all threads and children that come of it.
func (t *tracer) seize(tid int) syscall.Errno {
	const options = unix.PTRACE_O_TRACEFORK | unix.PTRACE_O_TRACEVFORK | unix.PTRACE_O_TRACECLONE |
		unix.PTRACE_O_TRACEEXEC | unix.PTRACE_O_TRACEEXIT | unix.PTRACE_O_TRACESYSGOOD
	errno := ptrace(unix.PTRACE_SEIZE, tid, options)
	if errno == 0 {
		t.tracees[tid] = &tracee{pid: processOf(tid), tid: tid}
	}
	return errno
}

// letGo detaches from a thread, and then tells mrtrace.
func (t *tracer) letGo(tid int) {
	thread := t.tracees[tid]
	if thread == nil {
		t.tellOutcome(tid, false)
		return
	}
	thread.leaving = true
	thread.isAwaited = true
	_ = ptrace(unix.PTRACE_INTERRUPT, tid, 0)
}

func (t *tracer) tellOutcome(tid int, hasChanged bool) {
	r := Request{Topic: Unchanged, Value: int32(tid)}
	if hasChanged {
		r.Topic = Changed
	}
	t.tell(r)
}

// forget is for a thread that has ended or has been detached.
func (t *tracer) forget(tid int) {
	if thread := t.tracees[tid]; thread != nil && thread.isAwaited {
		t.tellOutcome(tid, true)
	}
	delete(t.tracees, tid)
}

// handleStops handles all that the kernel has to report, and does not wait for more.
func (t *tracer) handleStops() {
	for {
		var status unix.WaitStatus
		tid, err := unix.Wait4(-1, &status, unix.WALL|unix.WNOHANG, nil)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if tid <= 0 {
			break
		}
		if status.Stopped() {
			t.handleStop(tid, status.StopSignal(), eventOf(status))
		} else {
			t.forget(tid)
			delete(t.leaderless, tid)
		}
	}
	t.completeHandovers()
}

func (t *tracer) handleStop(tid int, signal syscall.Signal, event int) {
	thread, known := t.tracees[tid]
	if !known {
		thread = &tracee{pid: processOf(tid), tid: tid}
		t.tracees[tid] = thread
	}
	if signal == syscallStop {
		thread.followRepair()
		t.resume(tid, 0)
		return
	}

	earlier := thread.suspendRepair()
	thread.recallCall(t.holds, earlier)
	switch event {
	case noEvent:
		t.handleSignal(thread, signal, earlier)
	case unix.PTRACE_EVENT_STOP:
		t.handleEventStop(thread, signal, !known, earlier)
	case unix.PTRACE_EVENT_EXEC:
		t.handleExec(thread)
	case unix.PTRACE_EVENT_EXIT:
		t.handleExit(thread)
	default:
		t.resume(tid, 0)
	}
}

// handleSignal delivers a signal, unless it is one with which the BPF programs ask for a hold.
func (t *tracer) handleSignal(thread *tracee, signal syscall.Signal, earlier *repair) {
	reason, isHold := t.holds.Take(thread.tid, signal)
	switch {
	case !isHold:
		// Only a traced thread is woken by a signal that it ignores.
		thread.startRepair(earlier, func() bool { return ignores(thread.tid, signal) })
		t.resume(thread.tid, signal)
	case reason == HoldForProbes:
		t.hold(thread.tid, CatchUp)
	case reason == HoldPtraceRefused:
		t.handleRefusedPtrace(thread)
	default:
		// LeakSanitizer's helper, which is not ours to hold, attaches to its own parent.
		t.startHandover(thread.tid, thread.pid)
	}
}

// handleEventStop is for a stop by job control, a new thread's first stop, and the guardian's own interrupt.
func (t *tracer) handleEventStop(thread *tracee, signal syscall.Signal, isNew bool, earlier *repair) {
	byJobControl := signal != unix.SIGTRAP
	switch {
	case byJobControl && !thread.leaving:
		_ = ptrace(unix.PTRACE_LISTEN, thread.tid, 0) // SIGCONT will resume it
	case isNew && thread.isLeader():
		t.hold(thread.tid, CatchUp)
	case thread.leaving:
		thread.startRepair(earlier, func() bool { return true })
		t.resume(thread.tid, 0)
	default:
		t.resume(thread.tid, 0)
	}
}

func (t *tracer) handleExec(thread *tracee) {
	// Whichever thread calls exec takes over the id of the first.
	former, err := unix.PtraceGetEventMsg(thread.tid)
	if err == nil && int(former) != thread.tid {
		delete(t.tracees, int(former))
	}
	thread.exiting = false
	delete(t.leaderless, thread.tid)
	t.hold(thread.tid, CatchUp)
}

func (t *tracer) handleExit(thread *tracee) {
	thread.exiting = true
	// Probes are tied to the first thread, and to some other once that has gone.
	mayCarryProbes := thread.isLeader() || t.leaderless[thread.pid]
	if !mayCarryProbes || !exitsAlone(thread.tid) {
		t.resume(thread.tid, 0)
		return
	}
	t.leaderless[thread.pid] = true
	t.hold(thread.tid, ThreadExiting)
}

// hold leaves a thread stopped until mrtrace answers, unless mrtrace can't be asked.
func (t *tracer) hold(tid int, topic Topic) {
	if t.stalled {
		t.resume(tid, 0)
		return
	}
	sent := t.tell(Request{Topic: topic, Value: int32(tid), Serial: t.serial + 1})
	if !sent {
		t.resume(tid, 0)
		return
	}
	t.serial++
	t.held = append(t.held, heldThread{tid: tid, serial: t.serial, deadline: time.Now().Add(Patience)})
}

// tell never blocks for long: mrtrace may be stopped.
func (t *tracer) tell(r Request) (sent bool) {
	const timeout = Patience / 10
	_ = t.socket.SetWriteDeadline(time.Now().Add(timeout))
	return send(t.socket, r) == nil
}

func (t *tracer) handleAnswer(serial uint64) {
	if serial == t.serial {
		t.stalled = false // mrtrace has caught up
	}
	t.release(serial)
}

// stopHolding lets all threads go on, and holds no more until mrtrace has answered the latest request.
func (t *tracer) stopHolding() {
	t.stalled = true
	t.release(t.serial)
}

// release lets the threads go on whose holds are numbered up to serial.
func (t *tracer) release(serial uint64) {
	for len(t.held) > 0 && t.held[0].serial <= serial {
		t.resume(t.held[0].tid, 0)
		t.held = t.held[1:]
	}
	t.completeHandovers()
}

// resume lets a stopped thread go on, with a signal unless that is 0. It can fail only for a
// thread that has been killed, which wait will report.
func (t *tracer) resume(tid int, signal syscall.Signal) {
	thread := t.tracees[tid]
	switch {
	case thread == nil:
		// It was killed while it waited.
	case thread.leaving:
		thread.suspendRepair()
		errno := ptrace(unix.PTRACE_DETACH, tid, uintptr(signal))
		if errno == 0 {
			t.forget(tid)
		}
	case thread.repair != nil:
		_ = ptrace(unix.PTRACE_SYSCALL, tid, uintptr(signal))
	default:
		_ = ptrace(unix.PTRACE_CONT, tid, uintptr(signal))
	}
}

func (t *tracer) isTransferring() bool {
	for _, thread := range t.tracees {
		if thread.repair != nil && thread.repair.isTransfer() {
			return true
		}
	}
	return false
}
