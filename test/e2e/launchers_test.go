package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/test/testenv"
)

// wantRanksAsPrinted holds a report against what MPI told each process.
func wantRanksAsPrinted(t *testing.T, r *analyzer.Report, printed string) {
	t.Helper()
	var got []string
	for _, p := range r.Processes {
		if p.Rank != nil {
			got = append(got, fmt.Sprintf("%d is pid %d", *p.Rank, p.PID))
		}
	}
	want := strings.Split(strings.TrimSpace(printed), "\n")
	slices.Sort(got)
	if slices.Sort(want); len(want) != 2 || !slices.Equal(got, want) {
		t.Errorf("the report has %q, and the job printed %q", got, want)
	}
	if len(r.Jobs) != 1 || r.Jobs[0].Size != 2 || r.Jobs[0].Watched != 2 {
		t.Errorf("the jobs are %+v", r.Jobs)
	}
}

// buildWith compiles one-leaks with an MPI, and returns it with a launcher that keeps to shared memory.
func buildWith(t *testing.T, mpi, folder string) (program, launcher string) {
	source, program := filepath.Join(testenv.Root(), "fixtures", "workloads", "one-leaks.c"), filepath.Join(folder, "one-leaks")
	if mpi == "mpich" {
		testenv.Need(t, "mpicc.mpich", "mpiexec.mpich")
		testenv.Output(t, "mpicc.mpich", "-O2", "-g", "-o", program, source)
		return program, "mpiexec.mpich -genv UCX_TLS sm,self"
	}
	prefix := testenv.Conda(t, mpi)
	testenv.Output(t, "cc", "-O2", "-g", "-o", program, source, "-I"+prefix+"/include", "-L"+prefix+"/lib", "-lmpi", "-Wl,-rpath,"+prefix+"/lib,--allow-shlib-undefined")
	if mpi == "mvapich" {
		return program, prefix + "/bin/mpiexec"
	}
	return program, prefix + "/bin/mpirun --allow-run-as-root --oversubscribe --mca mpi_yield_when_idle 1 " + throughOB1
}

func TestLaunchers(t *testing.T) {
	for _, name := range []string{"openmpi5", "mpich", "mvapich"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			program, words := buildWith(t, name, t.TempDir())
			launcher, traces := strings.Fields(words+" -n 2"), t.TempDir()+"/"
			// Launchers listen on every address that they have.
			alone := []string{"unshare", "--net", "sh", "-c", `ip link set lo up && ip address add 127.0.0.2/8 dev lo && exec "$@"`, "sh"}
			testenv.Need(t, "unshare", "ip")

			around := filepath.Join(t.TempDir(), "job.mrt")
			printed := command(t, slices.Concat(alone, []string{fixture("mrtrace"), "run", "-o", around, "--"}, launcher, []string{program, "1"})...).withRealVerbs().run(0)
			wantRanksAsPrinted(t, reportOn(t, around), printed)

			printed = command(t, slices.Concat(alone, launcher, []string{fixture("mrtrace"), "run", "-o", traces, "--", program, "70"})...).withRealVerbs().run(0)
			r := reportOn(t, traces)
			wantRanksAsPrinted(t, r, printed)
			if leaks := findings(r, analyzer.Leak); len(leaks) != 1 || !slices.Equal(leaks[0].Ranks, []int{1}) || place(leaks[0]) != marked(t, "advance", "one-leaks.c", "allocates the field") {
				t.Errorf("want one leak, in rank 1:\n%s", testenv.Output(t, fixture("mrtrace"), "report", traces))
			}
		})
	}
}
