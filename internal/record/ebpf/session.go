// Package ebpf follows processes, keeps probes on their libraries and
// writes what they do to a trace.
//
// One goroutine owns a session and handles the ring's records in order, so it
// sees each call in the address space that the call was made in. Slow work
// runs beside it and comes back through post.
package ebpf

import (
	"cmp"
	"fmt"
	"time"

	"github.com/mrtrace/mrtrace/internal/host/meminfo"
	"github.com/mrtrace/mrtrace/internal/job/selector"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/bpf"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Options are the settings of a capture.
type Options struct {
	record.Options
	RingSize uint32 // a power of two
	// AvoidReturnProbes treats the kernel as one whose return probes crash a process under seccomp.
	AvoidReturnProbes bool
	Heap              HeapWindow
	NoHold            bool // no thread of a job is ever held
	Owner             *int // whose programs alone may be traced
}

const (
	flushInterval   = 500 * time.Millisecond
	checkInterval   = time.Second
	checkRestFactor = 200
)

// Session is one capture. Call Run or Attach, once.
type Session struct {
	*record.Recorder
	options  Options
	programs *bpf.Programs
	start    time.Duration // on the programs' clock
	tasks    chan func()
	chores   []*record.Chore
	stopped  chan struct{}
	done     bool
	err      error

	selector *selector.Selector // nil for a job
	isOver   func() bool

	processes         map[int]*process // by pid
	modules           *modules
	stacks            *stacks
	totals            meminfo.Sampler
	reported          bpf.Losses
	avoidReturnProbes bool
	holdState
	reconciler
	heapProbes
	mallocSampler
	event trace.Event
}

// New loads the programs and starts the trace. If the error is a bpf.ErrNoPrivilege, nothing has been written.
func New(options Options, attached bool) (*Session, error) {
	programs, err := bpf.Load(bpf.Size{Ring: options.RingSize, ForOneRank: options.Launch.IsPart && !attached})
	if err != nil {
		return nil, err
	}
	s := &Session{
		options: options, programs: programs, start: bpf.Now(), tasks: make(chan func(), 1024), stopped: make(chan struct{}),
		processes: map[int]*process{}, modules: newModules(), isOver: func() bool { return false },
	}
	if options.Owner != nil {
		err = programs.ShunPrivileged()
	}
	if err == nil {
		s.Recorder, err = record.New(options.Options, trace.Header{StartUptime: int64(s.start), Attached: attached, Probed: trace.Kinds()})
	}
	if err != nil {
		programs.Close()
		return nil, err
	}
	s.avoidReturnProbes = options.AvoidReturnProbes || programs.SeccompBreaksReturnProbes()
	s.mallocSampler = mallocSampler{map[trace.ID]time.Duration{}, map[trace.ID]time.Duration{}}
	s.stacks = newStacks(s.Recorder, programs)
	s.totals.OwnShared = options.Output.SizeInMemory()
	s.listing = &record.Chore{Interval: checkInterval, RestFactor: 20, Prepare: s.listRegions}
	s.chores = []*record.Chore{
		s.listing, s.ProgressChore(),
		{Interval: record.SampleInterval, RestFactor: 50, Prepare: s.sampleTotals},
		{Interval: 2 * record.SampleInterval, RestFactor: 50, Prepare: s.surveyResidency},
		{Interval: record.SampleInterval, Prepare: s.tendMallocSamples},
		{Interval: checkInterval, RestFactor: 20, CountsWaiting: true, Prepare: s.askNvidiaSMI}, // it takes the driver's locks
		{Interval: checkInterval, Prepare: s.AskRegionLimits},
	}
	return s, nil
}

// since converts from the programs' clock to the trace's.
func (s *Session) since(t time.Duration) time.Duration { return max(t-s.start, 0) }

func (s *Session) now() time.Duration { return s.since(bpf.Now()) }

// post has the session's goroutine run a task. Any other goroutine may call it.
func (s *Session) post(task func()) {
	select {
	case s.tasks <- task:
		s.programs.Wake()
	case <-s.stopped:
	}
}

// postAfterRecords is post for a task that has to find the ledger up to date.
func (s *Session) postAfterRecords(task func()) {
	s.post(func() {
		s.catchUp()
		task()
	})
}

// loop runs until something sets done. A bug in mrtrace must not take the job
// down, so a panic becomes an error.
func (s *Session) loop() (err error) {
	defer close(s.stopped)
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("internal error: %v", cause)
		}
	}()
	nextFlush, nextCheck := time.Now(), time.Now()
	s.tendHeapWindow()
	for !s.done && s.err == nil {
		if len(s.tasks) == 0 && !s.programs.Pending() {
			s.programs.SetDeadline(time.Now().Add(min(s.pollInterval(), time.Until(nextFlush))))
			s.handleNext()
		}
		complete := s.catchUp()
		for range len(s.tasks) {
			(<-s.tasks)()
		}
		s.tendHeapWindow()
		for _, chore := range s.chores {
			s.Tend(chore, s.now, s.postAfterRecords)
		}
		if now := time.Now(); now.After(nextCheck) {
			s.checkProcesses()
			nextCheck = now.Add(s.Relaxed(min(max(checkInterval, checkRestFactor*time.Since(now)), 2*checkInterval)))
		}
		if now := time.Now(); !now.Before(nextFlush) {
			s.stacks.writeSymbols()
			s.reportLosses()
			s.Flush(&trace.Clock{Time: complete})
			nextFlush = now.Add(flushInterval)
			s.done = s.done || s.isOver()
		}
		s.done = s.done || len(s.processes) == 0 && s.isOver()
	}
	return s.err
}

