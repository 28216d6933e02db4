package totals

import (
	"cmp"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/mrtrace/mrtrace/internal/host/meminfo"
	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/job/launch"
	"github.com/mrtrace/mrtrace/internal/job/selector"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// finder keeps the table of processes, by comparing it with /proc.
type finder struct {
	recorder  *record.Recorder
	processes *record.Processes
	selector  *selector.Selector
	found     map[int]proc.Identity // the processes as they were entered, by pid
	met       map[int]bool          // the pids that meet has looked at since the latest search began
	oomKills  oomKills
	jobPID    int // of the first process under run; 0 under attach
}

func newFinder(recorder *record.Recorder, processes *record.Processes) *finder {
	return &finder{
		recorder:  recorder,
		processes: processes,
		found:     map[int]proc.Identity{},
		met:       map[int]bool{},
		oomKills:  oomKills{explained: meminfo.OOMKills()},
	}
}

func (f *finder) prepare() record.Work {
	isKnown := f.processes.Snapshot()
	clear(f.met)
	return func() record.Apply {
		found, refused, err := f.selector.Search(isKnown)
		kills := meminfo.OOMKills()
		return func() {
			if err == nil {
				f.update(f.recorder.Now(), found, kills)
				f.processes.RefuseAll(refused)
			}
		}
	}
}

// update takes all the processes that match now, parents first, and the kernel's count of kills.
// It leaves out those that were met during the search, of which the table knows better.
func (f *finder) update(now time.Duration, found []proc.Identity, kills int64) {
	missing := maps.Clone(f.found)
	delete(missing, f.jobPID) // which endJob ends, with its status
	for _, identity := range found {
		delete(missing, identity.PID)
		if !f.met[identity.PID] {
			f.enter(now, identity, false)
		}
	}
	var gone []*record.Process
	for pid := range missing {
		if !f.met[pid] {
			gone = append(gone, f.processes.Find(pid))
		}
	}
	f.endAll(now, gone, kills)
}

// meet brings one pid's entry up to date between two searches, and returns it or nil.
func (f *finder) meet(pid int, hasExecuted bool) *record.Process {
	identity, err := proc.Identify(pid)
	if err != nil {
		return nil
	}
	f.met[pid] = true
	f.enter(f.recorder.Now(), identity, hasExecuted)
	return f.processes.Find(pid)
}

// enter adds a process that is new, or has started another program.
// HasExecuted is for an exec that the identity may not show, as when addresses are not randomised.
func (f *finder) enter(now time.Duration, identity proc.Identity, hasExecuted bool) {
	isSameImage := identity.Image == f.found[identity.PID].Image || identity.Image == 0
	parent := f.processes.IDOf(identity.Parent)
	known := f.processes.Find(identity.PID)
	switch {
	case known == nil:
	case known.Started != identity.Started:
		f.end(known, trace.Exit{Time: now, Cause: trace.ExitUnnoticed})
	case f.hasSlippedAway(identity):
		f.end(known, trace.Exit{Time: now, Cause: trace.ExitByExec})
		f.processes.Refuse(identity, known.ID)
		return
	case isSameImage && !hasExecuted:
		return
	default:
		f.end(known, trace.Exit{Time: now, Cause: trace.ExitByExec})
		parent = known.ID
	}

	task := proc.Task(identity.PID)
	args := task.Arguments()
	isInExec := len(args) == 0
	if isInExec || args[0] == launch.Name || !f.selector.Allows(identity.PID) {
		return
	}
	described := record.Describe(task, identity.Name, parent)
	described.Time = now
	described.Forked = task.IsForked()
	f.processes.Add(&record.Process{PID: identity.PID, Started: identity.Started, Thread: task}, described)
	f.found[identity.PID] = identity
}

// hasSlippedAway reports whether a known process has started a program that may not be traced.
func (f *finder) hasSlippedAway(identity proc.Identity) bool {
	if identity.Image != 0 || identity.Name == f.found[identity.PID].Name || f.selector.Allows(identity.PID) {
		return false
	}
	_, err := proc.Task(identity.PID).MappedSizes() // a process that is ending has no image either
	return err == nil
}

func (f *finder) end(p *record.Process, exit trace.Exit) {
	f.processes.End(p, exit)
	delete(f.found, p.PID)
}

// endAll takes the kills that the kernel has counted meanwhile to have hit the largest of those that are gone.
func (f *finder) endAll(now time.Duration, gone []*record.Process, kills int64) {
	peak := func(p *record.Process) int64 {
		return f.recorder.Ledger.Processes[p.ID].Samples[trace.MetricAnonymous].Peak().Bytes
	}
	slices.SortFunc(gone, func(a, b *record.Process) int { return cmp.Compare(peak(b), peak(a)) })
	for _, p := range gone {
		wasKilled := f.oomKills.claim(kills)
		f.end(p, trace.Exit{Time: now, Cause: trace.ExitUnnoticed, OutOfMemory: wasKilled})
	}
	f.oomKills.expire(now, kills)
}

// endJob ends the job's first process, the only one whose status is known, and those that went with it.
func (f *finder) endJob(waitStatus uint32) {
	now := f.recorder.Now()
	if first := f.processes.Find(f.jobPID); first != nil {
		exit := trace.Exit{Time: now, WaitStatus: waitStatus}
		if waitStatus == uint32(syscall.SIGKILL) {
			exit.OutOfMemory = f.oomKills.claim(meminfo.OOMKills())
		}
		f.end(first, exit)
	}
	var gone []*record.Process
	for p := range f.processes.All() {
		if p.IsGone() {
			gone = append(gone, p)
		}
	}
	f.endAll(now, gone, meminfo.OOMKills())
}

// oomKills matches the machine's count of processes that were killed for memory with those that end.
type oomKills struct {
	explained    int64         // the count, as far as it has been matched or given up on
	lastBalanced time.Duration // when that was all of it
}

// claim takes one of the kills that are unexplained, if there is any.
func (k *oomKills) claim(count int64) bool {
	if k.explained >= count {
		return false
	}
	k.explained++
	return true
}

// expire gives up on kills that hit no process of the job. It waits, as the count rises before its victim is gone.
func (k *oomKills) expire(now time.Duration, count int64) {
	const longestDeath = 5 * time.Second
	if k.explained == count {
		k.lastBalanced = now
	} else if now-k.lastBalanced > longestDeath {
		k.explained = count
	}
}
