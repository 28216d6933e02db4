package analyzer

import "github.com/mrtrace/mrtrace/internal/trace"

// ipcOutlivesOwner finds imports that keep another process's memory on the GPU
// after that process has freed it or ended. Each of the two looks innocent alone.
func ipcOutlivesOwner(h *holding, found []observation) []observation {
	if h.Kind != trace.KindCUDAIPC && h.Kind != trace.KindCUDAVMM {
		return found
	}
	rule := conditionRule{
		name: "ipc-outlives-owner", state: "stayed open after the owner had freed the memory or ended", common: true, usualAtExit: true,
		other:  "The owner allocated it here:",
		advice: "Have the importer call cuIpcCloseMemHandle before the owner frees the buffer, or keep and reuse the buffers.",
	}
	if h.Kind == trace.KindCUDAVMM { // which counts references across processes
		rule.legal, rule.advice = true, "Unmap and release each imported handle when the owner is done with it."
	}
	for _, sites := range h.troubledOrigins(trace.MemoryFreed) {
		found = h.judgeCondition(sites, rule, found)
	}
	return found
}
