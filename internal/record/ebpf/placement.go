package ebpf

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/job/gate"
	"github.com/mrtrace/mrtrace/internal/job/guardian"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/code"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/bpf"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/entry"
	"github.com/mrtrace/mrtrace/internal/record/probes"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// placer puts probes into processes and takes them out, and records the gaps that they leave.
type placer struct {
	programs   *bpf.Programs
	recorder   *record.Recorder
	stacks     *code.Stacks // for the IDs of modules
	targets    *targets
	heapWindow *heapWindow
	processes  *processTable
	waits      *waits
	debuggers  *debuggers
	shared     map[*target]bool // those that have shared probes

	avoidReturnProbes bool
	onLateProbes      func(*process) // the process has run for a while without some
}

// probeState is what the placer keeps for a process.
type probeState struct {
	placements   map[*target]*placement
	errnoSlot    uint64
	returnProbes entry.ReturnProbes // as at the latest placement
	isDebugged   bool
	lacksShared  bool // their breakpoints were cleared for a debugger
}

// placement is the probes on one target in one process. The kernel puts them
// back by itself when the module is loaded again.
type placement struct {
	probes    bpf.Probes
	isOwn     bool           // and not shared
	confirmed []*probes.Plan // those whose breakpoints were seen
	misses    int            // checks in a row that found one of them missing
}

// trigger is the record that made probes necessary, and how a gap speaks of it.
// The zero value is for probes that mrtrace places of its own accord, as at an attach.
type trigger struct {
	bpf.Header
	what    string
	address uint64 // of the code, if it is about one mapping

	mayWait bool // the preloaded library would bring the thread to the gate
	waitsAs gate.Reason
}

func (t trigger) isNone() bool { return t.what == "" }

// isStillHeld reports whether the thread of the record is yet to go on.
func (t trigger) isStillHeld() bool { return t.Held && bpf.Now()-t.Time < guardian.Patience }

// place probes each of a process's targets that has no probes yet.
func (pl *placer) place(p *process, why trigger) {
	// If the process has gone, its pid may be that of one that was not selected.
	isAlive := pl.programs.Follows(p.PID)
	if isAlive {
		pl.describe(p)
	}
	if p.SharesMemory && pl.programs.ProbesServeSharers() {
		return
	}
	for _, t := range pl.wantedTargets(p) {
		if t.problem != nil {
			reason := fmt.Sprintf("%s could not be searched for functions to probe (%v)", t.module.Path, t.problem)
			pl.recorder.NoteGap(p.ID, trace.Gap{Reason: reason})
		}
		if len(t.matches) == 0 || p.probes.placements[t.target] != nil {
			continue
		}
		if isAlive && !isMapped(p, t.segment) { // it has been unloaded
			if why.address == 0 || t.segment.Contains(why.address) {
				pl.noteIfLate(p, t.target, why)
			}
			continue
		}
		if isAlive && (p.probes.isDebugged || isDebugged(p.Thread)) {
			pl.debuggers.stepBack(p)
			pl.debuggers.lookSoon()
			return
		}
		placed := p.probes.add(t.target)
		if isAlive {
			pl.placeOn(p, t, placed)
		}
		if t.isAllocator {
			pl.heapWindow.startFor(p)
		}
		pl.noteIfLate(p, t.target, why)
	}
}

func (s *probeState) add(t *target) *placement {
	if s.placements == nil {
		s.placements = map[*target]*placement{}
	}
	placed := &placement{}
	s.placements[t] = placed
	return placed
}

// describe tells the programs of a process's anchor, errno and Python.
func (pl *placer) describe(p *process) {
	p.probes.errnoSlot = cmp.Or(pl.targets.errnoSlotIn(p.Space), p.probes.errnoSlot)
	facts := bpf.Facts{Anchor: int(p.Thread), ErrnoSlot: p.probes.errnoSlot}
	if interpreter := p.Space.Python().Python(); interpreter != nil {
		p.python.epoch = cmp.Or(p.python.epoch, uint64(bpf.Now()))
		facts.PythonVersion = interpreter.Minor
		facts.PythonEpoch = p.python.epoch
	}
	err := pl.programs.Describe(p.PID, facts)
	if err == nil && !pl.programs.Follows(p.PID) {
		pl.programs.Forget(p.PID) // it has just ended, and nothing else would remove the description
	}
}

