package rules

import (
	"fmt"
	"slices"

	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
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
		if n := len(found) - 1; n >= 0 && found[n].Rule == Duplicate && slices.Contains(group, found[n].Sites[0]) {
			found[n].countRangesOnce()
		}
	}
	return found
}

// countRangesOnce gives duplicates the size of the memory that they cover. The kernel charges for each copy.
func (o *Observation) countRangesOnce() {
	var covered int64
	for _, site := range o.Sites {
		covered += site.RepeatedRanges.Bytes
	}
	all := o.Amount().Bytes
	if covered == 0 || covered >= all { // a checkpoint of the first release has no ranges
		return
	}
	for site, share := range o.Shares {
		share.Bytes = shareOf(share.Bytes, covered, all)
		o.Shares[site] = share
	}
	o.ChargedAgain = o.Rate.Bytes - shareOf(o.Rate.Bytes, covered, all)
	o.Rate.Bytes -= o.ChargedAgain
	o.Evidence += " Together they cover " + units.Bytes(covered) + "."
}
