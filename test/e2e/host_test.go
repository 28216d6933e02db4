package e2e

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/test/testenv"
)

func TestHostMemoryEqualsTheKernelsCount(t *testing.T) {
	job := traced(t, fixture("host-calls"))
	want := must(strconv.ParseInt(strings.TrimSpace(job.run(0)), 10, 64))
	var got int64
	calls := map[string]bool{}
	for _, site := range job.sitesAt(analyzer.AtEnd) {
		if slices.ContainsFunc(site.Stack, func(f analyzer.Frame) bool { return f.Function == "change_memory" }) {
			got, calls[site.Stack[0].Function] = got+site.InUse.Bytes, site.Acquired.Bytes > 0
		}
	}
	if got != want || want == 0 || fmt.Sprint(calls) != "map[brk:true mmap:true mprotect:true mremap:true shmat:true]" {
		t.Errorf("VmData rose by %d; the trace has %d from %v", want, got, calls)
	}
	if u := job.report().Processes[0].Kinds["host"]; u.Watched != "sampled" || u.Failed != 1 {
		t.Errorf("got %+v", u)
	}
}

func inHostShapes(t *testing.T, function, comment string) string {
	return marked(t, function, "host-shapes.c", comment)
}

// withAndWithoutTheLibrary runs a test twice.
func withAndWithoutTheLibrary(t *testing.T, test func(t *testing.T, hasLibrary bool)) {
	t.Run("preload", func(t *testing.T) { test(t, true) })
	if !isOrdinaryUser(t) {
		t.Run("no preload", func(t *testing.T) { test(t, false) })
	}
}

// preloading is for a `run` that has not started.
func (c *child) preloading(hasLibrary bool) {
	if !hasLibrary {
		c.Args = slices.Insert(c.Args, 2, "--no-preload")
	}
}

// wantSampledSize holds the finding at a place to within 25% of the truth.
func wantSampledSize(t *testing.T, r *analyzer.Report, at string, truth int64) {
	t.Helper()
	f := findingOf(t, r, func(f analyzer.Finding) bool { return place(f) == at })
	if math.Abs(float64(f.Bytes)/float64(truth)-1) > 0.25 {
		t.Errorf("%s has %d bytes, and the truth is %d", at, f.Bytes, truth)
	}
}

func TestHostLeaks(t *testing.T) {
	withAndWithoutTheLibrary(t, func(t *testing.T, hasLibrary bool) {
		job := shapesOf(t, "host-shapes", all("faulty",
			"heap", "arena", "mmap", "mremap", "pool", "shmat", "window", "first-touch", "copy-on-write")...)
		job.preloading(hasLibrary)
		heapSize, logSize := "29", "15"
		if hasLibrary {
			heapSize, logSize = "*", "*"
		}
		record := inHostShapes(t, "keep_records", "allocates a record")
		log := inHostShapes(t, "extend_log", "extends the log")
		copies, touches := inHostShapes(t, "write_after_fork", "writes to a shared page"), marked(t, "touch", "workload.h", "touches a page")
		if isOrdinaryUser(t) && !usersMaySampleFaults() {
			copies, touches = "none", "none"
		}
		wantFindings(t, job.findings(),
			"copy-on-write: undecided growth of 0 host, * MiB, at "+copies+" and none",
			"first-touch: undecided growth of 0 host, * MiB, at "+touches+" and "+inHostShapes(t, "fill_table", "maps the table"),
			"heap+arena: leak growth of * host, "+heapSize+" MiB, at "+record,
			"mmap: leak growth of 61 host, 15 MiB, at "+inHostShapes(t, "map_buffer", "maps a buffer"),
			"mremap: leak growth of 1 host, "+logSize+" MiB, at "+log,
			"pool: leak growth of * host, 15 MiB, at "+inHostShapes(t, "commit_pages", "commits pages"),
			"shmat: leak growth of 61 host, 15 MiB, at "+inHostShapes(t, "attach_segment", "attaches a segment"),
			"window: leak growth of 61 host, 15 MiB, at "+inHostShapes(t, "share_window", "maps a window"))
		wantText(t, job.errors(), "grows by first touch", "grows by copy-on-write", "steps (sampled)")
		wantSampledSize(t, job.report(), record, 2*61*64*4000)
		wantSampledSize(t, job.report(), log, 61*256<<10)
	})
}

