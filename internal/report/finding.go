package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/analysis/rules"
	"github.com/mrtrace/mrtrace/internal/units"
)

// findingView is a cause in words, for the text and the HTML report to lay out.
type findingView struct {
	*analyzer.Finding
	Title  string
	Who    string // its ranks or processes
	Amount string // with the rate
	Limit  string // the one that is reached first, as a sentence
	Where  string // its hosts, and how its ranks differ
	// Linked has a sentence for each other finding of the same cause.
	Linked []string

	Rows, Beyond           []stackRow
	OtherRows, OtherBeyond []stackRow
	// Shares are those of its callers. A suspect has none, as they would only say who found the heap full.
	Shares []string
}

// detail says how much of a finding is shown.
type detail struct {
	folding
	shares int
}

func viewFinding(c cause, r *analyzer.Report, d detail) findingView {
	f := c.lead
	view := findingView{
		Finding: f,
		Title:   title(f),
		Who:     describeWho(f, r),
		Amount:  describeAmount(f),
		Where:   describeWhere(f, r),
	}
	if limit := describeLimit(f); limit != "" {
		view.Limit = strings.ToUpper(limit[:1]) + limit[1:] + "."
	}
	for _, other := range c.others {
		view.Linked = append(view.Linked, describeLinked(other, f, r))
	}
	fold := d.folding
	if !f.SuspectsLibrary { // whose authors need its frames
		fold.inside = 0
	}
	view.Rows, view.Beyond = foldStack(f.Stack, keyFrames{f.SiteFrame, f.CallFrame, f.AllocationFrame}, fold)
	fold.callers /= 2
	fold.inside = 0
	view.OtherRows, view.OtherBeyond = foldStack(f.OtherStack, keyFrames{f.OtherOwnFrame, noFrame, noFrame}, fold)
	if !f.Unconfirmed && d.shares > 0 {
		view.Shares = callerShares(f, d.shares)
	}
	return view
}

// describeAmount writes "80 MiB in 80 regions on rxe0, +8 MiB/s in all", or "6.1 MiB ± 8% in about 900 blocks".
func describeAmount(f *analyzer.Finding) string {
	hasSizes := kindNamed(f.Kind).hasSizes()
	count := units.Count(f.Count, countedNoun(f))
	if f.BytesMargin > 0 {
		count = "about " + units.Count(twoFigures(f.Count), countedNoun(f))
	}
	size := units.Estimate(f.Bytes, f.BytesMargin)
	var text string
	switch {
	case !hasSizes, f.Count > 0 && f.Bytes == 0:
		text = count
	case f.Count > 0:
		text = size + " in " + count
	default:
		text = size
	}
	if f.Sampled && f.BytesMargin == 0 {
		text += " (sampled)"
	}
	if len(f.Devices) > 0 {
		text += " on " + strings.Join(f.Devices, ", ")
	}
	if hasSizes && f.BytesPerSecond > 0 {
		text += fmt.Sprintf(", +%s/s", units.Bytes(f.BytesPerSecond))
		if len(f.Processes) > 1 {
			text += " in all"
		}
	}
	return text
}

// countsSteps reports whether a finding is of a heap whose blocks were not followed one by one.
func countsSteps(f *analyzer.Finding) bool {
	return f.Sampled && f.HeapMethod != analyzer.HeapMethodPreload && f.HeapMethod != analyzer.HeapMethodWindow
}

// countedNoun is what a finding's Count counts.
func countedNoun(f *analyzer.Finding) string {
	// A failed release has a second stack only if its object is known.
	releasesNoObject := f.Rule == analyzer.RuleFailedRelease && len(f.OtherStack) == 0
	switch {
	case countsSteps(f):
		return "step"
	case f.Rule == analyzer.RuleFailedAcquire, releasesNoObject:
		return "call"
	case f.Rule == analyzer.RuleFailedRelease && len(f.Stack) > 0 && f.Stack[0].Function == "ibv_dealloc_pd":
		return "object" // of any kind that blocks it
	case rules.CountedNoun(f.Unexplained) != "":
		return rules.CountedNoun(f.Unexplained)
	case f.Unexplained != "" && f.Unexplained != analyzer.UnexplainedRegions:
		plural := strings.ReplaceAll(f.Unexplained, "-", " ") // such as "queue pairs"
		return strings.TrimSuffix(plural, "s")
	default:
		return kindNamed(f.Kind).noun()
	}
}

// describeLimit is "the memlock limit (1 GiB) is reached in about 2 min", or empty.
func describeLimit(f *analyzer.Finding) string {
	if f.Limit == "" {
		return ""
	}
	limit := fmt.Sprintf("%s (%s)", limitName(f.Limit), kindNamed(f.Kind).quantity(f.LimitValue))
	if words, isNumber := numberLimits[f.Limit]; isNumber {
		limit = fmt.Sprintf(words.format, units.Count(f.LimitValue, words.noun))
	}
	if f.SecondsToLimit < 1 {
		return limit + " has been reached"
	}
	return fmt.Sprintf("%s is reached in about %s", limit, duration(f.SecondsToLimit))
}

// describeWho names a finding's ranks, or else its processes.
func describeWho(f *analyzer.Finding, r *analyzer.Report) string {
	first := &r.Processes[f.Processes[0]]
	if len(f.Ranks) == 0 {
		who := commandAndPID(first)
		if others := len(f.Processes) - 1; others > 0 {
			who += fmt.Sprintf(" and %d more", others)
		}
		return who
	}
	watched := map[int]bool{}
	for _, process := range r.Processes {
		if process.Rank != nil && process.Job == first.Job {
			watched[*process.Rank] = true
		}
	}
	who := fmt.Sprintf("%s of %d", rankList(f.Ranks), len(watched))
	if len(r.Jobs) > 1 && first.Job != "" {
		who = fmt.Sprintf("job %s, %s", first.Job, who)
	}
	return who
}

// describeWhere names a finding's hosts if there are several to choose from, and says how its ranks differ.
func describeWhere(f *analyzer.Finding, r *analyzer.Report) string {
	var hosts []string
	for _, id := range f.Processes {
		if host := r.Processes[id].Host; !slices.Contains(hosts, host) {
			hosts = append(hosts, host)
		}
	}
	var sentences []string
	if slices.ContainsFunc(r.Processes, func(p analyzer.Process) bool { return p.Host != hosts[0] }) {
		sentences = append(sentences, "On "+shortList(hosts)+".")
	}
	spread := f.Spread
	differsByOverATenth := 10*(spread.Most-spread.Least) > spread.Most
	if len(f.Ranks) > 1 && differsByOverATenth {
		sentences = append(sentences, fmt.Sprintf("In each rank from %s to %s, with a median of %s.",
			units.Bytes(spread.Least), units.Bytes(spread.Most), units.Bytes(spread.Median)))
	}
	if len(f.Outliers) > 0 {
		sentences = append(sentences, fmt.Sprintf("Outliers: %s.", rankList(f.Outliers)))
	}
	return strings.Join(sentences, " ")
}

// describeLinked says what a finding adds to the lead of its cause.
func describeLinked(f, lead *analyzer.Finding, r *analyzer.Report) string {
	site := siteOf(f)
	if site == siteOf(lead) {
		site = ""
	}
	text := "Same cause: " + titleAt(f, site)
	if who := describeWho(f, r); who != describeWho(lead, r) {
		text += ", in " + who
	}
	text += " (" + describeAmount(f) + ")."
	if f.ReleaseCall != "" && f.ReleaseCall != lead.ReleaseCall {
		text += " Those need " + f.ReleaseCall + "."
	}
	return text
}
