package ebpf

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/job/gate"
	"github.com/mrtrace/mrtrace/internal/job/launch"
	"github.com/mrtrace/mrtrace/internal/job/selector"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/bpf"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Options are the settings of the source.
type Options struct {
	RingSize uint32 // in bytes; a power of two
	// ForOneRank makes the kernel's tables small, for a tracer that is one of many on its node.
	ForOneRank bool
	// AvoidReturnProbes treats the kernel as one whose return probes crash a process under seccomp.
	AvoidReturnProbes bool
	Heap              HeapOptions
	NoHold            bool // no thread of a job is ever held
	// Unprivileged is for a user who may not trace a program that has more privilege.
	Unprivileged bool
}

// pollInterval is the longest that the ring goes unread while the job is busy.
const pollInterval = 100 * time.Millisecond

// Source is a record.Tracker. It only connects its parts with one another and with the session.
type Source struct {
	options  Options
	programs *bpf.Programs
	gate     *gate.Gate      // nil unless UseGate was called
	session  *record.Session // nil until Open, as are the parts

	processes   *processTable
	lifecycle   *lifecycle
	joiner      *joiner // nil unless Join was called
	spaces      *spaces
	placer      *placer
	waits       *waits
	guardian    *guardianLink
	calls       *callWriter
	syscalls    *syscallWriter
	heapWindow  *heapWindow
	heapSampler *heapSampler
	reconciler  *reconciler
}

// Load loads the programs into the kernel. The error is a bpf.ErrNoPrivilege if that is what it lacked.
// It can raise this process's memlock limit, so a job must be prepared first.
func Load(options Options) (*Source, error) {
	programs, err := bpf.Load(bpf.Size{Ring: options.RingSize, ForOneRank: options.ForOneRank})
	if err != nil {
		return nil, err
	}
	if options.Unprivileged {
		if err := programs.ForgetPrivileged(); err != nil {
			_ = programs.Close() // which has placed no probe yet
			return nil, err
		}
	}
	return &Source{options: options, programs: programs}, nil
}

// RemovesProbesSlowly reports whether the kernel takes probes out one by one.
func (s *Source) RemovesProbesSlowly() bool { return !s.programs.HasMulti() }

// UseGate is for a job whose first program has the preloaded library, which waits there. Call it before Open.
func (s *Source) UseGate(g *gate.Gate) { s.gate = g }

// Describe says that all kinds are watched.
func (s *Source) Describe(header *trace.Header) { header.Probed = trace.Kinds() }

