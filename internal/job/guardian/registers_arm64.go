package guardian

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// registers_amd64.go has the same names, and explains them.
//
// Here a system call's result overwrites its first argument, and before a thread stops for a signal the kernel forgets
// that it was in a call. So the BPF programs say what call that was, and the guardian restarts it by itself.

const (
	sysEpollWait           = -1
	syscallInstructionSize = 4
	numberRegister         = 8
)

type registers struct {
	unix.PtraceRegs
	firstArgument uint64
	isInCall      bool
}

// registersOf has the first argument only at a system call's entry.
func registersOf(tid int) (regs registers, ok bool) {
	err := unix.PtraceGetRegs(tid, &regs.PtraceRegs)
	regs.firstArgument = regs.Regs[0]
	regs.isInCall = true
	return regs, err == nil
}

func (r *registers) store(tid int) bool { return unix.PtraceSetRegs(tid, &r.PtraceRegs) == nil }

// callMemory has the registers with which a thread last returned from a system call.
type callMemory struct{ last registers }

func (t *tracee) recallCall(holds Holds, earlier *repair) {
	noted, isNoted := holds.TakeCall(t.tid)
	regs, _ := registersOf(t.tid)
	switch {
	case earlier != nil && regs.isAboutToRepeat(&earlier.original):
		t.returnWith(earlier.original, interrupted) // which is right if a handler is to run
	case isNoted && noted.PC == regs.Pc && noted.Result == regs.Regs[0]:
		regs.firstArgument = noted.FirstArgument
		t.last = regs
	case isNoted && noted.PC == 0: // it has come back from a handler
		t.last = registers{}
	case t.last.result() <= 0 || regs.Regs != t.last.Regs || regs.Pc != t.last.Pc:
		t.last = registers{} // it is kept only for a transfer that was just suspended
	}
}

func (r *registers) isAboutToRepeat(call *registers) bool {
	return r.Pc == call.Pc-syscallInstructionSize && r.Sp == call.Sp
}

func (t *tracee) returning() (regs registers, ok bool) { return t.last, t.last.isInCall }

func (r *registers) call() systemCall {
	x := &r.Regs
	return systemCall{int64(x[numberRegister]), [6]uint64{r.firstArgument, x[1], x[2], x[3], x[4], x[5]}}
}

func (r *registers) result() int64 { return int64(r.Regs[0]) }

func (t *tracee) returnWith(regs registers, result int64) (ok bool) {
	regs.Regs[0] = uint64(result)
	t.last = regs
	return regs.store(t.tid)
}

// restart leaves it to recallCall to undo this for a handler.
func (t *tracee) restart(regs registers) { t.repeat(regs) }

func (t *tracee) repeat(regs registers) (ok bool) { return callInstead(t.tid, regs, regs.call()) }

func callInstead(tid int, regs registers, call systemCall) (ok bool) {
	regs.Pc -= syscallInstructionSize
	regs.Regs[numberRegister] = uint64(call.number)
	copy(regs.Regs[:], call.arguments[:])
	return regs.store(tid)
}

func exitsAlone(tid int) bool {
	var number int32
	vector := unix.Iovec{Base: (*byte)(unsafe.Pointer(&number)), Len: uint64(unsafe.Sizeof(number))}
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GETREGSET, uintptr(tid), unix.NT_ARM_SYSTEM_CALL,
		uintptr(unsafe.Pointer(&vector)), 0, 0)
	return errno == 0 && number == unix.SYS_EXIT
}
