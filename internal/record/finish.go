package record

import (
	"fmt"
	"time"

	"github.com/mrtrace/mrtrace/internal/record/fault"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// finish lets go of the job and ends the trace. Orderly says that the loop ended without a fault.
//
// Every step is taken whatever became of the one before, so that no fault leaves the job held or
// slowed. The sources are not read again once they start to finish, as a release whose probe went
// first would look like a leak. The trace is complete before they close, which can take so long
// that mrtrace is killed meanwhile.
func (s *Session) finish(orderly bool) Summary {
	s.finishStep(func() { s.tracker.Stop(orderly) })
	end := s.Recorder.Now()
	s.finishStep(func() {
		if orderly {
			end = s.CatchUp()
			s.flush(end)
			s.noteSurvivors()
		} else {
			s.Recorder.flush(&trace.Clock{Time: end})
		}
	})
	for _, source := range s.sources {
		s.finishStep(source.Finish)
	}
	s.finishStep(s.finishSymbols)

	// A periodic task can still fail after the loop has ended.
	if err := s.Err(); orderly && err != nil {
		s.noteDamage(err)
	}
	s.finishStep(func() { s.Recorder.flush(&trace.Clock{Time: end, Final: orderly && !s.isDamaged}) })
	isWhole := orderly && !s.isDamaged

	for _, source := range s.sources {
		s.finishStep(source.Close)
	}
	s.finishStep(s.gpus.close)
	s.finishStep(s.Modules.Close)
	s.finishStep(func() { s.Recorder.close(isWhole) })
	return s.Recorder.summary(isWhole)
}

func (s *Session) finishStep(step func()) {
	if err := fault.Catch(step); err != nil {
		s.noteDamage(err)
	}
}

func (s *Session) noteDamage(err error) {
	s.isDamaged = true
	s.Recorder.WarnOnce(fmt.Sprintf("internal error while closing the trace: %v", err))
}

// noteSurvivors marks the processes that outlive the command of a run.
func (s *Session) noteSurvivors() {
	if s.Recorder.Ledger.Header.Attached {
		return
	}
	const reason = "it was still running when the command ended, and tracing ended with that"
	for p := range s.Processes.All() {
		s.Recorder.NoteGap(p.ID, trace.Gap{Reason: reason})
	}
}

func (s *Session) finishSymbols() {
	for _, path := range s.Stacks.WaitForSymbols(s.symbolWait()) {
		s.Recorder.WarnOnce(fmt.Sprintf("the debug data of %s was still being read, so some of its frames lack "+
			"their lines; `mrtrace report --debug-dir FOLDER` adds them", path))
	}
	s.writeSymbols()
}

func (s *Session) symbolWait() time.Duration {
	if s.Recorder.Ledger.Header.Attached {
		return symbolWaitAfterAttach
	}
	return symbolWaitAfterRun
}
