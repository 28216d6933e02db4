package ebpf

import (
	"fmt"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/bpf"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/entry"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// process is a program image that is running.
type process struct {
	id      trace.ID
	pid     int
	joined  time.Duration // on the programs' clock
	started uint64        // tells it from a later process with its pid
	anchor  proc.Task     // the thread that its probes are tied to
	borrows bool          // it shares its parent's memory

	space        addressSpace
	missed       addressSpace // with no modules: code that was gone before it could be read
	unmapped     addressSpace // see dropUnmapped
	tidySegments int
	placements   map[*module]*placement
	errnoSlot    uint64
	returnProbes entry.ReturnProbes
	loaded       map[*module]bool
	lastSegment  struct{ id, size uint64 } // of System V shared memory
	mallocs      *mallocSample
	nextSample   time.Duration
	fallocated   int64
	surveyedAt   int64 // the resident size then
	stackCache
	comparison
}

func (s *Session) addProcess(pid int, at time.Duration, described trace.Process) *process {
	described.PID, described.Time = uint32(pid), s.since(at)
	s.Write(&described)
	p := &process{id: record.LastID(s.Ledger.Processes), pid: pid, joined: at, anchor: proc.Task(pid), placements: map[*module]*placement{}, loaded: map[*module]bool{}}
	if identity, err := proc.Identify(pid); err == nil {
		p.started = identity.Started
	}
	s.processes[pid] = p
	return p
}

func (p *process) idOrNone() trace.ID {
	if p == nil {
		return 0
	}
	return p.id
}

// join takes up a process that was running before mrtrace knew of it.
func (s *Session) join(identity proc.Identity, why occasion) *process {
	anchor := proc.Task(identity.PID)
	if tasks := proc.LiveTasks(identity.PID); len(tasks) > 0 && !slices.Contains(tasks, anchor) {
		anchor = tasks[0]
	}
	p := s.addProcess(identity.PID, bpf.Now(), record.Describe(anchor, identity.Name, s.processes[identity.Parent].idOrNone()))
	p.anchor = anchor
	s.readAddressSpace(p)
	s.adoptHostMemory(p)
	s.placeProbes(p, why)
	s.adoptRegions(p)
	return p
}

func (s *Session) forked(r *bpf.Fork) {
	s.verifyHold(&r.Header)
	if known := s.processes[r.PID]; known != nil {
		if known.joined > r.Time {
			return // it was found in /proc first
		}
		s.endProcess(known, trace.Exit{Time: s.since(r.Time), Cause: trace.ExitUnnoticed})
	}
	parent := s.processes[r.Parent]
	if parent == nil {
		s.recoverProcess(r.PID)
		return
	}
	inherited := s.Ledger.Processes[parent.id].Process
	inherited.Parent, inherited.Forked = parent.id, true
	p := s.addProcess(r.PID, r.Time, inherited)
	p.space, p.borrows = slices.Clone(parent.space), r.SharesMemory
	s.placeProbes(p, occasion{r.Header, "it was forked"})
}

func (s *Session) executed(r *bpf.Exec) {
	s.verifyHold(&r.Header)
	before := s.processes[r.PID]
	if before != nil {
		if before.joined > r.Time {
			return
		}
		s.noteLost(before, r.Lost)
		s.endProcess(before, trace.Exit{Time: s.since(r.Time), Cause: trace.ExitByExec})
	}
	if r.IsPrivileged && s.options.Owner != nil {
		if before != nil {
			s.noteGap(before, trace.Gap{Reason: "it started a program with more privilege, which only root can trace"})
		}
		return
	}
	if s.options.Owner != nil && r.Held && proc.Task(r.PID).RunsSetID() {
		s.WarnOnce(fmt.Sprintf("%s is set-uid or set-gid, and does not get its privilege while the job is held; use --no-hold", r.Name))
	}
	// If it has ended, /proc has nothing under its pid, or a stranger.
	described := record.Describe(proc.Task(r.PID), r.Name, before.idOrNone())
	isAlive := s.programs.Follows(r.PID)
	if !isAlive {
		described = trace.Process{Command: r.Name, Parent: described.Parent}
	}
	p := s.addProcess(r.PID, r.Time, described)
	if isAlive {
		s.readAddressSpace(p)
	}
	s.placeProbes(p, occasion{r.Header, "it was started"})
}

func (s *Session) exited(r *bpf.Exit) {
	// One that was found in /proc after this exit, and is still followed, only has the same pid.
	if p := s.processes[r.PID]; p != nil && (p.joined <= r.Time || !s.programs.Follows(r.PID)) {
		s.noteLost(p, r.Lost)
		s.endProcess(p, trace.Exit{Time: s.since(r.Time), WaitStatus: r.WaitStatus, OutOfMemory: r.OutOfMemory})
	}
}

func (s *Session) endProcess(p *process, exit trace.Exit) {
	exit.Process = p.id
	s.finishMallocSample(p)
	s.Write(&exit)
	s.removeProbes(p)
	delete(s.processes, p.pid)
}

// checkProcesses is the safety net under the records: it finds processes that
// ended unnoticed, and probes that have stopped working.
func (s *Session) checkProcesses() {
	hasGone := func(p *process) bool {
		identity, err := proc.Identify(p.pid)
		return err != nil || identity.Started != p.started
	}
	var gone, living []*process
	for _, p := range s.processes {
		if hasGone(p) {
			gone = append(gone, p)
		} else {
			s.checkBreakpoints(p)
			living = append(living, p)
		}
	}
	// A process can seem gone for an instant, when a thread that execs takes the first one's place.
	gone = slices.DeleteFunc(gone, func(p *process) bool { return !hasGone(p) })
	s.catchUp()
	for _, p := range gone {
		if s.processes[p.pid] == p {
			s.programs.Forget(p.pid)
			s.endProcess(p, trace.Exit{Time: s.now(), Cause: trace.ExitUnnoticed})
		}
	}
	for _, p := range living {
		s.dropUnmapped(p)
	}
	s.closeIdleModules()
}

const lifecycleLost = "records of forks or library loads were lost, so probes may have come late"

// recoverProcesses starts again from /proc after lifecycle records were lost.
func (s *Session) recoverProcesses() {
	for pid := range s.programs.Followed() {
		if p := s.processes[pid]; p == nil {
			s.recoverProcess(pid)
		} else {
			s.overlayMappings(p, func(proc.Mapping) bool { return true })
			s.placeProbes(p, occasion{})
			s.noteGap(p, trace.Gap{Reason: lifecycleLost})
		}
	}
}

func (s *Session) recoverProcess(pid int) {
	if identity, err := proc.Identify(pid); err == nil {
		s.noteGap(s.join(identity, occasion{}), trace.Gap{Reason: lifecycleLost})
	}
}

func (s *Session) noteGap(p *process, gap trace.Gap) {
	gap.Time, gap.Process = s.now(), p.id
	s.NoteGap(gap)
}
