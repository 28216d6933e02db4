//go:build linux

package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"strconv"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
)

// With this variable, a tracer takes itself for one rank's, and has a smaller ring.
const asRank = "PMI_RANK=0"

// underRun is what goes before a workload's command to have `mrtrace run` trace it.
func (b *bench) underRun(variable, trace string) []string {
	return []string{variable, b.fixture("mrtrace"), "run", "--require-probes", "-o", trace, "--"}
}

// attach returns a tracer once its probes are live.
func (b *bench) attach(jobs ...*child) *child {
	trace := b.newPath("job.mrt")
	ready := b.newPath("ready")
	args := []string{b.fixture("mrtrace"), "attach", "--require-probes", "-o", trace, "--ready-file", ready}
	for _, job := range jobs {
		args = append(args, "-p", strconv.Itoa(job.pid()))
	}
	tracer := b.start(args...)
	tracer.trace = trace
	tracer.check(waitForFile(ready))
	return tracer
}

func waitForFile(path string) error {
	deadline := time.Now().Add(2 * time.Minute)
	for {
		_, err := os.Stat(path)
		if err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(5 * time.Millisecond)
	}
}

// reportOn has the binary analyse a trace, which keeps this process small. The report has no Sites.
func (b *bench) reportOn(trace string) *analyzer.Report {
	return decodeReport(outputOf(exec.Command(b.fixture("mrtrace"), "report", "--format", "json", trace)))
}

func decodeReport(text []byte) *analyzer.Report {
	r := &analyzer.Report{}
	check(json.Unmarshal(text, r))
	return r
}

// reportWithSites analyses a trace in this process.
func reportWithSites(trace string) *analyzer.Report {
	file := must(os.Open(trace))
	defer file.Close()
	a := analyzer.New(analyzer.Options{})
	check(a.Add(trace, file))
	return a.Report()
}

// registrations counts, in all processes, the calls that succeeded and the regions that are left.
func registrations(r *analyzer.Report) (calls, live int64) {
	for _, p := range r.Processes {
		used := p.Kinds[analyzer.KindMR]
		calls += used.Acquired + used.Released
		live += used.Live
	}
	return calls, live
}

func fileSize(path string) int64 { return must(os.Stat(path)).Size() }
