package rules

import (
	"fmt"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Duplicate is the rule that finds a range that is registered again and again in one domain.
const Duplicate = "duplicate"

func checkDuplicates(in input, found []Observation) []Observation {
	// Twice is common: a library and its user each do, or a new region overlaps the old one in time.
	const leastCopies = 3
	for _, group := range troubledGroups(in.account, trace.Duplicate) {
		var copies int64
		for _, site := range group {
			copies = max(copies, site.MostCopies)
		}
		if copies < leastCopies {
			continue
		}
		rule := conditionRule{
			name: Duplicate,
			state: fmt.Sprintf("repeated a registration that was live in the same domain, with up to %d of one range",
				copies),
			advice: "Register each buffer once and keep its region; " +
				"if the buffer is freed and allocated anew each time, deregister it first. " +
				"Every copy takes an adapter key, and counts against the memlock limit again.",
			isCommon:      true,
			isAlwaysWrong: true,
		}
		found = rule.check(in, group, found)
	}
	return found
}
