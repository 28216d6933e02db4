package profiles

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/mrtrace/mrtrace/analyzer"
)

const onlyLeaksComment = "this profile has only leaked_space and leaked_objects, summed over the processes of " +
	"each finding, and lacks most frames inside libraries; the inuse and alloc values are not known, and read 0; " +
	"the report had no sites, which JSON leaves out, so for the whole profile run `mrtrace pprof` on the traces"

// leak is one caller's part of a finding, in the place of the sites that it was summed from.
type leak struct {
	site   analyzer.Site
	labels map[string][]string
}

// leakKey is the same for findings that are about the same objects.
type leakKey struct{ kind, processes, stack string }

// leaksOf recovers from a report's findings what its sites had leaked.
func leaksOf(report *analyzer.Report, options Options) []leak {
	var leaks []leak
	indexes := map[leakKey]int{}
	for _, finding := range report.Findings {
		if finding.Verdict != analyzer.Leak || !options.selects(finding.Kind) {
			continue
		}
		for _, caller := range finding.Callers {
			site := siteOf(finding, caller)
			found := leak{site: site, labels: commonLabels(report, site, finding.Processes)}
			key := leakKey{kind: site.Kind, processes: fmt.Sprint(finding.Processes), stack: fmt.Sprint(site.Stack)}
			// Two rules can find the same objects, which count once.
			i, isKnown := indexes[key]
			switch {
			case !isKnown:
				indexes[key] = len(leaks)
				leaks = append(leaks, found)
			case caller.Count > leaks[i].site.Leaked.Count:
				leaks[i] = found
			}
		}
	}
	return leaks
}

func siteOf(finding analyzer.Finding, caller analyzer.Caller) analyzer.Site {
	site := analyzer.Site{
		Kind:        finding.Kind,
		Library:     cmp.Or(finding.Library, "unknown"),
		Sampled:     finding.Sampled,
		Unconfirmed: finding.Unconfirmed,
		Leaked:      analyzer.Amount{Count: caller.Count, Bytes: caller.Bytes},
	}
	site.Stack, site.AllocationFrame = sharedFrames(caller)
	if len(finding.Devices) == 1 {
		site.Device = finding.Devices[0]
	}
	// A finding says only of its own stack whether it is cut.
	if slices.Equal(caller.Stack, finding.Stack) {
		site.StackCut = finding.StackCut
	}
	return site
}

// sharedFrames keeps the frames that all of a caller's objects have: the allocation, and the user's code with
// its callers. A caller joins the paths through a library, and its Stack shows only one of them.
func sharedFrames(caller analyzer.Caller) (frames []analyzer.Frame, allocation int) {
	own := max(caller.OwnFrame, 0)
	allocation = cmp.Or(caller.AllocationFrame, caller.SiteFrame) // which had that meaning before there were both
	if allocation < 0 || allocation >= own {
		return caller.Stack[own:], allocation - own
	}
	frames = append(frames, caller.Stack[allocation])
	if allocation+1 < own {
		frames = append(frames, analyzer.Frame{Function: "[library frames]"})
	}
	return append(frames, caller.Stack[own:]...), 0
}

// commonLabels are those that a site would have in every one of some processes.
func commonLabels(report *analyzer.Report, site analyzer.Site, processes []int) map[string][]string {
	var common map[string][]string
	for _, id := range processes {
		labels := labelsOf(site, report.Processes[id])
		if common == nil {
			common = labels
		}
		maps.DeleteFunc(common, func(name string, value []string) bool { return !slices.Equal(value, labels[name]) })
	}
	return common
}
