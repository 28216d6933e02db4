package report

import (
	"fmt"
	"maps"
	"slices"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/analysis/rules"
	"github.com/mrtrace/mrtrace/internal/units"
)

// headline says in a few words what a finding is.
func headline(f *analyzer.Finding) string {
	k := kindNamed(f.Kind)
	if words := rules.Headline(f.Rule, f.Unexplained, k.Title); words != "" {
		return words
	}
	switch {
	case isFillingCache(f):
		return f.Cache + " is filling, below its bound"
	case f.Verdict == analyzer.Leak && f.Objects != "":
		return f.Objects + " are not released"
	case f.Verdict == analyzer.Leak:
		return k.Title + " " + k.grows() + callClause(f)
	case f.Cache != "":
		return k.Title + " " + k.grows() + ", perhaps only as " + f.Cache + " fills"
	}
	return k.Title + " may be growing"
}

// callClause is " in MPI_Start", or empty. A script's calls go by their library, as it has other names for them.
func callClause(f *analyzer.Finding) string {
	call, hasCall := frameAt(f.Stack, f.CallFrame)
	site, _ := frameAt(f.Stack, f.SiteFrame)
	isPlainCall := call.Library == "the system" || call.Library == "Python" ||
		call.Library == "installed headers" || f.CallFrame == 0
	isOwnScript := call.Library == "" && call.Language != ""
	switch {
	case !hasCall || f.Unconfirmed || isPlainCall || isOwnScript:
		return ""
	case f.Call == "" || site.Language == analyzer.LanguagePython && !f.SuspectsLibrary:
		return " in " + call.Library
	}
	return " in " + shortName(f.Call)
}

// title is the site and the headline, as in "halo.c:15 in exchange: MPI datatypes are not released".
func title(f *analyzer.Finding) string {
	return titleAt(f, siteOf(f))
}

// siteOf names a finding's site, or is empty. In a stripped program, the library's function says more than an address.
func siteOf(f *analyzer.Finding) string {
	index := f.SiteFrame
	site, _ := frameAt(f.Stack, index)
	allocation, _ := frameAt(f.Stack, f.AllocationFrame)
	if site.Function == "" && f.AllocationFrame > 0 && allocation.Function != "" {
		index = f.AllocationFrame
	}
	name, _ := siteName(f.Stack, index)
	return name
}

// titleAt takes the site's name, or "" for none.
func titleAt(f *analyzer.Finding, site string) string {
	switch {
	case f.Unconfirmed && site != "":
		return headline(f) + "; unconfirmed suspect: " + site
	case f.Unconfirmed:
		return headline(f) + "; the suspect is unconfirmed"
	case site != "":
		return site + otherSites(f) + ": " + headline(f)
	}
	return headline(f)
}

// otherSites is " and 30 other sites" if a heap's growth is spread so thinly that no site has a fair part.
func otherSites(f *analyzer.Finding) string {
	const fairPart = 0.25
	if f.HeapMethod != analyzer.HeapMethodPreload || f.Objects != "" {
		return ""
	}
	shares := sharesBySite(f)
	if len(shares) < 2 || slices.Max(slices.Collect(maps.Values(shares))) >= fairPart {
		return ""
	}
	return " and " + units.Count(len(shares)-1, "other site")
}

// confirmClause is "; to settle it: mrtrace run -- ...", or empty if the finding is no suspect.
func confirmClause(f *analyzer.Finding) string {
	if f.ConfirmWith == "" {
		return ""
	}
	return "; to settle it: " + f.ConfirmWith
}

func frameAt(stack []analyzer.Frame, i int) (frame analyzer.Frame, exists bool) {
	if i < 0 || i >= len(stack) {
		return analyzer.Frame{}, false
	}
	return stack[i], true
}

// siteName is "halo.c:15 in exchange", or without a line "exchange (solver)".
func siteName(stack []analyzer.Frame, site int) (name string, hasSite bool) {
	const longestName = 60
	frame, hasSite := frameAt(stack, site)
	switch {
	case !hasSite:
		return "", false
	case frame.Line > 0:
		return framePlace(frame) + " in " + elide(shortName(frameName(frame)), longestName), true
	}
	return fmt.Sprintf("%s (%s)", elide(shortName(frameName(frame)), longestName), framePlace(frame)), true
}
