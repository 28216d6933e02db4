package guardian

import (
	"time"

	"golang.org/x/sys/unix"
)

// Under ptrace, a signal that a thread ignores wakes it all the same. The kernel restarts most
// system calls by itself. The rest are waits, which fail with EINTR, and transfers, which move only
// a part of their bytes. The job must see neither, so the guardian repairs the call: it restarts a
// wait, and makes further calls for the rest of a transfer.

const interrupted = -int64(unix.EINTR)

// repair is a system call that is being carried on. Meanwhile its thread stops at each call's entry and exit.
type repair struct {
	original registers // as the thread's own call returned
	inside   bool      // between the stops at a call's entry and exit

	deadline time.Time // of a wait; zero if it has no timeout

	pieces      []systemCall // what is left of a transfer; nil for a wait
	transferred int64        // bytes so far
}

func (r *repair) isTransfer() bool { return r.pieces != nil }

// startRepair repairs the call that a stop has cut short, if there is one and the stop is spurious:
// one that the job would not have had. isSpurious is slow, and is asked only where that matters.
// Earlier is nil, or the repair of the same wait that this stop has cut short.
func (t *tracee) startRepair(earlier *repair, isSpurious func() bool) {
	regs, ok := t.returning()
	if !ok {
		return
	}
	call := regs.call()
	// close has closed, even when it was interrupted.
	if call.number < 0 || call.number == unix.SYS_CLOSE {
		return
	}
	switch result := regs.result(); {
	case result == interrupted && isSpurious():
		t.restartWait(regs, earlier)
	case result > 0 && !t.leaving:
		pieces := t.piecesLeft(call, uint64(result))
		if len(pieces) > 0 && isSpurious() {
			callInstead(t.tid, regs, pieces[0])
			t.repair = &repair{original: regs, pieces: pieces, transferred: result}
		}
	}
}

// restartWait has the kernel restart an interrupted call, or ends the call if its time is up.
func (t *tracee) restartWait(regs registers, earlier *repair) {
	call := regs.call()
	// How long it has waited already is not known, so the timeout counts from the first stop.
	var deadline time.Time
	if earlier != nil {
		deadline = earlier.deadline
	} else if timeout, limited := timeoutOf(t.tid, call); limited {
		deadline = time.Now().Add(timeout)
	}
	if !deadline.IsZero() && time.Now().After(deadline) {
		t.returnWith(regs, timedWaits[call.number].timedOut)
		return
	}
	t.restart(regs)
	t.repair = &repair{original: regs, deadline: deadline}
}

// followRepair runs at the entry and the exit of the calls of a repair.
func (t *tracee) followRepair() {
	r := t.repair
	if r == nil {
		return
	}
	regs, ok := registersOf(t.tid)
	if !ok {
		return
	}
	r.inside = !r.inside
	switch {
	case r.isTransfer():
		if !r.inside {
			t.finishPiece(regs.result())
		}
	case r.inside:
		if regs.call() != r.original.call() {
			t.repair = nil // the thread has gone on to something else
		}
	case regs.result() != interrupted:
		t.repair = nil // the wait is over
	}
}

// finishPiece starts the next piece of a transfer, or ends the thread's call.
func (t *tracee) finishPiece(result int64) {
	r := t.repair
	r.transferred += max(result, 0)
	isWhole := result == pieceLength(r.pieces[0])
	if !isWhole || len(r.pieces) == 1 {
		// If a signal has cut this piece short, its stop comes next and starts again from here.
		t.suspendRepair()
		return
	}
	r.pieces = r.pieces[1:]
	callInstead(t.tid, r.original, r.pieces[0])
}

// suspendRepair leaves the thread as its own call would have. It returns the repair if that was of a wait.
func (t *tracee) suspendRepair() *repair {
	r := t.repair
	t.repair = nil
	if r == nil || !r.isTransfer() {
		return r
	}
	t.returnWith(r.original, r.transferred)
	return nil
}