func TestHealthyHostMemory(t *testing.T) {
	withAndWithoutTheLibrary(t, func(t *testing.T, hasLibrary bool) {
		job := shapesOf(t, "host-shapes", all("healthy", "heap", "arena", "mmap", "mremap", "pool", "shmat", "window",
			"untouched", "reservations", "threads", "files", "first-touch", "copy-on-write", "shm-files",
			"sockets", "children")...)
		job.preloading(hasLibrary)
		job.run(0)
		wantAllClear(t, job.report())
		wantText(t, job.errors(), "ok no leak")
		wantText(t, job.fullText(), "level host memory")
		if warnings := gaps(job.report()); len(warnings) > 0 {
			t.Errorf("got %q", warnings)
		}
	})
}

// To the probes, such a block is a mapping that takes no memory. The library knows that it was never freed.
func TestLostBlocksThatAreNeverTouched(t *testing.T) {
	t.Parallel()
	withAndWithoutTheLibrary(t, func(t *testing.T, hasLibrary bool) {
		job := shapesOf(t, "host-shapes", "untouched faulty")
		job.preloading(hasLibrary)
		if !hasLibrary {
			wantFindings(t, job.findings())
			return
		}
		wantFindings(t, job.findings(),
			"untouched: leak growth of 61 host, 3904 MiB, at "+inHostShapes(t, "take_spare", "takes a spare block"))
		wantText(t, job.errors(), "Little of them is resident")
	})
}

func TestTheLibrarysOwnMemoryIsNotTheJobs(t *testing.T) {
	t.Parallel()
	peak := func(hasLibrary bool) int64 {
		job := traced(t, fixture("host-shapes"), "mmap", "healthy", "1")
		job.preloading(hasLibrary)
		job.run(0)
		return job.report().Processes[0].Kinds["host"].PeakBytes
	}
	if with, without := peak(true), peak(false); with > without {
		t.Errorf("the job holds %d bytes with the library, and %d without", with, without)
	}
}

// It does not run beside other tests, as they share its cgroup.
func TestFilesInSharedMemoryForbidAnAllClear(t *testing.T) {
	job := traced(t, "--fail-on", "undecided", "--", fixture("host-shapes"), "shm-files", "faulty")
	job.run(3)
	r := job.report()
	f := findingOf(t, r, func(f analyzer.Finding) bool { return f.Unexplained == "shared-memory" })
	if f.Bytes < 40<<20 || r.Triage["host"] != analyzer.Grows {
		t.Errorf("got %+v", f)
	}
	isLinkedToFiles := len(f.Linked) == 1 && r.Findings[f.Linked[0]].Unexplained == "files"
	if !isLinkedToFiles || len(findings(r, analyzer.Undecided)) != 2 {
		t.Errorf("want it linked to the files that are never closed; got %+v", r.Findings)
	}
}

func TestCPlusPlusContainers(t *testing.T) {
	t.Parallel()
	withAndWithoutTheLibrary(t, func(t *testing.T, hasLibrary bool) {
		job := shapesOf(t, "containers", "vector faulty", "map faulty", "vector healthy", "map healthy")
		job.preloading(hasLibrary)
		mapSize := "17" // with glibc's overhead
		if hasLibrary {
			mapSize = "*"
		}
		insertion := marked(t, "remember_tags", "containers.cpp", "adds to the map")
		wantFindings(t, job.findings(),
			"map: leak growth of * host, "+mapSize+" MiB, at "+insertion,
			"vector: leak growth of * host, * MiB, at "+marked(t, "record_residuals", "containers.cpp", "appends to the vector"))
		if hasLibrary {
			const nodes, nodeSize = 70 * 4000, 48
			wantSampledSize(t, job.report(), insertion, nodes*nodeSize)
		}
	})
}

