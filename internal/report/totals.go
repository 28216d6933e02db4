package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

var totalWords = []struct {
	name, words string
	isCount     bool
}{
	{"anonymous", "anonymous", false}, {"shared", "shared", false}, {"cached", "cached", false}, {"kernel", "kernel", false}, {"pinned", "pinned", false},
	{"queue_pairs", "queue pair", true}, {"completion_queues", "completion queue", true}, {"domains", "domain", true},
}

func describeTotals(totals map[string]analyzer.Total) string {
	var parts []string
	for _, w := range totalWords {
		t := totals[w.name]
		text, rate := w.words+" "+units.Bytes(t.Peak), units.Bytes(int64(t.PerSecond))
		if w.isCount {
			text, rate = units.Count(t.Peak, w.words), fmt.Sprintf("%.2g", t.PerSecond)
			if t.PerSecond >= 10 {
				rate = units.Number(int64(t.PerSecond))
			}
		}
		if t.PerSecond > 0 {
			text += " (+" + rate + "/s)"
		}
		if t.Peak > 0 {
			parts = append(parts, text)
		}
	}
	return strings.Join(parts, ", ")
}

// kernelTotals gives what the kernel counts, at its highest.
func kernelTotals(r *analyzer.Report) (lines []line) {
	most := map[string]analyzer.Total{}
	for _, p := range r.Processes {
		for name, t := range p.Totals {
			most[name] = analyzer.Total{Peak: max(most[name].Peak, t.Peak), PerSecond: max(most[name].PerSecond, t.PerSecond)}
		}
	}
	if text := describeTotals(most); text != "" {
		lines = append(lines, line{"total", "The kernel's, at most in one process: " + text + "."})
	}
	const mostCgroups = 2
	groups := slices.Clone(r.Cgroups)
	slices.SortStableFunc(groups, func(a, b analyzer.Cgroup) int {
		return cmp.Compare(b.Totals["anonymous"].Peak+b.Totals["shared"].Peak, a.Totals["anonymous"].Peak+a.Totals["shared"].Peak)
	})
	for _, g := range groups[:min(len(groups), mostCgroups)] {
		limit := "no limit"
		if g.LimitBytes > 0 {
			limit = "limit " + units.Bytes(g.LimitBytes)
		}
		lines = append(lines, line{"total", fmt.Sprintf("The cgroup %s on %s (%s): %s.", g.Path, g.Host, limit, describeTotals(g.Totals))})
	}
	for _, g := range r.GPUs[:min(len(r.GPUs), mostCgroups)] {
		lines = append(lines, line{"gpu", fmt.Sprintf(
			"nvidia-smi on %s, at its highest: %s of %s in use, of which the traced calls explain %s; BAR1 %s of %s, of which they explain %s.",
			g.Host, units.Bytes(g.UsedBytes), units.Bytes(g.TotalBytes), percent(g.ExplainedBytes, g.UsedBytes),
			units.Bytes(g.BAR1UsedBytes), units.Bytes(g.BAR1TotalBytes), percent(g.BAR1ExplainedBytes, g.BAR1UsedBytes))})
	}
	return lines
}

// HeapCallCost is about what a probed call of malloc or free costs the job.
const HeapCallCost = 10 * time.Microsecond

// footnotes says what the report rests on, and what it leaves out.
func footnotes(r *analyzer.Report) (lines []line) {
	for _, f := range r.BaseFindings[:min(len(r.BaseFindings), mostFindings)] {
		lines = append(lines, line{"base", fmt.Sprintf("As in the base: %s%s, %s.", headline(f), at(f), amountOf(f))})
	}
	unused := 0
	for _, s := range r.Suppressions {
		if s.Hits == 0 {
			unused++
			continue
		}
		lines = append(lines, line{"supp", fmt.Sprintf("leak:%s (%s:%d) suppressed %s: %s, %s.",
			s.Pattern, s.File, s.Line, units.Count(s.Hits, "hit"), units.Count(s.Count, "object"), units.Bytes(s.Bytes))})
	}
	if unused > 0 {
		lines = append(lines, line{"supp", units.Count(unused, "suppression") + " had no hit."})
	}
	var failures []string
	for _, kind := range trace.Kinds() {
		errors := usageOf(r, kind.String()).errors
		for _, what := range slices.Sorted(maps.Keys(errors)) {
			failures = append(failures, fmt.Sprintf("%s failed: %s.", units.Count(errors[what], "call"), what))
		}
	}
	if len(failures) > 0 {
		lines = append(lines, line{"note", strings.Join(failures, " ")})
	}
	if r.HeapCalls > 0 {
		lines = append(lines, line{"note", fmt.Sprintf("malloc and free were probed for %s, which at about %d µs each cost the job %s.",
			units.Count(r.HeapCalls, "call"), HeapCallCost.Microseconds(), units.Duration(time.Duration(r.HeapCalls)*HeapCallCost))})
	}
	for _, warning := range r.Warnings[:min(len(r.Warnings), mostWarnings)] {
		lines = append(lines, line{"note", warning})
	}
	if more := len(r.Warnings) - mostWarnings; more > 0 {
		lines = append(lines, line{"note", fmt.Sprintf("... and %d more; --format json lists them all.", more)})
	}
	return lines
}

func seconds(s float64) string {
	return units.Duration(time.Duration(min(s, 1e9) * float64(time.Second)))
}

func extent(r *analyzer.Report) string {
	var longest float64
	for _, process := range r.Processes {
		longest = max(longest, process.Seconds)
	}
	return fmt.Sprintf("%s for %s", units.Count(len(r.Processes), "process"), seconds(longest))
}
