// Package merge is the last stage of the analysis. It adds judged traces up into one report: it lists
// their processes, joins the observations of one site across a job's ranks, and ranks the findings.
package merge

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/filter"
	"github.com/mrtrace/mrtrace/internal/analysis/growth"
	"github.com/mrtrace/mrtrace/internal/analysis/rules"
	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// Options say what a report is to have. They are those of analyzer.Options, which documents them.
type Options struct {
	Curves       bool
	WithoutSites bool
}

// Merger gathers traces, and keeps none of their ledgers. It is not safe for concurrent use.
type Merger struct {
	filter  filter.Filter
	options Options

	// report has the sums and the lists that only grow. Its verdict is Undecided once anything was missed.
	report     Report
	hasCgroup  map[[2]string]bool // by host and path
	triage     triage
	jobs       jobs
	findings   findings
	known      findings // those that the base has too
	warnings   warnings
	shortTimes warnings // of processes that were traced too briefly
}

// New returns a merger that has no traces yet. It passes all observations through a filter.
func New(f filter.Filter, options Options) *Merger {
	return &Merger{
		filter:    f,
		options:   options,
		report:    Report{Verdict: verdict.Benign},
		hasCgroup: map[[2]string]bool{},
		triage:    triage{},
		jobs:      newJobs(),
	}
}

// Warn adds a warning, unless the report has it already.
func (m *Merger) Warn(text string) { m.warnings.add(text) }

// Doubt adds a warning that forbids an all-clear.
func (m *Merger) Doubt(text string) {
	m.warnings.add(text)
	m.report.Verdict = verdict.Undecided
}

// Add takes a trace. Name is for messages.
func (m *Merger) Add(name string, t *rules.Trace) {
	m.addHealth(name, t.Trace)
	for _, warning := range t.Warnings {
		m.Warn(warning)
	}
	for _, version := range t.HiddenPythons {
		m.Warn("the frames of Python " + version + " can't be read, so its stacks have only native ones; " +
			"mrtrace reads CPython 3.9 to 3.14 with the GIL")
	}
	if gpu := t.Node.GPU; gpu != nil {
		m.report.GPUs = append(m.report.GPUs, gpuTotalsOf(t.Node.Host, gpu))
	}
	m.addCgroups(t.Trace)
	m.jobs.add(t.Trace, len(m.report.Processes) == 0)
	first := len(m.report.Processes)
	for _, p := range t.Judged {
		m.addProcess(t.Trace, p)
	}
	m.triage.add(m.report.Processes[first:])
}

func gpuTotalsOf(host string, gpu *trace.GPU) GPUTotals {
	return GPUTotals{
		Host:               host,
		UsedBytes:          gpu.Used,
		TotalBytes:         gpu.Total,
		ExplainedBytes:     gpu.Explained,
		BAR1UsedBytes:      gpu.BAR1Used,
		BAR1TotalBytes:     gpu.BAR1Total,
		BAR1ExplainedBytes: gpu.BAR1Explained,
	}
}

// addCgroups lists those that limit a trace's processes, as the first trace that has each saw it.
func (m *Merger) addCgroups(t *sites.Trace) {
	hasMembers := map[*sites.Cgroup]bool{}
	for _, p := range t.Processes {
		hasMembers[p.Cgroup] = true
	}
	for _, c := range t.Cgroups {
		key := [2]string{t.Node.Host, c.Path}
		if c.IsMachine || !hasMembers[c] || m.hasCgroup[key] {
			continue
		}
		m.hasCgroup[key] = true
		limit, _ := c.Samples.Latest(trace.MetricMemoryLimit)
		m.report.Cgroups = append(m.report.Cgroups, Cgroup{
			Host:       t.Node.Host,
			Path:       c.Path,
			Version:    int(c.Version),
			LimitBytes: max(limit, 0),
			Totals:     growth.Summarize(c.Samples, growth.SmallestCgroupRise, t.Now),
		})
	}
}

var tooShortWarning = fmt.Sprintf("traced for under %s, which is too short to tell a slow leak from none",
	units.Duration(growth.ShortestLeak.Round(time.Second)))

