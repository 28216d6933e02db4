// Package capture follows processes, keeps probes on their libraries and
// writes what they do to a trace.
//
// One goroutine owns a session and handles the ring's records in order, so it
// sees each call in the address space that the call was made in. Slow work
// runs beside it and comes back through post.
package capture

import (
	"cmp"
	"fmt"
	"io"
	"time"

	"github.com/mrtrace/mrtrace/internal/bpf"
	"github.com/mrtrace/mrtrace/internal/outfile"
	"github.com/mrtrace/mrtrace/internal/totals"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Options are the settings of a capture.
type Options struct {
	Output   *outfile.File
	RingSize uint32 // a power of two
	MaxSize  int64  // of the trace; 0 for no limit
	Version  string
	// AvoidReturnProbes treats the kernel as one whose return probes crash a process under seccomp.
	AvoidReturnProbes bool
	Heap              HeapWindow
	Warn              func(message string)
	// Progress, if set, is given a short trace of what is known now and then. It runs beside the capture.
	Progress func(io.Reader)
}

// CheckMachine finds the common reasons why tracing can't work, before anything is started.
func CheckMachine() error { return bpf.CheckMachine() }

// Summary writes a short trace that gives the same report as the whole one,
// even if that could not be written or read back.
type Summary func(io.Writer) error

const (
	pollInterval   = 100 * time.Millisecond
	sampleInterval = 200 * time.Millisecond
	flushInterval  = 500 * time.Millisecond
	checkInterval  = time.Second
)

type session struct {
	*recorder
	programs *bpf.Programs
	start    time.Duration // on the programs' clock
	tasks    chan func()
	stopped  chan struct{}
	done     bool
	err      error

	processes         map[int]*process // by pid
	modules           *modules
	stacks            *stacks
	devices           map[string]trace.ID
	reported          bpf.Losses
	avoidReturnProbes bool
	reconciler
	heapProbes
	chores          []*chore
	totals          totals.Sampler
	nvidiaSMIFailed bool
	event           trace.Event
}

func newSession(options Options, attached bool) (*session, error) {
	programs, err := bpf.Load(options.RingSize)
	if err != nil {
		return nil, err
	}
	s := &session{
		programs: programs, start: bpf.Now(), tasks: make(chan func(), 1024), stopped: make(chan struct{}),
		processes: map[int]*process{}, devices: map[string]trace.ID{"": 0},
	}
	if s.recorder, err = newRecorder(options, s.start, attached); err != nil {
		programs.Close()
		return nil, err
	}
	s.avoidReturnProbes = options.AvoidReturnProbes || programs.SeccompBreaksReturnProbes()
	s.modules = newModules(s.recorder)
	s.stacks = newStacks(s.recorder, programs)
	s.totals.OwnShared = options.Output.SizeInMemory()
	s.chores = []*chore{
		{interval: sampleInterval, restFactor: 50, prepare: s.sampleTotals},
		{interval: 2 * sampleInterval, restFactor: 50, prepare: s.surveyResidency},
		{interval: checkInterval, restFactor: 20, prepare: s.askNvidiaSMI}, // it takes the driver's locks
		{interval: checkInterval, prepare: s.askRegionLimits},
		{interval: checkInterval, restFactor: 20, prepare: s.shareProgress},
	}
	return s, nil
}

// since converts from the programs' clock to the trace's.
func (s *session) since(t time.Duration) time.Duration { return max(t-s.start, 0) }

func (s *session) now() time.Duration { return s.since(bpf.Now()) }

// post has the session's goroutine run a task. Any other goroutine may call it.
func (s *session) post(task func()) {
	select {
	case s.tasks <- task:
		s.programs.Wake()
	case <-s.stopped:
	}
}

// loop runs until something sets done. A bug in mrtrace must not take the job
// down, so a panic becomes an error.
func (s *session) loop() (err error) {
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
			s.programs.SetDeadline(time.Now().Add(pollInterval))
			s.handleNext()
		}
		complete := s.catchUp()
		for range len(s.tasks) {
			(<-s.tasks)()
		}
		s.tendHeapWindow()
		s.startChores()
		if now := time.Now(); now.After(nextCheck) {
			s.checkProcesses()
			s.startReconciling()
			nextCheck = now.Add(checkInterval)
		}
		if now := time.Now(); now.After(nextFlush) {
			s.stacks.writeSymbols()
			s.reportLosses()
			s.flush(&trace.Clock{Time: complete})
			nextFlush = now.Add(flushInterval)
		}
	}
	return s.err
}

// catchUp handles every record that was made before now, and returns that time.
func (s *session) catchUp() time.Duration {
	now := bpf.Now()
	s.programs.SetDeadline(time.Now())
	for handled := time.Duration(0); handled <= now && s.err == nil && s.programs.Pending(); {
		handled = s.handleNext()
	}
	return s.since(now)
}

// handleNext returns the time of the record that it handled, or 0.
func (s *session) handleNext() time.Duration {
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
func (s *session) finish(orderly bool) Summary {
	end := s.now()
	if orderly {
		end = s.catchUp()
		s.reportLosses()
	}
	s.flush(&trace.Clock{Time: end})
	for _, p := range s.processes {
		if orderly && !s.ledger.Header.Attached {
			s.noteGap(p, trace.Gap{Reason: "it was still running when the command ended, and tracing ended with that"})
		}
		s.removeProbes(p)
	}
	s.stacks.finish()
	s.flush(&trace.Clock{Time: end, Final: orderly})
	const slowBacklog = 100
	if backlog := s.programs.Backlog(); backlog > slowBacklog {
		s.warnOnce(fmt.Sprintf("the trace is complete, but this kernel removes probes one at a time, and %d are left", backlog))
	}
	s.programs.Close()
	s.modules.close()
	return s.summary(orderly)
}

// reportLosses writes what the counters have gained. Calls go to the process that lost them.
func (s *session) reportLosses() {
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
		Time: s.now(), Calls: max(losses.Calls-s.ledger.Lost.Calls, 0), Syscalls: max(losses.Syscalls-s.ledger.Lost.Syscalls, 0),
		Lifecycle: losses.Lifecycle - s.reported.Lifecycle,
	}
	if rest.Total() > 0 {
		s.write(&rest)
	}
	s.reported = losses
	if rest.Lifecycle > 0 {
		s.recoverProcesses()
	}
	s.warnOnce("events are being lost, as the job makes calls faster than mrtrace reads them; the report counts them. A larger --ring-size absorbs longer bursts")
}

func (s *session) noteLost(p *process, total bpf.Lost) {
	known := s.ledger.Processes[p.id].Lost
	more := trace.Loss{Time: s.now(), Process: p.id, Calls: max(total.Calls-known.Calls, 0), Syscalls: max(total.Syscalls-known.Syscalls, 0)}
	if more.Total() > 0 {
		s.write(&more)
	}
}
