//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

func init() {
	benchmarks["report"] = benchmarkReport
	benchmarks["merge"] = benchmarkMerge
	benchmarks["ledger"] = benchmarkLedger
}

// reported is what `mrtrace report` took for some generated traces.
type reported struct {
	usage
	report analyzer.Report
}

// timeReport takes the middle of some runs on two cores, and checks each rank's totals.
func (b *bench) timeReport(runs int, want []map[trace.Kind]*analyzer.Usage, paths ...string) (r reported, _ error) {
	output := filepath.Join(b.scratch, "report.json")
	// A child's peak memory starts from its parent's.
	debug.FreeOSMemory()
	if err := os.WriteFile("/proc/self/clear_refs", []byte("5"), 0); err != nil {
		return r, err
	}
	var all []usage
	for range runs {
		command := exec.Command(b.fixture("mrtrace"), append([]string{"report", "--format", "json", "--force", "-o", output}, paths...)...)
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
	if err := errors.Join(err, json.Unmarshal(text, &r.report)); err != nil {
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

func millionsPerSecond(events int, elapsed time.Duration) float64 {
	return float64(events) / 1e6 / elapsed.Seconds()
}

func (r reported) String() string {
	return fmt.Sprintf("%.2f s (%.2f s of CPU), %s", r.elapsed.Seconds(), r.cpu.Seconds(), units.Bytes(r.peakMemory))
}

var busyNode = generatedJob{ranks: 4, allRanks: 4, events: 20_000_000, live: 10_000, meanGap: 5 * time.Microsecond}

func benchmarkReport(b *bench) error {
	path, tenth := filepath.Join(b.scratch, "node.mrt"), busyNode
	tenth.events /= 10
	var runs []reported
	for _, job := range []generatedJob{tenth, busyNode} {
		want, err := job.write(path)
		if err != nil {
			return err
		}
		r, err := b.timeReport(3, want, path)
		if err != nil {
			return err
		}
		runs = append(runs, r)
	}
	decoding, size, err := timeDecoding(path)
	if err != nil {
		return err
	}
	small, large := runs[0], runs[1]
	rate, ratio := millionsPerSecond(busyNode.events, large.elapsed), large.elapsed.Seconds()/small.elapsed.Seconds()
	b.print(figure{
		what: fmt.Sprintf("report on %s of registrations, CUDA and mappings, from %d sites, with %s live",
			units.Count(busyNode.events, "event"), busyNode.ranks*callSites, units.Count(busyNode.ranks*busyNode.live, "object")),
		measured: fmt.Sprintf("%.1f million events a second", rate),
		baseline: fmt.Sprintf("%.1f million for decoding alone, on one core", millionsPerSecond(busyNode.events, decoding)),
		target:   "5 million on two cores", isMet: rate >= 5,
	})
	b.print(figure{
		what: "The same, against a tenth of the events", measured: fmt.Sprintf("%s: %.1f times as long", large, ratio), baseline: small.String(),
		target: "at most 11 times as long, in under twice the memory", isMet: ratio <= 11 && large.peakMemory < 2*small.peakMemory,
	})
	each := float64(size) / float64(busyNode.events)
	b.print(figure{what: "The size of that trace", measured: fmt.Sprintf("%.1f bytes an event", each), target: "12 bytes", isMet: each <= 12})
	return nil
}

const mergedRanks, eventsPerRank, leakEvery = 4096, 10_000, 64

func writeRanks(folder string, count int) (paths []string, totals []map[trace.Kind]*analyzer.Usage, _ error) {
	paths, totals = make([]string, count), make([]map[trace.Kind]*analyzer.Usage, count)
	errs, workers := make([]error, count), runtime.GOMAXPROCS(0)
	var group sync.WaitGroup
	for worker := range workers {
		group.Go(func() {
			for rank := worker; rank < count; rank += workers {
				job := generatedJob{firstRank: rank, ranks: 1, allRanks: count, events: eventsPerRank, live: 200, meanGap: 2 * time.Millisecond, leaks: rank%leakEvery == 0}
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

func benchmarkMerge(b *bench) error {
	paths, want, err := writeRanks(b.scratch, mergedRanks)
	if err != nil {
		return err
	}
	r, err := b.timeReport(1, want, b.scratch)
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
		what:     fmt.Sprintf("report on %s of %s and %d sites each, %s in all", units.Count(mergedRanks, "trace"), units.Count(eventsPerRank, "event"), callSites, units.Bytes(size)),
		measured: r.String(), baseline: fmt.Sprintf("%.2f s for decoding alone, on one core", decoding.Seconds()),
		target: "20 s and 1 GiB", isMet: r.elapsed <= 20*time.Second && r.peakMemory <= 1<<30,
	})
	return err
}

func heapInUse() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// ledgerOf replays a trace up to the first exit, as a tracer has it while the job runs.
func ledgerOf(path string) (*ledger.Ledger, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	l := ledger.New()
	reader, err := trace.NewReader(file)
	for err == nil {
		var record trace.Record
		if record, err = reader.Next(); err != nil {
			break
		} else if _, isExit := record.(*trace.Exit); isExit {
			break
		}
		err = l.Apply(record)
	}
	return l, err
}

// benchmarkLedger is about the tracer's part of the analysis.
func benchmarkLedger(b *bench) error {
	job, path := generatedJob{ranks: 128, allRanks: 128, events: 1_200_000, live: 7800}, filepath.Join(b.scratch, "node.mrt")
	if _, err := job.write(path); err != nil {
		return err
	}
	before := heapInUse()
	l, err := ledgerOf(path)
	if err != nil {
		return err
	}
	size := heapInUse() - before
	var objects, sites, buckets int64
	for _, p := range l.Processes[1:] {
		for _, account := range p.Accounts {
			objects += account.Live.Count
			for _, site := range account.Sites() {
				sites, buckets = sites+1, buckets+int64(cap(site.History))
			}
		}
	}
	histories := buckets * int64(reflect.TypeFor[trace.Bucket]().Size())
	b.print(figure{
		what:     fmt.Sprintf("The ledger of %d ranks, with %s of all kinds from %s", job.ranks, units.Count(objects, "live object"), units.Count(sites, "site")),
		measured: fmt.Sprintf("%d bytes an object, and %s of the sites' histories", (size-histories)/objects, units.Bytes(histories)),
		baseline: fmt.Sprintf("%d bytes for an event alone", reflect.TypeFor[trace.Event]().Size()),
	})
	var took [2]time.Duration
	for i, state := range []func(func(trace.Record)){l.Brief, l.Checkpoint} {
		began, w := time.Now(), trace.NewWriter(io.Discard)
		state(w.Write)
		if err := w.Flush(); err != nil {
			return err
		}
		took[i] = time.Since(began)
	}
	b.print(figure{
		what: "Writing its summary for a provisional verdict", measured: fmt.Sprintf("%.2f s", took[0].Seconds()),
		baseline: fmt.Sprintf("%.2f s for a whole checkpoint", took[1].Seconds()),
	})
	return nil
}
