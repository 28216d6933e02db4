//go:build linux

package main

import (
	"fmt"
	"slices"
	"time"
)

// objectsPerRank gives a node a million.
const objectsPerRank = 1_000_000/ranksOnNode + 1

func measureMemory(b *bench) error {
	if err := measureNodeTracer(b); err != nil {
		return err
	}
	b.killChildren()
	measureRankTracer(b)
	return nil
}

func measureNodeTracer(b *bench) error {
	const rounds = 6
	var ranks []*child
	for rank := range ranksOnNode {
		ranks = append(ranks, b.startCosts(fmt.Sprint("PMI_RANK=", rank)))
	}
	tracer := b.attach(ranks...)
	time.Sleep(time.Second)
	empty := footprintOf(tracer.pid())

	replaceAll := func() {
		for _, job := range ranks {
			job.nanosecondsEach("replace", objectsPerRank)
		}
	}
	var peaks []int64
	began := time.Now()
	for range rounds {
		peaks = append(peaks, peakDuring(tracer.pid(), replaceAll))
	}
	took := time.Since(began)
	tracer.detach()
	r := b.reportOn(tracer.trace)
	calls, live := registrations(r)
	if live != ranksOnNode*objectsPerRank {
		return fmt.Errorf("%d objects are live, and %d events were lost", live, r.LostEvents)
	}

	b.print(figure{
		what: fmt.Sprintf("The tracer's memory with %d ranks and %d live objects, BPF maps included",
			ranksOnNode, live),
		measured: mebibytes(slices.Max(peaks)) + " at most",
		baseline: fmt.Sprintf("%s with no object, %s of it in the kernel",
			mebibytes(empty.total()), mebibytes(empty.kernel)),
		target: "300 MiB",
		isMet:  slices.Max(peaks) <= 300*mib,
	})
	early := slices.Max(peaks[1 : rounds/2]) // the first round only fills the live set
	late := slices.Max(peaks[rounds/2:])
	b.print(figure{
		what:     fmt.Sprintf("The same while each object is replaced %d times, in %.0f s", rounds-1, took.Seconds()),
		measured: mebibytes(late) + " in the second half",
		baseline: mebibytes(early) + " in the first",
		target:   "level, within 5%",
		isMet:    float64(late) <= 1.05*float64(early),
	})
	b.print(traceSizeFigure(fileSize(tracer.trace), calls))
	return nil
}

func measureRankTracer(b *bench) {
	began := time.Now()
	tracer := b.startCosts(b.underRun(asRank, b.newPath("rank.mrt"))...)
	start := time.Since(began)
	tracer.nanosecondsEach("replace", objectsPerRank)
	time.Sleep(5 * time.Second)

	own := footprintOf(tracer.pid())
	unshared := own.kernel
	_, parts := partsOfRun(tracer.pid())
	for _, pid := range parts {
		unshared += footprintOf(pid).private
	}
	began = time.Now()
	tracer.finish()
	end := time.Since(began)

	memory := fmt.Sprintf("%s each (%s in the kernel), beside the program's shared pages",
		mebibytes(unshared), mebibytes(own.kernel))
	b.print(figure{
		what:     fmt.Sprintf("A tracer for each rank, with %d live objects", objectsPerRank),
		measured: fmt.Sprintf("%s; %.2f s to start the rank, %.2f s to end", memory, start.Seconds(), end.Seconds()),
	})
}
