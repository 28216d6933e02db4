package cli

import (
	"cmp"
	"fmt"
	"sync"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/fault"
	"github.com/mrtrace/mrtrace/internal/report"
	"github.com/mrtrace/mrtrace/internal/units"
)

// captureProgress shows how far a capture is. It can print a verdict as soon as there is one,
// and again when that changes. It is safe for concurrent use.
type captureProgress struct {
	status   statusLine
	verdicts *captureFlags // nil for none

	mu      sync.Mutex
	said    map[string]bool
	stopped bool
}

// Most things are undecided at first, and look harmless, so those verdicts are worth saying only after a while.
const (
	earliestUndecided = 10 * time.Second
	earliestBenign    = 5 * time.Second
)

// analysisFailed is said once, as it would recur at every update.
var analysisFailed sync.Once

// reportSoFar returns nil if the analysis fails. Tracing goes on.
func reportSoFar(progress record.Progress, options analyzer.Options) *analyzer.Report {
	var r *analyzer.Report
	var err error
	panicked := fault.Catch(func() {
		a := analyzer.New(options)
		err = a.Add("the trace", progress.SoFar)
		if err == nil {
			r = a.Report()
		}
	})
	if err := cmp.Or(panicked, err); err != nil {
		analysisFailed.Do(func() {
			warn(fmt.Sprintf("internal error in the analysis of the trace so far: %v; tracing goes on", err))
		})
	}
	return r
}

func (p *captureProgress) update(progress record.Progress) {
	var r *analyzer.Report
	if p.verdicts != nil {
		options := p.verdicts.analysis
		options.WithoutSites = true
		r = reportSoFar(progress, options)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopped {
		return
	}
	if r != nil {
		p.sayVerdict(r)
	}
	p.status.show(progress.Time, fmt.Sprintf("traced %s: %s, %s written",
		units.Duration(progress.Time), units.Count(progress.Events, "event"), units.Bytes(progress.Bytes)))
}

// sayVerdict prints a report's verdict, unless it is too early or has been said.
func (p *captureProgress) sayVerdict(r *analyzer.Report) {
	var traced time.Duration
	for _, process := range r.Processes {
		traced = max(traced, time.Duration(process.Seconds*float64(time.Second)))
	}
	if r.Verdict == analyzer.Undecided && traced < earliestUndecided {
		return
	}
	if r.Verdict == analyzer.Benign && traced < earliestBenign {
		return
	}
	if p.verdicts.launch.IsPart {
		r.Jobs = nil // the other ranks are in their own traces
	}
	verdict, sentence := report.Answer(r)
	key := verdict + sentence
	if p.said[key] {
		return
	}
	if p.said == nil {
		p.said = map[string]bool{}
	}
	p.said[key] = true
	p.status.clear()
	say(fmt.Sprintf("provisional verdict after %s: %s", units.Duration(traced), report.Brief(r)))
}

// stop keeps an update that is still under way from printing.
func (p *captureProgress) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopped = true
	p.status.clear()
}
