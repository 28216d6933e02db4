package record

import (
	"fmt"

	"github.com/mrtrace/mrtrace/internal/job/launch"
	"github.com/mrtrace/mrtrace/internal/record/fault"
)

// Run starts a job, traces it until its first process ends, and returns that process's exit code.
//
// An error means that the job never started. A later fault of the tracer is only a warning: the
// job is let go and waited for, and the trace is not marked as whole.
func (s *Session) Run(job *launch.Job) (exitCode int, summary Summary, err error) {
	var cleanup func()
	var relay *launch.Relay
	err = fault.Try(func() (err error) {
		relay = job.Relay()
		cleanup, err = s.tracker.Follow(job, relay)
		return err
	})
	if err != nil {
		job.Abandon()
		s.finish(false)
		return 0, nil, err
	}

	job.Start()
	ended := make(chan struct{})
	exitCode = launch.ExitOwnFailure // unless Wait returns
	var startErr error
	s.Go(func() {
		defer close(ended)
		exitCode, startErr = job.Wait()
		s.stop()
	})
	err = s.loop(func() bool { return false })
	if err != nil {
		s.Recorder.WarnOnce(fmt.Sprintf("tracing stopped (%v); the job runs on", err))
	}
	summary = s.finish(err == nil)
	<-ended
	s.finishStep(cleanup)
	if err := relay.Err(); err != nil {
		s.Recorder.WarnOnce(fmt.Sprintf("a signal may not have been passed on to the job: %v", err))
	}
	return exitCode, summary, startErr
}