// Open makes the parts, each from those before it, and schedules their tasks.
func (s *Source) Open(session *record.Session) {
	recorder := session.Recorder
	programs := s.programs
	processes := &processTable{shared: session.Processes, byPID: map[int]*process{}}
	targets := newTargets()
	trust := &holdTrust{now: bpf.Now}
	catchUp := func() { s.CatchUp(bpf.Now()) }

	s.session = session
	s.processes = processes
	s.reconciler = newReconciler(recorder, processes)
	s.heapWindow = &heapWindow{options: s.options.Heap, recorder: recorder, targets: targets}
	s.waits = &waits{gate: s.gate, processes: processes, catchUp: catchUp, withPending: map[*process]bool{}}
	s.placer = &placer{
		programs: programs, recorder: recorder, stacks: session.Stacks, targets: targets, heapWindow: s.heapWindow,
		processes: processes, waits: s.waits, shared: map[*target]bool{},
		avoidReturnProbes: s.options.AvoidReturnProbes || programs.SeccompBreaksReturnProbes(),
		onLateProbes:      s.reconciler.adoptRegions,
	}
	s.placer.debuggers = &debuggers{placer: s.placer, processes: processes}
	s.spaces = &spaces{
		recorder: recorder, processes: processes, modules: session.Modules, stacks: session.Stacks,
		targets: targets, placer: s.placer, waits: s.waits, catchUp: catchUp,
	}
	stacks := &stackReader{programs: programs, table: session.Stacks, targets: targets, spaces: s.spaces}
	s.heapSampler = &heapSampler{
		programs: programs, recorder: recorder, processes: processes, targets: targets, placer: s.placer,
		stacks: stacks, window: s.heapWindow, budget: newSampleBudget(),
	}
	s.syscalls = &syscallWriter{recorder: recorder, stacks: stacks}
	s.calls = &callWriter{
		recorder: recorder, processes: session.Processes, stacks: stacks,
		heapWindow: s.heapWindow, heapSampler: s.heapSampler, reconciler: s.reconciler,
	}
	s.lifecycle = &lifecycle{
		programs: programs, recorder: recorder, processes: processes, trust: trust,
		spaces: s.spaces, placer: s.placer, heapSampler: s.heapSampler, reconciler: s.reconciler,
		waits: s.waits, isUnprivileged: s.options.Unprivileged,
	}
	s.guardian = &guardianLink{
		programs: programs, recorder: recorder, trust: trust, changes: map[int]func(bool){},
		spawn: session.Go, post: session.Post, catchUp: catchUp, onThreadExit: s.lifecycle.anchorExited,
	}
	s.waits.guardian = s.guardian
	losses := &lossCounter{
		programs: programs, recorder: recorder, processes: processes,
		catchUp: catchUp, onLifecycleLoss: s.lifecycle.recoverAll,
	}
	checker := &checker{
		recorder: recorder, processes: processes, placer: s.placer, spaces: s.spaces,
		catchUp: catchUp, onGone: s.lifecycle.vanished,
	}

	if s.options.Heap.For > 0 {
		_ = programs.StartLeasing() // while no thread of the job waits for it; the first lease gives the error
	}
	session.Schedule(s.reconciler.task)
	if !s.options.Heap.Never {
		session.Schedule(s.heapSampler.task())
		session.Schedule(s.heapSampler.followTask())
	}
	session.OnTurn(s.advanceHeapWindow)
	session.OnTurn(s.placer.debuggers.lookIfDue)
	session.OnTurn(checker.checkIfDue)
	session.OnFlush(losses.report)
}

// Follow has the programs record a job, and has it wait for probes: at the gate, or else under the guardian.
// That is also the relay's witness.
func (s *Source) Follow(job *launch.Job, relay *launch.Relay) (cleanup func(), err error) {
	if _, err := s.programs.Follow(job.PID()); err != nil {
		return nil, err
	}
	guarded := job.PID()
	if s.options.NoHold || s.gate != nil {
		guarded = 0
	}
	if s.gate != nil {
		s.waits.turn()
		s.session.OnTurn(s.waits.turn)
		arrive := func(waiter *gate.Waiter) { s.session.Post(func() { s.waits.answer(waiter) }) }
		s.session.Go(func() { s.gate.Serve(s.session.Go, arrive) })
	}
	if err := s.guardian.start(guarded, relay); err != nil {
		s.session.Recorder.WarnOnce(fmt.Sprintf("can't hold the job while probes go in (%v), "+
			"so its first calls may go unseen; the report gives the gaps", err))
	}
	s.advanceHeapWindow()
	return func() {}, nil
}

// Join places probes in the processes that match. It is ready once the regions that they had are counted.
func (s *Source) Join(ctx context.Context, selected *selector.Selector, ready func()) error {
	s.advanceHeapWindow()
	s.reconciler.onSettled = ready
	s.joiner = &joiner{
		programs: s.programs, recorder: s.session.Recorder, processes: s.session.Processes, selector: selected,
		catchUp: func() { s.CatchUp(bpf.Now()) }, join: s.lifecycle.join,
	}
	if selected.IsOpen() {
		if err := s.programs.ReportStrangers(); err != nil {
			return err
		}
		s.session.Schedule(s.joiner.searchTask())
	}
	return s.joiner.joinTree(ctx)
}

