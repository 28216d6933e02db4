package growth

import (
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/stacks"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// loaders are the functions under which a program's code is loaded and set up.
var loaders = map[string]bool{
	"_dl_init":                         true,
	"_dl_start_user":                   true,
	"dlopen":                           true,
	"Py_InitializeFromConfig":          true,
	"PyImport_ImportModuleLevelObject": true,
	"import_find_and_load":             true,
	"_find_and_load":                   true, // its frame in Python
}

// finalizers are those under which it is torn down, however long that takes.
var finalizers = map[string]bool{
	"__run_exit_handlers": true,
	"exit":                true,
	"MPI_Finalize":        true,
	"PMPI_Finalize":       true,
	"ompi_mpi_finalize":   true,
	"Py_FinalizeEx":       true,
}

func isUnder(site *sites.Site, functions map[string]bool) bool {
	return slices.ContainsFunc(site.Stack.Frames, func(f stacks.Frame) bool { return functions[f.Function] })
}

func isStartUpSite(site *sites.Site) bool { return site.Stack.IsStartUp || isUnder(site, loaders) }

// withoutTeardown returns the sites that are not under a finalizer, and when
// the first of the others made a block. That is the given end if there are none.
func withoutTeardown(all sites.Group, end time.Duration) (rest sites.Group, teardown time.Duration) {
	teardown = end
	for _, site := range all {
		if !isUnder(site, finalizers) {
			rest = append(rest, site)
			continue
		}
		for _, blocks := range slices.Concat(site.Living, site.Released) {
			teardown = min(teardown, blocks.BornFrom)
		}
	}
	return rest, teardown
}

// excusedIn returns the time in which a start-up can be going on, given when libraries were loaded.
func excusedIn(traced sites.Period, loads ledger.History) sites.Period {
	latest := min(traced.End, traced.Start+limits.LongestStartUp)
	lastLoad := traced.Start
	if early, _ := loads.Split(latest); len(early) > 0 {
		lastLoad = max(lastLoad, early[len(early)-1].To)
	}
	return sites.Period{Start: traced.Start, End: min(latest, lastLoad+limits.StartUpAfterLoad)}
}

// withoutStartUp returns the sites that are to be judged, and the time after the start-up. That lasts
// while, most of the time, most of what stays comes from imports and their like. A late import does not prolong it.
func withoutStartUp(all sites.Group, traced sites.Period, loads ledger.History) (rest sites.Group, work sites.Period) {
	excused := excusedIn(traced, loads)
	type tally struct {
		lead      int64 // the start-up's bytes, less the others'
		lastBirth time.Duration
	}
	cell := ledger.CellWidth(traced.Length())
	tallies := make([]tally, max(excused.Length(), 0)/cell+1)
	for _, site := range all {
		isStartUp := isStartUpSite(site)
		var lastBirth time.Duration
		for _, blocks := range slices.Concat(site.Living, site.Released) {
			lastBirth = max(lastBirth, blocks.BornTo)
			isBrief := blocks.DiedTo > 0 && blocks.Longest < cell
			if isBrief || blocks.BornTo < excused.Start || blocks.BornTo > excused.End {
				continue
			}
			t := &tallies[(blocks.BornTo-excused.Start)/cell]
			if isStartUp {
				t.lead += blocks.Amount.Bytes
				t.lastBirth = max(t.lastBirth, blocks.BornTo)
			} else if site.Stack.End == trace.StackWhole { // or the loader may be in the part that is missing
				t.lead -= blocks.Amount.Bytes
			}
		}
		if !isStartUp || lastBirth > excused.End {
			rest = append(rest, site)
		}
	}

	work = traced
	var majority, best int
	for _, t := range tallies {
		if t.lead <= 0 {
			majority--
			continue
		}
		majority++
		if majority >= best {
			best = majority
			work.Start = t.lastBirth
		}
	}
	return rest, work
}
