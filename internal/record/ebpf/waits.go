package ebpf

import (
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/job/gate"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/bpf"
)

// waits answers the threads that the preloaded library has brought to the gate.
//
// A record does not say whether its thread will wait there, and probes often go in before it arrives. So the gap that
// they would leave is kept back, until the thread has either arrived or had time to.
type waits struct {
	gate      *gate.Gate // nil unless the library has one
	processes *processTable
	guardian  *guardianLink
	catchUp   func()

	withPending map[*process]bool // those with gaps that are kept back
	lastTurn    time.Duration     // an uptime, as are the next two
	lastShown   time.Duration
	trustedFrom time.Duration // a thread from before this may have given up
}

// waitState is what waits keeps for a process.
type waitState struct {
	hasCome bool // it has the library, and that can reach the gate
	pending []pendingGap
}

// pendingGap is a gap that there is unless the thread of a trigger has waited.
type pendingGap struct {
	trigger
	note func()
}

// unlessWaited has note called, now or later, if the thread of a trigger has gone on without its probes.
func (w *waits) unlessWaited(p *process, why trigger, note func()) {
	if w.gate == nil || !why.mayWait || w.gate.IsOutOfReach(p.Thread) {
		note()
		return
	}
	p.waits.pending = append(p.waits.pending, pendingGap{why, note})
	w.withPending[p] = true
}

func (w *waits) answer(waiter *gate.Waiter) {
	w.catchUp()
	p := w.processes.find(waiter.PID)
	switch {
	case p == nil:
		waiter.Release(false)
	case waiter.Reason >= gate.WantsGuardian:
		w.changeGuardian(waiter)
	case waiter.Release(p.probes.areOwn()):
		p.waits.hasCome = true
		p.waits.pending = slices.DeleteFunc(p.waits.pending, func(gap pendingGap) bool {
			return waiter.Reason == gate.Started || gap.waitsAs == waiter.Reason
		})
	case !p.IsGone(): // it has given up
		w.confirm(p, bpf.Now())
	}
}

// changeGuardian asks for the waiter's own thread last, as the guardian answers in order.
func (w *waits) changeGuardian(waiter *gate.Waiter) {
	if waiter.Reason == gate.WantsGuardianForAll {
		for _, thread := range proc.LiveTasks(waiter.PID) {
			if int(thread) != waiter.TID {
				w.guardian.change(int(thread), true, func(bool) {})
			}
		}
	}
	w.guardian.change(waiter.TID, waiter.Reason != gate.LeavesGuardian, func(isDone bool) { waiter.Release(isDone) })
}

// wouldHaveWaited reports whether a process would have waited at a time, had it been about to run new code.
func (w *waits) wouldHaveWaited(p *process, at time.Duration) bool {
	if !p.waits.hasCome || at <= w.trustedFrom || w.isStalled() {
		return false
	}
	return !w.gate.IsOutOfReach(p.Thread)
}

func (w *waits) isStalled() bool { return bpf.Now()-w.lastTurn > gate.Patience/2 }

// unmapped is for a load that has failed, which never comes to the gate.
func (w *waits) unmapped(p *process, start, length uint64) {
	if p != nil && len(p.waits.pending) > 0 {
		p.waits.pending = slices.DeleteFunc(p.waits.pending, func(gap pendingGap) bool {
			return gap.address-start < length && w.wouldHaveWaited(p, gap.Time)
		})
	}
}

// confirm notes the gaps of a process's triggers up to a time.
func (w *waits) confirm(p *process, until time.Duration) {
	for len(p.waits.pending) > 0 && p.waits.pending[0].Time <= until {
		p.waits.pending[0].note()
		p.waits.pending = p.waits.pending[1:]
	}
	if len(p.waits.pending) == 0 {
		delete(w.withPending, p)
	}
}

// ended excuses a process that was killed on its way to the gate, and a child of vfork, which may do nothing but exec.
func (w *waits) ended(p *process, wasKilled bool) {
	p.waits.pending = slices.DeleteFunc(p.waits.pending, func(gap pendingGap) bool {
		return p.SharesMemory || wasKilled && w.wouldHaveWaited(p, gap.Time)
	})
	w.confirm(p, bpf.Now())
}

func (w *waits) turn() {
	now := bpf.Now()
	if w.isStalled() {
		w.trustedFrom = now
	}
	w.lastTurn = now
	if now-w.lastShown < gate.Patience/10 {
		return
	}
	w.lastShown = now
	w.gate.ShowLife()
	for p := range w.withPending {
		w.confirm(p, now-gate.Patience)
	}
}
