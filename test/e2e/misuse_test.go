package e2e

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/analyzer"
)

func inMisuse(t *testing.T, function, comment string) string {
	return marked(t, function, "misuse.c", comment)
}

func TestMisuseOfRegistrations(t *testing.T) {
	registers, frees := inMisuse(t, "register_buffer", "registers the buffer"), inMisuse(t, "free_buffer", "frees the buffer")
	allocates := inMisuse(t, "keep_buffer", "allocates the buffer")
	job := shapesOf(t, "misuse", all("faulty", "freed", "freed-always", "stale", "duplicate", "busy-domain", "buffers")...)
	wantFindings(t, job.findings(),
		"buffers: leak growth of * host, 3 MiB, at "+allocates,
		"buffers: leak growth of 61 mr, 3 MiB, at "+registers+" and "+allocates,
		"busy-domain: hazard failed-release of 3 mr, 0 MiB, at "+inMisuse(t, "free_domain", "frees the domain")+" and "+registers,
		"duplicate: leak duplicate of 60 mr, 0 MiB, at "+registers,
		"freed-always: leak freed-while-registered of 61 mr, 3 MiB, at "+registers+" and "+frees,
		"freed: hazard freed-while-registered of 1 mr, 0 MiB, at "+registers+" and "+frees,
		"stale: hazard stale-registration of 1 mr, 0 MiB, at "+registers+" and "+frees)
	r := job.report()
	buffers := slices.IndexFunc(r.Findings, func(f analyzer.Finding) bool { return f.Kind == "host" })
	if buffers < 1 || !slices.Equal(r.Findings[buffers].Linked, []int{buffers - 1}) || !slices.Equal(r.Findings[buffers-1].Linked, []int{buffers}) {
		t.Error("the buffers don't follow their registrations, linked")
	}
	wantText(t, job.errors(), "The domain still had 3 regions (192 KiB) from register_buffer")
}

func TestTheTwinsOfMisuse(t *testing.T) {
	t.Parallel()
	job := shapesOf(t, "misuse", all("healthy", "freed", "freed-always", "stale", "duplicate", "busy-domain", "adapter", "map-count", "buffers")...)
	job.with("SIMVERBS_MAX_MR=100", "RDMAV_FORK_SAFE=1").run(0)
	r := job.report()
	wantAllClear(t, r)
	for _, evidence := range []string{"Each was tried again with success", "only test what the adapter supports"} {
		findingOf(t, r, func(f analyzer.Finding) bool {
			return f.Rule == "failed-acquire" && strings.Contains(f.Evidence, evidence)
		})
	}
}

func TestFailuresAreExplained(t *testing.T) {
	t.Parallel()
	job := shapesOf(t, "misuse", "adapter faulty 2", "map-count faulty 2")
	job.with("SIMVERBS_MAX_MR=100", "RDMAV_FORK_SAFE=1").run(0)
	wantText(t, job.errors(), "while the process held 100 regions (6.2 MiB)", "That leaves the adapter's keys", "mappings, and vm.max_map_count is", "ibv_fork_init")

	job = shapesOf(t, "gpu-shapes", all("faulty 3", "twice", "too-much", "no-module")...)
	job.onDriver("compare-first").with("SIMVERBS_EFAULT=1")
	wantFindings(t, job.findings(),
		"no-module: hazard failed-acquire of 1 mr, 2 MiB, at register_without_module",
		"too-much: hazard failed-acquire of 1 cuda_device, * MiB, at "+inShapes(t, "allocate_too_much", "asks for too much"),
		"twice: hazard failed-release of 1 cuda_device, 0 MiB, at "+inShapes(t, "free_twice", "frees it again")+" and "+inShapes(t, "free_buffer", "frees the buffer"))
	wantText(t, job.errors(), "no peer-memory module was loaded", "CUDA_ERROR_OUT_OF_MEMORY", "The handle had been released already")

	job = shapesOf(t, "gpu-shapes", all("healthy 3", "twice", "too-much", "no-module")...)
	job.onDriver("compare-first").with("SIMVERBS_EFAULT=1")
	wantFindings(t, job.findings())
}

// testLimitsOfARealDevice needs a kernel that pins pages and lists queues.
func testLimitsOfARealDevice(t *testing.T) {
	job := shapesOf(t, "misuse", "memlock faulty", "memlock healthy", "queue-pairs faulty 100 150000", "queue-pairs healthy 100 150000")
	wantFindings(t, job.findings(),
		"memlock: hazard failed-acquire of 1 mr, 0 MiB, at "+inMisuse(t, "register_buffer", "registers the buffer"),
		"queue-pairs: leak growth of 100 cq, 0 MiB, at connect_peer",
		"queue-pairs: leak growth of 100 qp, 0 MiB, at connect_peer")
	r := job.report()
	if !slices.Equal(r.Findings[0].Ranks, []int{2}) || !slices.Equal(r.Findings[2].Ranks, []int{0}) || len(r.Findings[0].Linked) != 1 {
		t.Errorf("got %+v", r.Findings[:3])
	}
	wantText(t, job.errors(), "held 16 regions (1 MiB). It had 1 MiB pinned in all, and its own memlock limit is 1 MiB", "Same cause:")

	// The duplicates take no memory, so only the two limits are in their way.
	const limit = 64 << 20
	limited := traced(t, "sh", "-c", `"$0" duplicate faulty & PMI_RANK=0 prlimit --memlock=67108864 setpriv --bounding-set=-ipc_lock "$0" freed-always faulty; wait`, fixture("misuse"))
	limited.run(0)
	r = limited.report()
	f := findingOf(t, r, func(f analyzer.Finding) bool { return f.Rule == "freed-while-registered" })
	if room := f.SecondsToLimit * float64(f.BytesPerSecond); f.Limit != "memlock" || f.LimitValue != limit || math.Abs(room/float64(limit-f.Bytes)-1) > 0.02 {
		t.Errorf("got %+v", f)
	}
	if f = findingOf(t, r, func(f analyzer.Finding) bool { return f.Rule == "duplicate" }); f.Limit != "regions" || f.LimitValue < 1000 {
		t.Errorf("got %+v", f)
	}
}
