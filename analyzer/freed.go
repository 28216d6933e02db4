package analyzer

import (
	"slices"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// freedWhileRegistered is also the stale-registration rule, which is its sequel.
func freedWhileRegistered(h *holding, found []observation) []observation {
	if h.Kind != trace.KindMR && h.Kind != trace.KindGDR && h.Kind != trace.KindCUDAPinned {
		return found
	}
	for _, sites := range h.troubledOrigins(trace.MemoryFreed, trace.AddressReused) {
		rule := conditionRule{
			name: "freed-while-registered", state: "stayed registered after the memory under it was freed",
			advice: "Deregister before the free. Until then the pages stay held, and can't be handed out again.",
		}
		if slices.ContainsFunc(sites, func(site *ledger.Site) bool {
			lasting, _ := site.LastingBy(h.end)
			return site.Condition == trace.AddressReused && (lasting.Count > 0 || site.Live.Count > 0)
		}) {
			rule = conditionRule{
				name: "stale-registration", state: "stayed registered after the memory under it was freed and its address allocated again",
				advice: "Deregister before the free. A transfer with the old key would use the old pages, not the new buffer.",
			}
		}
		rule.other = "The memory was freed here:"
		found = h.judgeCondition(sites, rule, found)
	}
	return found
}
