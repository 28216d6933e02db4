package report

import (
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/analyzer"
)

// unwatchedTitles is the like of "Slingshot registrations, AMD GPU memory", or empty.
func unwatchedTitles(r *analyzer.Report) string {
	var titles []string
	for _, h := range r.UnwatchedHardware {
		titles = append(titles, h.Title)
	}
	return strings.Join(titles, ", ")
}

func unwatchedParagraphs(r *analyzer.Report) []paragraph {
	if len(r.UnwatchedHardware) == 0 {
		return nil
	}
	return []paragraph{{trendLabels[analyzer.Unwatched], unwatchedTitles(r) + ": not watched (see the notes)."}}
}

// hasUnwatchedNetwork reports whether RDMA can have gone past libibverbs.
func hasUnwatchedNetwork(r *analyzer.Report) bool {
	return slices.ContainsFunc(r.UnwatchedHardware, func(h analyzer.Hardware) bool { return h.IsNetwork })
}
