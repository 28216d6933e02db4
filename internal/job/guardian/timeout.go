package guardian

import (
	"time"

	"golang.org/x/sys/unix"
)

// timedWait is a system call that fails with EINTR and has a timeout.
type timedWait struct {
	argument     int   // which one is the timeout, from 0
	milliseconds bool  // and not a pointer to a timespec
	timedOut     int64 // its result when the time is up
}

var timedWaits = map[int64]timedWait{
	sysEpollWait:             {argument: 3, milliseconds: true},
	unix.SYS_EPOLL_PWAIT:     {argument: 3, milliseconds: true},
	unix.SYS_EPOLL_PWAIT2:    {argument: 3},
	unix.SYS_IO_GETEVENTS:    {argument: 4},
	unix.SYS_RT_SIGTIMEDWAIT: {argument: 2, timedOut: -int64(unix.EAGAIN)},
	unix.SYS_SEMTIMEDOP:      {argument: 3, timedOut: -int64(unix.EAGAIN)},
}

// timeoutOf returns how long a stopped thread's call was to wait, unless that is for ever.
func timeoutOf(tid int, call systemCall) (timeout time.Duration, limited bool) {
	wait, known := timedWaits[call.number]
	if !known {
		return 0, false
	}
	argument := call.arguments[wait.argument]
	if wait.milliseconds {
		milliseconds := int32(argument)
		return time.Duration(milliseconds) * time.Millisecond, milliseconds >= 0
	}

	const secondsInACentury = 100 * 365 * 24 * 60 * 60 // much more would overflow a Duration
	timespec := peekWords(tid, argument, 2)
	if timespec == nil || timespec[0] > secondsInACentury {
		return 0, false
	}
	return time.Duration(timespec[0])*time.Second + time.Duration(timespec[1]), true
}
