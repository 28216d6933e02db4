package e2e

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/test/testenv"
)

func TestImportsAreJoinedAcrossTracers(t *testing.T) {
	folder := t.TempDir()
	job := command(t, filepath.Join(testenv.Conda(t, "openmpi5"), "bin", "mpirun"), "--allow-run-as-root", "--oversubscribe", "-np", "2",
		"--mca", "pml", "ob1", "--mca", "btl", "self,smcuda", "--mca", "opal_cuda_support", "1", "--mca", "mpi_yield_when_idle", "1",
		fixture("mrtrace"), "run", "-o", folder+"/", "--", fixture("gpu-halo"), "grow").with("LD_LIBRARY_PATH=" + fixture("cuda-compare-first"))
	job.trace = folder
	job.run(0)
	r := job.report()
	if traces := must(filepath.Glob(folder + "/*.mrt")); len(traces) != 2 || len(r.Jobs) != 1 || r.Jobs[0].Watched != 2 {
		t.Fatalf("got the traces %q and the jobs %+v", traces, r.Jobs)
	}
	i := slices.IndexFunc(r.Findings, func(f analyzer.Finding) bool { return f.Rule == "ipc-outlives-owner" })
	if i < 0 {
		t.Fatalf("got %+v and %q", r.Findings, r.Warnings)
	}
	if f := r.Findings[i]; f.Verdict != analyzer.Leak || f.Count < 59 || f.Bytes == 0 || !slices.Equal(f.Ranks, []int{1}) ||
		place(f) != marked(t, "receive_halo", "gpu-halo.c", "receives the halo") ||
		frameAt(f.OtherStack, f.OtherOwnFrame) != marked(t, "send_halo", "gpu-halo.c", "allocates the halo") {
		t.Errorf("got %+v", f)
	}
}
