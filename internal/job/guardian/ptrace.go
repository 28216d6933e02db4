package guardian

import (
	"encoding/binary"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// syscallStop is the signal that a stop at a system call's entry or exit reports, with PTRACE_O_TRACESYSGOOD.
	syscallStop = unix.SIGTRAP | 0x80
	// noEvent is the event of a stop for a signal that is about to be delivered.
	noEvent = 0
)

// systemCall is a system call with its arguments.
type systemCall struct {
	number    int64 // negative for none
	arguments [6]uint64
}

// eventOf returns the PTRACE_EVENT of a stop, or noEvent.
func eventOf(status unix.WaitStatus) int { return int(status >> 16) }

// ptrace makes a request that takes no address.
func ptrace(request, tid int, data uintptr) syscall.Errno {
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, uintptr(request), uintptr(tid), 0, data, 0, 0)
	return errno
}

// peekWords reads 64-bit words from a stopped thread's memory. It returns nil unless it can read them all.
func peekWords(tid int, address uint64, count int) []uint64 {
	data := make([]byte, 8*count)
	if _, err := unix.PtracePeekData(tid, uintptr(address), data); err != nil {
		return nil
	}
	words := make([]uint64, count)
	_, _ = binary.Decode(data, binary.NativeEndian, words)
	return words
}
