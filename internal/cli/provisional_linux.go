package cli

import (
	"fmt"
	"sync"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/report"
	"github.com/mrtrace/mrtrace/internal/units"
)

// captureProgress shows how far a capture is. It can print a verdict as soon as there is one, and again when that changes.
type captureProgress struct {
	status   statusLine
	verdicts *captureFlags // nil for none

	mu      sync.Mutex
	said    map[string]bool
	stopped bool
}

// analysisFailed is said once, as it would recur at every update.
var analysisFailed sync.Once

// reportSoFar returns nil if the analysis fails. Tracing goes on.
func reportSoFar(progress record.Progress, options analyzer.Options) *analyzer.Report {
	failed := func(cause any) {
		analysisFailed.Do(func() {
			warn(fmt.Sprintf("internal error in the analysis of the trace so far: %v; tracing goes on", cause))
		})
	}
	defer func() {
		if cause := recover(); cause != nil {
			failed(cause)
		}
	}()
	a := analyzer.New(options)
	if err := a.Add("the trace", progress.SoFar); err != nil {
		failed(err)
		return nil
	}
	return a.Report()
}

func (p *captureProgress) update(progress record.Progress) {
	var r *analyzer.Report
	if p.verdicts != nil {
		r = reportSoFar(progress, p.verdicts.analysis)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopped {
		return
	} else if r != nil {
		p.sayVerdict(r)
	}
	p.status.show(progress.Time, fmt.Sprintf("traced %s: %s, %s written", units.Duration(progress.Time), units.Count(progress.Events, "event"), units.Bytes(progress.Bytes)))
}

func (p *captureProgress) sayVerdict(r *analyzer.Report) {
	var traced time.Duration
	for _, process := range r.Processes {
		traced = max(traced, time.Duration(process.Seconds*float64(time.Second)))
	}
	// Most things are undecided at first, so that is worth saying only after a while.
	const patience = 10 * time.Second
	if traced < patience && r.Verdict == analyzer.Undecided || traced < patience/2 && r.Verdict == analyzer.Benign {
		return
	}
	if p.verdicts.launch.IsPart {
		r.Jobs = nil
	}
	verdict, sentence := report.Answer(r)
	if key := verdict + sentence; !p.said[key] {
		if p.said == nil {
			p.said = map[string]bool{}
		}
		p.said[key] = true
		p.status.clear()
		say(fmt.Sprintf("provisional verdict after %s: %s, %s", units.Duration(traced), verdict, sentence))
	}
}

func (p *captureProgress) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopped = true
	p.status.clear()
}
