package record

import (
	"iter"
	"maps"
	"time"

	"github.com/mrtrace/mrtrace/internal/catalog/jobenv"
	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/record/code"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Process is what all sources know of a running program. An exec ends one, and starts another with the same PID.
type Process struct {
	ID      trace.ID // set by Processes.Add
	PID     int
	Started uint64    // as in proc.Identity; it tells the process from a later one with its PID
	Thread  proc.Task // a living thread, through which it is read in /proc
	// SharesMemory is for a child that runs in its parent's memory, as after vfork.
	SharesMemory bool
	// UsesCUDA has nvidia-smi asked about the process.
	UsesCUDA bool
	// LastRegionCall is when it last made a call about an RDMA region, on the trace's clock.
	LastRegionCall time.Duration
	// Space is its code, as of the record that is being handled. It is empty unless a source takes stacks.
	Space code.Space
	// TracerMemory, if not nil, returns how much of its shared memory is mrtrace's, and so no part of its totals.
	TracerMemory func() int64

	resident int64 // its resident size at the surveyor's last look
}

// IsGone reports whether /proc has no process with this PID, or another one.
func (p *Process) IsGone() bool {
	identity, err := proc.Identify(p.PID)
	return err != nil || identity.Started != p.Started
}

// Processes is the table of the processes that are being traced. Only the session's Tracker changes it.
type Processes struct {
	recorder *Recorder
	byPID    map[int]*Process
	untraced map[int]*untraced // by pid

	endHooks  []ProcessHook
	codeHooks []ProcessHook
	callHooks []func(*Process, *trace.Event)
}

// ProcessHook lets a source write what it has of a process before the tracker records a change, which
// happened at a time on the trace's clock. A tracker can be ahead of the other sources whenever it runs.
type ProcessHook func(p *Process, at time.Duration)

func newProcesses(recorder *Recorder) *Processes {
	return &Processes{recorder: recorder, byPID: map[int]*Process{}, untraced: map[int]*untraced{}}
}

// Add enters a process in the table and, with its description, in the trace.
func (t *Processes) Add(p *Process, described trace.Process) {
	described.PID = uint32(p.PID)
	p.ID = t.recorder.Define(&described)
	t.byPID[p.PID] = p
}

// BeforeEnd has hook called before each exit is written.
func (t *Processes) BeforeEnd(hook ProcessHook) { t.endHooks = append(t.endHooks, hook) }

// BeforeCodeGoes has hook called before the tracker replaces or removes some of a process's Space.
func (t *Processes) BeforeCodeGoes(hook ProcessHook) { t.codeHooks = append(t.codeHooks, hook) }

// AnnounceCodeGoes is for a tracker that is about to replace or remove some of a process's Space.
func (t *Processes) AnnounceCodeGoes(p *Process, at time.Duration) {
	for _, hook := range t.codeHooks {
		hook(p, at)
	}
}

// AfterCall has hook called with the event of each probed function that has returned. It must be quick.
func (t *Processes) AfterCall(hook func(*Process, *trace.Event)) {
	t.callHooks = append(t.callHooks, hook)
}

// AnnounceCall is for a tracker that has written the event of a probed function.
func (t *Processes) AnnounceCall(p *Process, e *trace.Event) {
	for _, hook := range t.callHooks {
		hook(p, e)
	}
}

// End writes a process's exit, and takes it out of the table.
func (t *Processes) End(p *Process, exit trace.Exit) {
	for _, hook := range t.endHooks {
		hook(p, exit.Time)
	}
	exit.Process = p.ID
	t.recorder.Write(&exit)
	delete(t.byPID, p.PID)
}

// Find returns the process with a pid, or nil.
func (t *Processes) Find(pid int) *Process { return t.byPID[pid] }

// IDOf returns the ID of the process with a pid, or 0.
func (t *Processes) IDOf(pid int) trace.ID {
	if p := t.byPID[pid]; p != nil {
		return p.ID
	}
	return 0
}

// Has reports whether a process has not ended yet.
func (t *Processes) Has(p *Process) bool { return t.byPID[p.PID] == p }

// Len is the number of processes.
func (t *Processes) Len() int { return len(t.byPID) }

// All yields the processes in no order.
func (t *Processes) All() iter.Seq[*Process] { return maps.Values(t.byPID) }

// Snapshot returns a function that tells whether a process is in the table as it is now. Any goroutine may call that.
func (t *Processes) Snapshot() (isKnown func(proc.Identity) bool) {
	started := make(map[int]uint64, len(t.byPID))
	for pid, p := range t.byPID {
		started[pid] = p.Started
	}
	return func(p proc.Identity) bool { return p.Started != 0 && started[p.PID] == p.Started }
}

// inLedger returns the ledger's entries for the processes.
func (t *Processes) inLedger() []*ledger.Process {
	entries := make([]*ledger.Process, 0, len(t.byPID))
	for _, p := range t.byPID {
		entries = append(entries, t.recorder.Ledger.Processes[p.ID])
	}
	return entries
}

// Describe reads what a program was started as. Only the command's name is
// kept, since arguments can hold secrets.
func Describe(task proc.Task, name string, parent trace.ID) trace.Process {
	environment, _ := task.Environment()
	command := task.Command(name)
	return trace.Process{
		Command:     command,
		Environment: jobenv.Keep(jobenv.OfProgram(command, environment)),
		Parent:      parent,
	}
}
