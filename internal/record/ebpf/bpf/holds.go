package bpf

import (
	"os"
	"syscall"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// HoldsFile returns the table of held threads, to pass to the guardian.
func (p *Programs) HoldsFile() (*os.File, error) {
	fd, err := unix.FcntlInt(uintptr(p.collection.Maps[genMapHolds].FD()), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "holds"), nil
}

// SetGuardian lets the programs hold threads that this process has under ptrace. 0 ends that.
func (p *Programs) SetGuardian(pid int) error {
	return p.collection.Variables[genVarGuardianPid].Set(uint32(pid))
}

// Holds is the table of threads that the programs have sent a signal to, to hold them.
type Holds struct{ table *ebpf.Map }

// Holds returns the table.
func (p *Programs) Holds() Holds { return Holds{p.collection.Maps[genMapHolds]} }

// OpenHolds takes over a descriptor from HoldsFile.
func OpenHolds(fd int) (Holds, error) {
	table, err := ebpf.NewMapFromFD(fd)
	return Holds{table}, err
}

// HoldReason is why a thread is held.
type HoldReason = genHoldReason

// The reasons.
const (
	HoldForProbes     = genHoldReasonHOLD_FOR_PROBES
	HoldPtraceRefused = genHoldReasonHOLD_PTRACE_REFUSED
	HoldUntracedClone = genHoldReasonHOLD_UNTRACED_CLONE
)

// Take reports whether a thread's signal is a hold, and strikes it off.
func (h Holds) Take(tid int, signal syscall.Signal) (HoldReason, bool) {
	var hold genHold
	if h.table.Lookup(uint32(tid), &hold) != nil || syscall.Signal(hold.Signal) != signal {
		return 0, false
	}
	_ = h.table.Delete(uint32(tid))
	return hold.Reason, true
}

// Waiting returns the threads whose signal has not been taken.
func (h Holds) Waiting() map[int]syscall.Signal {
	waiting := map[int]syscall.Signal{}
	var tid uint32
	var hold genHold
	for entries := h.table.Iterate(); entries.Next(&tid, &hold); {
		waiting[int(tid)] = syscall.Signal(hold.Signal)
	}
	return waiting
}

// Cancel undoes the holds that would stop a thread with no guardian to take them.
func (h Holds) Cancel() {
	for tid, signal := range h.Waiting() {
		if signal == syscall.SIGSTOP {
			_ = syscall.Kill(tid, syscall.SIGCONT)
		}
	}
}
