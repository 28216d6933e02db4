package merge

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/growth"
	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/catalog/middleware"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// addHealth says what a trace lacks.
func (m *Merger) addHealth(name string, t *sites.Trace) {
	length := units.Duration(t.Now)
	switch {
	case t.Damage != nil:
		m.Doubt(fmt.Sprintf("%s is damaged (%v); only its first %s are reported", name, t.Damage, length))
	case !t.Finished && sharedAFullCgroup(t):
		m.Doubt(fmt.Sprintf("%s ends after %s with the job near its memory limit; "+
			"mrtrace shared that, and so was the first to be killed", name, length))
	case !t.Finished:
		m.Doubt(fmt.Sprintf("%s is incomplete: mrtrace was killed or is still writing it, or the file was cut; "+
			"it covers the first %s", name, length))
	}
	if launchedNoRank(t) {
		m.Doubt(fmt.Sprintf("no rank of %s was watched, only the launcher; "+
			"put `mrtrace run` after %[1]s and its options", t.Header.Launch.Launcher))
	}
	if t.Unknown > 0 {
		m.Warn(fmt.Sprintf("%s has %s that only a newer mrtrace understands", name, units.Count(t.Unknown, "event")))
	}
	if t.Lost.Total() > 0 {
		m.report.Verdict = verdict.Undecided
	}
	m.report.LostEvents += t.Lost.Total()
	m.report.LostSyscalls += t.Lost.Syscalls
	m.report.LostSamples += t.Lost.Samples
}

// addUnwatched names the hardware that a process can have used unseen. No other trace could show more
// of it, so the verdict stays that of what was watched.
func (m *Merger) addUnwatched(entry *Process, all []trace.Unwatched) {
	for _, u := range all {
		row := middleware.HardwareNamed(u.Hardware)
		byName := func(h Hardware, name string) int { return cmp.Compare(h.Name, name) }
		if i, isListed := slices.BinarySearchFunc(m.report.UnwatchedHardware, row.Name, byName); !isListed {
			h := Hardware{Name: row.Name, Title: row.Title, IsNetwork: row.IsNetwork}
			m.report.UnwatchedHardware = slices.Insert(m.report.UnwatchedHardware, i, h)
		}
		m.warnings.addFor(entry, fmt.Sprintf("it loaded %s, and mrtrace can't watch %s", u.Library, row.Title))
	}
}

// sharedAFullCgroup reports whether the tracer shared a cgroup that had less left than it would use up in a moment.
func sharedAFullCgroup(t *sites.Trace) bool {
	return t.Header.Launch.SharesLimit && slices.ContainsFunc(t.Cgroups, func(c *sites.Cgroup) bool {
		room := c.Samples[trace.MetricHeadroom]
		if c.IsMachine || len(room) == 0 {
			return false
		}
		left := room.Last().Bytes
		usedInLastSecond := room.At(t.Now-time.Second).Bytes - left
		return left <= max(c.Samples[trace.MetricMemoryLimit].Last().Bytes/10, 2*usedInLastSecond)
	})
}

// addCutStacks counts a site's acquires if its stack is cut, and warns of those that matter.
func (m *Merger) addCutStacks(at location, site *sites.Site) {
	cut := site.Stack.End.Reason()
	if cut == "" {
		return
	}
	m.report.CutStacks += site.Acquired.Count
	// Libraries' initialisers often lack unwind information, and take a little of the heap.
	matters := true
	switch {
	case at.account.Kind == trace.KindHost:
		matters = site.Acquired.Bytes >= growth.SmallestHeapLeak
	case at.isOfLibrary():
		matters = site.History.Peak().Bytes >= growth.SmallestHeapLeak // as temporaries add up to any size
	}
	if matters {
		m.warnings.addFor(at.entry, "some stacks are cut short: "+cut)
	}
}

// lossWarnings says what the traces so far have lost.
func lossWarnings(r *Report) (texts []string) {
	if inRing := r.LostEvents - r.LostSamples; inRing > 0 {
		texts = append(texts, fmt.Sprintf("lost %s, so the counts are not exact; "+
			"with probes, a larger --ring-size absorbs longer bursts", units.Count(inRing, "event")))
	}
	if r.LostSamples > 0 {
		texts = append(texts, fmt.Sprintf("lost %s of the heap, for which the preloaded library had no room, "+
			"so the heap's sizes may be too low", units.Count(r.LostSamples, "sample")))
	}
	return texts
}