// wantedTargets is a process's watched functions, and its allocators while those are wanted.
func (pl *placer) wantedTargets(p *process) []mappedTarget {
	watched := pl.targets.watchedIn(p.Space)
	if !pl.wantsAllocators(p) {
		return watched
	}
	return append(pl.targets.allocatorsIn(p.Space), watched...)
}

func (pl *placer) wantsAllocators(p *process) bool {
	return pl.heapWindow.isOpen() || p.heap.sample != nil
}

// isReported is false for an allocator that is only being sampled, whose calls are not in the trace.
func (pl *placer) isReported(t *target) bool { return !t.isAllocator || pl.heapWindow.isOpen() }

func (pl *placer) placeOn(p *process, t mappedTarget, placed *placement) {
	if pl.isReported(t.target) {
		pl.writeLibrary(p, t.target)
	}
	p.probes.returnProbes = pl.returnProbesFor(p)
	plans := t.plansFor(p.probes.returnProbes)
	if !t.isAllocator && t.shared == nil && pl.isCrowded(t.target) {
		pl.share(t.target)
	}
	placePlans := pl.placePlans
	switch {
	case t.isAllocator:
		placePlans = pl.placeLeased
	case t.shared != nil && (!p.probes.lacksShared || !pl.programs.HasMulti()):
		plans = t.shared.plans
		placePlans = t.shared.confirm
	default:
		placed.isOwn = true
		t.owners++
		t.hasHadOwner = true
	}
	problems := placePlans(p, t.segment, plans, placed)
	// It is no gap if the process or the library went while the probes were going in.
	if len(problems) == 0 || !isMapped(p, t.segment) {
		return
	}
	for i := range plans {
		if problem := problems[&plans[i]]; problem != nil {
			pl.noteUnwatched(p, t.target, plans[i].Probe(), rootCause(problem).Error())
		}
	}
}

// writeLibrary records which kinds a process can use through a target.
func (pl *placer) writeLibrary(p *process, t *target) {
	module := pl.stacks.ModuleID(t.module)
	for _, kind := range t.kinds() {
		pl.recorder.Write(&trace.Library{Time: pl.recorder.Now(), Process: p.ID, Module: module, Kind: kind})
		if kind == trace.KindCUDADevice {
			p.UsesCUDA = true
		}
	}
}

func (pl *placer) returnProbesFor(p *process) entry.ReturnProbes {
	switch {
	case !pl.avoidReturnProbes:
		return entry.Prefer
	case proc.UnderSeccomp(p.PID):
		return entry.Forbid
	}
	return entry.Avoid
}

// placePlans fills in a placement, and returns why each plan that is not confirmed there has failed.
func (pl *placer) placePlans(
	p *process, in code.Segment, plans []probes.Plan, placed *placement,
) map[*probes.Plan]error {
	memory := p.Thread.Memory()
	defer memory.Close()
	problems := map[*probes.Plan]error{}
	var safe []*probes.Plan
	for i := range plans {
		plan := &plans[i]
		if err := cmp.Or(plan.Err, checkUnpatched(memory, in, plan)); err != nil {
			problems[plan] = err
			continue
		}
		safe = append(safe, plan)
	}

	var errs []error
	placed.probes, errs = pl.placeInFile(in.Module, safe, p.PID, int(p.Thread))
	for i, plan := range safe {
		if errs[i] != nil {
			problems[plan] = errs[i]
		} else if err := placed.confirm(memory, in, plan); err != nil {
			problems[plan] = err
		}
	}
	return problems
}

// placeInFile is bpf.Programs.Place for the plans of a module.
func (pl *placer) placeInFile(m *code.Module, plans []*probes.Plan, pid, thread int) (placed bpf.Probes, errs []error) {
	var functions []bpf.Function
	for _, plan := range plans {
		functions = append(functions, inFileOffsets(m, plan))
	}
	m.WithAccess(func() { placed, errs = pl.programs.Place(m.File, functions, pid, thread) })
	return placed, errs
}

