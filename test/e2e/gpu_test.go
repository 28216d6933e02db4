package e2e

import (
	"flag"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/test/testenv"
)

var keep = flag.String("keep", "", "a folder in which TestOnAGPU leaves its traces")

func (c *child) keepAs(name string) {
	if isOrdinaryUser(c.t) {
		name = "no-probes-" + name
	}
	if *keep != "" {
		must(0, os.WriteFile(filepath.Join(*keep, name), must(os.ReadFile(c.trace)), 0o644))
	}
}

// TestOnAGPU is `make test-gpu`. Without -gpu it runs on the simulation, so that it stays in order.
func TestOnAGPU(t *testing.T) {
	t.Run("with probes", testOnAGPU)
	t.Run(ordinaryUser, testOnAGPU)
}

func testOnAGPU(t *testing.T) {
	t.Run("every call", func(t *testing.T) {
		job := traced(t, fixture("gpu-calls"), "gpu").onDriver("compare-first")
		job.run(0)
		job.keepAs("calls.mrt")
		r := job.report()
		// Counted from the workload's source: acquired, released and live, in the owner and then the importer.
		for i, kinds := range []map[string][3]int64{
			{"cuda_pinned": {7, 3, 3}, "cuda_device": {15, 6, 6}, "cuda_managed": {3, 1, 1}, "cuda_vmm": {5, 3, 2}},
			{"cuda_ipc": {2, 1, 1}, "cuda_vmm": {1, 0, 1}},
		} {
			for kind, want := range kinds {
				if u := r.Processes[i].Kinds[kind]; [3]int64{u.Acquired, u.Released, u.Live} != want || u.Watched != "probes" {
					t.Errorf("%s of process %d: want %v, got %+v", kind, i, want, u)
				}
			}
		}
		// The importer has its sizes only if the handles joined.
		if kinds := r.Processes[1].Kinds; kinds["cuda_ipc"].LiveBytes != 5<<20 || kinds["cuda_vmm"].LiveBytes != 4<<20 || r.CutStacks > 0 {
			t.Errorf("got %+v and %q", kinds, r.Warnings)
		}
	})
	if !*realGPU {
		return // TestCUDARulesAndTheirTwins has the next, and the runtime needs a real driver
	}
	t.Run("rules", func(t *testing.T) {
		job := testRulesThatNeedOnlyAGPU(t)
		if job.keepAs("rules.mrt"); len(job.report().GPUs) != 1 {
			t.Error("nvidia-smi was not sampled")
		}
	})
	t.Run("static runtime", testStaticRuntime)
}

// testStaticRuntime checks which driver call each call of the runtime ends in.
func testStaticRuntime(t *testing.T) {
	if _, err := os.Stat(fixture("gpu-runtime")); err != nil {
		testenv.Skip(t, "there is no static CUDA runtime; set CUDA_HOME or install micromamba")
	}
	job := traced(t, fixture("gpu-runtime"))
	t.Log(job.run(0))
	job.keepAs("runtime.mrt")
	got := map[int64]string{}
	for _, site := range job.sites() {
		if slices.ContainsFunc(site.Stack, func(f analyzer.Frame) bool { return f.Function == "use_runtime" }) {
			got[site.Acquired.Bytes/4096] = site.Kind
			t.Logf("%d pages come from %s", site.Acquired.Bytes/4096, site.Stack[0].Function)
		}
	}
	want := map[int64]string{1: "cuda_device", 2: "cuda_managed", 3: "cuda_pinned", 4: "cuda_pinned", 5: "cuda_pinned", 6: "cuda_device", 7: "cuda_device"}
	if !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	for kind, u := range job.report().Processes[0].Kinds {
		if strings.HasPrefix(kind, "cuda") && u.Live != 0 {
			t.Errorf("after the frees and the reset, %s is %+v", kind, u)
		}
	}
}
