package e2e

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/test/testenv"
)

// guestTests depend most on the kernel, and run on each. Those in lower case need a real device, or make cgroups.
var guestTests = []func(*testing.T){
	testTheEmulatorStoresConditionsRightly,
	TestCountsEqualTheTruth,
	TestDetachLeavesTheCodeAsItWas,
	TestStacksAgreeWithLibgcc,
	TestJobOutlivesAKilledTracer,
	TestHostMemoryEqualsTheKernelsCount,
	TestFileCapabilities,
}

// These run on one or two kernels, to save time.
var guestTestsOn = map[string][]func(*testing.T){
	"5.10": {testProbesDoNotGrowWithTheRanks, TestHoldsGoUnnoticed, TestAttachPicksUpALateLibrary, TestHeapIsExact, testCgroupLimit, testOutOfMemory, TestWithoutPrivilege, testPythonFramesFromTheProbes, testThePrologsTracerLeavesTheJobsCgroup},
	"6.1": {
		TestManyRanksShareProbes, TestFailuresAndImplicitReleases, TestAVforkChildIsSeen, TestUCXHooksOnTheRealDriver, testHiddenCalls, testLimitsOfARealDevice,
		TestASharedSegmentCountsOnceForItsMaker, TestAttachWithoutPrivilegeNamesASuspect,
	},
	"6.12": {
		TestLeaksAndTheirTwins, TestMisuseOfRegistrations, TestTheFoundingCase, TestWithoutPrivilege, TestPS,
		testCgroupLimit, testOutOfMemory, testAllAndCgroup, testThePrologsTracerLeavesTheJobsCgroup, testOpenMPILeak, testOpenMPITwin,
		testEveryVerbsObjectHasItsLine, testABusyDomainListsAllThatBlocksIt, testAsAnOrdinaryUserOnSoftRoCE,
	},
}

// -thorough runs these and all of the above on every kernel.
var thoroughGuestTests = []func(*testing.T){
	TestAttachJoinsARunningProcess, TestJobInheritsEverythingAsItWas, TestCUDACountsEqualTheDriversLedger, TestGPUDirect,
	TestHealthyMPIJobsAreQuietForAMinute, testStandardTools, testOpenMPIShortLeak, testSlicesAndWindows,
}

var thorough = flag.Bool("thorough", false, "run every guest test on every kernel")

var inside = flag.String("inside", ".", "run only the guest tests that match")

func TestGuest(t *testing.T) {
	if inGuest {
		tests, done := slices.Concat(guestTests, guestTestsOn[os.Getenv("KERNEL")]), map[string]bool{}
		if *thorough {
			tests = slices.Concat(tests, guestTestsOn["5.10"], guestTestsOn["6.1"], guestTestsOn["6.12"], thoroughGuestTests)
		}
		if guest, isArm64 := arm64Guests[os.Getenv("KERNEL")]; isArm64 {
			tests = guest.tests()
		}
		for _, test := range tests {
			if name := nameOf(test); !done[name] {
				done[name] = true
				t.Run(name, test)
			}
		}
		return
	}
	testenv.Need(t, "busybox", "cpio", "rdma")
	for _, kernel := range []string{"6.12", "5.10", "6.1"} {
		t.Run(kernel, func(t *testing.T) {
			t.Parallel()
			runInGuest(t, kernel, must(os.Executable()), *built)
		})
	}
	for kernel, guest := range arm64Guests {
		t.Run(kernel, func(t *testing.T) {
			t.Parallel()
			folder := buildForArm64(t, guest.protection)
			runInGuest(t, kernel, filepath.Join(folder, "e2e.test"), folder)
		})
	}
}

// nameOf leaves out the word that a test's name starts with.
func nameOf(test func(*testing.T)) string {
	name := runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name()
	return name[strings.LastIndex(name, ".")+len(".test"):]
}

func runInGuest(t *testing.T, kernel, tests, built string) {
	lab := filepath.Join(testenv.Root(), "lab")
	// The guest's home is empty, and it has no network.
	cache := strings.TrimSpace(testenv.Output(t, "bash", "-c", `. "$0"; echo "$cache"`, filepath.Join(lab, "common.sh")))
	out, err := exec.Command(filepath.Join(lab, "boot"), kernel,
		"env", "CI="+os.Getenv("CI"), "MRTRACE_CACHE="+cache, "KERNEL="+kernel,
		tests, "-built", built, "-thorough="+strconv.FormatBool(*thorough),
		"-test.v", "-test.run", "^TestGuest$/("+*inside+")").CombinedOutput()
	var summary strings.Builder
	for line := range strings.Lines(string(out)) {
		if !strings.HasPrefix(line, "=== ") {
			summary.WriteString(strings.ReplaceAll(line, "--- ", ""))
		}
	}
	t.Log("\n" + summary.String())
	if err != nil || !strings.Contains(string(out), "--- PASS: TestGuest/") {
		t.Fatalf("the guest's tests failed: %v", err)
	}
}

// An emulator that fails this would fail other tests at random.
func testTheEmulatorStoresConditionsRightly(t *testing.T) {
	if wrong := command(t, fixture("emulator")).run(0); wrong != "" {
		t.Errorf("these went wrong:\n%s", wrong)
	}
}
