package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/units"
)

// describeHost is the triage's paragraph on host memory. It is the one place that says how the heap was seen.
func (s kindState) describeHost(r *analyzer.Report, k kind, opening string) paragraph {
	doubt := ""
	if hasSuspect(r) {
		s.peakByLibrary = nil // which would blame whoever found the heap full
		doubt = " Who makes it grow is unconfirmed."
		if slices.ContainsFunc(concerns(r), isConfirmedOnHost) {
			doubt = " Who makes a part of it grow is unconfirmed."
		}
	}
	if usesHeapMethod(r, analyzer.HeapMethodWindow) && !usesHeapMethod(r, analyzer.HeapMethodPreload) {
		// The window of --heap is partial by design, so that is not remarked on.
		text := opening + s.describeObjects(k) + " These are malloc's blocks, in the window of --heap." + doubt
		return paragraph{trendLabels[s.trend], text}
	}
	return s.labelled(s.describeResident(r, opening) + describeHeapMethods(r) + doubt)
}

func hasSuspect(r *analyzer.Report) bool {
	isSuspect := func(f analyzer.Finding) bool { return f.Unconfirmed && f.Verdict != analyzer.Benign }
	return slices.ContainsFunc(r.Findings, isSuspect) || slices.ContainsFunc(r.BaseFindings, isSuspect)
}

func isConfirmedOnHost(f *analyzer.Finding) bool {
	return f.Kind == analyzer.KindHost && !f.Unconfirmed && len(f.Stack) > 0
}

func heapMethodOf(p analyzer.Process) string { return p.Kinds[analyzer.KindHost].HeapMethod }

func usesHeapMethod(r *analyzer.Report, method string) bool {
	return slices.ContainsFunc(r.Processes, func(p analyzer.Process) bool { return heapMethodOf(p) == method })
}

// describeResident gives the most that was resident, and how much of that the traced calls took.
func (s kindState) describeResident(r *analyzer.Report, opening string) string {
	var resident int64
	for _, p := range r.Processes {
		resident = max(resident, peakResident(p.Totals))
	}
	var clauses []string
	if resident > 0 {
		clauses = append(clauses, fmt.Sprintf("at most %s resident in one process", units.Bytes(resident)))
	}
	if s.isUsed {
		took := "mapped at most"
		if usesHeapMethod(r, analyzer.HeapMethodPreload) {
			took = "held up to about"
		}
		peak := units.Bytes(s.peakBytes) + s.libraryShares()
		clauses = append(clauses, fmt.Sprintf("the traced calls %s %s", took, peak))
	}
	if len(clauses) == 0 {
		return strings.TrimRight(opening, ":. ") + "."
	}
	return opening + strings.Join(clauses, "; ") + "."
}

// heapMethods end the sentence "The heap was seen ...". The one that shows the most comes first.
var heapMethods = []struct{ name, words string }{
	{analyzer.HeapMethodPreload, "in the preloaded library's samples"},
	{analyzer.HeapMethodWindow, "in the window of --heap"},
	{analyzer.HeapMethodSample, "in the probes' short samples of malloc"},
	{analyzer.HeapMethodSteps, "only by the steps in which it grew"},
}

// describeHeapMethods is a sentence with a space before it, or empty if no heap was seen.
func describeHeapMethods(r *analyzer.Report) string {
	// A process that lasted a far shorter time than the job is one of its helpers.
	const helperShare = 0.1
	var longest float64
	for _, p := range r.Processes {
		longest = max(longest, p.Seconds)
	}
	counts := map[string]int{}
	for _, p := range r.Processes {
		if method := heapMethodOf(p); method != "" && p.Seconds >= helperShare*longest {
			counts[method]++
		}
	}
	var parts []string
	for _, method := range heapMethods {
		switch count := counts[method.name]; {
		case count == 0:
		case len(counts) == 1:
			parts = append(parts, method.words)
		default:
			parts = append(parts, fmt.Sprintf("%s (%s)", method.words, units.Count(count, "process")))
		}
	}
	if len(parts) == 0 {
		return ""
	}
	return " The heap was seen " + strings.Join(parts, ", and ") + "."
}
