package merge

import (
	"math"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/rules"
	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/catalog/jobenv"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// The values of Process.End.
const (
	endRunning   = "running"
	endExited    = "exited"
	endKilled    = "killed"
	endOOMKilled = "oom-killed"
	endExec      = "exec"
	endUnknown   = "unknown"
)

// processOf starts a process's entry in the report.
func processOf(p *rules.Process, host string) *Process {
	entry := &Process{
		Host:    host,
		PID:     p.PID,
		Command: p.Command,
		Rank:    jobenv.Rank(p.Environment),
		Seconds: max(p.Length(), 0).Round(time.Millisecond).Seconds(),
		Kinds:   make([]Usage, 0, len(p.Judged)),
		Totals:  p.Totals,
	}
	entry.setEnd(p.Exit)
	return entry
}

func (p *Process) setEnd(exit *trace.Exit) {
	const sigkill = 9
	switch {
	case exit == nil:
		p.End = endRunning
	case exit.Cause == trace.ExitByExec:
		p.End = endExec
	case exit.OutOfMemory:
		p.End = endOOMKilled
		p.Signal = sigkill
	case exit.Cause == trace.ExitUnnoticed:
		p.End = endUnknown
	case sites.Signal(exit) != 0:
		p.End = endKilled
		p.Signal = sites.Signal(exit)
	default:
		p.End = endExited
		p.ExitCode = int(exit.WaitStatus >> 8 & 0xff)
	}
}

// usage returns that of a kind, or nil.
func (p *Process) usage(kind trace.Kind) *Usage {
	name := kind.String()
	for i := range p.Kinds {
		if p.Kinds[i].Kind == name {
			return &p.Kinds[i]
		}
	}
	return nil
}

// setUsage adds that of a kind. The heap's blocks come after the
// account of host memory, which is host, and are the better account of it.
func (p *Process) setUsage(kind trace.Kind, u Usage, host *rules.Account) {
	coarser := p.usage(kind)
	if coarser == nil {
		p.Kinds = append(p.Kinds, u)
		return
	}
	u.Status = graver(withinTrace, u.Status, coarser.Status)
	u.HeapMethod = coarser.HeapMethod
	if u.HeapMethod == rules.MethodPreload {
		u.addMappings(coarser, host.Sites)
	}
	*coarser = u
}

// heapCallsOf counts the calls of malloc and its family that were probed, in samples or in the window of --heap.
func heapCallsOf(p *rules.Process) (calls int64) {
	window := p.Account(trace.KindHeap)
	if heapMethodOf(p) == rules.MethodPreload {
		window = nil // its blocks cost no probe
	}
	if window != nil {
		calls = window.Acquired + window.Released
	}
	if p.Heap == nil {
		return calls
	}
	for _, sample := range p.Heap.AsOf(math.MaxInt64) { // the last revision of each
		isInWindow := window != nil && window.Start <= sample.Start && sample.End <= window.End
		if !isInWindow {
			calls += sample.Calls
		}
	}
	return calls
}
