package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/test/testenv"
)

// onDriver gives a job the simulated driver with entries of one shape, unless the tests are on a GPU.
func (c *child) onDriver(shape string) *child {
	if *realGPU {
		return c
	}
	path := fixture("cuda-" + shape)
	if !inGuest {
		path += ":" + fixture("sim")
	}
	return c.with("LD_LIBRARY_PATH="+path, "SIMCUDA_LEDGER=1")
}

// checkLedgers holds a report against what the simulated driver printed at each exit.
func checkLedgers(t *testing.T, printed string, r *analyzer.Report) {
	t.Helper()
	compared := 0
	for line := range strings.Lines(printed) {
		var pid int
		var kind string
		var want [5]int64
		if _, err := fmt.Sscanf(line, "ledger %d %s %d %d %d %d %d", &pid, &kind, &want[0], &want[1], &want[2], &want[3], &want[4]); err != nil {
			continue
		}
		u := r.Processes[slices.IndexFunc(r.Processes, func(p analyzer.Process) bool { return p.PID == pid })].Kinds[kind]
		if got := [5]int64{u.Acquired, u.Released, u.Live, u.LiveBytes, u.PeakBytes}; got != want || u.Watched != "probes" {
			t.Errorf("%s of pid %d: the driver has %v, the report %+v", kind, pid, want, u)
		}
		compared++
	}
	if compared == 0 || r.CutStacks > 0 || len(gaps(r)) > 0 {
		t.Errorf("%d ledgers compared, with the warnings %q", compared, r.Warnings)
	}
}

func TestCUDACountsEqualTheDriversLedger(t *testing.T) {
	cases := [][]string{{"compare-first", "--"}, {"push-first", "--"}, {"tail-jump", "--"}}
	if !inGuest {
		cases = append(cases, []string{"old", "--", "basic"}, []string{"compare-first", "--avoid-return-probes"}, []string{"tail-jump", "--avoid-return-probes"})
	}
	for _, c := range cases {
		t.Run(strings.Join(c, " "), func(t *testing.T) {
			job := traced(t, append([]string{c[1], fixture("gpu-calls")}, c[2:]...)...).onDriver(c[0])
			printed := job.run(0)
			r := job.report()
			checkLedgers(t, printed, r)
			for _, f := range findings(r, analyzer.Undecided) {
				if !strings.HasPrefix(f.Rule, "failed-") { // which the workload does on purpose
					t.Errorf("false finding: %+v", f)
				}
			}
			if u := r.Processes[0].Kinds["cuda_device"]; u.Failed != 2 || u.ImplicitlyReleased != 3 || u.Errors[0].Name != "CUDA_ERROR_OUT_OF_MEMORY" {
				t.Errorf("got %+v", u)
			}
			if onHost := slices.ContainsFunc(job.sites(), func(s analyzer.Site) bool { return s.Kind == "cuda_vmm" && s.Device == "host" }); onHost == (c[0] == "old") {
				t.Error("the VMM memory on the host is not told apart")
			}
		})
	}
}

// TestCheckpointsKeepCUDAState replaces the start of a trace by a checkpoint, at every record.
func TestCheckpointsKeepCUDAState(t *testing.T) {
	const script = `"$0"; for shape in ipc dmabuf vmm stale both-ways; do "$1" $shape faulty 3; done`
	job := traced(t, "sh", "-c", script, fixture("gpu-calls"), fixture("gpu-shapes")).onDriver("compare-first")
	job.run(0)
	file := must(os.ReadFile(job.trace))
	reportOf := func(file []byte) *analyzer.Report {
		a := analyzer.New(analyzer.Options{})
		if err := a.Add("trace", bytes.NewReader(file)); err != nil {
			t.Fatal(err)
		}
		return a.Report()
	}
	want := reportOf(file)
	for cut, more := 1, true; more; cut++ {
		var shortened bytes.Buffer
		reader, writer, l := must(trace.NewReader(bytes.NewReader(file))), trace.NewWriter(&shortened), ledger.New()
		more = false
		for events := 0; ; {
			record, err := reader.Next()
			if err != nil {
				break
			} else if more {
				writer.Write(record)
				continue
			}
			must(0, l.Apply(record))
			if e, isEvent := record.(*trace.Event); isEvent && (e.Kind != trace.KindHost || e.Op == trace.OpBreak) {
				events++
			}
			if more = events == cut; more {
				l.Checkpoint(writer.Write)
			}
		}
		if must(0, writer.Flush()); more {
			if diff := cmp.Diff(want, reportOf(shortened.Bytes())); diff != "" {
				t.Fatalf("a checkpoint after event %d changes the report:\n%s", cut, diff)
			}
		} else if cut < 150 {
			t.Errorf("only %d events", cut)
		}
	}
}