// advanceHeapWindow opens or closes the window of --heap when its time has come.
func (s *Source) advanceHeapWindow() {
	switch s.heapWindow.advance(s.session.Recorder.Now()) {
	case windowOpened:
		// The programs keep to the end themselves, so that it is the same for all functions.
		s.session.Fail(s.programs.SetHeapWindowEnd(uptimeOf(s.session.Recorder, s.heapWindow.end)))
		for p := range s.processes.all() {
			s.heapSampler.finish(p)
			s.placer.removeAllocatorProbes(p) // whose lease is short
			s.placer.place(p, trigger{})
			s.heapWindow.startFor(p)
		}
	case windowClosed:
		for p := range s.processes.all() {
			s.placer.removeFromAllocators(p)
		}
	}
}

// Wait handles the next record, if one comes in time.
func (s *Source) Wait(deadline time.Time) {
	if s.programs.Pending() {
		return
	}
	interval := pollInterval
	if !s.heapWindow.isAheadOrOpen() {
		interval = s.session.Recorder.BackOff(interval)
	}
	s.programs.SetDeadline(time.Now().Add(min(interval, time.Until(deadline))))
	s.handleNext()
}

// Wake ends the present Wait, or the next.
func (s *Source) Wake() { s.programs.Wake() }

// CatchUp handles every record that was made before a time.
func (s *Source) CatchUp(until time.Duration) {
	s.programs.SetDeadline(time.Now())
	var handled time.Duration
	for handled <= until && s.session.Err() == nil && s.programs.Pending() {
		handled = s.handleNext()
	}
}

// handleNext returns the time of the record that it handled, or 0.
func (s *Source) handleNext() time.Duration {
	next, err := s.programs.Read()
	if next == nil {
		s.session.Fail(err)
		return 0
	}
	switch r := next.(type) {
	case *bpf.Call:
		p := s.processes.find(r.PID)
		s.placer.learnCodes(p, r)
		s.calls.write(p, r)
	case *bpf.Syscall:
		p := s.processes.find(r.PID)
		s.placer.learnCodes(p, &r.Call)
		s.syscalls.write(p, r)
		if r.Row == unix.SYS_MUNMAP {
			s.waits.unmapped(p, r.Values.Fields[0], r.Values.Fields[1])
		}
	case *bpf.Descriptors:
		s.calls.writeDescriptors(s.processes.find(r.PID), r)
	case *bpf.Fork:
		s.lifecycle.forked(r)
	case *bpf.Exec:
		s.lifecycle.executed(r)
	case *bpf.CodeMapped:
		s.lifecycle.codeMapped(r)
	case *bpf.Seccomp:
		s.lifecycle.restricted(r.Header)
	case *bpf.AnchorExit:
		s.lifecycle.anchorExited(r.Header)
	case *bpf.Exit:
		s.lifecycle.exited(r)
	case *bpf.Ptrace:
		s.placer.debuggers.attached(r.Name)
	case *bpf.StrangerExec:
		s.joiner.strangerExecuted(r.Header)
	}
	return next.Common().Time
}

// Stop lets go of the job.
func (s *Source) Stop(bool) {
	if s.gate != nil {
		s.gate.Close()
	}
	s.guardian.stop()
}

// Finish writes the samples of heaps that are under way, and starts to remove all probes.
func (s *Source) Finish() {
	defer s.removeAllProbes() // also after a panic, as they slow a job that runs on
	for p := range s.processes.all() {
		s.heapSampler.finish(p)
		s.waits.ended(p, false)
	}
	if s.heapWindow.isAhead() {
		s.session.Recorder.WarnOnce("the trace ended before the window of --heap began")
	}
}

func (s *Source) removeAllProbes() {
	for p := range s.processes.all() {
		s.placer.removeAll(p)
	}
	for t := range s.placer.shared {
		s.placer.unshare(t)
	}
}

// Close waits until the probes have left the kernel, and unloads the programs.
func (s *Source) Close() {
	const slowBacklog = 100
	if backlog := s.programs.Backlog(); backlog > slowBacklog {
		s.session.Recorder.WarnOnce(fmt.Sprintf("the trace is complete, "+
			"but this kernel removes probes one at a time, and %d are left", backlog))
	}
	if err := s.programs.Close(); err != nil && s.session != nil {
		s.session.Recorder.WarnOnce(fmt.Sprintf("a probe stays until mrtrace exits: %v", err))
	}
}