// confirm adds a plan to a placement if its breakpoints are there.
func (placed *placement) confirm(memory proc.Memory, in code.Segment, plan *probes.Plan) error {
	if isSet, err := hasBreakpoints(memory, in, plan); !isSet || err != nil {
		return errors.New("the kernel accepted the probe but set no breakpoint")
	}
	placed.confirmed = append(placed.confirmed, plan)
	return nil
}

// inFileOffsets gives a plan as the kernel takes it.
func inFileOffsets(m *code.Module, plan *probes.Plan) bpf.Function {
	f := bpf.Function{Row: plan.Row, Entries: slices.Clone(plan.Entries), Exits: slices.Clone(plan.Exits)}
	for i := range f.Entries {
		f.Entries[i].Address, _ = m.ELF.Offset(f.Entries[i].Address)
	}
	for i := range f.Exits {
		f.Exits[i].Address, _ = m.ELF.Offset(f.Exits[i].Address)
	}
	return f
}

// noteIfLate records it if a process ran on from a trigger before a target had its probes.
func (pl *placer) noteIfLate(p *process, t *target, why trigger) {
	if t.isAllocator || why.isNone() || why.isStillHeld() || t.isSharedSince(why.Time) {
		return
	}
	delay := bpf.Now() - why.Time
	reason := fmt.Sprintf("calls into %s went unseen just after %s", t.module.Name, why.what)
	if isLaterLoad := why.address != 0 && p.waits.hasCome; isLaterLoad {
		why.mayWait = t.module.HasLoadHook()
	}
	pl.waits.unlessWaited(p, why, func() {
		for _, kind := range t.kinds() {
			pl.recorder.NoteGap(p.ID, trace.Gap{Kind: kind, Duration: delay, Reason: reason})
		}
		pl.onLateProbes(p)
	})
}

// noteUnwatched records that one function has no probe.
func (pl *placer) noteUnwatched(p *process, t *target, probe *probes.Probe, why string) {
	if t.isAllocator && p.heap.sample != nil && probe.Releases() {
		p.heap.sample.lacksFree = true
	}
	if !pl.isReported(t) {
		return
	}
	reason := fmt.Sprintf("%s in %s is not watched: %s", probe.Symbol, t.module.Name, why)
	for _, kind := range probe.Kinds() {
		pl.recorder.NoteGap(p.ID, trace.Gap{Kind: kind, HidesReleases: probe.Releases(), Reason: reason})
	}
}

// dropReturnProbes replaces the probes of a process that has come under seccomp, if return probes would crash it.
func (pl *placer) dropReturnProbes(p *process, why trigger) {
	if p.probes.returnProbes != entry.Avoid {
		return
	}
	for _, old := range pl.placeAgain(p, why) {
		pl.programs.RemoveNow(old)
	}
}

// moveAnchor ties a process's probes to another thread.
func (pl *placer) moveAnchor(p *process, thread proc.Task, why trigger) {
	p.Thread = thread
	for _, old := range pl.placeAgain(p, why) {
		pl.programs.Remove(old)
	}
}

// placeAgain gives a process new probes, and returns the old ones.
// Those go last, so that a thread that is held leaves no gap.
func (pl *placer) placeAgain(p *process, why trigger) (old []bpf.Probes) {
	for t, placed := range p.probes.placements {
		old = append(old, placed.disown(t))
	}
	p.probes.placements = nil
	pl.place(p, why)
	return old
}

func (pl *placer) removeAll(p *process) {
	for t, placed := range p.probes.placements {
		pl.programs.Remove(placed.disown(t))
	}
	p.probes.placements = nil
}

// removeFromAllocators takes the probes off a process's allocators, unless they are still wanted.
func (pl *placer) removeFromAllocators(p *process) {
	if !pl.wantsAllocators(p) {
		pl.removeAllocatorProbes(p)
	}
}

func (pl *placer) removeAllocatorProbes(p *process) {
	for t, placed := range p.probes.placements {
		if t.isAllocator {
			pl.programs.RemoveSoon(placed.probes)
			delete(p.probes.placements, t)
		}
	}
}

// rootCause leaves out the paths and numbers that would make equal problems look different.
func rootCause(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}
