package record

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/job/launch"
	"github.com/mrtrace/mrtrace/internal/record/code"
	"github.com/mrtrace/mrtrace/internal/record/fault"
	"github.com/mrtrace/mrtrace/internal/trace"
)

const (
	flushInterval = 500 * time.Millisecond
	// maxPosted is how many functions can wait for the loop before Post blocks.
	maxPosted = 1024
)

// How long the end of a session waits for the lines of a module with large debug data.
const (
	symbolWaitAfterRun    = 5 * time.Second
	symbolWaitAfterAttach = time.Second
)

// Session is one recording. Call Run or Attach, once. Only Post, Wake, Go, Fail and Err may be
// called on a goroutine other than the loop's.
type Session struct {
	// What the sources share.
	Recorder  *Recorder
	Processes *Processes
	Modules   *code.Modules
	Stacks    *code.Stacks

	tracker    Tracker
	sources    []Source // the tracker first
	scheduler  scheduler
	gpus       gpuSampler
	turnHooks  []func()
	flushHooks []func()

	posted    chan func()
	loopEnded chan struct{}
	isDone    bool
	failure   atomic.Pointer[error] // what ended the loop early
	// isDamaged is set by a fault that the recording went on after. It keeps the trace from being marked as whole.
	isDamaged bool
}

// NewSession starts a trace. It takes over the sources, and closes them if it fails.
func NewSession(options Options, tracker Tracker, others ...Source) (*Session, error) {
	sources := append([]Source{tracker}, others...)
	header := trace.Header{StartUptime: int64(Uptime()), Attached: options.Attached}
	for _, source := range sources {
		source.Describe(&header)
	}
	recorder, err := newRecorder(options, options.Output, header)
	if err != nil {
		for _, source := range sources {
			source.Close()
		}
		return nil, err
	}
	s := &Session{
		Recorder:  recorder,
		Processes: newProcesses(recorder),
		Modules:   code.NewModules(),
		Stacks:    code.NewStacks(recorder),
		tracker:   tracker,
		sources:   sources,
		posted:    make(chan func(), maxPosted),
		loopEnded: make(chan struct{}),
	}
	s.scheduler = scheduler{
		now: recorder.Now, cpuTime: threadCPUTime, backOff: recorder.BackOff, spawn: s.Go, post: s.postAfterRecords,
	}
	for _, source := range sources {
		source.Open(s)
	}
	s.scheduleCommonTasks(options)
	return s, nil
}

// scheduleCommonTasks adds the tasks that a session has whatever its sources.
func (s *Session) scheduleCommonTasks(options Options) {
	s.Schedule(totalsTask(s.Recorder, s.Processes, options.Output.SizeInMemory()))
	s.Schedule(countsTask(s.Recorder, s.Processes))
	s.Schedule(residencyTask(s.Recorder, s.Processes))
	s.OnFlush(s.Processes.noteUntraced)
	s.gpus = gpuSampler{recorder: s.Recorder, processes: s.Processes}
	s.Schedule(s.gpus.task())
	s.Schedule(adapterLimitsTask(s.Recorder))
	s.WatchLibraries(s.Recorder.lookForHardware)
	if options.Progress != nil {
		s.Schedule(progressTask(s.Recorder, options.Progress))
	}
}

// Poller returns the tracker if it is one, and otherwise nil.
func (s *Session) Poller() Poller {
	poller, _ := s.tracker.(Poller)
	return poller
}

// OpenModule returns nil for a mapping that is no module, or that a user can't read. The user may be nil.
func (s *Session) OpenModule(user *launch.User, task proc.Task, mapping proc.Mapping) (m *code.Module) {
	err := user.Act(func() (err error) {
		m, err = s.Modules.Open(task, mapping)
		return err
	})
	if errors.Is(err, os.ErrPermission) {
		m, _ = s.Modules.OpenAsOwner(task, mapping)
	}
	return m
}

// Wake has the loop turn soon. Any goroutine may call it, until the sources are closed.
func (s *Session) Wake() { s.tracker.Wake() }

