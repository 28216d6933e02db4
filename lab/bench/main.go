//go:build linux

// Bench measures what mrtrace costs, and prints each figure beside its baseline and its target.
// `make bench` builds what it needs and runs it as root. It exits with 1 if a benchmark fails,
// but not for a missed target.
//
// To add a benchmark, write a function that prints a [figure], and list it in [allBenchmarks].
package main

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
)

// benchmark can also fail by way of [check] or [must].
type benchmark func(*bench) error

// allBenchmarks are by the names that -only matches. They run in the order of those.
func allBenchmarks() map[string]benchmark {
	all := map[string]benchmark{
		"attach":            measureAttach,
		"crowd":             measureCrowd,
		"debug data":        measureDebugData,
		"flat out":          measureFlatOut,
		"heap: attach":      measureHeapAttach,
		"heap: busy rank":   measureBusyRank,
		"heap: LAMMPS":      measureLAMMPS,
		"heap: loops":       measureHeapLoops,
		"killed":            measureKilled,
		"library: flat out": measureLibraryFlatOut,
		"library: pair":     measureLibraryPair,
		"loops":             measureLoops,
		"memory":            measureMemory,
		"not traced":        measureNotTraced,
		"ping-pong":         measurePingPong,
		"Python: imports":   measureImports,
		"Python: NumPy":     measureNumPy,
		"report on sites":   measureSites,
	}
	for prologue, build := range buildsByPrologue {
		all["pair of functions that start with "+prologue] = func(b *bench) error { return measurePair(b, build) }
	}
	for _, kernel := range []string{"5.10", "6.1"} {
		all["killed on "+kernel] = func(b *bench) error { return b.runInGuest(kernel, "killed") }
	}
	for _, width := range []string{"128", "1024"} {
		all["heap: PyTorch "+width] = func(b *bench) error { return measurePyTorch(b, width) }
	}
	for i, p := range programs {
		all[fmt.Sprint("report ", i+1)] = func(b *bench) error { return measureReport(b, p) }
		all[fmt.Sprint("merge ", i+1)] = func(b *bench) error { return measureMerge(b, p) }
	}
	return all
}

func main() {
	b := &bench{}
	only := regexp.MustCompile("")
	flag.StringVar(&b.built, "built", "build/fixtures", "the folder with mrtrace and the fixtures")
	flag.StringVar(&b.mpi, "mpi", "", "Open MPI's prefix")
	flag.StringVar(&b.cuda, "cuda", "", "the prefix of the CUDA driver's package")
	flag.StringVar(&b.pytorch, "pytorch", "", "PyTorch's prefix")
	flag.StringVar(&b.memray, "memray", "", "the prefix of NumPy and memray")
	flag.TextVar(only, "only", only, "run the benchmarks whose names match")
	flag.Parse()

	benchmarks := allBenchmarks()
	failed := false
	for _, name := range slices.Sorted(maps.Keys(benchmarks)) {
		if !only.MatchString(name) {
			continue
		}
		fmt.Printf("\n== %s\n", name)
		if err := b.run(benchmarks[name]); err != nil {
			fmt.Printf("FAILED: %v\n", err)
			failed = true
		}
	}
	fmt.Printf("\nTargets missed: %d\n", b.missed)
	if failed {
		os.Exit(1)
	}
}
