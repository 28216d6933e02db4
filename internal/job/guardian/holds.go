package guardian

import "syscall"

// HoldReason is why the BPF programs want a thread held.
type HoldReason int

// The reasons for a hold.
const (
	HoldForProbes     HoldReason = iota // mrtrace has to handle a record before the thread goes on
	HoldPtraceRefused                   // the thread's own ptrace call failed, perhaps because of the guardian
	HoldUntracedClone                   // the thread made a child with CLONE_UNTRACED, as LeakSanitizer does
)

// SignalledCall is a system call as it returned.
type SignalledCall struct{ PC, Result, FirstArgument uint64 }

// Holds is the table of threads that the BPF programs have sent a signal to, so that they stop
// under ptrace. It tells such a signal from one that the job is meant to get.
type Holds interface {
	// Take reports whether a thread's signal is a hold, and if so strikes it off.
	Take(tid int, signal syscall.Signal) (reason HoldReason, isHold bool)
	// TakeCall returns the system call that a thread was leaving when it got a signal, and strikes that off. The
	// programs note it only on an architecture where ptrace has lost it by the thread's stop.
	TakeCall(tid int) (call SignalledCall, found bool)
	// Waiting returns the threads whose signal has not been taken.
	Waiting() map[int]syscall.Signal
	// Cancel undoes the holds that would stop a thread with no guardian to take them.
	Cancel()
}
