package ebpf

import (
	"iter"
	"maps"
	"time"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/calls"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// process is a running program, with the state that each part keeps for it.
// Its Thread is called its anchor, as its probes are tied to that thread.
type process struct {
	record.Process
	joined time.Duration // an uptime: records from before it are of an earlier program

	code    codeState
	probes  probeState
	waits   waitState
	stacks  stackCache
	python  pythonState
	host    calls.Host
	heap    heapState
	regions regionState

	fallocated int64 // bytes in all
}

// processTable finds this package's state of a process, and keeps the session's table in step.
type processTable struct {
	shared *record.Processes
	byPID  map[int]*process
}

// add enters a process that was known to run at an uptime.
func (t *processTable) add(pid int, joined time.Duration, described trace.Process) *process {
	p := &process{Process: record.Process{PID: pid, Thread: proc.Task(pid)}, joined: joined}
	if identity, err := proc.Identify(pid); err == nil {
		p.Started = identity.Started
	}
	t.shared.Add(&p.Process, described)
	t.byPID[pid] = p
	return p
}

func (t *processTable) end(p *process, exit trace.Exit) {
	t.shared.End(&p.Process, exit)
	delete(t.byPID, p.PID)
}

// find returns nil for a pid that is not in the table.
func (t *processTable) find(pid int) *process { return t.byPID[pid] }

// has reports whether a process has not ended yet.
func (t *processTable) has(p *process) bool { return t.byPID[p.PID] == p }

func (t *processTable) all() iter.Seq[*process] { return maps.Values(t.byPID) }
