package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/units"
)

// Answer is the report in a word, such as "LEAK" or "ok", and a sentence with no full stop.
// The sentence has the job's own names, and is not yet [Printable].
func Answer(r *analyzer.Report) (verdict, sentence string) {
	verdict, sentence = mainAnswer(r)
	before, after := caveats(r)
	return verdict, strings.Join(slices.Concat(before, []string{sentence}, after), "; ")
}

func mainAnswer(r *analyzer.Report) (verdict, sentence string) {
	verdict = strings.ToUpper(string(r.Verdict))
	found := causesOf(r, concerns(r))
	switch {
	case len(found) > 0:
		sentence = title(found[0].lead)
		if len(found) > 1 {
			sentence += ", and " + units.Count(len(found)-1, "more finding")
		}
	case r.Verdict != analyzer.Benign:
		sentence = "nothing was seen to pile up, but the trace does not settle it"
		if len(r.Warnings) > 0 {
			sentence += " (see the warnings)"
		}
	default:
		verdict = "ok"
		sentence = allClear(r)
		for _, f := range fillingCaches(r) {
			sentence += "; " + title(f)
		}
	}
	return verdict, sentence
}

// caveats are the clauses that go before and after the answer.
func caveats(r *analyzer.Report) (before, after []string) {
	if missing := missingRanks(r); missing != "" {
		before = append(before, missing)
	}
	if killed := killedProcesses(r); len(killed) > 0 && killed[0].End == analyzer.EndOOMKilled {
		before = append(before, processName(killed[0])+" was killed for lack of memory")
	}
	if titles := unwatchedTitles(r); titles != "" {
		after = append(after, "not watched: "+titles)
	}
	return before, after
}

// Brief is the answer for where no more of the report is shown, such as "ok, no leak". If it
// names a suspect, it ends in the command that would settle that. It is not yet [Printable].
func Brief(r *analyzer.Report) string {
	verdict, sentence := Answer(r)
	brief := verdict + ", " + sentence
	if found := concerns(r); len(found) > 0 {
		brief += confirmClause(found[0])
	}
	return brief
}

// allClear claims no more than was watched and shown.
func allClear(r *analyzer.Report) string {
	hasHits := slices.ContainsFunc(r.Suppressions, func(s analyzer.Suppression) bool { return s.Hits > 0 })
	// No total stands in for managed memory, so it is unwatched wherever there were no probes.
	wasOnlySampled := r.Triage[analyzer.KindCUDAManaged] == analyzer.Unwatched
	switch {
	case len(r.BaseFindings) > 0 || hasHits:
		return "nothing piles up but what is known already"
	case wasOnlySampled:
		return "no leak in what was sampled"
	case len(r.UnwatchedHardware) > 0:
		return "no leak in what was watched"
	default:
		return "no leak"
	}
}

// concerns are the findings that are not benign.
func concerns(r *analyzer.Report) []*analyzer.Finding {
	var found []*analyzer.Finding
	for i := range r.Findings {
		if r.Findings[i].Verdict != analyzer.Benign {
			found = append(found, &r.Findings[i])
		}
	}
	return found
}

func isFillingCache(f *analyzer.Finding) bool { return f.Cache != "" && f.Verdict == analyzer.Benign }

func fillingCaches(r *analyzer.Report) (found []*analyzer.Finding) {
	for i := range r.Findings {
		if isFillingCache(&r.Findings[i]) {
			found = append(found, &r.Findings[i])
		}
	}
	return found
}

// shownFindings are those that people are shown. A cache is no concern, but it answers why memory grows.
func shownFindings(r *analyzer.Report) []*analyzer.Finding {
	return append(concerns(r), fillingCaches(r)...)
}

// extent says how much was traced, as in "3 processes for 35.6 s".
func extent(r *analyzer.Report) string {
	var longest float64
	for _, process := range r.Processes {
		longest = max(longest, process.Seconds)
	}
	return fmt.Sprintf("%s for %s", units.Count(len(r.Processes), "process"), duration(longest))
}

// overview is all that is known beside the findings.
func overview(r *analyzer.Report) []paragraph {
	return slices.Concat(triage(r), unwatchedParagraphs(r), kernelTotals(r), jobParagraphs(r), endParagraphs(r))
}
