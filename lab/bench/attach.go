//go:build linux

package main

import (
	"fmt"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
)

// attachCost is from mrtrace's start to its ready file, and from the signal to its exit.
type attachCost struct{ attach, detach time.Duration }

func (c attachCost) String() string {
	return fmt.Sprintf("%.2f s; %.2f s", c.attach.Seconds(), c.detach.Seconds())
}

func measureAttach(b *bench) error {
	baseline, _ := b.timeAttach(b.startCosts())
	for _, form := range []struct {
		name      string
		libraries []string
		kind      string // that must be probed
	}{
		{"libibverbs", []string{b.realVerbs()}, analyzer.KindMR},
		{"libibverbs and libcuda", []string{b.realVerbs(), b.realCUDA()}, analyzer.KindCUDADevice},
	} {
		job := b.startRanks(ranksOnNode, form.libraries...)
		cost, trace := b.timeAttach(job)
		job.finish()
		if probed := probedRanks(b.reportOn(trace), form.kind); probed != ranksOnNode {
			return fmt.Errorf("only %d ranks were probed", probed)
		}
		b.print(figure{
			what:     fmt.Sprintf("Attach to %d ranks of Open MPI with the real %s; detach", ranksOnNode, form.name),
			measured: cost.String(),
			baseline: baseline.String() + " for one process",
			target:   "2 s each",
			isMet:    max(cost.attach, cost.detach) <= 2*time.Second,
		})
	}
	return nil
}

// timeAttach returns the medians of three turns, and the trace of the last.
func (b *bench) timeAttach(job *child) (cost attachCost, trace string) {
	var attaches, detaches []time.Duration
	for range 3 {
		began := time.Now()
		tracer := b.attach(job)
		attaches = append(attaches, time.Since(began))
		time.Sleep(time.Second)
		began = time.Now()
		tracer.detach()
		detaches = append(detaches, time.Since(began))
		trace = tracer.trace
	}
	return attachCost{attach: median(attaches), detach: median(detaches)}, trace
}

func probedRanks(r *analyzer.Report, kind string) int {
	count := 0
	for _, p := range r.Processes {
		if p.Rank != nil && p.Kinds[kind].Watched == analyzer.WatchedProbes {
			count++
		}
	}
	return count
}
