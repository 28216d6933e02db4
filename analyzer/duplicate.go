package analyzer

import (
	"fmt"
	"slices"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// duplicate finds a range that is registered again and again in one domain.
// Twice is common: a library and its user each do, or a new region overlaps the old one in time.
func duplicate(h *holding, found []observation) []observation {
	const leastCopies = 3
	for _, sites := range h.troubledOrigins(trace.Duplicate) {
		most := slices.MaxFunc(sites, func(a, b *ledger.Site) int { return int(a.MostCopies - b.MostCopies) }).MostCopies
		if most < leastCopies {
			continue
		}
		found = h.judgeCondition(sites, conditionRule{
			name: "duplicate", common: true, needsNoTime: true,
			state: fmt.Sprintf("repeated a registration that was live in the same domain, with up to %d of one range", most),
			advice: "Register each buffer once and keep its region; if the buffer is freed and allocated anew each time, deregister it first. " +
				"Every copy takes an adapter key, and counts against the memlock limit again.",
		}, found)
	}
	return found
}
