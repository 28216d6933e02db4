package main

import (
	"fmt"
	"io"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/report"
	"github.com/mrtrace/mrtrace/internal/units"
)

// provisional prints a verdict as soon as there is one, and again when it changes.
type provisional struct {
	options analyzer.Options
	said    map[string]bool
}

func (p *provisional) update(soFar io.Reader) {
	defer func() { _ = recover() }() // the final verdict reports a fault of the analysis
	a := analyzer.New(p.options)
	if a.Add("the trace", soFar) != nil {
		return
	}
	r := a.Report()
	var traced time.Duration
	for _, process := range r.Processes {
		traced = max(traced, time.Duration(process.Seconds*float64(time.Second)))
	}
	// Most things are undecided at first, so that is worth saying only after a while.
	const patience = 10 * time.Second
	if traced < patience && r.Verdict == analyzer.Undecided || traced < patience/2 && r.Verdict == analyzer.Benign {
		return
	}
	verdict, sentence := report.Answer(r)
	if key := verdict + sentence; !p.said[key] {
		p.said[key] = true
		say(fmt.Sprintf("provisional verdict after %s: %s, %s", units.Duration(traced), verdict, sentence))
	}
}
