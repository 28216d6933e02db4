//go:build linux

package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

// heapLoops are the tasks of fixtures/heap-costs that do nothing but allocate and free.
var heapLoops = []struct{ task, what string }{
	{"malloc", "A loop of nothing but malloc and free"},
	{"threads", "The same in four threads"},
	{"new", "The same with C++'s new and delete"},
}

// measureHeapLoops has one process of each form take turns, so that changes in the machine's speed reach them alike.
func measureHeapLoops(b *bench) error {
	const (
		rounds = 21
		turn   = 150 * time.Millisecond
	)
	trace := b.newPath("job.mrt")
	plain := b.startHeapCosts()
	traced := b.startHeapCosts(b.underRun(asNode, trace)...)
	rival := b.startHeapCosts("heaptrack", "--output", b.newPath("heaptrack"))

	var figures []figure
	for _, loop := range heapLoops {
		var all []*series
		var tasks []timedTask
		for _, job := range []*child{plain, traced, rival} {
			all = append(all, &series{})
			tasks = append(tasks, lasting(job, loop.task, turn))
		}
		for range rounds {
			for _, i := range rand.Perm(len(all)) {
				all[i].times = append(all[i].times, tasks[i]())
			}
		}
		figures = append(figures, heapLoopFigure(loop.what, all[0], all[1], all[2]))
	}
	traced.finish()
	if err := checkPreloaded(b.reportOn(trace)); err != nil {
		return err
	}
	for _, f := range figures {
		b.print(f)
	}
	return nil
}

// heapLoopFigure takes series of nanoseconds.
func heapLoopFigure(what string, plain, traced, rival *series) figure {
	ratios := traced.ratiosTo(plain)
	slices.Sort(ratios)
	toPlain := median(ratios)
	toRival := traced.ratioTo(rival)
	return figure{
		what: what + ", under run, in CPU time",
		measured: fmt.Sprintf("%.1f ns a pair: %.2f times the untraced (quartiles %.2f, %.2f); %.3f times heaptrack",
			traced.median(), toPlain, ratios[len(ratios)/4], ratios[len(ratios)*3/4], toRival),
		baseline: fmt.Sprintf("%.1f ns untraced; %.0f ns under heaptrack", plain.median(), rival.median()),
		target:   "1.3 times the untraced, and a fifth of heaptrack",
		isMet:    toPlain <= 1.3 && toRival <= 0.2,
	}
}
