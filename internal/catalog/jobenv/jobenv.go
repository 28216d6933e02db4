// Package jobenv reads a process's rank and job from its launcher's variables, and a launcher's command line.
// An environment is a list of NAME=value entries.
//
// What it knows is in the tables of table.go. To add a launcher that is run as acmerun and gives
// each rank ACME_RANK, ACME_SIZE and ACME_JOB, add
//
//	{rank: "ACME_RANK", sizes: []string{"ACME_SIZE"}},
//
// to launchers, above any launcher or scheduler that it can run under. If users name its jobs, add "ACME_JOB"
// to jobVariables. If they write `mrtrace run acmerun ...`, add
//
//	"acmerun": startsHere,
//
// to programs. Traces then keep those variables, and the tests try the new rows.
package jobenv

import (
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/internal/catalog/middleware"
)

// Lookup returns a variable's value, or "".
func Lookup(environment []string, name string) string {
	for _, entry := range environment {
		if value, found := strings.CutPrefix(entry, name+"="); found {
			return value
		}
	}
	return ""
}

// Keep returns the entries that are launchers' variables or libraries' settings.
// Nothing else of an environment may enter a trace.
func Keep(environment []string) []string {
	const maxEntryLength, maxEntries = 512, 256
	var kept []string
	for _, entry := range environment {
		if len(kept) < maxEntries && len(entry) <= maxEntryLength && isKept(entry) {
			kept = append(kept, entry)
		}
	}
	return kept
}

func isKept(entry string) bool {
	name, _, _ := strings.Cut(entry, "=")
	return slices.Contains(launcherVariables, name) || entry == slurmBatchEntry || middleware.IsSetting(name)
}

// launcherVariables are all that the tables name.
var launcherVariables = func() []string {
	names := append([]string{slurmStep}, jobVariables...)
	for _, l := range launchers {
		names = append(names, l.rank, l.localRank, l.onlyIf)
		names = append(names, l.sizes...)
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}()
