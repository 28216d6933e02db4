package guardian

import (
	"encoding/binary"
	"time"

	"golang.org/x/sys/unix"
)

// Under ptrace, a signal that a thread ignores wakes it all the same. The kernel
// restarts most calls by itself. The rest fail with EINTR or transfer only a
// part, and the job must see neither.

// repair is a system call that is being carried on.
type repair struct {
	original unix.PtraceRegs
	inside   bool // between the stops at a call's entry and exit

	deadline time.Time // of a wait

	pieces      []piece // what is left of a transfer
	transferred int64
}

// piece is a call that transfers some of a buffer. Its third argument is the length.
type piece struct {
	number    int64
	arguments [6]uint64
}

// waits are the calls that fail with EINTR and have a timeout.
var waits = map[int64]struct {
	argument     int
	milliseconds bool // and not a pointer to a timespec
	timedOut     int64
}{
	unix.SYS_EPOLL_WAIT:      {3, true, 0},
	unix.SYS_EPOLL_PWAIT:     {3, true, 0},
	unix.SYS_EPOLL_PWAIT2:    {3, false, 0},
	unix.SYS_IO_GETEVENTS:    {4, false, 0},
	unix.SYS_RT_SIGTIMEDWAIT: {2, false, -int64(unix.EAGAIN)},
	unix.SYS_SEMTIMEDOP:      {3, false, -int64(unix.EAGAIN)},
}

// startRepair is for a stop that the job would not have had, if needless says so.
// Earlier is the repair of the same call that this stop has cut short.
func (t *tracee) startRepair(tid int, earlier *repair, needless func() bool) {
	r := &repair{}
	if unix.PtraceGetRegs(tid, &r.original) != nil {
		return
	}
	number, arguments := callOf(&r.original)
	switch result := resultOf(&r.original); {
	case number < 0, number == unix.SYS_CLOSE: // close has closed, even when it was interrupted
	case result == -int64(unix.EINTR) && needless():
		// How long it has waited already is not known, so the timeout counts from the first stop.
		if earlier != nil {
			r.deadline = earlier.deadline
		} else if timeout, limited := timeoutOf(tid, number, arguments); limited {
			r.deadline = time.Now().Add(timeout)
		}
		if !r.deadline.IsZero() && time.Now().After(r.deadline) {
			returnWith(tid, r.original, waits[number].timedOut)
			return
		}
		const restartUnlessHandled = -514 // ERESTARTNOHAND
		returnWith(tid, r.original, restartUnlessHandled)
		t.repair = r
	case result > 0 && !t.leaving:
		if r.pieces, r.transferred = piecesLeft(t.pid, tid, number, arguments, uint64(result)), result; len(r.pieces) > 0 && needless() {
			callInstead(tid, r.original, r.pieces[0].number, r.pieces[0].arguments)
			t.repair = r
		}
	}
}

// followRepair runs at the entry and the exit of the calls of a repair.
func (t *tracee) followRepair(tid int) {
	r := t.repair
	var regs unix.PtraceRegs
	if r == nil || unix.PtraceGetRegs(tid, &regs) != nil {
		return
	}
	if r.inside = !r.inside; r.inside {
		number, arguments := callOf(&regs)
		if wasNumber, wasArguments := callOf(&r.original); r.pieces == nil && (number != wasNumber || arguments != wasArguments) {
			t.repair = nil
		}
		return
	}
	result := resultOf(&regs)
	if r.pieces == nil {
		if result != -int64(unix.EINTR) {
			t.repair = nil
		}
		return
	}
	// If a signal has cut this piece short, its stop comes next and starts again from here.
	r.transferred += max(result, 0)
	if len(r.pieces) > 1 && result == int64(r.pieces[0].arguments[2]) {
		r.pieces = r.pieces[1:]
		callInstead(tid, r.original, r.pieces[0].number, r.pieces[0].arguments)
	} else {
		t.suspendRepair(tid)
	}
}

// suspendRepair leaves the thread as its own call would have, and returns the repair of a wait.
func (t *tracee) suspendRepair(tid int) *repair {
	r := t.repair
	if t.repair = nil; r == nil || r.pieces == nil {
		return r
	}
	returnWith(tid, r.original, r.transferred)
	return nil
}

func peekWords(tid int, address uint64, count int) []uint64 {
	data := make([]byte, 8*count)
	if _, err := unix.PtracePeekData(tid, uintptr(address), data); err != nil {
		return nil
	}
	words := make([]uint64, count)
	_, _ = binary.Decode(data, binary.NativeEndian, words)
	return words
}

func timeoutOf(tid int, number int64, arguments [6]uint64) (_ time.Duration, limited bool) {
	wait, known := waits[number]
	if !known {
		return 0, false
	} else if wait.milliseconds {
		return time.Duration(int32(arguments[wait.argument])) * time.Millisecond, int32(arguments[wait.argument]) >= 0
	}
	const aCentury = 100 * 365 * 86400
	timespec := peekWords(tid, arguments[wait.argument], 2)
	if timespec == nil || timespec[0] > aCentury {
		return 0, false
	}
	return time.Duration(timespec[0])*time.Second + time.Duration(timespec[1]), true
}
