//go:build linux

package main

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
)

// measureHeapAttach runs two copies of a job side by side, and attaches to each in turn. The other is the baseline.
func measureHeapAttach(b *bench) error {
	const (
		traced        = 30 * time.Second
		untraced      = 6 * time.Second
		targetPercent = 10
	)
	first := b.startHeapCosts()
	second := b.startHeapCosts()
	defer swapCores(first.pid(), second.pid())()
	noise := math.Abs(percentLost(untraced, first, second))

	var results []string
	var mean float64
	rounds := [][2]*child{{first, second}, {second, first}}
	for _, round := range rounds {
		tracer := b.attach(round[0])
		lost := percentLost(traced, round[0], round[1])
		share := cpuTime(tracer.pid()).Seconds() / traced.Seconds()
		tracer.detach()
		mean += lost / float64(len(rounds))
		results = append(results, fmt.Sprintf("%.1f%% (the tracer takes %.0f%% of a core, and %s)",
			lost, 100*share, describeBlame(b.reportOn(tracer.trace))))
	}
	b.print(figure{
		what:       "The work that a job loses in 30 s of attach, while it leaks and allocates flat out",
		measured:   fmt.Sprintf("%.1f%%, the mean of %s", mean, strings.Join(results, " and ")),
		baseline:   fmt.Sprintf("a copy that runs beside it; with no tracer the two differ by %.1f%%", noise),
		target:     "10%",
		isMet:      mean <= targetPercent,
		isTooNoisy: math.Abs(mean-targetPercent) < noise,
	})
	return nil
}

// percentLost has both work for some time, and returns how much less the job got done than its twin.
// That is for each second of CPU time, so that it does not matter whose core the tracer takes.
func percentLost(length time.Duration, job, twin *child) float64 {
	job.ask("leak", int(length.Milliseconds()))
	twin.ask("leak", int(length.Milliseconds()))
	speedOf := func(c *child) float64 {
		spent, calls := c.answer()
		return float64(calls) / spent.Seconds()
	}
	return 100 * (1 - speedOf(job)/speedOf(twin))
}

// describeBlame shows what the cost has bought.
func describeBlame(r *analyzer.Report) string {
	if len(r.Findings) == 0 || r.Findings[0].Verdict != analyzer.Leak || r.Findings[0].SiteFrame < 0 {
		return "names no leak"
	}
	f := r.Findings[0]
	function := f.Stack[f.SiteFrame].Function
	if f.Unconfirmed {
		return "only suspects " + function
	}
	return "names " + function
}