func TestTheFoundingCase(t *testing.T) {
	job := traced(t, fixture("founding"), "solve", "faulty").onDriver("compare-first")
	job.run(0)
	r := job.report()
	f := only(t, r)
	if f.Verdict != analyzer.Leak || f.Kind != "host" || !f.Sampled || f.Library != "libmessages.so" ||
		frameAt(f.Stack, f.SiteFrame) != marked(t, "free_list_grow", "messages.c", "grows the list") || f.Stack[len(f.Stack)-1].Function != "_start" {
		t.Errorf("got %+v", f)
	}
	for kind, trend := range r.Triage {
		if (trend == analyzer.Grows) != (kind == "host") || kind != "host" && trend != analyzer.Level {
			t.Errorf("%s %s", kind, trend)
		}
	}
	// The list loses 450 requests of 720 bytes in each of 61 steps.
	const lost = 450 * 720 * 61
	var sum float64
	for _, caller := range f.Callers {
		sum += caller.Share
	}
	if math.Abs(float64(f.Bytes)/lost-1) > 0.05 || len(f.Callers) < 3 || math.Abs(sum-1) > 0.01 {
		t.Errorf("%d bytes from %d callers, whose shares add up to %f", f.Bytes, len(f.Callers), sum)
	}
	wantText(t, job.errors(), "in free_list_grow: host memory grows", "in message_barrier")
	wantText(t, job.fullText(), "level RDMA registrations", "level CUDA device")
}

func TestTheFoundingCaseMended(t *testing.T) {
	t.Parallel()
	job := traced(t, fixture("founding"), "solve", "healthy").onDriver("compare-first")
	job.run(0)
	wantAllClear(t, job.report())
}

func TestHeapIsExact(t *testing.T) {
	job := traced(t, "--heap=1m", "--", fixture("host-shapes"), "arena", "faulty")
	job.run(0)
	r := job.report()
	if f := only(t, r); f.Verdict != analyzer.Leak || f.Sampled || f.Count != 61*64 || f.Bytes != 61*64*4000 ||
		place(f) != inHostShapes(t, "keep_records", "allocates a record") || r.Processes[0].Kinds["host"].Watched != "probes" {
		t.Errorf("got %+v", f)
	}
	wantText(t, job.errors(), "each call of malloc or free costs about", "probed for 3,9")
}

