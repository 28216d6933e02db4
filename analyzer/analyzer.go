package analyzer

import (
	"io"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis"
	"github.com/mrtrace/mrtrace/internal/analysis/filter"
	"github.com/mrtrace/mrtrace/internal/analysis/merge"
	"github.com/mrtrace/mrtrace/internal/analysis/replay"
	"github.com/mrtrace/mrtrace/internal/analysis/stacks"
)

// Options are the settings of an analysis. The zero value is the default.
type Options struct {
	// InUseAt is the time of [Site.InUse], from the start of each trace, or else [AtPeak] or [AtEnd].
	InUseAt time.Duration
	// From and To limit the analysis to a stretch, as if a tracer had attached and detached
	// then. They count from the start of each trace. A To of 0 is its end.
	From, To time.Duration
	// Suppressions hide the findings that they match. The memory still shows in [Report.Triage].
	Suppressions []Suppression
	// Base is the report of an earlier run. What that found too goes to [Report.BaseFindings].
	// Findings are matched by their functions, so the program can have been edited and rebuilt.
	Base *Report
	// DebugDirs are searched for files with the build IDs of modules that had no symbols or no lines.
	DebugDirs []string
	// MyCode has patterns, as in [Suppression.Pattern], of frames that are the user's own wherever they are installed.
	MyCode []string
	// Curves has [Usage.Curve], [Finding.Curve] and [Finding.Ages] filled in.
	Curves bool
	// WithoutSites leaves [Report.Sites] nil. Only profiles need them, and a heap can have many in each process.
	WithoutSites bool
}

// Special values of [Options.InUseAt].
const (
	AtPeak time.Duration = 0         // each process's own peak of each kind
	AtEnd  time.Duration = 1<<63 - 1 // when each process ended, or the trace did
)

// Analyzer gathers traces into one report. It uses several cores, and is not safe for concurrent use.
type Analyzer struct {
	pipeline     *analysis.Pipeline
	withoutSites bool
}

// New returns an analyzer that has no traces yet. It keeps nothing that the options point to.
func New(options Options) *Analyzer {
	pipeline := analysis.New(analysis.Options{
		Times:     replay.Options{From: options.From, To: options.To, InUseAt: options.InUseAt},
		Filter:    filterOf(options),
		DebugDirs: slices.Clone(options.DebugDirs),
		MyCode:    convertEach(options.MyCode, func(pattern string) stacks.Pattern { return stacks.Pattern(pattern) }),
		Report:    merge.Options{Curves: options.Curves, WithoutSites: options.WithoutSites},
	})
	return &Analyzer{pipeline: pipeline, withoutSites: options.WithoutSites}
}

// Add reads a trace, and is done with contents when it returns. Name is for messages. Of a damaged
// trace it takes the sound start, and the report warns of the rest. A trace that is given twice counts once.
//
// It fails if contents is no trace, or lacks a time that the options choose. The report is then as it was.
//
// If contents is an [io.Seeker], imports are joined to their owners in the other traces of the same node.
func (a *Analyzer) Add(name string, contents io.Reader) error { return a.pipeline.Add(name, contents) }

// Report returns the report on the traces so far. More can be added afterwards.
//
// The report is the caller's own: it shares nothing with the analyzer or with any
// other report. Within one report, stacks that are equal can be the same slice.
func (a *Analyzer) Report() *Report {
	r := publish(a.pipeline.Report())
	if a.withoutSites {
		r.Sites = nil
	}
	return r
}

// Suppression hides the stacks that have a frame whose function, source file or module matches.
type Suppression struct {
	// Pattern matches anywhere in a name. * is any text, and ^ and $ tie it to the name's start and end.
	// One of the form file:line matches that line.
	Pattern string `json:"pattern"`
	// File is the name of the file that it was read from.
	File string `json:"file"`
	// Line is its line in that file, from 1.
	Line int `json:"line"`
	// Hits is how many findings it hid, each counted once for each process. A report fills it in.
	Hits int64 `json:"hits"`
	// Count is the number of objects in those findings.
	Count int64 `json:"count"`
	// Bytes is their size.
	Bytes int64 `json:"bytes"`
}

// ParseSuppressions reads lines of LeakSanitizer's form, leak:pattern, and comments that start
// with #. It takes UTF-8 and UTF-16, and up to 1 MiB. Name is for messages and [Suppression.File].
func ParseSuppressions(name string, contents io.Reader) ([]Suppression, error) {
	parsed, err := filter.ParseSuppressions(name, contents)
	if len(parsed) == 0 {
		return nil, err
	}
	return convertEach(parsed, publishSuppression), nil
}
