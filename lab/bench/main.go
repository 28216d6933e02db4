//go:build linux

// Bench measures what mrtrace costs, and prints each figure beside its baseline and its target.
package main

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
)

// bench is what a benchmark is given.
type bench struct {
	built     string // the folder with mrtrace and the fixtures
	mpi, cuda string // conda-forge's, or ""
	scratch   string // an empty folder
	children  []*child
	missed    int
}

// figure is one result. A figure with no target is for the record.
type figure struct {
	what, measured, baseline, target string
	isMet                            bool
	isTooNoisy                       bool // to say either
}

// benchmarks is filled by the other files, and run in the order of its names.
var benchmarks = map[string]func(*bench) error{}

func (b *bench) fixture(name string) string { return filepath.Join(b.built, name) }

func (b *bench) print(f figure) {
	fmt.Printf("%s\n  measured  %s\n", f.what, f.measured)
	if f.baseline != "" {
		fmt.Printf("  baseline  %s\n", f.baseline)
	}
	switch {
	case f.target == "":
	case f.isTooNoisy:
		fmt.Printf("  target    %s: within the noise, so not shown either way\n", f.target)
	case f.isMet:
		fmt.Printf("  target    %s: met\n", f.target)
	default:
		fmt.Printf("  target    %s: MISSED\n", f.target)
		b.missed++
	}
}

func (b *bench) run(benchmark func(*bench) error) (err error) {
	if b.scratch, err = os.MkdirTemp("", "mrtrace-bench-"); err != nil {
		return err
	}
	defer os.RemoveAll(b.scratch)
	defer b.killChildren()
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	return benchmark(b)
}

// check and must end a benchmark that has met an error.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func main() {
	b, only := &bench{}, regexp.MustCompile("")
	flag.StringVar(&b.built, "built", "build/fixtures", "the folder with mrtrace and the fixtures")
	flag.StringVar(&b.mpi, "mpi", "", "Open MPI's prefix")
	flag.StringVar(&b.cuda, "cuda", "", "the prefix of the CUDA driver's package")
	flag.TextVar(only, "only", only, "run the benchmarks whose names match")
	flag.Parse()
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
