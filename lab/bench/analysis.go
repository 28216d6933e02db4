//go:build linux

package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

func init() {
	for i, p := range programs {
		benchmarks[fmt.Sprint("report ", i+1)] = p.measureReport
		benchmarks[fmt.Sprint("merge ", i+1)] = p.measureMerge
	}
}

// reported is what `mrtrace report` took for some generated traces.
type reported struct {
	usage
	report analyzer.Report
}

// timeReport takes the middle of some runs on two cores.
func (b *bench) timeReport(runs int, path string) (r reported, _ error) {
	output := filepath.Join(b.scratch, "report.json")
	// A child's peak memory starts from its parent's.
	debug.FreeOSMemory()
	if err := os.WriteFile("/proc/self/clear_refs", []byte("5"), 0); err != nil {
		return r, err
	}
	var all []usage
	for range runs {
		command := exec.Command(b.fixture("mrtrace"), "report", "--format", "json", "--force", "-o", output, path)
		command.Env = append(os.Environ(), "GOMAXPROCS=2")
		took, err := measure(command)
		if err != nil {
			return r, err
		}
		all = append(all, took)
	}
	slices.SortFunc(all, func(a, b usage) int { return int(a.elapsed - b.elapsed) })
	r.usage = all[runs/2]
	text, err := os.ReadFile(output)
	err = errors.Join(err, json.Unmarshal(text, &r.report))
	return r, err
}

// timeCheckedReport also compares each rank's totals with what was generated.
func (b *bench) timeCheckedReport(runs int, want []map[trace.Kind]*analyzer.Usage, path string) (reported, error) {
	r, err := b.timeReport(runs, path)
	if err != nil {
		return r, err
	} else if len(r.report.Processes) != len(want) {
		return r, fmt.Errorf("the report has %d processes, and %d were generated", len(r.report.Processes), len(want))
	}
	counts := func(u analyzer.Usage) [4]int64 { return [4]int64{u.Acquired, u.Released, u.Live, u.LiveBytes} }
	for _, p := range r.report.Processes {
		for kind, total := range want[*p.Rank] {
			if got := counts(p.Kinds[kind.String()]); got != counts(*total) {
				return r, fmt.Errorf("rank %d has %v of %s, and %v were generated", *p.Rank, got, kind, counts(*total))
			}
		}
	}
	return r, nil
}

// timeDecoding reads traces on one core, and does nothing with their records.
func timeDecoding(paths ...string) (elapsed time.Duration, size int64, _ error) {
	began := time.Now()
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return 0, 0, err
		}
		reader, err := trace.NewReader(file)
		for err == nil {
			_, err = reader.Next()
		}
		end, _ := file.Seek(0, io.SeekCurrent)
		if file.Close(); !errors.Is(err, io.EOF) {
			return 0, 0, err
		}
		size += end
	}
	return time.Since(began), size, nil
}

func reportRate(what string, events int, report, decoding time.Duration) figure {
	millions := float64(events) / 1e6
	return figure{
		what: what, measured: fmt.Sprintf("%.1f million events a second", millions/report.Seconds()),
		baseline: fmt.Sprintf("%.1f million for decoding alone, on one core", millions/decoding.Seconds()),
		target:   "5 million on two cores", isMet: millions/report.Seconds() >= 5,
	}
}

func (r reported) String() string {
	return fmt.Sprintf("%.2f s (%.2f s of CPU), %s", r.elapsed.Seconds(), r.cpu.Seconds(), units.Bytes(r.peakMemory))
}

