//go:build linux

package main

import (
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
)

func init() { benchmarks["debug data"] = measureDebugData }

const (
	bloatedUnits  = 360
	bloatedRounds = 100
)

// bloatedCost is what tracing took, with a call site in every unit of a library.
type bloatedCost struct {
	load, calls, end time.Duration
	memory           int64
	missing          int64 // events
	named, lined     int   // call sites
}

func measureDebugData(b *bench) error {
	must(measure(exec.Command("fixtures/bloat", b.scratch, fmt.Sprint(bloatedUnits))))
	plain, stripped, compressed := filepath.Join(b.scratch, "libbloated.so"), b.newPath("libbloated.so"), b.newPath("libbloated.so")
	must(measure(exec.Command("objcopy", "--strip-all", plain, stripped)))
	must(measure(exec.Command("objcopy", "--compress-debug-sections=zlib", plain, compressed)))
	for _, command := range []string{"run", "attach"} {
		baseline := b.traceBloated(command, stripped)
		for _, library := range []struct{ path, form string }{{plain, "plain"}, {compressed, "compressed"}} {
			cost := b.traceBloated(command, library.path)
			f := figure{
				what:     fmt.Sprintf("%s, with %d MB of %s debug data", command, debugSize(library.path)/1e6, library.form),
				measured: cost.String(), baseline: "stripped: " + baseline.String(), target: "no event lost, every site named, 300 MiB",
				isMet: cost.missing == 0 && cost.named == bloatedUnits && cost.memory <= 300<<20,
			}
			if command == "attach" {
				f.target, f.isMet = f.target+", the end in 2 s", f.isMet && cost.end <= 2*time.Second
			}
			b.print(f)
		}
	}
	return nil
}

func (c bloatedCost) String() string {
	return fmt.Sprintf("dlopen %v, %d calls in %v with %d lost, the end %v, %s; of %d sites %d named and %d with lines",
		c.load.Round(time.Millisecond/10), 2*bloatedRounds*bloatedUnits, c.calls.Round(time.Millisecond), c.missing, c.end.Round(time.Millisecond),
		mebibytes(c.memory), bloatedUnits, c.named, c.lined)
}

func debugSize(path string) (size uint64) {
	file := must(elf.Open(path))
	defer file.Close()
	for _, section := range file.Sections {
		if strings.HasPrefix(section.Name, ".debug_") {
			size += section.Size
		}
	}
	return size
}

// traceBloated ends the capture as soon as the calls are made, while their lines may still be read.
func (b *bench) traceBloated(command, library string) (cost bloatedCost) {
	verbs, program := "LD_LIBRARY_PATH="+b.fixture("sim"), filepath.Join(b.scratch, "bloated")
	var job, tracer *child
	if command == "run" {
		path := b.newPath("job.mrt")
		job = b.start(verbs, b.fixture("mrtrace"), "run", "--require-probes", "-o", path, "--", program, library)
		tracer, job.trace = job, path
	} else {
		job = b.start(verbs, program, library)
	}
	job.ask("load", 1)
	cost.load, _ = job.answer()
	end := job.finish
	if command == "attach" {
		tracer = b.attach([]*child{job})
		end = tracer.detach
	}
	kernel := footprintOf(tracer.Process.Pid).kernel
	job.ask("calls", bloatedRounds)
	var pairs int
	cost.calls, pairs = job.answer()
	ownPeak, began := watchPeak(tracer.Process.Pid), time.Now()
	end()
	cost.end, cost.memory = time.Since(began), kernel+<-ownPeak
	b.killChildren()

	file := must(os.Open(tracer.trace))
	defer file.Close()
	a := analyzer.New(analyzer.Options{})
	check(a.Add(tracer.trace, file))
	r := a.Report()
	seen := registrations(*r)
	cost.missing = 2*int64(pairs) - seen.Acquired - seen.Released
	cost.named, cost.lined = countUnitSites(r)
	return cost
}

// watchPeak gives the most that a process had resident, the ring's mappings apart, once it has ended.
func watchPeak(pid int) <-chan int64 {
	result := make(chan int64, 1)
	go func() {
		var peak int64
		defer func() {
			_ = recover() // it has ended
			result <- peak
		}()
		for ; ; time.Sleep(20 * time.Millisecond) {
			peak = max(peak, footprintOf(pid).resident)
		}
	}()
	return result
}

func countUnitSites(r *analyzer.Report) (named, lined int) {
	hasLine := map[uint64]bool{}
	for _, site := range r.Sites {
		if i := slices.IndexFunc(site.Stack, func(f analyzer.Frame) bool { return f.Function == "register_in_unit" }); i >= 0 && site.Kind == "mr" {
			hasLine[site.Stack[i].Address] = site.Stack[i].Line > 0
		}
	}
	for _, has := range hasLine {
		if has {
			lined++
		}
	}
	return len(hasLine), lined
}
