package main

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
)

// grade is how a report compares with a case's label.
type grade string

const (
	right      grade = "right"
	suspect    grade = "suspect"     // the only lines are marked as unconfirmed
	wrongLine  grade = "WRONG LINE"  // a confident finding's stack is not the leak's, whatever else is found
	vague      grade = "vague"       // it says leak, and not where or what
	undecided  grade = "undecided"   // with or without a stack
	missed     grade = "MISS"        // it says ok, or not all that the label asks for
	falseAlarm grade = "FALSE ALARM" // a leak or a hazard in a healthy job, even as a suspect
	failed     grade = "FAILED"      // the job could not be built, run or reported on
)

// result is the score of one trace.
type result struct {
	grade grade
	note  string // what the report says instead, if it is not right

	namesOwnLine bool  // each marked line is one that a finding calls the user's own
	isOneFinding bool  // each marked line has one, and any other is linked to one of those
	givesAdvice  bool  // the report says what the case's advice asks for
	foundBytes   int64 // in the findings that are right
	lostBytes    int64 // by the job's own account
}

const (
	leastSizedBytes = 4 << 20
	sizeTolerance   = 0.25
)

// isSized reports whether a leak was found that is large enough for its size to be scored.
func (r result) isSized() bool { return r.foundBytes > 0 && r.lostBytes >= leastSizedBytes }

func (r result) sizeRatio() float64 { return float64(r.foundBytes) / float64(r.lostBytes) }

func (r result) hasRightSize() bool {
	return r.isSized() && r.sizeRatio() >= 1-sizeTolerance && r.sizeRatio() <= 1+sizeTolerance
}

// score grades what is kept of a case.
func (w *workspace) score(c fieldCase, ways []way, markers []marker) row {
	scored := row{fieldCase: c}
	for _, how := range ways {
		scored.results = append(scored.results, w.scoreTrace(c, how, markers))
	}
	return scored
}

func (w *workspace) scoreTrace(c fieldCase, how way, markers []marker) result {
	kept := w.loadOutcome(c, how)
	if kept.Failure != "" {
		return result{grade: failed, note: kept.Failure}
	}
	command := exec.Command(w.mrtrace, "report", "--format", "json", w.kept(c, how, ".mrt"))
	if c.want == unwatched {
		command.Args = append(command.Args, w.kept(c, how, sampledExtension))
	}
	var report analyzer.Report
	output, err := command.Output()
	if err == nil {
		err = json.Unmarshal(output, &report)
	}
	if err != nil {
		return result{grade: failed, note: "mrtrace report: " + err.Error()}
	}
	r := gradeReport(c, markers, &report)
	r.lostBytes = kept.LostBytes
	spent := cpuTime(command.ProcessState)
	if r.grade == right && c.reportLimit > 0 && spent > c.reportLimit {
		return result{grade: missed, note: "the report takes " + spent.Round(time.Second).String()}
	}
	return r
}

func gradeReport(c fieldCase, markers []marker, report *analyzer.Report) result {
	findings := where(report.Findings, func(f analyzer.Finding) bool { return f.Verdict != analyzer.Benign })
	var r result
	switch c.want {
	case healthy:
		r.grade = gradeHealthy(report.Verdict)
	case unwatched:
		r.grade = missed
		if report.Triage[analyzer.KindCUDADevice] == analyzer.Unwatched {
			r.grade = right
		}
	default:
		r = gradeFault(c, markers, report, findings)
	}
	if r.grade != right && r.note == "" {
		r.note = summarize(report, findings)
	}
	return r
}

func gradeHealthy(verdict analyzer.Verdict) grade {
	switch verdict {
	case analyzer.Benign:
		return right
	case analyzer.Undecided:
		return undecided
	}
	return falseAlarm
}

