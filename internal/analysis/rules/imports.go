package rules

import "github.com/mrtrace/mrtrace/internal/trace"

// IPCOutlivesOwner is the rule that finds imports that keep another process's memory on the
// GPU after that process has freed it or ended. Each of the two looks innocent alone.
const IPCOutlivesOwner = "ipc-outlives-owner"

func checkImports(in input, found []Observation) []Observation {
	rule := conditionRule{
		name:  IPCOutlivesOwner,
		state: "stayed open after the owner had freed the memory or ended",
		advice: "Have the importer call cuIpcCloseMemHandle before the owner frees the buffer, " +
			"or keep and reuse the buffers.",
		otherParty:    "The owner allocated it here:",
		isCommon:      true,
		isUsualAtExit: true,
	}
	if in.account.Kind == trace.KindCUDAVMM { // which counts references across processes
		rule.isLegal = true
		rule.advice = "Unmap and release each imported handle when the owner is done with it."
	}
	for _, group := range troubledGroups(in.account, trace.MemoryFreed) {
		found = rule.check(in, group, found)
	}
	return found
}
