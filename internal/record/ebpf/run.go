package ebpf

import (
	"fmt"
	"syscall"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/job/guardian"
	"github.com/mrtrace/mrtrace/internal/job/launch"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/bpf"
)

// Run starts a job and traces it until its first process ends, and returns
// that process's exit code. An error means that the job never started; later
// faults are only warnings.
func (s *Session) Run(job *launch.Job) (exitCode int, _ record.Summary, _ error) {
	if _, err := s.programs.Follow(job.PID()); err != nil {
		job.Abandon()
		s.finish(false)
		return 0, nil, err
	}
	stopGuardian, err := s.startGuardian(job, job.Relay())
	if err != nil {
		s.WarnOnce(fmt.Sprintf("can't hold the job while probes go in (%v), so its first calls may go unseen; the report gives the gaps", err))
	}

	job.Start()
	var startErr error
	ended := make(chan struct{})
	go func() {
		exitCode, startErr = job.Wait()
		close(ended)
		s.post(func() { s.done = true })
	}()
	if err = s.loop(); err != nil {
		s.WarnOnce(fmt.Sprintf("tracing stopped (%v); the job runs on", err))
	}
	stopGuardian()
	summary := s.finishSafely(err == nil)
	<-ended
	return exitCode, summary, startErr
}

func (s *Session) finishSafely(orderly bool) record.Summary {
	defer func() {
		if cause := recover(); cause != nil {
			s.WarnOnce(fmt.Sprintf("internal error while closing the trace: %v", cause))
		}
	}()
	return s.finish(orderly)
}

// startGuardian always returns a function that stops the guardian. With NoHold, it only witnesses signals.
func (s *Session) startGuardian(job *launch.Job, signals *launch.Relay) (stop func(), err error) {
	stop = func() {}
	holds, err := s.programs.HoldsFile()
	if err != nil {
		return stop, err
	}
	defer holds.Close()
	guarded := job.PID()
	if s.options.NoHold {
		guarded = 0
	}
	g, err := guardian.Start(guarded, holds)
	if err != nil {
		return stop, err
	}
	if err := s.programs.SetGuardian(g.PID()); err != nil {
		g.Stop()
		return stop, err
	}
	signals.SetWitnessed(true)
	go func() {
		for {
			request, err := g.Next()
			if err != nil {
				signals.SetWitnessed(false)
				s.post(s.guardianDied)
				return
			}
			if request.Topic == guardian.SawSignal {
				signals.GroupGot(syscall.Signal(request.Value))
				continue
			}
			askedAt := bpf.Now()
			s.post(func() {
				s.catchUp()
				if tid := int(request.Value); request.Topic == guardian.ThreadExiting {
					s.anchorExited(bpf.Header{PID: proc.Task(tid).PID(), TID: tid, Time: askedAt, Held: !s.gaveUp})
				}
				g.Answer(request)
				s.answered(askedAt)
			})
		}
	}()
	return func() {
		_ = s.programs.SetGuardian(0)
		g.Stop()
	}, nil
}

func (s *Session) guardianDied() {
	_ = s.programs.SetGuardian(0)
	s.programs.Holds().Cancel()
	s.WarnOnce(guardian.Name + " has ended, so from now on the first calls of new processes and libraries may go unseen; the report gives the gaps")
}
