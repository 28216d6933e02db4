// Package totals traces without probes: it reads /proc, the cgroup and RDMA
// netlink a few times a second. That needs no privilege, and shows no call.
package totals

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/mrtrace/mrtrace/internal/host/meminfo"
	"github.com/mrtrace/mrtrace/internal/job/launch"
	"github.com/mrtrace/mrtrace/internal/job/selector"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Session is one recording. One goroutine owns it, and slow work comes back through post.
type Session struct {
	*record.Recorder
	start         time.Duration
	selector      *selector.Selector
	processes     map[int]*process // by pid
	totals        meminfo.Sampler
	oomKills      int64
	oomKillsSince time.Duration
	listed        bool
	tasks         chan func()
	stopped       chan struct{}
	done          bool
}

// New starts the trace.
func New(options record.Options, attached bool) (*Session, error) {
	s := &Session{start: record.Uptime(), processes: map[int]*process{}, oomKills: meminfo.OOMKills(), tasks: make(chan func()), stopped: make(chan struct{})}
	var err error
	s.Recorder, err = record.New(options, trace.Header{
		StartUptime: int64(s.start), Attached: attached, Sampled: true, Probed: []trace.Kind{trace.KindMR, trace.KindHost},
	})
	s.totals.OwnShared = options.Output.SizeInMemory()
	return s, err
}

func (s *Session) now() time.Duration { return record.Uptime() - s.start }

func (s *Session) post(task func()) {
	select {
	case s.tasks <- task:
	case <-s.stopped:
	}
}

func (s *Session) living(wanted func(*process) bool) (list []*ledger.Process) {
	for _, p := range s.processes {
		if wanted(p) {
			list = append(list, s.Ledger.Processes[p.id])
		}
	}
	return list
}

// loop calls check after each thing that it does. A bug in mrtrace must not take the job down, so a panic becomes an error.
func (s *Session) loop(check func() error) (err error) {
	defer close(s.stopped)
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("internal error: %v", cause)
		}
	}()
	chores := []*record.Chore{
		{Interval: record.SampleInterval, RestFactor: 30, Prepare: s.findProcesses},
		{Interval: record.SampleInterval, RestFactor: 50, Prepare: s.sampleTotals},
		{Interval: record.SampleInterval, RestFactor: 20, Prepare: s.listRegions},
		{Interval: time.Second, RestFactor: 20, CountsWaiting: true, Prepare: func() record.Work { return s.AskNvidiaSMI(s.living(func(p *process) bool { return p.usesCUDA })) }},
		{Interval: time.Second, Prepare: s.AskRegionLimits},
		s.ProgressChore(),
	}
	tick, flush := time.Tick(record.SampleInterval/4), time.Tick(500*time.Millisecond)
	for !s.done && err == nil {
		for _, chore := range chores {
			s.Tend(chore, s.now, s.post)
		}
		select {
		case task := <-s.tasks:
			task()
		case <-flush:
			s.Flush(&trace.Clock{Time: s.now()})
		case <-tick:
		}
		err = check()
	}
	return err
}

func (s *Session) finish(orderly bool) record.Summary {
	s.Flush(&trace.Clock{Time: s.now(), Final: orderly})
	return s.Summary(orderly)
}

// Attach samples until the processes are gone or the context ends. With a Summary, an error means a short trace.
func (s *Session) Attach(ctx context.Context, a *selector.Attachment) (record.Summary, error) {
	s.selector = a.Selector
	if s.findProcesses()()(s.now()); len(s.processes) == 0 && a.Wait == 0 {
		s.finish(false)
		return nil, a.NothingFound()
	}
	defer context.AfterFunc(ctx, func() { s.post(func() { s.done = true }) })()
	isReady := false
	err := s.loop(func() (err error) {
		if s.listed && !isReady {
			err = a.Ready()
			isReady = err == nil
		}
		s.done = s.done || isReady && a.IsOver(s.now(), s.living(func(*process) bool { return true }), s.Ledger.Processes)
		return err
	})
	summary := s.finish(err == nil)
	if err == nil && len(s.Ledger.Processes) == 1 {
		return nil, a.NothingFound()
	} else if err != nil && !isReady {
		return nil, err
	}
	return summary, err
}

// Run starts a job, samples it until its first process ends, and returns that process's exit code.
// An error means that the job never started.
func (s *Session) Run(job *launch.Job) (exitCode int, _ record.Summary, startErr error) {
	s.selector = &selector.Selector{PIDs: []int{job.PID()}}
	if uid := os.Getuid(); uid != 0 {
		s.selector.Owner = &uid
	}
	defer job.Relay().Witness()()
	job.Start()
	ended := make(chan struct{})
	go func() {
		exitCode, startErr = job.Wait()
		close(ended)
		s.post(func() { s.done = true })
	}()
	err := s.loop(func() error { return nil })
	if <-ended; err != nil {
		s.WarnOnce(fmt.Sprintf("sampling stopped (%v); the job ran on", err))
		return exitCode, s.finish(false), startErr
	}
	s.endWith(job)
	return exitCode, s.finish(true), startErr
}
