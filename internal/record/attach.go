package record

import (
	"context"

	"github.com/mrtrace/mrtrace/internal/job/selector"
)

// Attach traces running processes and their descendants until they are gone or the context ends.
// It calls the attachment's Ready once they are being watched, and what they hold has been counted.
//
// With a Summary, an error means that the trace is short. With none, the trace is of no use.
func (s *Session) Attach(ctx context.Context, a *selector.Attachment) (Summary, error) {
	cancelStop := context.AfterFunc(ctx, func() { s.guard(s.stop) })
	defer cancelStop()

	isReady := false
	ready := func() {
		err := a.Ready()
		isReady = err == nil
		s.Fail(err)
	}
	s.guard(func() { s.Fail(s.tracker.Join(ctx, a.Selector, ready)) })
	if !s.hasSeenProcesses() && a.Wait == 0 && ctx.Err() == nil {
		s.Fail(a.NothingFound())
	}

	err := s.loop(func() bool {
		return isReady && a.IsOver(s.Recorder.Now(), s.Processes.inLedger(), s.Recorder.Ledger.Processes)
	})
	summary := s.finish(err == nil)
	switch {
	case err == nil && !s.hasSeenProcesses() && a.Wait > 0:
		return nil, a.NothingFound()
	case err != nil && !isReady:
		return nil, err
	}
	return summary, err
}

// hasSeenProcesses reports whether the trace has any. The ledger's first entry stands for none.
func (s *Session) hasSeenProcesses() bool { return len(s.Recorder.Ledger.Processes) > 1 }
