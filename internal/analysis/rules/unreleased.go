package rules

import (
	"fmt"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Unreleased is the rule that names the sites whose objects were still held when their process
// ended or their device was closed. That alone is never a leak: healthy jobs keep pools until exit.
const Unreleased = "unreleased"

func checkUnreleased(in input, found []Observation) []Observation {
	judged := map[*sites.Site]int{} // indexes into found
	troubled := map[trace.ID]bool{}
	for i, o := range found {
		for _, site := range o.Sites {
			if site.Condition == trace.Sound {
				judged[site] = i
			} else if o.IsSuspect() {
				troubled[site.Stack.ID] = true
			}
		}
	}
	// A site that another rule suspects has its finding already.
	isSuspect := func(site *sites.Site) bool {
		i, isJudged := judged[site]
		return troubled[site.Stack.ID] || isJudged && found[i].IsSuspect()
	}

	for _, place := range in.account.PlacesOf(in.account.Exact) {
		o := Observation{Rule: Unreleased, Verdict: verdict.Benign, Objects: place.Left()}
		if in.process.Exit == nil { // what is live may yet be released
			for _, site := range place {
				o.Shares[site] = site.Implicit
			}
		}
		left := o.Amount()
		if left.Count == 0 || o.hasSite(isSuspect) {
			continue
		}
		when := "the process ended"
		if place.Implicit() == left {
			when = "their context was closed"
		}
		o.Evidence = fmt.Sprintf("Still held %s when %s.", sites.Describe(in.account.Kind, left), when)
		o.Advice = "They are freed then, so nothing needs to change."
		if i, isJudged := judged[place[0]]; isJudged {
			o.Evidence += " " + found[i].Evidence
			found[i] = o
		} else {
			found = append(found, o)
		}
	}
	return found
}
