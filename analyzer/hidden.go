package analyzer

import "github.com/mrtrace/mrtrace/internal/trace"

// hiddenReference finds GPU memory that stays although the visible calls balance.
func hiddenReference(h *holding, found []observation) []observation {
	rule, condition := conditionRule{name: "hidden-reference", common: true}, trace.HiddenReference
	switch h.Kind {
	case trace.KindCUDAVMM:
		rule.state = "stayed after being unmapped and released, held by another reference or an exported descriptor"
		rule.other = "The reference was taken here:"
		rule.advice = "Call cuMemRelease once for each cuMemRetainAllocationHandle, and close each exported descriptor."
	case trace.KindDMABuf:
		condition, rule.other = trace.MemoryFreed, "The memory was freed here:"
		rule.state = "stayed open after the memory was freed, and so kept it on the GPU"
		rule.advice = "Close the descriptor once it has been registered; the registration keeps its own reference."
	default:
		return found
	}
	for _, sites := range h.troubledOrigins(condition) {
		found = h.judgeCondition(sites, rule, found)
	}
	return found
}
