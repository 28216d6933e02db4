// Package analyzer turns mrtrace's traces into lifetimes and findings. It
// needs no privilege, no device and none of the traced job's files.
package analyzer

import (
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/units"
)

// Options are the settings of an analysis. The zero value is the default.
type Options struct {
	// InUseAt is the time of Site.InUse, from the start of each trace.
	InUseAt time.Duration
	// From and To limit the analysis to a stretch, as if a tracer had attached and detached
	// then. They count from the start of each trace. A To of 0 is its end.
	From, To     time.Duration
	Suppressions []Suppression
	// Base is the report of an earlier run. What that found too goes to Report.BaseFindings.
	Base *Report
}

// Analyzer gathers traces into one report. It is not safe for concurrent use.
type Analyzer struct {
	options         Options
	report          Report
	traceIDs        map[string]string
	cgroups         map[string]bool
	base            baseline
	findings, known findings
	warnings        warnings
}

// New returns an analyzer that has no traces yet.
func New(options Options) *Analyzer {
	a := &Analyzer{options: options, report: Report{Schema: 1, Verdict: Benign}, traceIDs: map[string]string{}, cgroups: map[string]bool{}}
	for _, s := range options.Suppressions {
		a.report.Suppressions = append(a.report.Suppressions, Suppression{Pattern: s.Pattern, File: s.File, Line: s.Line})
	}
	if options.Base != nil {
		a.base = baselineOf(options.Base)
	}
	return a
}

// Add reads a trace. Name is for messages. Of a damaged trace it takes the
// sound start, and the report warns of the rest. After an error, the report is as it was.
func (a *Analyzer) Add(name string, contents io.Reader) error {
	t, err := replay(contents, a.options)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if first, seen := a.traceIDs[t.Header.TraceID]; seen {
		if first != name {
			a.warnings.add(fmt.Sprintf("%s is the same trace as %s, and counts once", name, first))
		}
		return nil
	}
	a.traceIDs[t.Header.TraceID] = name

	switch {
	case t.damage != nil:
		a.warnings.add(fmt.Sprintf("%s is damaged (%v); only its first %s are reported", name, t.damage, units.Duration(t.Now)))
	case !t.Finished:
		a.warnings.add(fmt.Sprintf("%s is incomplete: mrtrace was killed or is still writing it, or the file was cut; it covers the first %s", name, units.Duration(t.Now)))
	}
	if t.damage != nil || !t.Finished || t.Lost.Total() > 0 {
		a.report.Verdict = Undecided
	}
	if t.Unknown > 0 {
		a.warnings.add(fmt.Sprintf("%s has %s that only a newer mrtrace understands", name, units.Count(t.Unknown, "event")))
	}
	if g := t.GPU; g != nil {
		a.report.GPUs = append(a.report.GPUs, GPUTotals{t.Header.Host, g.Used, g.Total, g.Explained, g.BAR1Used, g.BAR1Total, g.BAR1Explained})
	}
	a.report.LostEvents += t.Lost.Total()
	a.report.LostSyscalls += t.Lost.Syscalls
	a.addProcesses(t)
	return nil
}

// Report returns the report on the traces so far.
func (a *Analyzer) Report() *Report {
	r := a.report
	r.Processes, r.Sites, r.GPUs = list(r.Processes), list(r.Sites), list(r.GPUs)
	r.Cgroups, r.Suppressions, r.Triage = list(r.Cgroups), list(r.Suppressions), triage(r.Processes)
	r.Findings, r.BaseFindings, r.Warnings = a.findings.ranked(), a.known.ranked(), a.warnings.texts()
	if r.LostEvents > 0 {
		r.Warnings = slices.Insert(r.Warnings, 0, fmt.Sprintf("lost %s, so the counts are not exact; a larger --ring-size absorbs longer bursts", units.Count(r.LostEvents, "event")))
	}
	if len(r.Findings) > 0 && r.Findings[0].Verdict.AtLeast(r.Verdict) {
		r.Verdict = r.Findings[0].Verdict
	}
	return &r
}

// list copies a slice, and is never nil.
func list[T any](items []T) []T { return append([]T{}, items...) }