func (s *Session) pollInterval() time.Duration {
	const shortest = 100 * time.Millisecond
	if s.options.Heap.For > 0 && !s.heapIsOver {
		return shortest
	}
	return s.Relaxed(shortest)
}

// catchUp handles every record that was made before now, and returns that time.
func (s *Session) catchUp() time.Duration {
	now := bpf.Now()
	s.programs.SetDeadline(time.Now())
	for handled := time.Duration(0); handled <= now && s.err == nil && s.programs.Pending(); {
		handled = s.handleNext()
	}
	return s.since(now)
}

// handleNext returns the time of the record that it handled, or 0.
func (s *Session) handleNext() time.Duration {
	record, err := s.programs.Read()
	if record == nil {
		s.err = cmp.Or(s.err, err)
		return 0
	}
	switch r := record.(type) {
	case *bpf.Call:
		s.called(r)
	case *bpf.Syscall:
		s.madeSyscall(r)
	case *bpf.Fork:
		s.forked(r)
	case *bpf.Exec:
		s.executed(r)
	case *bpf.StrangerExec:
		s.strangerExecuted(r.Header)
	case *bpf.Exit:
		s.exited(r)
	case *bpf.AnchorExit:
		s.anchorExited(r.Header)
	case *bpf.CodeMapped:
		s.codeMapped(r)
	case *bpf.Descriptors:
		s.descriptorsChanged(r)
	case *bpf.Seccomp:
		s.restricted(r.Header)
	}
	return record.Common().Time
}

// finish ends the trace. The ring is not read again once probes start to go,
// as a release whose probe went first would look like a leak.
func (s *Session) finish(orderly bool) record.Summary {
	end := s.now()
	if orderly {
		end = s.catchUp()
		s.reportLosses()
	}
	s.Flush(&trace.Clock{Time: end})
	for _, p := range s.processes {
		if orderly && !s.Ledger.Header.Attached {
			s.noteGap(p, trace.Gap{Reason: "it was still running when the command ended, and tracing ended with that"})
		}
		s.finishMallocSample(p)
		s.removeProbes(p)
	}
	if s.options.Heap.For > 0 && !s.heapIsOpen && !s.heapIsOver {
		s.WarnOnce("the trace ended before the window of --heap began")
	}
	s.stacks.finish()
	s.Flush(&trace.Clock{Time: end, Final: orderly})
	const slowBacklog = 100
	if backlog := s.programs.Backlog(); backlog > slowBacklog {
		s.WarnOnce(fmt.Sprintf("the trace is complete, but this kernel removes probes one at a time, and %d are left", backlog))
	}
	s.programs.Close()
	s.modules.close()
	return s.Summary(orderly)
}

// reportLosses writes what the counters have gained. Calls go to the process that lost them.
func (s *Session) reportLosses() {
	losses, err := s.programs.Losses()
	if err != nil || losses == s.reported {
		return
	}
	s.catchUp() // so that a process's count is not taken for that of the program before it
	for pid, lost := range s.programs.Followed() {
		if p := s.processes[pid]; p != nil {
			s.noteLost(p, lost)
		}
	}
	rest := trace.Loss{
		Time: s.now(), Calls: max(losses.Calls-s.Ledger.Lost.Calls, 0), Syscalls: max(losses.Syscalls-s.Ledger.Lost.Syscalls, 0),
		Lifecycle: losses.Lifecycle - s.reported.Lifecycle,
	}
	if rest.Total() > 0 {
		s.Write(&rest)
	}
	s.reported = losses
	if rest.Lifecycle > 0 {
		s.recoverProcesses()
	}
	s.WarnOnce("events are being lost, as the job makes calls faster than mrtrace reads them; the report counts them. A larger --ring-size absorbs longer bursts")
}

func (s *Session) noteLost(p *process, total bpf.Lost) {
	known := s.Ledger.Processes[p.id].Lost
	more := trace.Loss{Time: s.now(), Process: p.id, Calls: max(total.Calls-known.Calls, 0), Syscalls: max(total.Syscalls-known.Syscalls, 0)}
	if more.Total() > 0 {
		s.Write(&more)
	}
}
