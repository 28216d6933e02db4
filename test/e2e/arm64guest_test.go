package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/test/testenv"
)

// arm64Guest is an emulated machine for which mrtrace, the workloads and these tests are built again. It has only
// Debian's programs: no MPI, and no compiler.
type arm64Guest struct {
	protection string // of the workloads, for -mbranch-protection
	own        []func(*testing.T)
}

var arm64Guests = map[string]arm64Guest{
	"6.12-arm64": {"standard", []func(*testing.T){
		testEachKindOfLeakAndItsTwin, TestCUDACountsEqualTheDriversLedger, testUCXPatchesBesideProbes,
		TestJobOutlivesAKilledTracer, testTheGuardianGoesUnnoticed, testTaggedPointers, testAsAnOrdinaryUserOnArm64,
		testForksEqualTheTruth, testHeapStacksAgreeWithLibgcc,
	}},
	"6.12-arm64-16k": {"none", []func(*testing.T){
		TestHostMemoryEqualsTheKernelsCount, testForksAsAnOrdinaryUser, testForksEqualTheTruth, testHeapStacksAgreeWithLibgcc,
	}},
	"5.10-arm64": {"standard", nil}, // whose verifier is the strictest
}

func (g arm64Guest) tests() []func(*testing.T) {
	tests := append(slices.Clone(g.own), TestStacksAgreeWithLibgcc)
	if !*thorough {
		return tests
	}
	return append(tests,
		TestCountsEqualTheTruth, TestDetachLeavesTheCodeAsItWas, TestHeapIsExact, testPythonFramesFromTheProbes,
		testPythonFramesFromTheLibrary,
		TestLeaksAndTheirTwins, testEveryVerbsObjectHasItsLine, TestKnownStacksAreWalkedInTheKernel,
		TestFailuresAndImplicitReleases, TestAVforkChildIsSeen, TestAnUnsafeEntryIsSkippedAndNamed,
		TestAttachWithoutPrivilegeNamesASuspect, TestPreloadedSizesAgreeWithTheWorkloadsCount,
		TestPreloadedStacksGoOnThroughAProbedCall, TestJobControl, TestASignalArrivesOnce,
		TestProbesOnMallocSpareAHandlerOnAnotherStack, testTheLibraryDoesNoHarmToGlibc, TestMisuseOfRegistrations,
	)
}

var (
	buildingForArm64 sync.Mutex
	builtForArm64    = map[string]bool{} // by folder
)

// buildForArm64 returns a folder with mrtrace, the workloads and these tests.
func buildForArm64(t *testing.T, protection string) string {
	testenv.Need(t, "aarch64-linux-gnu-gcc", "aarch64-linux-gnu-g++")
	buildingForArm64.Lock()
	defer buildingForArm64.Unlock()
	folder := fixture("arm64-" + protection)
	if builtForArm64[folder] {
		return folder // and another guest may be running them
	}
	builtForArm64[folder] = true
	root := strings.TrimSpace(testenv.Output(t, filepath.Join(testenv.Root(), "lab", "fetch-root")))
	testenv.Output(t, "make", "-s", "-C", filepath.Join(testenv.Root(), "fixtures"),
		"OUT="+folder, "ARM64_ROOT="+root, "PROTECTION="+protection)
	goTool := []string{"CGO_ENABLED=0", "GOARCH=arm64", "go", "-C", testenv.Root()}
	testenv.Output(t, "env", append(goTool, "build", "-buildvcs=false", "-o", folder, "./cmd/mrtrace")...)
	testenv.Output(t, "env", append(goTool, "test", "-c", "-o", folder, "./test/e2e")...)
	return folder
}

func testAsAnOrdinaryUserOnArm64(t *testing.T) {
	runEach(t, testForksEqualTheTruth, testEachKindOfLeakAndItsTwin, TestCUDACountsEqualTheDriversLedger,
		TestStacksAgreeWithLibgcc, testTaggedPointers)
}

// A forked child must find the library's state wiped, whatever the size of a page.
func testForksAsAnOrdinaryUser(t *testing.T) {
	runEach(t, testForksEqualTheTruth, TestStacksAgreeWithLibgcc)
}

