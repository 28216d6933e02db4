package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/test/testenv"
)

const (
	throughUCX = "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any -x UCX_TLS=sm,self"
	throughOB1 = "--mca pml ob1 --mca btl self,sm"
)

// twoRanks is Open MPI on shared memory or, in a guest, with UCX on Soft-RoCE.
func twoRanks(t *testing.T, transport string, program ...string) *child {
	prefix := testenv.Conda(t, "openmpi5")
	if inGuest {
		return traced(t, append([]string{filepath.Join(testenv.Root(), "lab", "mpirun"), prefix}, program...)...)
	}
	mpirun := filepath.Join(prefix, "bin", "mpirun") + " --allow-run-as-root --oversubscribe -np 2 --mca mpi_yield_when_idle 1 " + transport
	return traced(t, append(strings.Fields(mpirun), program...)...).withRealVerbs()
}

func pythonSolver(t *testing.T, args ...string) *child {
	return twoRanks(t, throughUCX, append([]string{
		filepath.Join(testenv.Conda(t, "openmpi5"), "bin", "python"), filepath.Join(testenv.Root(), "fixtures", "workloads", "solver.py"),
	}, args...)...)
}

func TestHealthyMPIJobsAreQuietForAMinute(t *testing.T) {
	if !inGuest {
		t.Parallel()
	}
	jobs := []*child{twoRanks(t, throughUCX, fixture("mpi-shapes"), "solver", "healthy", "60", "5000").start()}
	if !inGuest { // where Python takes most of a minute to start
		jobs = append(jobs, pythonSolver(t, "healthy", "60").start())
	}
	for _, job := range jobs {
		job.finish(0)
		r := job.report()
		if wantAllClear(t, r); r.CutStacks > 0 || !slices.ContainsFunc(r.Processes, func(p analyzer.Process) bool { return p.Rank != nil && p.Seconds >= 60 }) {
			t.Errorf("%d stacks are cut; processes: %+v", r.CutStacks, r.Processes)
		}
	}
}

func TestRequestsThatAreNeverCompleted(t *testing.T) {
	for transport, want := range map[string][2]string{throughOB1: {"Open MPI", "opal_free_list_grow"}, throughUCX: {"UCX", "ucs_mpool_grow"}} {
		job := twoRanks(t, transport, fixture("mpi-shapes"), "requests", "faulty", "80")
		job.run(0)
		f := job.report().Findings[0]
		if f.Verdict != analyzer.Leak || f.Library != want[0] || f.LibraryVersion == "" || !strings.HasPrefix(f.Stack[f.AllocationFrame].Function, want[1]) ||
			place(f) != marked(t, "post_receives", "mpi-shapes.c", "posts a receive") || len(f.Ranks) != 2 {
			t.Errorf("got %+v", f)
		}
		wantText(t, job.errors(), "in post_receives: MPI requests are not released", want[1], "Call MPI_Wait for each MPI_Irecv")
	}
}

func TestAnInterpreterIsNotTheUsersCode(t *testing.T) {
	job := pythonSolver(t, "faulty", "7")
	job.run(0)
	if f := job.report().Findings[0]; f.Verdict != analyzer.Leak || f.OwnFrame < 0 || f.Stack[f.OwnFrame].File != "solver.py" || f.Library != "numpy" {
		t.Errorf("got %+v", f)
	}
}

// testSlicesAndWindows needs registrations.
func testSlicesAndWindows(t *testing.T) {
	for shape, site := range map[string]string{
		"slices": marked(t, "send_slice", "mpi-shapes.c", "sends a slice"), "windows": marked(t, "open_window", "mpi-shapes.c", "creates a window"),
	} {
		job := twoRanks(t, "", fixture("mpi-shapes"), shape, "faulty", "40", "125000")
		job.run(0)
		f := findingOf(t, job.report(), func(f analyzer.Finding) bool { return f.Kind == "mr" })
		if f.Verdict != analyzer.Leak || place(f) != site || f.Count < 80 || strings.Contains(f.Advice, "Call MPI_Win_free") != (shape == "windows") {
			t.Errorf("%s: got %+v", shape, f)
		}
		job = twoRanks(t, "", fixture("mpi-shapes"), shape, "healthy", "40", "125000")
		job.run(0)
		wantQuiet(t, job.report(), analyzer.Hazard)
	}
}