func TestAnUnsafeEntryIsSkippedAndNamed(t *testing.T) {
	job := traced(t, fixture("gpu-shapes"), "kinds", "healthy").onDriver("unsafe")
	job.run(0)
	r := job.report()
	wantText(t, strings.Join(r.Warnings, "\n"), "cuMemAlloc_v2 in libcuda.so.1 is not watched: it jumps through a pointer", "cuMemFreeHost in")
	if kinds := r.Processes[0].Kinds; kinds["cuda_device"].Watched != "partial" || kinds["cuda_pinned"].Acquired != 61 || kinds["mr"].Watched != "probes" {
		t.Errorf("got %+v", kinds)
	}
	wantQuiet(t, r, analyzer.Hazard)
}

func TestFreesOfAllocationsOlderThanAnAttach(t *testing.T) {
	job := command(t, fixture("gpu-shapes"), "ipc-pool", "healthy", "40").onDriver("compare-first").start()
	eventually(t, "the pool", func() bool { return len(must(os.ReadDir(fmt.Sprintf("/proc/%d/fd", job.Process.Pid)))) > 64 })
	tracer := attach(job)
	job.finish(0)
	tracer.finish(0)
	r := tracer.report()
	wantQuiet(t, r, analyzer.Undecided)
	// The exports are seen, but not what they are of.
	wantText(t, strings.Join(r.Warnings, "\n"), "so the size and the owner are not known")
}

// runShapes runs each shape as a rank of its own, and describes the findings that are not benign.
func runShapes(t *testing.T, variant string, names ...string) (*child, []string) {
	job := shapesOf(t, "gpu-shapes", all(variant, names...)...)
	printed := job.onDriver("compare-first").run(0)
	r := job.report()
	if !*realGPU {
		checkLedgers(t, printed, r)
	}
	return job.child, job.describe(r)
}

func inShapes(t *testing.T, function, comment string) string {
	return marked(t, function, "gpu-shapes.c", comment)
}

func testRulesThatNeedOnlyAGPU(t *testing.T) *child {
	job, got := runShapes(t, "faulty", "kinds", "ipc", "ipc-once", "vmm")
	imported := inShapes(t, "import_buffers", "imports the buffer") + " and " + inShapes(t, "allocate_buffer", "allocates the buffer")
	wantFindings(t, got,
		"ipc-once: hazard ipc-outlives-owner of 1 cuda_ipc, 2 MiB, at "+imported,
		"ipc: leak ipc-outlives-owner of 61 cuda_ipc, 122 MiB, at "+imported,
		"kinds: leak growth of 61 cuda_device, 61 MiB, at every_kind",
		"kinds: leak growth of 61 cuda_managed, 61 MiB, at every_kind",
		"kinds: leak growth of 61 cuda_pinned, 61 MiB, at every_kind",
		"kinds: leak growth of 61 cuda_vmm, 122 MiB, at every_kind",
		"vmm: leak hidden-reference of 61 cuda_vmm, 122 MiB, at "+inShapes(t, "free_vmm", "creates the memory")+" and "+inShapes(t, "free_vmm", "takes the reference"))
	_, got = runShapes(t, "healthy", "kinds", "ipc", "ipc-pool", "ipc-once", "vmm")
	wantFindings(t, got)
	return job
}

func TestCUDARulesAndTheirTwins(t *testing.T) {
	testRulesThatNeedOnlyAGPU(t)
	freed := inShapes(t, "free_buffer", "frees the buffer")
	job, got := runShapes(t, "faulty", "pins", "dmabuf", "ipc-pool", "both-ways")
	wantFindings(t, got,
		"both-ways: hazard freed-while-registered of 1 mr, 2 MiB, at register_both_ways",
		"dmabuf: leak hidden-reference of 61 dmabuf, 122 MiB, at "+inShapes(t, "export_dmabuf", "opens the descriptor")+" and "+freed,
		"ipc-pool: leak growth of 61 cuda_ipc, 122 MiB, at import_buffers",
		"pins: leak growth of 61 dmabuf, 61 MiB, at export_and_pin",
		"pins: leak growth of 61 gdr, 61 MiB, at export_and_pin")
	wantText(t, job.fullText(), "each byte once: at most 3 MiB in one process; 3 MiB with sim0")
	_, got = runShapes(t, "healthy", "pins", "dmabuf", "both-ways")
	wantFindings(t, got)
}

