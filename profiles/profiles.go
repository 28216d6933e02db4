package profiles

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/google/pprof/profile"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// Options are the settings of a profile. The zero value is the default.
type Options struct {
	// Kind selects one kind of memory, such as [analyzer.KindMR]. Empty selects all.
	Kind string
}

func (o Options) selects(kind string) bool { return o.Kind == "" || o.Kind == kind }

var (
	// ErrNoSites is the error for a report whose Sites are nil, as they are after
	// a trip through JSON, or with [analyzer.Options.WithoutSites].
	ErrNoSites = errors.New("the report has no sites, which the JSON form leaves out; analyse the traces again")
	// ErrUnknownKind is wrapped by the error for an [Options.Kind] that is no kind of memory.
	ErrUnknownKind = errors.New("unknown kind of memory")
)

// FromReport returns the whole profile of a report, or else [ErrNoSites] or [ErrUnknownKind].
// The profile has no samples if no traced call took memory of the kind, as in a trace of only totals.
//
// It only reads the report, and the profile shares no memory with that.
func FromReport(report *analyzer.Report, options Options) (*profile.Profile, error) {
	if err := checkKind(report, options.Kind); err != nil {
		return nil, err
	}
	if report.Sites == nil {
		return nil, ErrNoSites
	}
	return Build(report, options), nil
}

// Build is like [FromReport], but where that fails it returns what it can, and the profile's first
// comments say what is missing. Prefer FromReport unless that is what you want.
//
// A report from JSON gives only its leaks. Then leaked_space is the default sample type, the inuse and
// alloc values are 0, the frames between a site and the user's code are left out, and a sample has only
// those labels on which its whole finding agrees. An unknown kind gives no samples.
func Build(report *analyzer.Report, options Options) *profile.Profile {
	b := newBuilder()
	if err := checkKind(report, options.Kind); err != nil {
		b.profile.Comments = append(b.profile.Comments, "this profile is empty: "+err.Error())
	}
	if report.Sites == nil {
		b.profile.Comments = append(b.profile.Comments, onlyLeaksComment)
		b.profile.DefaultSampleType = "leaked_space"
		for _, leak := range leaksOf(report, options) {
			b.addSite(leak.site, leak.labels)
		}
	}
	for _, site := range report.Sites {
		if options.selects(site.Kind) {
			b.addSite(site, labelsOf(site, report.Processes[site.Process]))
		}
	}
	b.profile.Comments = slices.Concat(b.profile.Comments, heapComments(report, options), report.Warnings)
	return b.finish()
}

// heapComments say of the findings what a sample can't: how sure their sizes are, and how to settle a suspect.
func heapComments(report *analyzer.Report, options Options) (comments []string) {
	for _, f := range report.Findings {
		if !options.selects(f.Kind) {
			continue
		}
		comment := ""
		switch {
		case f.Unconfirmed && f.Verdict != analyzer.Benign:
			comment = "samples with the label unconfirmed only found a heap or an arena full, " +
				"and may be innocent; to settle it: " + f.ConfirmWith
		case f.BytesMargin > 0 && f.Verdict == analyzer.Leak:
			size := units.Estimate(f.Bytes, f.BytesMargin)
			comment = fmt.Sprintf("the leak in %s is an estimate: %s", siteName(f), size)
		}
		if comment != "" && !slices.Contains(comments, comment) {
			comments = append(comments, comment)
		}
	}
	return comments
}

func siteName(f analyzer.Finding) string {
	if f.SiteFrame < 0 || f.SiteFrame >= len(f.Stack) {
		return f.Kind
	}
	return functionName(f.Stack[f.SiteFrame])
}

// checkKind also takes a kind that only the report knows, as one from a newer mrtrace can.
func checkKind(report *analyzer.Report, name string) error {
	var known []string
	for _, kind := range trace.Kinds() {
		known = append(known, kind.String())
	}
	_, isInReport := report.Triage[name]
	if name == "" || isInReport || slices.Contains(known, name) {
		return nil
	}
	return fmt.Errorf("%w %q; choose one of %s", ErrUnknownKind, name, strings.Join(known, ", "))
}

// labelsOf makes strings of the numbers too, since pprof drops a numeric label of 0.
func labelsOf(site analyzer.Site, process analyzer.Process) map[string][]string {
	labels := map[string][]string{
		"kind":    {site.Kind},
		"library": {site.Library},
		"host":    {process.Host},
		"pid":     {strconv.Itoa(process.PID)},
	}
	if process.Rank != nil {
		labels["rank"] = []string{strconv.Itoa(*process.Rank)}
	}
	if site.Sampled {
		labels["sampled"] = []string{"true"}
	}
	if site.Unconfirmed {
		labels["unconfirmed"] = []string{"true"}
	}
	if site.Device != "" {
		labels["device"] = []string{site.Device}
	}
	return labels
}
