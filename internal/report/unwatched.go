package report

import (
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/catalog/middleware"
)

// unwatchedTitles is the like of "Slingshot registrations, AMD GPU memory", or empty.
func unwatchedTitles(r *analyzer.Report) string {
	var titles []string
	for _, name := range r.UnwatchedHardware {
		titles = append(titles, middleware.HardwareNamed(name).Title)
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
	isNetwork := func(name string) bool { return middleware.HardwareNamed(name).IsNetwork }
	return slices.ContainsFunc(r.UnwatchedHardware, isNetwork)
}
