//go:build linux

package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/units"
)

const (
	mergedRanks   = 4096
	eventsPerRank = 10_000
	leakEvery     = 64 // ranks
)

// measureMerge times `mrtrace report` on a folder with a generated trace for each rank of a large job.
func measureMerge(b *bench, p program) error {
	paths, totals, err := writeRankTraces(p, b.scratch)
	if err != nil {
		return err
	}
	cost, r := b.timeCheckedReport(1, b.scratch, totals)
	hasAllLeakingRanks := func(f analyzer.Finding) bool {
		return f.Verdict == analyzer.Leak && len(f.Ranks) >= mergedRanks/leakEvery && f.Ranks[0] == 0
	}
	if !slices.ContainsFunc(r.Findings, hasAllLeakingRanks) {
		return fmt.Errorf("every %dth rank leaks, and no finding has them all", leakEvery)
	}
	decoding, size := timeDecoding(paths...)
	b.print(figure{
		what: fmt.Sprintf("report on %s of %s each, generated: %s, %s in all",
			units.Count(mergedRanks, "trace"), units.Count(eventsPerRank, "event"), p.name, units.Bytes(size)),
		measured: cost.String(),
		baseline: fmt.Sprintf("%.2f s for decoding alone, on one core", decoding.Seconds()),
		target:   "20 s and 1 GiB",
		isMet:    cost.elapsed <= 20*time.Second && cost.peakMemory <= 1<<30,
	})
	return nil
}

// writeRankTraces uses all cores.
func writeRankTraces(p program, folder string) ([]string, []rankTotals, error) {
	paths := make([]string, mergedRanks)
	totals := make([]rankTotals, mergedRanks)
	errs := make([]error, mergedRanks)
	workers := runtime.GOMAXPROCS(0)
	var group sync.WaitGroup
	for worker := range workers {
		group.Go(func() {
			for rank := worker; rank < mergedRanks; rank += workers {
				paths[rank] = filepath.Join(folder, fmt.Sprintf("rank%04d.mrt", rank))
				totals[rank], errs[rank] = writeRankTrace(p, rank, paths[rank])
			}
		})
	}
	group.Wait()
	return paths, totals, errors.Join(errs...)
}

func writeRankTrace(p program, rank int, path string) (rankTotals, error) {
	job := generatedJob{
		program: p, firstRank: rank, ranks: 1, allRanks: mergedRanks,
		events: eventsPerRank, live: 200, meanGap: 2 * time.Millisecond, leaks: rank%leakEvery == 0,
	}
	totals, err := job.write(path)
	if err != nil {
		return nil, err
	}
	return totals[0], nil
}
