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
func callerShares(f *analyzer.Finding) []string {
	const maxCallers = 6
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
		lines = append(lines, fmt.Sprintf("%3d%%  %s", share, shown[i].summary))
	}
	return lines
}

// sumShares joins the callers that a reader could not tell apart.
func sumShares(f *analyzer.Finding) []callerShare {
	var shares []callerShare
	indexes := map[string]int{}
	// The callers of a heap can have different sites.
	withSites := countsSteps(f) || f.Sampled && len(sharesBySite(f)) > 1
	for _, caller := range f.Callers {
		summary := summarizeCaller(caller, withSites)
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

// summarizeCaller writes a stack in one line, such as "MPI_Bcast <- exchange:15".
func summarizeCaller(c analyzer.Caller, withSite bool) string {
	var parts []string
	for _, i := range summaryFrames(c, withSite) {
		if i < max(c.SiteFrame, 0) || i >= len(c.Stack) {
			continue
		}
		frame := c.Stack[i]
		isOwn := frame.Library == ""
		callsOwnCode := c.OwnFrame >= 0 && i > c.OwnFrame
		switch {
		case !isOwn && callsOwnCode:
			// Such as the C library's start-up, which all callers have.
		case isOwn && frame.Line > 0 && i != c.SiteFrame:
			// Only the user's lines tell callers apart usefully.
			parts = append(parts, fmt.Sprintf("%s:%d", frame.Function, frame.Line))
		default:
			parts = append(parts, cmp.Or(frame.Function, frame.Module))
		}
	}
	return cmp.Or(strings.Join(parts, " <- "), "(no caller)")
}

// summaryFrames picks the user's code and the library call that it makes. Where there is no such
// call, it picks the site's nearest callers. An index can be outside the stack.
func summaryFrames(c analyzer.Caller, withSite bool) []int {
	var picks []int
	if withSite {
		picks = append(picks, c.SiteFrame)
	}
	if c.OwnFrame < 0 || c.OwnFrame == c.SiteFrame {
		picks = append(picks, c.SiteFrame+1, c.SiteFrame+2, c.SiteFrame+3)
	} else {
		picks = append(picks, c.OwnFrame-1, c.OwnFrame)
	}
	return slices.Compact(picks)
}
