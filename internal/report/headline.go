package report

import (
	"fmt"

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
	case f.Verdict == analyzer.Leak:
		return k.Title + " " + k.grows() + " without bound"
	case isFillingCache(f):
		return f.Cache + " is filling, below its bound"
	case f.Cache != "":
		return k.Title + " " + k.grows() + ", perhaps only as " + f.Cache + " fills"
	}
	return k.Title + " may be growing"
}

// headlineWithSite is for where the finding's stack is not shown.
func headlineWithSite(f *analyzer.Finding) string { return headline(f) + siteClause(f) }

// siteClause is " in exchange (halo.c:15)", or empty if the finding has no site.
func siteClause(f *analyzer.Finding) string {
	site, hasSite := siteName(f.Stack, f.SiteFrame)
	switch {
	case f.Cache != "" && f.Verdict != analyzer.Leak: // which has many
		return ""
	case f.Unconfirmed && hasSite:
		return ", perhaps in " + site + ", an unconfirmed suspect"
	case f.Unconfirmed:
		return ", with an unconfirmed suspect"
	case hasSite:
		return " in " + site + otherSites(f, site)
	default:
		return ""
	}
}

// otherSites is " and 30 other sites" if a heap's growth is spread so thinly that its heaviest site has under half.
func otherSites(f *analyzer.Finding, heaviest string) string {
	if f.HeapMethod != analyzer.HeapMethodPreload {
		return ""
	}
	shares := sharesBySite(f)
	if len(shares) < 2 || shares[heaviest] >= 0.5 {
		return ""
	}
	return " and " + units.Count(len(shares)-1, "other site")
}

// title heads a finding whose stack is shown.
func title(f *analyzer.Finding) string {
	if f.Unconfirmed {
		return headline(f) + "; the suspect is unconfirmed"
	}
	return headline(f)
}

// confirmClause is "; to settle it: mrtrace run -- ...", or empty if the finding is no suspect.
func confirmClause(f *analyzer.Finding) string {
	if f.ConfirmWith == "" {
		return ""
	}
	return "; to settle it: " + f.ConfirmWith
}

func siteName(stack []analyzer.Frame, site int) (name string, hasSite bool) {
	if site < 0 || site >= len(stack) {
		return "", false
	}
	return fmt.Sprintf("%s (%s)", frameName(stack[site]), framePlace(stack[site])), true
}
