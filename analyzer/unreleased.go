package analyzer

import (
	"fmt"
	"slices"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// unreleased names the sites whose objects were still held when their process
// ended or their device was closed. That alone is never a leak: healthy jobs
// keep pools until exit. A site that another rule suspects has its finding already.
func unreleased(h *holding, found []observation) []observation {
	if h.Kind.IsHost() { // which no program frees before it ends
		return found
	}
	judged, troubled := map[*ledger.Site]int{}, map[trace.ID]bool{}
	for i, o := range found {
		for _, site := range o.origin {
			if site.Condition == trace.Sound {
				judged[site] = i
			} else if o.verdict != Benign {
				troubled[site.Stack] = true
			}
		}
	}
	for _, sites := range h.origins() {
		o := observation{rule: "unreleased", verdict: Benign, origin: sites, shares: sites.sharesLeft()}
		if h.process.Exit == nil {
			for _, site := range sites {
				o.shares[site] = site.Implicit
			}
		}
		left := o.amount()
		if left.Count == 0 || slices.ContainsFunc(sites, func(site *ledger.Site) bool {
			i, known := judged[site]
			return troubled[site.Stack] || known && found[i].verdict != Benign
		}) {
			continue
		}
		freedBy := "the process ended"
		if sites.implicit() == left {
			freedBy = "their context was closed"
		}
		o.evidence = fmt.Sprintf("Still held %s when %s.", h.describe(left), freedBy)
		o.advice = "They are freed then, so nothing needs to change."
		if i, known := judged[sites[0]]; known {
			o.evidence += " " + found[i].evidence
			found[i] = o
		} else {
			found = append(found, o)
		}
	}
	return found
}
