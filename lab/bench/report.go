//go:build linux

package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// measureReport times `mrtrace report` on the generated trace of a busy node, and on a tenth of it.
func measureReport(b *bench, p program) error {
	node := generatedJob{
		program: p, ranks: 4, allRanks: 4, events: 20_000_000, live: 10_000, meanGap: 5 * time.Microsecond,
	}
	tenth := node
	tenth.events /= 10
	nodePath := b.newPath("node.mrt")
	tenthPath := b.newPath("tenth.mrt")
	nodeTotals := must(node.write(nodePath))
	tenthTotals := must(tenth.write(tenthPath))

	// They take turns, as the machine's speed varies.
	type turn struct{ tenth, whole commandCost }
	var turns []turn
	for range 5 {
		var t turn
		t.tenth, _ = b.timeCheckedReport(3, tenthPath, tenthTotals)
		t.whole, _ = b.timeCheckedReport(1, nodePath, nodeTotals)
		turns = append(turns, t)
	}
	ratioOf := func(t turn) float64 { return t.whole.elapsed.Seconds() / t.tenth.elapsed.Seconds() }
	middle := medianBy(turns, ratioOf)
	decoding, size := timeDecoding(nodePath)

	what := fmt.Sprintf("report on %s, generated: %s in each of %d ranks, with %s live",
		units.Count(node.events, "event"), p.name, node.ranks, units.Count(node.ranks*node.live, "object"))
	b.print(reportRateFigure(what, int64(node.events), middle.whole.elapsed, decoding))
	b.print(figure{
		what:     "The same, against a tenth of the events",
		measured: fmt.Sprintf("%s: %.1f times as long", middle.whole, ratioOf(middle)),
		baseline: middle.tenth.String(),
		target:   "at most 11 times as long, in under twice the memory",
		isMet:    ratioOf(middle) <= 11 && middle.whole.peakMemory < 2*middle.tenth.peakMemory,
	})
	b.print(traceSizeFigure(size, int64(node.events)))
	return nil
}

func reportRateFigure(what string, events int64, report, decoding time.Duration) figure {
	millions := float64(events) / 1e6
	return figure{
		what:     what,
		measured: fmt.Sprintf("%.1f million events a second", millions/report.Seconds()),
		baseline: fmt.Sprintf("%.1f million for decoding alone, on one core", millions/decoding.Seconds()),
		target:   "3 million on two cores",
		isMet:    millions/report.Seconds() >= 3,
	}
}

// timeReport returns the middle of some runs on two cores, and their report.
func (b *bench) timeReport(runs int, path string) (commandCost, *analyzer.Report) {
	resetPeakMemory()
	output := filepath.Join(b.scratch, "report.json")
	var costs []commandCost
	for range runs {
		command := exec.Command(b.fixture("mrtrace"), "report", "--format", "json", "--force", "-o", output, path)
		command.Env = append(os.Environ(), "GOMAXPROCS=2")
		costs = append(costs, costOf(command))
	}
	middle := medianBy(costs, func(c commandCost) time.Duration { return c.elapsed })
	return middle, decodeReport(must(os.ReadFile(output)))
}

// resetPeakMemory lowers this process's own, from which a child's starts.
func resetPeakMemory() {
	const resetPeakRSS = "5"
	debug.FreeOSMemory()
	check(os.WriteFile("/proc/self/clear_refs", []byte(resetPeakRSS), 0))
}

// timeCheckedReport also compares each rank's totals with what was generated.
func (b *bench) timeCheckedReport(runs int, path string, want []rankTotals) (commandCost, *analyzer.Report) {
	cost, r := b.timeReport(runs, path)
	check(compareTotals(r, want))
	return cost, r
}

func compareTotals(r *analyzer.Report, want []rankTotals) error {
	if len(r.Processes) != len(want) {
		return fmt.Errorf("the report has %d processes, and %d were generated", len(r.Processes), len(want))
	}
	for _, p := range r.Processes {
		for kind, generated := range want[*p.Rank] {
			u := p.Kinds[kind.String()]
			got := kindTotals{acquired: u.Acquired, released: u.Released, live: u.Live, liveBytes: u.LiveBytes}
			if got != *generated {
				return fmt.Errorf("rank %d has %+v of %s, and %+v were generated", *p.Rank, got, kind, *generated)
			}
		}
	}
	return nil
}

// timeDecoding reads traces on one core, and does nothing with their records.
func timeDecoding(paths ...string) (elapsed time.Duration, bytes int64) {
	began := time.Now()
	for _, path := range paths {
		bytes += decode(path)
	}
	return time.Since(began), bytes
}

func decode(path string) (bytes int64) {
	file := must(os.Open(path))
	defer file.Close()
	reader, err := trace.NewReader(file)
	for err == nil {
		_, err = reader.Next()
	}
	if !errors.Is(err, io.EOF) {
		panic(err)
	}
	return must(file.Seek(0, io.SeekCurrent))
}