// Schedule adds a periodic task, which is due at once.
func (s *Session) Schedule(task *Task) { s.scheduler.add(task) }

// OnTurn has hook called in each turn of the loop, after the records and the tasks. It must be quick.
func (s *Session) OnTurn(hook func()) { s.turnHooks = append(s.turnHooks, hook) }

// OnFlush has hook called before each flush of the trace, and at an orderly end.
func (s *Session) OnFlush(hook func()) { s.flushHooks = append(s.flushHooks, hook) }

// Post has the loop call a function. Once the loop has ended, nothing does.
func (s *Session) Post(call func()) {
	select {
	case s.posted <- call:
		s.tracker.Wake()
	case <-s.loopEnded:
	}
}

// postAfterRecords is Post for a function that has to find the ledger up to date.
func (s *Session) postAfterRecords(call func()) {
	s.Post(func() {
		s.CatchUp()
		call()
	})
}

// stop ends the loop in good order. Any goroutine may call it.
func (s *Session) stop() { s.Post(func() { s.isDone = true }) }

// Go runs work on a new goroutine. A panic there fails the session, where a go statement would
// end the program and lose the job's exit code. Sources start all their goroutines with it.
func (s *Session) Go(work func()) { go s.guard(work) }

// guard calls work, and fails the session if that panics.
func (s *Session) guard(work func()) {
	if err := fault.Catch(work); err != nil {
		s.Fail(fmt.Errorf("internal error: %w", err))
	}
}

// Fail ends the loop with an error, and the trace is not marked as whole. Only the first error counts, and nil is none.
func (s *Session) Fail(err error) {
	if err == nil {
		return
	}
	s.failure.CompareAndSwap(nil, new(err))
	s.tracker.Wake()
}

// Err returns the error that the session has failed with, or nil.
func (s *Session) Err() error {
	if failure := s.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// CatchUp has all sources write what happened before now, and returns that time on the trace's clock.
// The tracker comes first, so that the others find the processes that their records are about.
func (s *Session) CatchUp() time.Duration {
	now := Uptime()
	for _, source := range s.sources {
		source.CatchUp(now)
	}
	return s.Recorder.Since(now)
}

// loop turns until the session is stopped or fails, or isOver says so. A panic becomes an error.
func (s *Session) loop(isOver func() bool) error {
	defer close(s.loopEnded)
	s.guard(func() {
		nextFlush := time.Now()
		for !s.isDone && s.Err() == nil {
			complete := s.turn(nextFlush)
			now := time.Now()
			isFlushDue := !now.Before(nextFlush)
			if isFlushDue {
				s.flush(complete)
				nextFlush = now.Add(flushInterval)
			}
			// Asking goes through all the processes, which is too much for each turn unless turns are few.
			mayAsk := isFlushDue || s.Processes.Len() == 0 || s.Recorder.Ledger.Header.Sampled
			if mayAsk && !s.isDone {
				s.isDone = isOver()
			}
		}
	})
	return s.Err()
}

// turn waits for something to do, and does all that is due. It returns the time up to which the trace is complete.
func (s *Session) turn(deadline time.Time) (complete time.Duration) {
	if len(s.posted) == 0 {
		s.tracker.Wait(deadline)
	}
	complete = s.CatchUp()
	for range len(s.posted) {
		call := <-s.posted
		call()
	}
	s.scheduler.startDue()
	for _, hook := range s.turnHooks {
		hook()
	}
	return complete
}

func (s *Session) flush(complete time.Duration) {
	s.writeSymbols()
	for _, hook := range s.flushHooks {
		hook()
	}
	s.Recorder.flush(&trace.Clock{Time: complete})
}

// writeSymbols goes on after a fault, and the trace stays whole: it has every event, and only lacks some names.
func (s *Session) writeSymbols() {
	if err := s.Stacks.WriteSymbols(); err != nil {
		s.Recorder.WarnOnce(fmt.Sprintf("internal error while naming frames, so some lack their names: %v", err))
	}
}