func gradeFault(c fieldCase, markers []marker, report *analyzer.Report, findings []analyzer.Finding) result {
	verdict := analyzer.Leak
	if c.want == hazard {
		verdict = analyzer.Hazard
	}
	isMarked := func(f analyzer.Finding) bool {
		return slices.ContainsFunc(markers, func(m marker) bool { return m.isOnStack(f) })
	}
	confident := where(findings, func(f analyzer.Finding) bool { return f.Verdict.AtLeast(verdict) && !f.Unconfirmed })
	found := where(confident, isMarked)
	wrong := where(findings, func(f analyzer.Finding) bool { return blamesLine(f) && len(markers) > 0 && !isMarked(f) })

	r := result{givesAdvice: says(c.advice, findings, report.Warnings)}
	isFound := coversAll(markers, found, marker.isOnStack)
	isExplained := len(markers) == 0 && says(c.advice, confident, nil)
	isDoubted := c.want == doubt && report.Verdict != analyzer.Benign && r.givesAdvice
	switch {
	case len(wrong) > 0:
		r.grade = wrongLine
		r.note = describe(wrong[0])
	case isFound || isExplained || isDoubted:
		r.grade = right
		r.namesOwnLine = coversAll(markers, found, marker.isNamed)
		r.isOneFinding = len(markers) > 0 && countCauses(report) == len(markers)
		for _, f := range found {
			r.foundBytes += f.Bytes
		}
	case len(found) > 0:
		r.grade = missed
	case slices.ContainsFunc(findings, func(f analyzer.Finding) bool { return f.Unconfirmed }):
		r.grade = suspect
	case report.Verdict == analyzer.Leak:
		r.grade = vague
	case report.Verdict == analyzer.Undecided:
		r.grade = undecided
	default:
		r.grade = missed
	}
	return r
}

// countCauses counts the findings that are neither benign nor linked to an earlier one.
func countCauses(report *analyzer.Report) (count int) {
	for i, f := range report.Findings {
		if f.Verdict != analyzer.Benign && (len(f.Linked) == 0 || f.Linked[0] > i) {
			count++
		}
	}
	return count
}

// blamesLine reports whether a finding gives a stack with no hedge.
func blamesLine(f analyzer.Finding) bool {
	return f.Verdict.AtLeast(analyzer.Hazard) && !f.Unconfirmed && len(f.Stack) > 0
}

// coversAll reports whether there are markers, and each has a finding that it matches.
func coversAll(markers []marker, findings []analyzer.Finding, matches func(marker, analyzer.Finding) bool) bool {
	for _, m := range markers {
		if !slices.ContainsFunc(findings, func(f analyzer.Finding) bool { return matches(m, f) }) {
			return false
		}
	}
	return len(markers) > 0
}

// says reports whether the sentences of the findings, or the warnings, match a case's advice.
func says(advice string, findings []analyzer.Finding, warnings []string) bool {
	sentences := slices.Clone(warnings)
	for _, f := range findings {
		sentences = append(sentences, f.Evidence, f.Advice, f.Unexplained, f.Library+" "+f.LibraryVersion)
		for _, setting := range f.Settings {
			sentences = append(sentences, setting.Name)
		}
	}
	return advice != "" && slices.ContainsFunc(sentences, regexp.MustCompile(advice).MatchString)
}

func where(findings []analyzer.Finding, keep func(analyzer.Finding) bool) []analyzer.Finding {
	return slices.DeleteFunc(slices.Clone(findings), func(f analyzer.Finding) bool { return !keep(f) })
}

// summarize says in a line what a report has first.
func summarize(report *analyzer.Report, findings []analyzer.Finding) string {
	if len(findings) > 0 {
		return describe(findings[0])
	}
	if report.Verdict == analyzer.Undecided && len(report.Warnings) > 0 {
		return report.Warnings[0]
	}
	return "no finding"
}

func describe(f analyzer.Finding) string {
	words := []string{string(f.Verdict), f.Rule, "of", f.Kind, f.Unexplained, fmt.Sprintf("(%d KiB)", f.Bytes>>10)}
	if f.SiteFrame >= 0 && f.SiteFrame < len(f.Stack) {
		site := f.Stack[f.SiteFrame]
		words = append(words, "in", site.Function, site.Module)
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}
