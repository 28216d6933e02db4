package bpf

import (
	"os"
	"syscall"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/job/guardian"
)

// SetGuardian lets the programs hold threads that the given process has under ptrace. 0 ends that.
func (p *Programs) SetGuardian(pid int) error {
	if pid != 0 {
		if err := p.setRepairer(pid); err != nil {
			return err
		}
	}
	return p.collection.Variables[genVarGuardianPid].Set(uint32(pid))
}

// Holds returns the table of threads that the programs have sent a signal to, to hold them.
func (p *Programs) Holds() guardian.Holds { return holds{p.collection.Maps[genMapHolds]} }

// HoldsFile returns a new descriptor of that table, to pass to the guardian. The caller closes it.
func (p *Programs) HoldsFile() (*os.File, error) {
	return duplicate(p.collection.Maps[genMapHolds].FD())
}

func duplicate(fd int) (*os.File, error) {
	copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(copied), "bpf"), nil
}

// OpenHolds takes over a descriptor from HoldsFile.
func OpenHolds(fd int) (guardian.Holds, error) {
	table, err := ebpf.NewMapFromFD(fd)
	if err != nil {
		return nil, err
	}
	return holds{table}, nil
}

// holds is the guardian.Holds that bpf/hold.h fills.
type holds struct{ table *ebpf.Map }

var holdReasons = map[genHoldReason]guardian.HoldReason{
	genHoldReasonHOLD_FOR_PROBES:     guardian.HoldForProbes,
	genHoldReasonHOLD_PTRACE_REFUSED: guardian.HoldPtraceRefused,
	genHoldReasonHOLD_UNTRACED_CLONE: guardian.HoldUntracedClone,
}

func (h holds) Take(tid int, signal syscall.Signal) (guardian.HoldReason, bool) {
	var hold genHold
	err := h.table.Lookup(uint32(tid), &hold)
	if err != nil || syscall.Signal(hold.Signal) != signal {
		return 0, false
	}
	_ = h.table.Delete(uint32(tid))
	return holdReasons[hold.Reason], true
}

func (h holds) TakeCall(tid int) (guardian.SignalledCall, bool) {
	key := uint32(tid) + uint32(genHoldKeyKEY_OF_CALL)
	var call genHold
	if h.table.Lookup(key, &call) != nil {
		return guardian.SignalledCall{}, false
	}
	_ = h.table.Delete(key)
	return guardian.SignalledCall{PC: call.Pc, Result: call.Result, FirstArgument: call.FirstArgument}, true
}

func (h holds) Waiting() map[int]syscall.Signal {
	waiting := map[int]syscall.Signal{}
	var tid uint32
	var hold genHold
	entries := h.table.Iterate()
	for entries.Next(&tid, &hold) {
		if tid < uint32(genHoldKeyKEY_OF_CALL) {
			waiting[int(tid)] = syscall.Signal(hold.Signal)
		}
	}
	return waiting
}

func (h holds) Cancel() {
	for tid, signal := range h.Waiting() {
		// The other signals that hold a thread are ignored by default.
		if signal == syscall.SIGSTOP {
			_ = syscall.Kill(tid, syscall.SIGCONT)
		}
	}
}
