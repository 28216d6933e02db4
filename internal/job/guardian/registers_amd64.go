package guardian

import "golang.org/x/sys/unix"

// These work on a stopped thread. They do nothing if it has been killed.

func exitsAlone(tid int) bool {
	var regs unix.PtraceRegs
	return unix.PtraceGetRegs(tid, &regs) == nil && regs.Orig_rax == unix.SYS_EXIT
}

func ptraceArguments(tid int) (request, target int) {
	var regs unix.PtraceRegs
	if unix.PtraceGetRegs(tid, &regs) != nil || regs.Orig_rax != unix.SYS_PTRACE {
		return -1, 0
	}
	return int(int32(regs.Rdi)), int(int32(regs.Rsi))
}

func repeatPtraceCall(tid int) bool {
	var regs unix.PtraceRegs
	if unix.PtraceGetRegs(tid, &regs) != nil || resultOf(&regs) != -int64(unix.EPERM) {
		return false
	}
	const restartAlways = -513 // ERESTARTNOINTR
	return returnWith(tid, regs, restartAlways)
}

func resultOf(regs *unix.PtraceRegs) int64 { return int64(regs.Rax) }

// callOf returns the system call that the thread is returning from, which is -1 if there is none.
func callOf(regs *unix.PtraceRegs) (number int64, arguments [6]uint64) {
	const codeSegment64Bit = 0x33
	if regs.Cs != codeSegment64Bit {
		return -1, arguments
	}
	return int64(regs.Orig_rax), [6]uint64{regs.Rdi, regs.Rsi, regs.Rdx, regs.R10, regs.R8, regs.R9}
}

func returnWith(tid int, regs unix.PtraceRegs, result int64) bool {
	regs.Rax = uint64(result)
	return unix.PtraceSetRegs(tid, &regs) == nil
}

// callInstead has a thread that is returning from a system call make another from the same place.
func callInstead(tid int, regs unix.PtraceRegs, number int64, arguments [6]uint64) {
	const syscallInstructionSize = 2
	regs.Rip -= syscallInstructionSize
	regs.Rax, regs.Orig_rax = uint64(number), ^uint64(0)
	regs.Rdi, regs.Rsi, regs.Rdx, regs.R10, regs.R8, regs.R9 = arguments[0], arguments[1], arguments[2], arguments[3], arguments[4], arguments[5]
	_ = unix.PtraceSetRegs(tid, &regs)
}
