package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/units"
)

// callerShare is the part of a finding, from 0 to 1, that callers with the same summary have.
type callerShare struct {
	summary string
	share   float64
}

// callerShares has a line for each caller of a finding, heaviest first. It is nil if there is only one.
func callerShares(f *analyzer.Finding, maxCallers int) []string {
	shares := sumShares(f)
	if len(shares) < 2 {
		return nil
	}
	const precision = 1e4 // of a share, so that equal ones keep their order
	slices.SortStableFunc(shares, func(a, b callerShare) int { return int(precision * (b.share - a.share)) })

	shown, more := firstOf(shares, maxCallers)
	if more > 0 {
		rest := callerShare{summary: units.Count(more, "other")}
		for _, s := range shares[len(shown):] {
			rest.share += s.share
		}
		shown = append(slices.Clone(shown), rest)
	}
	var parts []float64
	for _, s := range shown {
		parts = append(parts, s.share)
	}
	var lines []string
	for i, share := range percentages(parts) {
		if share > 0 {
			lines = append(lines, fmt.Sprintf("%3d%%  %s", share, shown[i].summary))
		}
	}
	if len(lines) < 2 {
		return nil
	}
	return lines
}

// sumShares joins the callers that a reader could not tell apart.
func sumShares(f *analyzer.Finding) []callerShare {
	var shares []callerShare
	indexes := map[string]int{}
	isOneSite := len(sharesBySite(f)) == 1
	for _, caller := range f.Callers {
		summary := summarizeCaller(caller, isOneSite)
		i, isKnown := indexes[summary]
		if !isKnown {
			i = len(shares)
			indexes[summary] = i
			shares = append(shares, callerShare{summary: summary})
		}
		shares[i].share += caller.Share
	}
	return shares
}

// sharesBySite sums the shares of a finding's callers by the names of their sites.
func sharesBySite(f *analyzer.Finding) map[string]float64 {
	shares := map[string]float64{}
	for _, caller := range f.Callers {
		name, _ := siteName(caller.Stack, caller.SiteFrame)
		shares[name] += caller.Share
	}
	return shares
}

// summarizeCaller writes a stack in one line: its site and call, or if all have one site, the way to that.
func summarizeCaller(c analyzer.Caller, isOneSite bool) string {
	const mostCallers = 2
	site, hasSite := siteName(c.Stack, c.SiteFrame)
	if !hasSite {
		return "(no caller)"
	}
	if !isOneSite {
		isScript := c.Stack[c.SiteFrame].Language != ""
		if call, _ := frameAt(c.Stack, c.CallFrame); call.Function != "" && c.CallFrame > 0 && !isScript {
			site += ", by " + shortName(strings.Replace(call.Function, "PMPI_", "MPI_", 1))
		}
		return site
	}
	var callers []string
	for i := c.SiteFrame + 1; i < len(c.Stack) && len(callers) < mostCallers; i++ {
		if frame := c.Stack[i]; c.OwnFrame < 0 || frame.Library == "" && frame.Function != "_start" {
			name, _ := siteName(c.Stack, i)
			callers = append(callers, "from "+name)
		}
	}
	return cmp.Or(strings.Join(callers, ", "), "(no caller)")
}
