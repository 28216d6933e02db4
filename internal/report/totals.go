package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/units"
)

// The totals that make up resident memory.
const (
	anonymousTotal = "anonymous"
	sharedTotal    = "shared"
)

// shownTotals are keys of a report's totals, in the order in which they are shown.
var shownTotals = []struct {
	name string
	noun string // of a total that is a count, and not a size
}{
	{name: anonymousTotal},
	{name: sharedTotal},
	{name: "cached"},
	{name: "kernel"},
	{name: "pinned"},
	{name: "queue_pairs", noun: "queue pair"},
	{name: "completion_queues", noun: "completion queue"},
	{name: "domains", noun: "domain"},
}

func peakResident(totals map[string]analyzer.Total) int64 {
	return totals[anonymousTotal].Peak + totals[sharedTotal].Peak
}

func lastResident(totals map[string]analyzer.Total) int64 {
	return totals[anonymousTotal].Last + totals[sharedTotal].Last
}

// kernelTotals gives what the kernel and nvidia-smi count, at its highest.
func kernelTotals(r *analyzer.Report) []paragraph {
	const (
		maxCgroups  = 2
		maxGPUHosts = 2
	)
	var paragraphs []paragraph
	if text := describeTotals(highestTotals(r.Processes)); text != "" {
		paragraphs = append(paragraphs, paragraph{"total", "The kernel's, at most in one process: " + text + "."})
	}
	largestFirst := slices.SortedStableFunc(slices.Values(r.Cgroups), func(a, b analyzer.Cgroup) int {
		return cmp.Compare(peakResident(b.Totals), peakResident(a.Totals))
	})
	groups, _ := firstOf(largestFirst, maxCgroups)
	for _, group := range groups {
		paragraphs = append(paragraphs, paragraph{"total", describeCgroup(group)})
	}
	hosts, _ := firstOf(r.GPUs, maxGPUHosts)
	for _, gpus := range hosts {
		paragraphs = append(paragraphs, paragraph{"gpu", describeGPUs(gpus)})
	}
	return paragraphs
}

// highestTotals has the highest peak and the highest rate of each total, which can be of different processes.
func highestTotals(processes []analyzer.Process) map[string]analyzer.Total {
	highest := map[string]analyzer.Total{}
	for _, p := range processes {
		for name, total := range p.Totals {
			highest[name] = analyzer.Total{
				Peak:      max(highest[name].Peak, total.Peak),
				PerSecond: max(highest[name].PerSecond, total.PerSecond),
			}
		}
	}
	return highest
}

// describeTotals writes "anonymous 101 MiB (+6.2 MiB/s), 3 queue pairs".
func describeTotals(totals map[string]analyzer.Total) string {
	var parts []string
	for _, shown := range shownTotals {
		total := totals[shown.name]
		if total.Peak <= 0 {
			continue
		}
		text := shown.name + " " + units.Bytes(total.Peak)
		rate := units.Bytes(int64(total.PerSecond))
		if shown.noun != "" {
			text = units.Count(total.Peak, shown.noun)
			rate = countRate(total.PerSecond)
		}
		if total.PerSecond > 0 {
			text += " (+" + rate + "/s)"
		}
		parts = append(parts, text)
	}
	return strings.Join(parts, ", ")
}

// countRate keeps at least two figures.
func countRate(perSecond float64) string {
	if perSecond >= 10 {
		return units.Number(int64(perSecond))
	}
	return fmt.Sprintf("%.2g", perSecond)
}

func describeCgroup(g analyzer.Cgroup) string {
	limit := "no limit"
	if g.LimitBytes > 0 {
		limit = "limit " + units.Bytes(g.LimitBytes)
	}
	return fmt.Sprintf("The cgroup %s on %s (%s): %s.", g.Path, g.Host, limit, describeTotals(g.Totals))
}

func describeGPUs(g analyzer.GPUTotals) string {
	memory := fmt.Sprintf("%s of %s in use, of which the traced calls explain %s",
		units.Bytes(g.UsedBytes), units.Bytes(g.TotalBytes), percent(g.ExplainedBytes, g.UsedBytes))
	bar1 := fmt.Sprintf("BAR1 %s of %s, of which they explain %s",
		units.Bytes(g.BAR1UsedBytes), units.Bytes(g.BAR1TotalBytes), percent(g.BAR1ExplainedBytes, g.BAR1UsedBytes))
	return fmt.Sprintf("nvidia-smi on %s, at its highest: %s; %s.", g.Host, memory, bar1)
}
