package record

import (
	"bytes"
	"io"
	"time"
)

// Progress is the state of a recording.
type Progress struct {
	SoFar  io.Reader // a short trace, as a Summary writes it; empty under Run, which gives no verdict before the end
	Time   time.Duration
	Events int64
	Bytes  int64 // the trace's size
}

// progressTask hands what is known so far to report, beside the loop.
func progressTask(r *Recorder, report func(Progress)) *Task {
	prepare := func() Work {
		var soFar bytes.Buffer
		if r.options.Attached {
			writeSummary := r.summary(true)
			if err := writeSummary(&soFar); err != nil {
				return nil
			}
		}
		progress := Progress{SoFar: &soFar, Time: r.Ledger.Now, Events: r.events, Bytes: r.log.size()}
		return func() Apply {
			report(progress)
			return nil
		}
	}
	return &Task{Interval: time.Second, RestFactor: 20, IsPunctual: true, Prepare: prepare}
}
