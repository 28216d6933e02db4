package e2e

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/internal/testenv"
)

// guestTests run on each kernel. Those in lower case need a real device, or make cgroups.
var guestTests = []func(*testing.T){
	TestCountsEqualTheTruth,
	TestFailuresAndImplicitReleases,
	TestAttachJoinsARunningProcess,
	TestAttachPicksUpALateLibrary,
	TestDetachLeavesTheCodeAsItWas,
	TestStacksAgreeWithLibgcc,
	TestLeaksAndTheirTwins,
	TestJobInheritsEverythingAsItWas,
	TestHoldsGoUnnoticed,
	TestJobOutlivesAKilledTracer,
	TestAVforkChildIsSeen,
	TestCUDACountsEqualTheDriversLedger,
	TestUCXHooksOnTheRealDriver,
	TestHostMemoryEqualsTheKernelsCount,
	testHiddenCalls,
	testOpenMPILeak,
	testCgroupLimit,
}

// These depend little on the kernel, so each runs on one.
var guestTestsOn = map[string][]func(*testing.T){
	"5.10": {TestHostLeaks, TestHeapIsExact, testStandardTools, testOpenMPITwin},
	"6.1":  {TestTheFoundingCase, TestGPUDirect, testLimitsOfARealDevice, testOpenMPIShortLeak},
	"6.12": {TestMisuseOfRegistrations, TestHealthyMPIJobsAreQuietForAMinute, testSlicesAndWindows},
}

var inside = flag.String("inside", ".", "run only the guest tests that match")

func TestGuest(t *testing.T) {
	if inGuest {
		for _, test := range slices.Concat(guestTests, guestTestsOn[os.Getenv("KERNEL")]) {
			name := runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name()
			t.Run(name[strings.LastIndex(name, ".")+len(".test"):], test)
		}
		return
	}
	if testing.Short() {
		testenv.Skip(t, "-short leaves out the guests")
	}
	testenv.Need(t, "qemu-system-x86_64", "busybox", "cpio", "rdma")
	for _, kernel := range []string{"5.10", "6.1", "6.12"} {
		t.Run(kernel, func(t *testing.T) {
			t.Parallel()
			// The guest's home is empty, and it has no network.
			cache := strings.TrimSpace(testenv.Output(t, "bash", "-c", `. "$0"; echo "$cache"`, filepath.Join(testenv.Root(), "lab", "common.sh")))
			out, err := exec.Command(filepath.Join(testenv.Root(), "lab", "boot"), kernel,
				"env", "CI="+os.Getenv("CI"), "MRTRACE_CACHE="+cache, "KERNEL="+kernel,
				must(os.Executable()), "-built", *built, "-test.v", "-test.run", "^TestGuest$/("+*inside+")").CombinedOutput()
			var summary []string
			for line := range strings.Lines(string(out)) {
				if !strings.HasPrefix(line, "=== ") {
					summary = append(summary, strings.ReplaceAll(line, "--- ", ""))
				}
			}
			if t.Log("\n" + strings.Join(summary, "")); err != nil || !strings.Contains(string(out), "--- PASS: TestGuest/") {
				t.Fatalf("the guest's tests failed: %v", err)
			}
		})
	}
}
