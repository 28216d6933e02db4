package rules

import (
	"slices"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// The rules that find registrations whose memory has been freed. With the second, its address is in use again.
const (
	FreedWhileRegistered = "freed-while-registered"
	StaleRegistration    = "stale-registration"
)

const freedHere = "The memory was freed here:"

var (
	freedWhileRegistered = conditionRule{
		name:       FreedWhileRegistered,
		state:      "stayed registered after the memory under it was freed",
		advice:     "Deregister before the free. Until then the pages stay held, and can't be handed out again.",
		otherParty: freedHere,
	}
	staleRegistration = conditionRule{
		name:  StaleRegistration,
		state: "stayed registered after the memory under it was freed and its address allocated again",
		advice: "Deregister before the free. " +
			"A transfer with the old key would use the old pages, not the new buffer.",
		otherParty: freedHere,
	}
)

func checkFreedMemory(in input, found []Observation) []Observation {
	isStale := func(site *sites.Site) bool {
		lasting, _ := site.LastingBy(in.account.End)
		return site.Condition == trace.AddressReused && (lasting.Count > 0 || site.Live.Count > 0)
	}
	for _, group := range troubledGroups(in.account, trace.MemoryFreed, trace.AddressReused) {
		rule := freedWhileRegistered
		if slices.ContainsFunc(group, isStale) {
			rule = staleRegistration
		}
		found = rule.check(in, group, found)
	}
	return found
}
