//go:build linux

package main

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// startCosts starts the workload fixtures/costs, and waits until it runs. Before goes before its
// command: variables, and then perhaps a tracer.
func (b *bench) startCosts(before ...string) *child {
	return b.startCostsWith(b.copyLibrary("sim"), before...)
}

func (b *bench) startCostsWith(library string, before ...string) *child {
	libraryPath := "LD_LIBRARY_PATH=" + filepath.Dir(library)
	job := b.start(slices.Concat([]string{libraryPath}, before, []string{b.fixture("costs")})...)
	job.nanosecondsEach("compute", 1)
	return job
}

// startHeapCosts is like startCosts, for fixtures/heap-costs.
func (b *bench) startHeapCosts(before ...string) *child {
	job := b.start(append(before, b.fixture("heap-costs"))...)
	job.awaitReady()
	return job
}

// copyLibrary copies a build of the simulated verbs library, so that no other workload shares its breakpoints.
func (b *bench) copyLibrary(build string) (path string) {
	const name = "libibverbs.so.1"
	path = b.newPath(name)
	contents := must(os.ReadFile(b.fixture(filepath.Join(build, name))))
	check(os.WriteFile(path, contents, 0o755))
	return path
}

// startRanks runs ping-pong under Open MPI, on shared memory, with some libraries preloaded.
func (b *bench) startRanks(ranks int, libraries ...string) *child {
	if b.mpi == "" {
		panic("Open MPI comes from conda-forge, and micromamba is not installed")
	}
	job := b.start(filepath.Join(b.mpi, "bin", "mpirun"),
		"--allow-run-as-root", "--oversubscribe", "--mca", "pml", "ob1", "--mca", "btl", "self,sm",
		"-np", strconv.Itoa(ranks), "-x", "LD_PRELOAD="+strings.Join(libraries, ":"), b.fixture("ping-pong"))
	job.nanosecondsEach("trips", 1)
	return job
}

func (b *bench) realVerbs() string { return filepath.Join(b.mpi, "lib", "libibverbs.so.1") }
func (b *bench) realCUDA() string  { return filepath.Join(b.cuda, "cuda-compat", "libcuda.so.1") }
