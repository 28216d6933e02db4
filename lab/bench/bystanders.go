//go:build linux

package main

import (
	"fmt"
	"math"
	"time"
)

// timedTask does some work, and returns the nanoseconds that a step of it took.
type timedTask func() float64

// lasting returns a task that is repeated for about so long.
func lasting(job *child, task string, duration time.Duration) timedTask {
	count := int(float64(duration) / job.nanosecondsEach(task, 200_000))
	return func() float64 { return job.nanosecondsEach(task, count) }
}

// comparison is one task's times, with a tracer and without in turn.
type comparison struct{ with, without []float64 }

func (c *comparison) add(with, without time.Duration) {
	c.with = append(c.with, with.Seconds())
	c.without = append(c.without, without.Seconds())
}

// slowdown is in per cent: the median of the turns, and twice its standard error.
func (c *comparison) slowdown() (percent, margin float64) {
	const errorPerDeviation = 1.4826 * 1.2533 // for the median of normal noise
	var turns []float64
	for i := range c.with {
		turns = append(turns, 100*(c.with[i]/c.without[i]-1))
	}
	percent = median(turns)
	var deviations []float64
	for _, turn := range turns {
		deviations = append(deviations, math.Abs(turn-percent))
	}
	return percent, 2 * errorPerDeviation * median(deviations) / math.Sqrt(float64(len(turns)))
}

func (c *comparison) baseline(decimals int) string {
	return fmt.Sprintf("%.*f ns with no tracer", decimals, median(c.without))
}

// slowdownFigure is for work that a tracer should not touch.
func (c *comparison) slowdownFigure(what, step string) figure {
	const targetPercent = 1
	percent, margin := c.slowdown()
	return figure{
		what:       what,
		measured:   fmt.Sprintf("%.1f ns %s: %+.1f%% ± %.1f%%", median(c.with), step, percent, margin),
		baseline:   c.baseline(1),
		target:     "within 1%",
		isMet:      percent <= targetPercent,
		isTooNoisy: math.Abs(percent-targetPercent) < margin,
	}
}

func (c *comparison) syscallFigure(who string) figure {
	return figure{
		what:     "The cheapest system call, in a process that is " + who,
		measured: fmt.Sprintf("%.0f ns, or %.0f ns more", median(c.with), median(c.with)-median(c.without)),
		baseline: c.baseline(0),
	}
}

// inTurns times each task with and without a tracer on a job, which first gets some time to settle.
// It returns a comparison for each task, and the tracer's share of a core.
func (b *bench) inTurns(turns int, settle time.Duration, job *child, tasks ...timedTask) ([]comparison, float64) {
	results := make([]comparison, len(tasks))
	var shares []float64
	without := func() {
		for i, task := range tasks {
			results[i].without = append(results[i].without, task())
		}
	}
	with := func() {
		tracer := b.attach(job)
		time.Sleep(settle)
		began := time.Now()
		spentBefore := cpuTime(tracer.pid())
		for i, task := range tasks {
			results[i].with = append(results[i].with, task())
		}
		spent := cpuTime(tracer.pid()) - spentBefore
		shares = append(shares, float64(spent)/float64(time.Since(began)))
		tracer.detach()
	}
	// Each goes first in turn, so that a drift favours neither.
	for turn := range turns {
		if turn%2 == 0 {
			without()
			with()
		} else {
			with()
			without()
		}
	}
	return results, median(shares)
}

func measurePingPong(b *bench) error {
	job := b.startRanks(2, b.realVerbs())
	results, share := b.inTurns(21, 6*time.Second, job, lasting(job, "trips", 2*time.Second))
	job.finish()
	b.print(results[0].slowdownFigure("MPI ping-pong on shared memory, which allocates nothing", "a round trip"))
	b.print(figure{what: "The tracer's own time meanwhile", measured: fmt.Sprintf("%.2f%% of a core", 100*share)})
	return nil
}

func measureNotTraced(b *bench) error {
	const duration = 250 * time.Millisecond
	job := b.startCosts()
	bystander := b.startCosts()
	results, _ := b.inTurns(31, time.Second/2, job,
		lasting(bystander, "compute", duration),
		lasting(bystander, "syscalls", duration),
		lasting(job, "syscalls", duration))
	b.print(results[0].slowdownFigure("A process that computes, and is not traced", "a step"))
	b.print(results[1].syscallFigure("not traced"))
	b.print(results[2].syscallFigure("traced"))
	return nil
}
