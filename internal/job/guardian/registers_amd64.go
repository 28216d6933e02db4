package guardian

import "golang.org/x/sys/unix"

// These work on a stopped thread. They do nothing if it has been killed.

// The kernel's own error codes. As a thread leaves a stop with one as its result, the kernel restarts the call.
const (
	restartAlways        = -513 // ERESTARTNOINTR
	restartUnlessHandled = -514 // ERESTARTNOHAND: if a signal's handler runs, the call fails with EINTR
)

// registers are a thread's at a stop.
type registers unix.PtraceRegs

func registersOf(tid int) (regs registers, ok bool) {
	err := unix.PtraceGetRegs(tid, (*unix.PtraceRegs)(&regs))
	return regs, err == nil
}

func (r *registers) store(tid int) bool { return unix.PtraceSetRegs(tid, (*unix.PtraceRegs)(r)) == nil }

// callMemory is empty, as the registers have all of a call at any stop.
type callMemory struct{}

// recallCall begins each stop but those at a system call's entry and exit. Earlier is as for startRepair.
func (callMemory) recallCall(Holds, *repair) {}

// returning gives the registers at such a stop.
func (t *tracee) returning() (regs registers, ok bool) { return registersOf(t.tid) }

// call returns the system call that the thread is in or is returning from. 32-bit code, whose calls
// have other numbers, is in none.
func (r *registers) call() systemCall {
	const codeSegment64Bit = 0x33
	if r.Cs != codeSegment64Bit {
		return systemCall{number: -1}
	}
	return systemCall{int64(r.Orig_rax), [6]uint64{r.Rdi, r.Rsi, r.Rdx, r.R10, r.R8, r.R9}}
}

// result is that of the system call: a count, or a negated errno.
func (r *registers) result() int64 { return int64(r.Rax) }

// returnWith gives a thread the registers with which it was returning from a system call, and another result.
func (t *tracee) returnWith(regs registers, result int64) (ok bool) {
	regs.Rax = uint64(result)
	return regs.store(t.tid)
}

// restart has a thread make its system call again, unless a signal's handler runs first.
func (t *tracee) restart(regs registers) { t.returnWith(regs, restartUnlessHandled) }

// repeat has a thread make its system call again in any case.
func (t *tracee) repeat(regs registers) (ok bool) { return t.returnWith(regs, restartAlways) }

// callInstead has a thread that is returning from a system call make another from the same place.
func callInstead(tid int, regs registers, call systemCall) {
	const syscallInstructionSize = 2
	regs.Rip -= syscallInstructionSize
	regs.Orig_rax = ^uint64(0) // it is in no call, so the kernel restarts none
	regs.Rax = uint64(call.number)
	regs.Rdi = call.arguments[0]
	regs.Rsi = call.arguments[1]
	regs.Rdx = call.arguments[2]
	regs.R10 = call.arguments[3]
	regs.R8 = call.arguments[4]
	regs.R9 = call.arguments[5]
	regs.store(tid)
}

// exitsAlone reports whether an exiting thread leaves the rest of its process running.
func exitsAlone(tid int) bool {
	regs, ok := registersOf(tid)
	return ok && regs.Orig_rax == unix.SYS_EXIT
}

// sysEpollWait is a call that later architectures lack.
const sysEpollWait = unix.SYS_EPOLL_WAIT
