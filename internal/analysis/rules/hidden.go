package rules

import "github.com/mrtrace/mrtrace/internal/trace"

// HiddenReference is the rule that finds GPU memory that stays although the visible calls balance.
const HiddenReference = "hidden-reference"

var (
	retainedHandle = conditionRule{
		name:       HiddenReference,
		state:      "stayed after being unmapped and released, held by another reference or an exported descriptor",
		advice:     "Call cuMemRelease once for each cuMemRetainAllocationHandle, and close each exported descriptor.",
		otherParty: "The reference was taken here:",
		isCommon:   true,
	}
	openDescriptor = conditionRule{
		name:       HiddenReference,
		state:      "stayed open after the memory was freed, and so kept it on the GPU",
		advice:     "Close the descriptor once it has been registered; the registration keeps its own reference.",
		otherParty: freedHere,
		isCommon:   true,
	}
)

func checkHiddenReferences(in input, found []Observation) []Observation {
	rule := retainedHandle
	condition := trace.HiddenReference
	if in.account.Kind.Has(trace.HeldByDescriptors) {
		rule = openDescriptor
		condition = trace.MemoryFreed
	}
	for _, group := range troubledGroups(in.account, condition) {
		found = rule.check(in, group, found)
	}
	return found
}
