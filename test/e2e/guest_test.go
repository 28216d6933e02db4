package e2e

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/test/testenv"
)

// guestTests depend most on the kernel, and run on each. Those in lower case need a real device, or make cgroups.
var guestTests = []func(*testing.T){
	TestCountsEqualTheTruth,
	TestDetachLeavesTheCodeAsItWas,
	TestStacksAgreeWithLibgcc,
	TestJobOutlivesAKilledTracer,
	TestHostMemoryEqualsTheKernelsCount,
	TestFileCapabilities,
}

// These run on one or two kernels, to save time.
var guestTestsOn = map[string][]func(*testing.T){
	"5.10": {TestHoldsGoUnnoticed, TestAttachPicksUpALateLibrary, TestHeapIsExact, testCgroupLimit, testOutOfMemory, TestWithoutPrivilege},
	"6.1":  {TestFailuresAndImplicitReleases, TestAVforkChildIsSeen, TestUCXHooksOnTheRealDriver, testHiddenCalls, testLimitsOfARealDevice},
	"6.12": {
		TestLeaksAndTheirTwins, TestMisuseOfRegistrations, TestTheFoundingCase, TestWithoutPrivilege, TestPS,
		testCgroupLimit, testOutOfMemory, testAllAndCgroup, testOpenMPILeak, testOpenMPITwin,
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
		for _, test := range tests {
			if name := runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name(); !done[name] {
				done[name] = true
				t.Run(name[strings.LastIndex(name, ".")+len(".test"):], test)
			}
		}
		return
	}
	if testing.Short() {
		testenv.Skip(t, "-short leaves out the guests")
	}
	testenv.Need(t, "qemu-system-x86_64", "busybox", "cpio", "rdma")
	for _, kernel := range []string{"6.12", "5.10", "6.1"} {
		t.Run(kernel, func(t *testing.T) {
			t.Parallel()
			failed, ok := runInGuest(t, kernel, *inside)
			// The emulator stalls, and now and then miscomputes (see docs/development.md). `make test` names each retry.
			if !ok && len(failed) > 0 && len(failed) <= 2 {
				t.Logf("RETRIED on %s: %s", kernel, strings.Join(failed, ", "))
				_, ok = runInGuest(t, kernel, "^"+strings.Join(failed, "$|^")+"$")
			}
			if !ok {
				t.Fatal("the guest's tests failed")
			}
		})
	}
}

var failedInGuest = regexp.MustCompile(`--- FAIL: TestGuest/(\w+) `)

// runInGuest returns the tests that failed, if the others all ran.
func runInGuest(t *testing.T, kernel, tests string) (failed []string, ok bool) {
	// The guest's home is empty, and it has no network.
	cache := strings.TrimSpace(testenv.Output(t, "bash", "-c", `. "$0"; echo "$cache"`, filepath.Join(testenv.Root(), "lab", "common.sh")))
	raw, err := exec.Command(filepath.Join(testenv.Root(), "lab", "boot"), kernel,
		"env", "CI="+os.Getenv("CI"), "MRTRACE_CACHE="+cache, "KERNEL="+kernel,
		must(os.Executable()), "-built", *built, "-thorough="+strconv.FormatBool(*thorough), "-test.v", "-test.run", "^TestGuest$/("+tests+")").CombinedOutput()
	out := string(raw)
	var summary []string
	for line := range strings.Lines(out) {
		if !strings.HasPrefix(line, "=== ") {
			summary = append(summary, strings.ReplaceAll(line, "--- ", ""))
		}
	}
	t.Log("\n" + strings.Join(summary, ""))
	if strings.Contains(out, "\nFAIL\n") { // which a panic does not print
		for _, match := range failedInGuest.FindAllStringSubmatch(out, -1) {
			failed = append(failed, match[1])
		}
	}
	return failed, err == nil && strings.Contains(out, "--- PASS: TestGuest/")
}