func TestHeapProbesLeaveWhenTheirWindowEnds(t *testing.T) {
	t.Parallel()
	job := command(t, fixture("host-shapes"), "heap", "healthy", "1000").start()
	eventually(t, "the C library", func() bool {
		return strings.Contains(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/maps", job.Process.Pid)))), "/libc.so")
	})
	before := codeOf(t, job.Process.Pid, "/libc.so")
	tracer := attach(job, "--heap=6s")
	if slices.Equal(before, codeOf(t, job.Process.Pid, "/libc.so")) {
		t.Error("--heap placed no probe")
	}
	eventually(t, "the probes to go", func() bool { return slices.Equal(before, codeOf(t, job.Process.Pid, "/libc.so")) })
	r := tracer.detach()
	if wantQuiet(t, r, analyzer.Undecided); r.HeapCalls < 10000 || r.Processes[0].Kinds["host"].Live > 256+1 {
		t.Errorf("%d calls gave %+v", r.HeapCalls, r.Processes[0].Kinds["host"])
	}
}

func TestAttachGivesAProvisionalVerdict(t *testing.T) {
	t.Parallel()
	job := command(t, fixture("host-shapes"), "arena", "faulty", "1000").start()
	eventually(t, "the arena", func() bool { return must(strconv.Atoi("0"+statusField(job.Process.Pid, "RssAnon"))) > 1000 })
	before := codeOf(t, job.Process.Pid, "/libc.so")
	tracer := attach(job, "--fail-on", "leak", "--heap=0")
	eventually(t, "the verdict", func() bool { return strings.Contains(tracer.errors(), "provisional verdict") })
	wantText(t, tracer.errors(), "LEAK, host memory grows; unconfirmed suspect: host-shapes.c:", "in keep_records; to settle it")
	if !slices.Equal(before, codeOf(t, job.Process.Pid, "/libc.so")) {
		t.Error("a breakpoint landed in the C library, which --heap=0 forbids")
	}
	_ = tracer.Process.Signal(os.Interrupt)
	tracer.finish(3)
}

func TestARunTooShortToJudgeIsUndecided(t *testing.T) {
	t.Parallel()
	job := traced(t, "--fail-on", "leak", "--", fixture("host-shapes"), "heap", "faulty", "15")
	job.run(0)
	if f := only(t, job.report()); f.Verdict != analyzer.Undecided || place(f) != inHostShapes(t, "keep_records", "allocates a record") || !strings.Contains(f.Advice, "longer") {
		t.Errorf("got %+v", f)
	}
	tracer := attach(command(t, "sleep", "100").start(), "--duration", "1s", "--fail-on", "undecided")
	tracer.finish(3)
	wantText(t, tracer.errors(), "too short")
}

func TestBaseShowsOnlyWhatIsNew(t *testing.T) {
	t.Parallel()
	// Another build: other addresses, other lines, another name.
	source := filepath.Join(t.TempDir(), "moved.c")
	workloads := filepath.Join(testenv.Root(), "fixtures", "workloads")
	must(0, os.WriteFile(source, append([]byte("\n\nvoid padding(void) {}\n"), must(os.ReadFile(filepath.Join(workloads, "host-shapes.c")))...), 0o644))
	testenv.Output(t, "gcc", "-O1", "-g", "-pthread", "-I", workloads, "-o", source+".out", source)
	old := shapesOf(t, "host-shapes", "heap faulty", "mmap faulty", "mremap healthy").start()
	job := traced(t, "sh", "-c", `"$0" heap faulty & "$0" mmap faulty & "$0" mremap faulty; wait`, source+".out")
	job.run(0)
	old.finish(0)

	r := job.report("--base", old.trace)
	if f := only(t, r); f.Stack[f.OwnFrame].Function != "extend_log" || len(r.BaseFindings) != 2 || r.Verdict != analyzer.Leak {
		t.Errorf("got %+v and %d known", f, len(r.BaseFindings))
	}
	if r := old.report("--base", job.trace, "--fail-on", "undecided"); len(r.BaseFindings) != 2 {
		t.Errorf("got %d known", len(r.BaseFindings))
	}
}

// limitedCgroup makes a group below one with a memory limit, as Slurm does, and returns its
// folder. Only a guest is for that. One kernel has version 1, and the others have version 2.
func limitedCgroup(t *testing.T, name string, limit int) (folder string, version int) {
	const v1 = `[ -d /run/v1 ] || { mkdir /run/v1; mount -t cgroup -o memory v1 /run/v1; echo 1 >/run/v1/memory.use_hierarchy; }
		cd /run/v1; mkdir -p $0/task; echo $1 >$0/memory.limit_in_bytes; echo $PWD/$0/task`
	const v2 = `cd /sys/fs/cgroup; echo +memory >cgroup.subtree_control; mkdir -p $0/task; echo $1 >$0/memory.max; echo $PWD/$0/task`
	script, version := v2, 2
	if os.Getenv("KERNEL") == "5.10" {
		script, version = v1, 1
	}
	return strings.TrimSpace(testenv.Output(t, "sh", "-ec", script, name, strconv.Itoa(limit))), version
}

func testCgroupLimit(t *testing.T) {
	const limit = 256 << 20
	folder, version := limitedCgroup(t, "limited", limit)
	job := traced(t, "sh", "-c", `echo $$ >$1/cgroup.procs; "$0" shm-files faulty 61 200000 & exec "$0" mmap faulty 61 200000`, fixture("host-shapes"), folder)
	job.run(0)
	r := job.report()
	f := findingOf(t, r, func(f analyzer.Finding) bool { return f.Unexplained == "" })
	i := slices.IndexFunc(r.Cgroups, func(g analyzer.Cgroup) bool { return g.Path == "/limited" })
	if i < 0 || r.Cgroups[i].Version != version || r.Cgroups[i].LimitBytes != limit || r.Cgroups[i].Totals["shared"].PerSecond == 0 {
		t.Fatalf("got %+v", r.Cgroups)
	}
	// 61 steps leave 15 MiB mapped and 61 MiB in files.
	if room := f.SecondsToLimit * float64(f.BytesPerSecond) / (1 << 20); f.Verdict != analyzer.Leak || f.Limit != "cgroup" || f.LimitValue != limit || room < 160 || room > 215 {
		t.Errorf("%.0f MiB are said to be left: %+v", room, f)
	}
	findingOf(t, r, func(f analyzer.Finding) bool { return f.Unexplained == "shared-memory" })
}