func (p program) measureReport(b *bench) error {
	busyNode := generatedJob{program: p, ranks: 4, allRanks: 4, events: 20_000_000, live: 10_000, meanGap: 5 * time.Microsecond}
	path, tenthPath, tenth := b.newPath("node.mrt"), b.newPath("tenth.mrt"), busyNode
	tenth.events /= 10
	want, wantOfTenth := must(busyNode.write(path)), must(tenth.write(tenthPath))
	// They take turns, as the machine's speed varies.
	var turns [][2]reported
	for range 5 {
		turns = append(turns, [2]reported{must(b.timeCheckedReport(3, wantOfTenth, tenthPath)), must(b.timeCheckedReport(1, want, path))})
	}
	ratioOf := func(turn [2]reported) float64 { return turn[1].elapsed.Seconds() / turn[0].elapsed.Seconds() }
	slices.SortFunc(turns, func(a, b [2]reported) int { return cmp.Compare(ratioOf(a), ratioOf(b)) })
	decoding, size, err := timeDecoding(path)
	if err != nil {
		return err
	}
	middle := turns[len(turns)/2]
	small, large, ratio := middle[0], middle[1], ratioOf(middle)
	b.print(reportRate(fmt.Sprintf("report on %s, generated: %s in each of %d ranks, with %s live",
		units.Count(busyNode.events, "event"), p.name, busyNode.ranks, units.Count(busyNode.ranks*busyNode.live, "object")), busyNode.events, large.elapsed, decoding))
	b.print(figure{
		what: "The same, against a tenth of the events", measured: fmt.Sprintf("%s: %.1f times as long", large, ratio), baseline: small.String(),
		target: "at most 11 times as long, in under twice the memory", isMet: ratio <= 11 && large.peakMemory < 2*small.peakMemory,
	})
	each := float64(size) / float64(busyNode.events)
	b.print(figure{what: "The size of that trace", measured: fmt.Sprintf("%.1f bytes an event", each), target: "12 bytes", isMet: each <= 12})
	return nil
}

const mergedRanks, eventsPerRank, leakEvery = 4096, 10_000, 64

func (p program) writeRanks(folder string, count int) (paths []string, totals []map[trace.Kind]*analyzer.Usage, _ error) {
	paths, totals = make([]string, count), make([]map[trace.Kind]*analyzer.Usage, count)
	errs, workers := make([]error, count), runtime.GOMAXPROCS(0)
	var group sync.WaitGroup
	for worker := range workers {
		group.Go(func() {
			for rank := worker; rank < count; rank += workers {
				job := generatedJob{program: p, firstRank: rank, ranks: 1, allRanks: count, events: eventsPerRank, live: 200, meanGap: 2 * time.Millisecond, leaks: rank%leakEvery == 0}
				paths[rank] = filepath.Join(folder, fmt.Sprintf("rank%04d.mrt", rank))
				var written []map[trace.Kind]*analyzer.Usage
				if written, errs[rank] = job.write(paths[rank]); errs[rank] == nil {
					totals[rank] = written[0]
				}
			}
		})
	}
	group.Wait()
	return paths, totals, errors.Join(errs...)
}

func (p program) measureMerge(b *bench) error {
	paths, want, err := p.writeRanks(b.scratch, mergedRanks)
	if err != nil {
		return err
	}
	r, err := b.timeCheckedReport(1, want, b.scratch)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(r.report.Findings, func(f analyzer.Finding) bool {
		return f.Verdict == analyzer.Leak && len(f.Ranks) >= mergedRanks/leakEvery && f.Ranks[0] == 0
	}) {
		return fmt.Errorf("every %dth rank leaks, and no finding has them all", leakEvery)
	}
	decoding, size, err := timeDecoding(paths...)
	b.print(figure{
		what:     fmt.Sprintf("report on %s of %s each, generated: %s, %s in all", units.Count(mergedRanks, "trace"), units.Count(eventsPerRank, "event"), p.name, units.Bytes(size)),
		measured: r.String(), baseline: fmt.Sprintf("%.2f s for decoding alone, on one core", decoding.Seconds()),
		target: "20 s and 1 GiB", isMet: r.elapsed <= 20*time.Second && r.peakMemory <= 1<<30,
	})
	return err
}
