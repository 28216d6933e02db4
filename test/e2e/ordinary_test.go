package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// These tests of counts and verdicts run again without privilege, where the preloaded library stands in for the probes.

const ordinaryUser = "AsAnOrdinaryUser"

func isOrdinaryUser(t *testing.T) bool { return strings.Contains(t.Name(), ordinaryUser) }

func runEach(t *testing.T, tests ...func(*testing.T)) {
	for _, test := range tests {
		t.Run(nameOf(test), test)
	}
}

func TestAsAnOrdinaryUser(t *testing.T) {
	runEach(t,
		TestCountsEqualTheTruth, TestFailuresAndImplicitReleases, TestEveryCallIsRecordedOnce,
		TestCUDACountsEqualTheDriversLedger, TestCUDARulesAndTheirTwins, TestGPUDirect, TestCUDAAwareOpenMPI,
		TestUCXHooksOnEntriesThatPushFirst, TestLeaksAndTheirTwins, TestNoRDMAIsReportedAsSuch,
		TestMisuseOfRegistrations, TestTheTwinsOfMisuse, TestFailuresAreExplained, TestStacksAgreeWithLibgcc,
		TestTheFoundingCase, TestTheFoundingCaseMended, TestHostLeaks, TestHealthyHostMemory,
		TestASharedSegmentCountsOnceForItsMaker, TestThreadsThatDieInsideACall, TestAnotherLibraryAtTheSameAddress,
		TestExecFromAThread, TestNvidiaSMIIsSetBesideTheLedger, TestJobInheritsEverythingAsItWas,
	)
}

func testAsAnOrdinaryUserOnSoftRoCE(t *testing.T) {
	runEach(t,
		TestCountsEqualTheTruth, testEveryVerbsObjectHasItsLine, testABusyDomainListsAllThatBlocksIt,
		testOpenMPILeak, testOpenMPITwin, testCallsThatPassTheLibraryBy,
	)
	if *thorough {
		runEach(t, testStandardTools, TestLeaksAndTheirTwins, TestMisuseOfRegistrations, TestTheFoundingCase, testLimitsOfARealDevice)
	}
}

func testCallsThatPassTheLibraryBy(t *testing.T) {
	job := traced(t, fixture("interactive")).start()
	job.send("aAA\n")
	pid := readTruth(job).pid
	eventually(t, "the first flush", func() bool { return len(records[trace.Event](job.trace)) > 0 })
	eventually(t, "the hidden regions to be noticed", func() bool { return regions(t, job.report(), pid).Unexplained == 2 })
	job.send("aaaaRRRR\n")
	readTruth(job)
	eventually(t, "the hidden releases to be noticed", func() bool {
		return regions(t, job.report(), pid).Watched == analyzer.WatchedPartial
	})
	job.finish(0)
	if r := job.report(); r.Verdict != analyzer.Undecided {
		t.Errorf("the verdict is %s, with the warnings %q", r.Verdict, r.Warnings)
	}
}

// openFolder is t.TempDir, for files that the job has to read whoever runs it.
func openFolder(t *testing.T) string {
	folder := t.TempDir()
	must(0, os.Chmod(filepath.Dir(folder), 0o755))
	return folder
}
