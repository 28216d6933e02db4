//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
)

// With this variable, a tracer takes itself for one rank's, and has a smaller ring.
const asRank = "PMI_RANK=0"

// This one means nothing, so the tracer is the node's.
const asNode = "NO_RANK="

// noPreload is for the benchmarks of the probes, whose figures are not to include the preloaded library.
const noPreload = "--no-preload"

// underRun is what goes before a workload's command to have `mrtrace run` trace it.
func (b *bench) underRun(variable, trace string, flags ...string) []string {
	command := []string{variable, b.fixture("mrtrace"), "run", "--require-probes", "-o", trace}
	return slices.Concat(command, flags, []string{"--"})
}

// partsOfRun takes the pid of `mrtrace run`. It returns that of its job, and its own with those of its helpers.
func partsOfRun(pid int) (job int, tracer []int) {
	tracer = []int{pid}
	for _, child := range childrenOf(pid) {
		program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", child))
		if filepath.Base(program) == "mrtrace" {
			tracer = append(tracer, child)
		} else {
			job = child
		}
	}
	if job == 0 {
		panic("the tracer has no job")
	}
	return job, tracer
}

// checkPreloaded sees that no time was gained by doing without the preloaded library.
func checkPreloaded(r *analyzer.Report) error {
	for _, p := range r.Processes {
		host := p.Kinds[analyzer.KindHost]
		if host.HeapMethod == analyzer.HeapMethodPreload && host.Acquired > 0 {
			return nil
		}
	}
	return fmt.Errorf("the preloaded library sampled nothing; the report's notes are %q", r.Warnings)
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
