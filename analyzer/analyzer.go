// Package analyzer turns mrtrace's traces into lifetimes and findings. It
// needs no privilege, no device and none of the traced job's files.
package analyzer

import (
	"bytes"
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
	// DebugDirs are searched for files with the build IDs of modules that had no symbols or no lines.
	DebugDirs []string
	// Curves has the report's Curves filled in.
	Curves bool
}

// Analyzer gathers traces into one report. It uses several cores, and is not safe for concurrent use.
type Analyzer struct {
	options            Options
	report             Report
	traceIDs           map[string]string
	catalog            *catalog
	queue              []*task
	head               bytes.Buffer // see smallTrace
	jobs               jobs
	exports            exports
	postponed          []postponed
	cgroups            map[string]bool
	base               baseline
	findings, known    findings
	warnings, tooShort warnings
}

// New returns an analyzer that has no traces yet.
func New(options Options) *Analyzer {
	a := &Analyzer{options: options, report: Report{Schema: 1, Verdict: Benign}, traceIDs: map[string]string{}, cgroups: map[string]bool{}}
	a.catalog, a.exports = newCatalog(options.DebugDirs), exports{}
	a.jobs = jobs{byID: map[string]*Job{}, byLaunch: map[string]string{}, isLaunched: map[string]bool{}}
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
//
// If contents is an io.Seeker, imports are joined to their owners in the other traces of the same node.
func (a *Analyzer) Add(name string, contents io.Reader) error {
	var start int64
	seeker, canSeek := contents.(io.Seeker)
	if canSeek {
		position, err := seeker.Seek(0, io.SeekCurrent)
		start, canSeek = position, err == nil
	}
	a.head.Reset()
	if _, err := a.head.ReadFrom(io.LimitReader(contents, smallTrace)); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	head := bytes.Clone(a.head.Bytes())
	k, all := &task{name: name}, io.Reader(bytes.NewReader(head))
	if len(head) == smallTrace {
		all = io.MultiReader(all, contents)
	} else if canSeek {
		k.contents = head
	}
	t, reader, err := a.open(all)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if first, seen := a.traceIDs[t.Header.TraceID]; seen {
		if first != name {
			a.finishTasks(0) // whose warnings come first
			a.warnings.add(fmt.Sprintf("%s is the same trace as %s, and counts once", name, first))
		}
		return nil
	}
	if k.trace = t; len(head) < smallTrace && !a.options.choosesTimes() {
		a.traceIDs[t.Header.TraceID] = name
		a.enqueue(k, func() { t.replay(reader, a.options, nil) })
		return nil
	}

	a.finishTasks(1)
	if err := t.replayAhead(reader, a.options, nil); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	a.traceIDs[t.Header.TraceID] = name
	if canSeek && k.contents == nil && t.hasOwnerlessImports() {
		if _, err := seeker.Seek(start, io.SeekStart); err == nil {
			if whole, err := io.ReadAll(contents); err == nil {
				k.contents = whole
			}
		}
	}
	a.enqueue(k, nil)
	return nil
}

// smallTrace is the size under which traces are read into memory, and replayed side by side.
const smallTrace = 1 << 20

// postponed is a trace that waits for the others.
type postponed struct {
	name     string
	contents []byte
}

// addTrace adds what is not about one process.
func (a *Analyzer) addTrace(name string, t *replayed) {
	switch {
	case t.damage != nil:
		a.warnings.add(fmt.Sprintf("%s is damaged (%v); only its first %s are reported", name, t.damage, units.Duration(t.Now)))
	case !t.Finished && t.wasAtItsLimit():
		a.warnings.add(fmt.Sprintf("%s ends after %s with the job near its memory limit; mrtrace shared that, and so was the first to be killed", name, units.Duration(t.Now)))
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
}

// Report returns the report on the traces so far.
func (a *Analyzer) Report() *Report {
	a.finishTasks(0)
	for _, p := range a.postponed {
		t, reader, err := a.open(bytes.NewReader(p.contents))
		if err == nil {
			err = t.replayAhead(reader, a.options, &peerJoin{exports: a.exports})
		}
		if err != nil {
			a.finishTasks(0)
			a.warnings.add(fmt.Sprintf("%s changed while it was read, and is left out: %v", p.name, err))
			a.report.Verdict = Undecided
		} else {
			a.enqueue(&task{name: p.name, trace: t}, nil)
		}
	}
	a.postponed = nil
	a.finishTasks(0)
	r := a.report
	var lacksRanks bool
	if r.Jobs, lacksRanks = a.jobs.list(r.Processes); lacksRanks {
		r.Verdict = Undecided
	}
	r.Processes, r.Sites, r.GPUs = list(r.Processes), list(r.Sites), list(r.GPUs)
	r.Cgroups, r.Suppressions, r.Triage = list(r.Cgroups), list(r.Suppressions), triage(r.Processes)
	r.Findings, r.BaseFindings, r.Warnings = a.findings.ranked(), a.known.ranked(), a.warnings.texts()
	if shortfalls := a.shortfalls(); len(shortfalls) > 0 {
		r.Verdict, r.Warnings = Undecided, append(r.Warnings, shortfalls...)
	}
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
