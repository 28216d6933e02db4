//go:build linux

package main

import (
	"context"
	"debug/elf"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
)

// fixtures/bloat makes a library with much debug data, and a call site in each of its compilation units.
const (
	bloatedUnits  = 360
	bloatedRounds = 100 // of a pair of calls from each unit
)

// bloatedCost is what tracing that library took.
type bloatedCost struct {
	load, calls, end time.Duration
	memory           int64
	lostEvents       int64
	sitesNamed       int
	sitesWithLines   int
}

func (c bloatedCost) String() string {
	return fmt.Sprintf("dlopen %v, %d calls in %v with %d lost, the end %v, %s; of %d sites %d named and %d with lines",
		c.load.Round(time.Millisecond/10), 2*bloatedRounds*bloatedUnits, c.calls.Round(time.Millisecond), c.lostEvents,
		c.end.Round(time.Millisecond), mebibytes(c.memory), bloatedUnits, c.sitesNamed, c.sitesWithLines)
}

func measureDebugData(b *bench) error {
	const name = "libbloated.so"
	plain := filepath.Join(b.scratch, name)
	stripped := b.newPath(name)
	compressed := b.newPath(name)
	outputOf(exec.Command("fixtures/bloat", b.scratch, strconv.Itoa(bloatedUnits)))
	outputOf(exec.Command("objcopy", "--strip-all", plain, stripped))
	outputOf(exec.Command("objcopy", "--compress-debug-sections=zlib", plain, compressed))

	for _, command := range []string{"run", "attach"} {
		baseline := b.traceBloated(command, stripped)
		for _, library := range []struct{ path, form string }{{plain, "plain"}, {compressed, "compressed"}} {
			cost := b.traceBloated(command, library.path)
			megabytes := debugSize(library.path) / 1e6
			f := figure{
				what:     fmt.Sprintf("%s, with %d MB of %s debug data", command, megabytes, library.form),
				measured: cost.String(),
				baseline: "stripped: " + baseline.String(),
				target:   "no event lost, every site named, 300 MiB",
				isMet:    cost.lostEvents == 0 && cost.sitesNamed == bloatedUnits && cost.memory <= 300*mib,
			}
			if command == "attach" {
				f.target += ", the end in 2 s"
				f.isMet = f.isMet && cost.end <= 2*time.Second
			}
			b.print(f)
		}
	}
	return nil
}

// debugSize is that of a file's debug sections, once they are uncompressed.
func debugSize(path string) uint64 {
	file := must(elf.Open(path))
	defer file.Close()
	var size uint64
	for _, section := range file.Sections {
		if strings.HasPrefix(section.Name, ".debug_") {
			size += section.Size
		}
	}
	return size
}

// traceBloated ends the capture as soon as the calls are made, while their lines may still be read.
func (b *bench) traceBloated(command, library string) bloatedCost {
	var cost bloatedCost
	verbs := "LD_LIBRARY_PATH=" + b.fixture("sim")
	before := []string{verbs}
	trace := b.newPath("job.mrt")
	if command == "run" {
		before = b.underRun(verbs, trace)
	}
	job := b.start(append(before, filepath.Join(b.scratch, "bloated"), library)...)
	job.ask("load", 1)
	cost.load, _ = job.answer()

	tracer := job
	end := job.finish
	if command == "attach" {
		tracer = b.attach(job)
		trace = tracer.trace
		end = tracer.detach
	}
	kernel := footprintOf(tracer.pid()).kernel
	job.ask("calls", bloatedRounds)
	var pairs int
	cost.calls, pairs = job.answer()

	resident := func(f footprint) int64 { return f.resident }
	peak := watchPeak(context.Background(), tracer.pid(), 20*time.Millisecond, resident)
	began := time.Now()
	end()
	cost.end = time.Since(began)
	cost.memory = kernel + <-peak
	b.killChildren()

	r := reportWithSites(trace)
	recorded, _ := registrations(r)
	cost.lostEvents = 2*int64(pairs) - recorded
	cost.sitesNamed, cost.sitesWithLines = countUnitSites(r)
	return cost
}

func countUnitSites(r *analyzer.Report) (named, withLines int) {
	hasLine := map[uint64]bool{} // by address
	for _, site := range r.Sites {
		i := slices.IndexFunc(site.Stack, func(f analyzer.Frame) bool { return f.Function == "register_in_unit" })
		if i >= 0 && site.Kind == analyzer.KindMR {
			hasLine[site.Stack[i].Address] = site.Stack[i].Line > 0
		}
	}
	for _, has := range hasLine {
		if has {
			withLines++
		}
	}
	return len(hasLine), withLines
}
