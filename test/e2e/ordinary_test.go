package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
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
		TestExecFromAThread, TestOnAGPU, TestNvidiaSMIIsSetBesideTheLedger, TestJobInheritsEverythingAsItWas,
	)
}

// openFolder is t.TempDir, for files that the job has to read whoever runs it.
func openFolder(t *testing.T) string {
	folder := t.TempDir()
	must(0, os.Chmod(filepath.Dir(folder), 0o755))
	return folder
}
