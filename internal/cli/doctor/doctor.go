// Package doctor checks whether a machine can be traced, and says how to mend what is wrong.
//
// Each topic has a file, in which one function reads the machine and others judge what it has read.
package doctor

import (
	"os"
	"slices"
	"strings"
)

// Result is how a check came out.
type Result string

// The results.
const (
	OK   Result = "ok"
	Note Result = "note" // tracing works, but something is worth knowing
	Fail Result = "FAIL" // probes don't work
)

// Check is one thing that was looked at.
type Check struct {
	Result  Result
	Topic   string
	Finding string
	Fix     string // empty if there is nothing to do
}

func pass(topic, finding string) Check { return Check{Result: OK, Topic: topic, Finding: finding} }

func note(topic, finding, fix string) Check {
	return Check{Result: Note, Topic: topic, Finding: finding, Fix: fix}
}

func fail(topic, finding, fix string) Check {
	return Check{Result: Fail, Topic: topic, Finding: finding, Fix: fix}
}

// Examine makes all checks, and needs no privilege. Some run this
// program's own `run` command, with whatever capabilities the binary gives.
// WhyNoFaults is nil if this user may sample page faults.
func Examine(kernel KernelCheck, whyNoFaults error) []Check {
	self := selfTest()
	return slices.Concat(
		checkKernel(kernel),
		checkPrivilege(self.Result == OK),
		[]Check{judgeFaults(whyNoFaults)},
		checkRDMA(),
		checkGPUs(),
		checkLibraries(libraryFolders()),
		checkLimits(),
		[]Check{testLibrary(), self},
	)
}

// readSetting returns the text of a file in /proc or /sys, or "" if it can't be read.
func readSetting(path string) string {
	text, _ := os.ReadFile(path)
	return strings.TrimSpace(string(text))
}