func (m *Merger) addProcess(t *sites.Trace, p *rules.Process) {
	entry := processOf(p, t.Node.Host)
	entry.ID = len(m.report.Processes)
	entry.Job = m.jobs.idOf(p.Environment)
	m.report.Processes = append(m.report.Processes, entry)
	m.report.HeapCalls += heapCallsOf(p)

	for _, gap := range p.Gaps {
		m.warnings.addGap(entry, gap)
		if isStillOpen := gap.Duration == 0; isStillOpen {
			m.report.Verdict = verdict.Undecided
		}
	}
	m.addUnwatched(entry, p.Unwatched)
	if entry.End == endOOMKilled {
		m.report.Verdict = verdict.Undecided
	}
	if text := unreachedWarning(t.Header, p); text != "" {
		m.warnings.addForProgram(entry, text)
	}

	at := location{
		header:      t.Header,
		node:        t.Node,
		process:     p.Process,
		entry:       entry,
		heapMethod:  heapMethodOf(p),
		drawsCurves: m.options.Curves,
	}
	links := map[int]*link{}
	for _, a := range p.Judged {
		at.account = a.Account
		entry.setUsage(a.Kind, usageOf(a, at), p.Account(trace.KindHost))
		for _, text := range caveatsOf(a.Account, p.Process) {
			m.warnings.addFor(entry, text)
		}
		if a.IsTooShort {
			m.shortTimes.addFor(entry, tooShortWarning)
		}
		fresh := m.addObservations(at, a.Found, links)
		// The memory under the allocator is left out if that has sites of its own.
		withoutAllocator := a.Kind == trace.KindHost && p.Account(trace.KindHeap) != nil
		m.addSites(at, profileOf(a, fresh, withoutAllocator))
	}
}

// addObservations passes those of one account through the filter, and returns those that are reported as new.
func (m *Merger) addObservations(at location, found []rules.Observation, links map[int]*link) []*rules.Observation {
	fresh, known := m.filter.Apply(at.account.Kind, found)
	for _, o := range known {
		m.known.add(at, o, nil)
	}
	for _, o := range fresh {
		m.findings.add(at, o, links)
	}
	if o := hiddenSuspect(found, slices.Concat(fresh, known)); o != nil {
		m.warnings.addFor(at.entry, "a suppression hid an unconfirmed suspect, "+
			"so the growth may be another function's; to settle it: "+confirmationOf(at, o).command)
	}
	return fresh
}

func (m *Merger) addSites(at location, profile []siteFigures) {
	kind := at.account.Kind
	for _, figures := range profile {
		m.addCutStacks(at, figures.site)
	}
	if m.options.WithoutSites {
		return
	}
	at.entry.Sites = slices.Grow(at.entry.Sites, len(profile))
	for _, figures := range profile {
		site := figures.site
		at.entry.Sites = append(at.entry.Sites, Site{
			Kind:        kind,
			Device:      at.node.Devices[site.Device].Name,
			Stack:       site.Stack.Info,
			StackEnd:    site.Stack.End,
			Sampled:     site.IsHeap() || at.isOfLibrary(),
			Unconfirmed: figures.isUnconfirmed,
			Acquired:    figures.acquired,
			InUse:       figures.inUse,
			Leaked:      figures.leaked,
		})
	}
}

// Report returns the report on the traces so far. It shares memory with the
// merger: it must not be changed, and is good only until the next Add.
func (m *Merger) Report() *Report {
	r := m.report
	r.Triage = maps.Clone(m.triage)
	for _, kind := range trace.Kinds() {
		if r.Triage[kind.String()] == "" {
			r.Triage[kind.String()] = rules.Unwatched
		}
	}
	r.Findings = m.findings.ranked()
	r.BaseFindings = m.known.ranked()
	r.Suppressions = m.filter.Suppressions
	r.Jobs = m.jobs.list(r.Processes)

	// Too little was seen for an all-clear if there are any of these. More traces can end the one of no process.
	shortfalls := m.shortTimes.texts()
	if len(r.Processes) == 0 {
		shortfalls = []string{"no process was seen; without probes, one that ends between two samples is missed"}
	}
	r.Warnings = slices.Concat(lossWarnings(&r), m.warnings.texts(), shortfalls)

	if len(shortfalls) > 0 || m.jobs.lackRanks(r.Jobs) {
		r.Verdict = verdict.Undecided
	}
	if len(r.Findings) > 0 && r.Findings[0].Verdict.AtLeast(r.Verdict) {
		r.Verdict = r.Findings[0].Verdict
	}
	return &r
}
