//go:build linux

package main

import (
	"fmt"
	"slices"
	"sync"
	"time"
)

// busyRank is fixtures/heap-costs under a tracer of its own.
type busyRank struct {
	*child
	job      int
	peaks    []int64 // the tracer's memory in each round
	calls    int
	resident int64 // the job's, at the end
}

func (b *bench) startBusyRank(flags ...string) *busyRank {
	trace := b.newPath("rank.mrt")
	rank := &busyRank{child: b.startHeapCosts(b.underRun(asRank, trace, flags...)...)}
	rank.trace = trace
	rank.job, _ = partsOfRun(rank.pid())
	return rank
}

// workAtOnce keeps some ranks busy for a round.
func workAtOnce(length time.Duration, ranks ...*busyRank) {
	isOver := make(chan struct{})
	var watchers sync.WaitGroup
	defer watchers.Wait()
	defer close(isOver)
	for _, rank := range ranks {
		rank.ask("busy", int(length.Milliseconds()))
		watchers.Go(func() { rank.peaks = append(rank.peaks, peakDuring(rank.pid(), func() { <-isOver })) })
	}
	for _, rank := range ranks {
		_, calls := rank.answer()
		rank.calls += calls
	}
}

// measureBusyRank runs one rank with the preloaded library and one without, side by side.
func measureBusyRank(b *bench) error {
	const (
		rounds = 6
		round  = 20 * time.Second
		length = rounds * round
	)
	with := b.startBusyRank()
	without := b.startBusyRank(noPreload)
	for range rounds {
		workAtOnce(round, with, without)
	}
	for _, rank := range []*busyRank{with, without} {
		rank.resident = footprintOf(rank.job).resident
		rank.finish()
	}
	r := b.reportOn(with.trace)
	if err := checkPreloaded(r); err != nil {
		return err
	}

	added := with.resident - without.resident
	b.print(figure{
		what:     "The preloaded library's memory in a busy rank",
		measured: fmt.Sprintf("%.1f MiB more is resident, its shared memory included", float64(added)/mib),
		baseline: mebibytes(without.resident) + " with --no-preload",
		target:   "8 MiB",
		isMet:    added <= 8*mib,
	})
	kibPerMinute := func(rank *busyRank) float64 { return float64(fileSize(rank.trace)) / 1024 / length.Minutes() }
	b.print(figure{
		what: fmt.Sprintf("Its trace, at %.1f million allocations a second from 1,024 stacks",
			float64(with.calls)/1e6/length.Seconds()),
		measured: fmt.Sprintf("%.0f KiB a minute; %d samples lost, and the verdict is %s",
			kibPerMinute(with), r.LostSamples, r.Verdict),
		baseline: fmt.Sprintf("%.0f KiB a minute with --no-preload", kibPerMinute(without)),
		target:   "1 MiB a minute",
		isMet:    kibPerMinute(with) <= 1024,
	})
	early := slices.Max(with.peaks[:rounds/2])
	late := slices.Max(with.peaks[rounds/2:])
	b.print(figure{
		what:     fmt.Sprintf("Its tracer's memory over %.0f s, BPF maps included", length.Seconds()),
		measured: fmt.Sprintf("%s at most in the first half, and %s in the second", mebibytes(early), mebibytes(late)),
		baseline: mebibytes(slices.Max(without.peaks)) + " at most with --no-preload",
		target:   "level, within 5%",
		isMet:    float64(late) <= 1.05*float64(early),
	})
	return nil
}
