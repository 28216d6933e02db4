//go:build linux

package main

import (
	"fmt"
	"math"
	"slices"
	"time"
)

func init() {
	benchmarks["ping-pong"] = measurePingPong
	benchmarks["not traced"] = measureNotTraced
}

// comparison is one task's times, with a tracer and without in turn.
type comparison struct{ with, without []float64 }

// slowdown is in per cent: the median of the turns, and twice its standard error.
func (c comparison) slowdown() (percent, margin float64) {
	var each, deviations []float64
	for i := range c.with {
		each = append(each, 100*(c.with[i]/c.without[i]-1))
	}
	for _, value := range each {
		deviations = append(deviations, math.Abs(value-median(each)))
	}
	const errorPerDeviation = 1.4826 * 1.2533 // for the median of normal noise
	return median(each), 2 * errorPerDeviation * median(deviations) / math.Sqrt(float64(len(each)))
}

func (c comparison) figure(what, unit string) figure {
	percent, margin := c.slowdown()
	return figure{
		what: what, measured: fmt.Sprintf("%.1f ns %s: %+.1f%% ± %.1f%%", median(c.with), unit, percent, margin),
		baseline: fmt.Sprintf("%.1f ns with no tracer", median(c.without)), target: "within 1%", isMet: percent <= 1, isTooNoisy: math.Abs(percent-1) < margin,
	}
}

// inTurns times each task with and without a tracer on a job. It returns the tracer's share of a core too.
func (b *bench) inTurns(turns int, settle time.Duration, job *child, tasks ...func() float64) (results []comparison, share float64) {
	results = make([]comparison, len(tasks))
	var shares []float64
	without := func() {
		for i, task := range tasks {
			results[i].without = append(results[i].without, task())
		}
	}
	with := func() {
		tracer := b.attach([]*child{job})
		time.Sleep(settle)
		began, spent := time.Now(), cpuTime(tracer.Process.Pid)
		for i, task := range tasks {
			results[i].with = append(results[i].with, task())
		}
		shares = append(shares, float64(cpuTime(tracer.Process.Pid)-spent)/float64(time.Since(began)))
		tracer.detach()
	}
	for order := []func(){with, without}; turns > 0; turns-- {
		slices.Reverse(order)
		order[0]()
		order[1]()
	}
	return results, median(shares)
}

// lasting returns a task that is repeated for about so long.
func lasting(job *child, task string, duration time.Duration) func() float64 {
	count := int(float64(duration) / job.nanosecondsEach(task, 200_000))
	return func() float64 { return job.nanosecondsEach(task, count) }
}

func measurePingPong(b *bench) error {
	job := b.startRanks(2, "-x", "LD_PRELOAD="+b.mpi+"/lib/libibverbs.so.1")
	results, share := b.inTurns(21, 6*time.Second, job, lasting(job, "trips", 2*time.Second))
	job.finish()
	b.print(results[0].figure("MPI ping-pong on shared memory, which allocates nothing", "a round trip"))
	b.print(figure{what: "The tracer's own time meanwhile", measured: fmt.Sprintf("%.2f%% of a core", 100*share)})
	return nil
}

func measureNotTraced(b *bench) error {
	job, _ := b.startCosts()
	bystander, _ := b.startCosts()
	const duration = 250 * time.Millisecond
	results, _ := b.inTurns(31, time.Second/2, job, lasting(bystander, "compute", duration), lasting(bystander, "syscalls", duration), lasting(job, "syscalls", duration))
	b.print(results[0].figure("A process that computes, and is not traced", "a step"))
	for i, who := range []string{"not traced", "traced"} {
		c := results[1+i]
		b.print(figure{
			what:     "The cheapest system call, in a process that is " + who,
			measured: fmt.Sprintf("%.0f ns, or %.0f ns more", median(c.with), median(c.with)-median(c.without)), baseline: fmt.Sprintf("%.0f ns with no tracer", median(c.without)),
		})
	}
	return nil
}
