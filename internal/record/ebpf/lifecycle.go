package ebpf

import (
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/job/gate"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/bpf"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// lifecycle takes processes through their lives: it enters and ends them, and has probes placed
// whenever one gets new code or loses its probes.
type lifecycle struct {
	programs    *bpf.Programs
	recorder    *record.Recorder
	processes   *processTable
	trust       *holdTrust
	spaces      *spaces
	placer      *placer
	waits       *waits
	heapSampler *heapSampler
	reconciler  *reconciler

	isUnprivileged bool
}

const lifecycleLost = "records of forks or library loads were lost, so probes may have come late"

func (l *lifecycle) add(pid int, uptime time.Duration, described trace.Process) *process {
	described.Time = l.recorder.Since(uptime)
	return l.processes.add(pid, uptime, described)
}

// join takes up a process that was running before mrtrace knew of it.
func (l *lifecycle) join(identity proc.Identity, why trigger) *process {
	anchor := proc.Task(identity.PID)
	if threads := proc.LiveTasks(identity.PID); len(threads) > 0 && !slices.Contains(threads, anchor) {
		anchor = threads[0]
	}
	joined := bpf.Now()
	parent := l.processes.shared.IDOf(identity.Parent)
	p := l.add(identity.PID, joined, record.Describe(anchor, identity.Name, parent))
	p.Thread = anchor
	l.spaces.readMissing(p)
	adoptHostMemory(l.recorder, p)
	l.placer.place(p, why)
	l.reconciler.adoptRegions(p)
	return p
}

func (l *lifecycle) forked(r *bpf.Fork) {
	l.trust.verify(&r.Header)
	if known := l.processes.find(r.PID); known != nil {
		if known.joined > r.Time {
			return // it was found in /proc first
		}
		l.end(known, trace.Exit{Time: l.recorder.Since(r.Time), Cause: trace.ExitUnnoticed})
	}
	parent := l.processes.find(r.Parent)
	if parent == nil {
		l.recoverOne(r.PID)
		return
	}
	inherited := l.recorder.Ledger.Processes[parent.ID].Process
	inherited.Parent = parent.ID
	inherited.Forked = true
	p := l.add(r.PID, r.Time, inherited)
	p.Space = slices.Clone(parent.Space)
	p.SharesMemory = r.SharesMemory
	p.waits.hasCome = parent.waits.hasCome
	l.placer.place(p, trigger{Header: r.Header, what: "it was forked", mayWait: true, waitsAs: gate.Forked})
}

func (l *lifecycle) executed(r *bpf.Exec) {
	l.trust.verify(&r.Header)
	var previous trace.ID // of the program that the process ran before
	if before := l.processes.find(r.PID); before != nil {
		if before.joined > r.Time {
			return // it was found in /proc first
		}
		previous = before.ID
		writeLost(l.recorder, before, r.Lost)
		l.end(before, trace.Exit{Time: l.recorder.Since(r.Time), Cause: trace.ExitByExec})
	}
	if l.isUnprivileged && r.IsPrivileged {
		identity, _ := proc.Identify(r.PID) // it may have ended
		l.processes.shared.Refuse(proc.Identity{PID: r.PID, Name: r.Name, Started: identity.Started}, previous)
		return
	}
	if l.isUnprivileged && r.Held && proc.Task(r.PID).RunsSetID() {
		l.recorder.WarnOnce(fmt.Sprintf("%s is set-uid or set-gid, "+
			"and does not get its privilege while the job is held; use --no-hold", r.Name))
	}

	// If it has ended, /proc has nothing under its pid, or a stranger. So that is asked after reading.
	described := record.Describe(proc.Task(r.PID), r.Name, previous)
	isAlive := l.programs.Follows(r.PID)
	if !isAlive {
		described = trace.Process{Command: r.Name, Parent: previous}
	}
	p := l.add(r.PID, r.Time, described)
	if isAlive {
		l.spaces.readMissing(p)
	}
	l.placer.place(p, trigger{Header: r.Header, what: "it was started", mayWait: true, waitsAs: gate.Started})
}

func (l *lifecycle) codeMapped(r *bpf.CodeMapped) {
	p := l.processes.find(r.PID)
	if p == nil {
		return
	}
	l.trust.verify(&r.Header)
	l.spaces.addMapping(p, r)
	l.placer.place(p, trigger{
		Header: r.Header, what: "it was loaded", address: r.Address, mayWait: true, waitsAs: gate.Loaded,
	})
	l.spaces.closeIdleIfMany()
}

// restricted is for a process that has just come under seccomp.
func (l *lifecycle) restricted(h bpf.Header) {
	if p := l.processes.find(h.PID); p != nil {
		p.waits.hasCome = false
		l.placer.dropReturnProbes(p, trigger{Header: h, what: "it came under seccomp"})
	}
}

// anchorExited ties a process's probes to another thread, if the one that is ending was its anchor.
func (l *lifecycle) anchorExited(h bpf.Header) {
	p := l.processes.find(h.PID)
	if p == nil || int(p.Thread) != h.TID {
		return
	}
	for _, thread := range proc.LiveTasks(p.PID) {
		if thread != p.Thread {
			l.heapSampler.finish(p) // as frees go unseen until the probes are back
			why := trigger{Header: h, what: "the thread that its probes were tied to ended"}
			l.placer.moveAnchor(p, thread, why)
			return
		}
	}
}

func (l *lifecycle) exited(r *bpf.Exit) {
	p := l.processes.find(r.PID)
	if p == nil {
		return
	}
	// One that was found in /proc after this exit, and is still followed, only has the same pid.
	if p.joined > r.Time && l.programs.Follows(r.PID) {
		return
	}
	writeLost(l.recorder, p, r.Lost)
	l.end(p, trace.Exit{Time: l.recorder.Since(r.Time), WaitStatus: r.WaitStatus, OutOfMemory: r.OutOfMemory})
}

// vanished ends a process that is gone with no record of its exit.
func (l *lifecycle) vanished(p *process) {
	l.programs.Forget(p.PID)
	l.end(p, trace.Exit{Time: l.recorder.Now(), Cause: trace.ExitUnnoticed})
}

func (l *lifecycle) end(p *process, exit trace.Exit) {
	l.heapSampler.finish(p)
	l.waits.ended(p, syscall.WaitStatus(exit.WaitStatus).Signaled())
	l.placer.removeAll(p)
	l.processes.end(p, exit)
}

// recoverAll starts again from /proc after lifecycle records were lost.
func (l *lifecycle) recoverAll() {
	for pid := range l.programs.Followed() {
		p := l.processes.find(pid)
		if p == nil {
			l.recoverOne(pid)
			continue
		}
		l.spaces.readAll(p)
		l.placer.place(p, trigger{})
		l.recorder.NoteGap(p.ID, trace.Gap{Reason: lifecycleLost})
	}
}

// recoverOne joins a process that the programs follow, and whose fork was not seen.
func (l *lifecycle) recoverOne(pid int) {
	identity, err := proc.Identify(pid)
	if err != nil {
		return
	}
	p := l.join(identity, trigger{})
	l.recorder.NoteGap(p.ID, trace.Gap{Reason: lifecycleLost})
}