func TestGPUDirect(t *testing.T) {
	bothStacks := inShapes(t, "register_buffer", "registers the buffer") + " and " + inShapes(t, "free_buffer", "frees the buffer")
	job, got := runShapes(t, "faulty", "freed", "stale")
	wantFindings(t, got,
		"freed: hazard freed-while-registered of 1 mr, 2 MiB, at "+bothStacks,
		"stale: leak stale-registration of 61 mr, 122 MiB, at "+bothStacks)
	device := map[bool]string{true: "rxe0", false: "sim0"}[inGuest]
	wantText(t, job.errors(), "The memory was freed here:")
	wantText(t, job.fullText(), "2 MiB with "+device)
	_, got = runShapes(t, "healthy", "freed", "stale")
	wantFindings(t, got)
}

func TestCUDAAwareOpenMPI(t *testing.T) {
	run := func(mode string, environment ...string) (*analyzer.Report, int64) {
		job := traced(t, filepath.Join(testenv.Conda(t, "openmpi5"), "bin", "mpirun"), "--allow-run-as-root", "--oversubscribe", "-np", "2",
			"--mca", "pml", "ob1", "--mca", "btl", "self,smcuda", "--mca", "opal_cuda_support", "1", "--mca", "mpi_yield_when_idle", "1",
			fixture("gpu-halo"), mode).with(environment...).with("LD_LIBRARY_PATH="+fixture("cuda-compare-first"), "SIMCUDA_LEDGER=1")
		printed := job.run(0)
		r := job.report()
		checkLedgers(t, printed, r)
		// The simulated GPU's memory is the host's, and grows with the messages.
		r.Findings = slices.DeleteFunc(r.Findings, func(f analyzer.Finding) bool { return f.Unexplained == "first-touch" })
		receiver := r.Processes[slices.IndexFunc(r.Processes, func(p analyzer.Process) bool { return p.Rank != nil && *p.Rank == 1 })]
		return r, receiver.Kinds["cuda_ipc"].PeakBytes
	}
	const setting = "OMPI_MCA_rcache_rgpusm_leave_pinned=0"
	r, unbounded := run("grow")
	found := findings(r, analyzer.Undecided)
	if len(found) != 1 {
		t.Fatalf("got %+v", found)
	}
	// The first message goes through host memory while the ranks set up IPC.
	if f := found[0]; f.Rule != "ipc-outlives-owner" || f.Verdict != analyzer.Leak || f.Count < 59 || f.Bytes != unbounded ||
		place(f) != marked(t, "receive_halo", "gpu-halo.c", "receives the halo") ||
		frameAt(f.OtherStack, f.OtherOwnFrame) != marked(t, "send_halo", "gpu-halo.c", "allocates the halo") {
		t.Errorf("got %+v", f)
	}
	wantText(t, found[0].Advice, "rgpusm", setting)

	const largestMessage = 5 << 20
	r, bounded := run("grow", setting)
	if wantQuiet(t, r, analyzer.Undecided); bounded > largestMessage {
		t.Errorf("with the advice taken, the cache still reaches %d bytes", bounded)
	}
	r, reused := run("reuse")
	if wantQuiet(t, r, analyzer.Undecided); reused != 1<<20 {
		t.Errorf("one buffer of 1 MiB is imported as %d bytes", reused)
	}
}

func TestNvidiaSMIIsSetBesideTheLedger(t *testing.T) {
	// It answers in the real tool's form, with a figure that grows by itself.
	const script = `#!/bin/sh
[ "$*" = "-q -x" ] || exit 2
echo >>"$0.calls"
cat <<END
<?xml version="1.0" ?>
<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">
<nvidia_smi_log><gpu id="00000000:01:00.0">
<fb_memory_usage><total>81920 MiB</total><reserved>N/A</reserved><used>512 MiB</used></fb_memory_usage>
<bar1_memory_usage><total>256 MiB</total><used>4 MiB</used></bar1_memory_usage>
<processes><process_info><pid>$(cat "$0.pid")</pid><used_memory>$((200 + 50 * $(wc -l <"$0.calls"))) MiB</used_memory></process_info></processes>
</gpu></nvidia_smi_log>
END`
	tool := filepath.Join(folderForAll(t), "nvidia-smi")
	must(0, os.WriteFile(tool, []byte(script), 0o755))
	job := traced(t, "sh", "-c", `echo $$ >"$1.pid"; exec "$0" ipc-pool healthy 100`, fixture("gpu-shapes"), tool).
		onDriver("compare-first").with("PATH=" + filepath.Dir(tool) + ":" + os.Getenv("PATH"))
	job.run(0)
	wantText(t, job.fullText(), "512 MiB of 80 GiB in use, of which the traced calls explain 25%; BAR1 4 MiB of 256 MiB")
	wantText(t, job.errors(), "UNDECIDED GPU memory grows, with no call to explain it")
}