func testForksEqualTheTruth(t *testing.T) { wantTrueCounts(t, 4, fixture("forks")) }

func testHeapStacksAgreeWithLibgcc(t *testing.T) {
	job := asNobody(t, fixture("sampled"), "stacks")
	truths := job.runToMark()
	wantLibgccStacks(t, job.heapSites(), truths)
}

func testTheLibraryDoesNoHarmToGlibc(t *testing.T) { wantNoHarm(t, "") }

func testPythonFramesFromTheLibrary(t *testing.T) {
	wantFramesUnderRun(asNobody(t, "/usr/bin/python3", copyForAll(t, framesScript)), trace.KindHeap)
}

// findingsOfRanks runs each command as a rank.
func findingsOfRanks(t *testing.T, commands ...string) (r *analyzer.Report, found []string) {
	job := tracedRanks(t, commands...).onDriver("compare-first")
	job.run(0)
	r = job.report()
	for _, f := range findings(r, analyzer.Undecided) {
		if f.Kind != "host" || len(f.Linked) == 0 { // a registration's buffer leaks with it
			found = append(found, fmt.Sprint(f.Ranks, " ", f.Verdict, " ", f.Kind, " ", place(f)))
		}
	}
	slices.Sort(found)
	return r, found
}

func testEachKindOfLeakAndItsTwin(t *testing.T) {
	_, got := findingsOfRanks(t,
		fixture("shapes")+" leak", fixture("shapes")+" pool",
		fixture("gpu-shapes")+" kinds faulty", fixture("gpu-shapes")+" kinds healthy",
		fixture("host-shapes")+" heap faulty", fixture("host-shapes")+" heap healthy")
	wantFindings(t, got,
		"[0] leak mr "+marked(t, "leak_always", "shapes.c", "leaks always"),
		"[2] leak cuda_device every_kind gpu-shapes.c:", "[2] leak cuda_managed every_kind gpu-shapes.c:",
		"[2] leak cuda_pinned every_kind gpu-shapes.c:", "[2] leak cuda_vmm every_kind gpu-shapes.c:",
		"[4] leak host "+inHostShapes(t, "keep_records", "allocates a record"))

	// Python has a job of its own. Its start takes the one emulated CPU for seconds, which is most of the others' lives.
	script := "python3 " + copyForAll(t, filepath.Join(testenv.Root(), "fixtures", "workloads", "records.py"))
	r, got := findingsOfRanks(t, script+" faulty", script+" healthy")
	wantFindings(t, got, "[0] leak host read_record records.py:8")
	wantSampledSize(t, r, "read_record records.py:8", 70*250_000)
}

// The patcher is the real one, and the driver the simulated one.
func testUCXPatchesBesideProbes(t *testing.T) {
	job := &hookedJob{child: command(t, fixture("gpu-bistro")).onDriver("compare-first").start()}
	job.do("c")
	tracer := attach(job.child)
	job.do("cpcc")
	if u := tracer.detach().Processes[0].Kinds["cuda_device"]; u.Acquired != 30 || u.Released != 30 || u.Watched != "probes" {
		t.Errorf("got %+v", u)
	}
	job.do("c")

	job.outliveAKilledTracer()
}

// glibc tags each block, and the processor kills a job that reads one with another tag.
func testTaggedPointers(t *testing.T) {
	job := traced(t, "env", "GLIBC_TUNABLES=glibc.mem.tagging=3", fixture("tagged")).start()
	var want uint64
	must(fmt.Sscanf(job.line(), "%x", &want))
	tr := readTruth(job)
	job.finish(0)
	tr.check(t, job.report())
	const tagShift = 56
	if want>>tagShift == 0 {
		t.Fatalf("the buffer at %#x has no tag", want)
	}
	want &= 1<<tagShift - 1
	if !slices.ContainsFunc(records[trace.Event](job.trace), func(e trace.Event) bool { return e.Kind == trace.KindMR && e.Address == want }) {
		t.Errorf("no region is at %#x", want)
	}
}
