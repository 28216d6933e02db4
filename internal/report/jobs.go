package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

func watchedOf(j analyzer.Job) string {
	switch {
	case j.Size > 0:
		return fmt.Sprintf("%d of %d ranks watched", j.Watched, j.Size)
	case j.Watched == 0:
		return "no rank watched"
	}
	return units.Count(j.Watched, "rank") + " watched"
}

// LacksRanks reports whether a job had ranks that no trace has.
func LacksRanks(j analyzer.Job) bool { return len(j.Missing) > 0 || j.Watched == 0 }

func coverage(r *analyzer.Report) string {
	i := slices.IndexFunc(r.Jobs, LacksRanks)
	switch {
	case i < 0:
		return ""
	case len(r.Jobs) > 1 && r.Jobs[i].ID != "":
		return watchedOf(r.Jobs[i]) + " in job " + r.Jobs[i].ID
	}
	return watchedOf(r.Jobs[i])
}

const mostListed = 4

func listed(items []string) string {
	if more := len(items) - mostListed; more > 0 {
		items = append(items[:mostListed:mostListed], fmt.Sprintf("%d more", more))
	}
	return strings.Join(items, ", ")
}

func hostsOf(hosts []string) string {
	if len(hosts) > mostListed {
		return units.Count(len(hosts), "host")
	}
	return listed(hosts)
}

func ranksOf(ranks []int) string {
	if len(ranks) == 1 {
		return "rank " + spans(ranks)
	}
	return "ranks " + spans(ranks)
}

func nameOfProcess(p analyzer.Process) string {
	if p.Rank != nil {
		return fmt.Sprintf("rank %d (pid %d on %s)", *p.Rank, p.PID, p.Host)
	}
	return fmt.Sprintf("%s (pid %d)", p.Command, p.PID)
}

// signalNames are Linux's, for those that mean a crash or a kill.
var signalNames = map[int]string{4: "SIGILL", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE", 9: "SIGKILL", 11: "SIGSEGV", 24: "SIGXCPU", 31: "SIGSYS"}

// abnormalEnds has those that ran out of memory first, as the others often follow from that.
func abnormalEnds(r *analyzer.Report) []analyzer.Process {
	ended := slices.DeleteFunc(slices.Clone(r.Processes), func(p analyzer.Process) bool {
		return signalNames[p.Signal] == "" && (p.Rank == nil || p.Signal != 15)
	})
	order := func(p analyzer.Process) int {
		return slices.Index([]bool{p.End == "oom-killed", p.Signal != 9 && p.Signal != 15, true}, true)
	}
	slices.SortStableFunc(ended, func(a, b analyzer.Process) int { return cmp.Compare(order(a), order(b)) })
	return ended
}

func describeEnd(p analyzer.Process) string {
	how := "by " + cmp.Or(signalNames[p.Signal], "SIGTERM")
	if p.End == "oom-killed" {
		how = "for lack of memory (OOM)"
	}
	// The last sample can be of a process that is being torn down.
	held := []string{"up to " + units.Bytes(p.Totals["anonymous"].Peak+p.Totals["shared"].Peak) + " resident"}
	for _, kind := range trace.Kinds() {
		if u := p.Kinds[kind.String()]; u.Live > 0 && kind != trace.KindHost {
			held = append(held, fmt.Sprintf("%s of %s in %s", units.Bytes(u.LiveBytes), titles[kind], units.Count(u.Live, kind.Noun())))
		}
	}
	return fmt.Sprintf("%s was killed %s after %s. It held %s.", nameOfProcess(p), how, seconds(p.Seconds), strings.Join(held, "; "))
}

// jobLines says which ranks there are, which stand out and which came to a bad end.
func jobLines(r *analyzer.Report) (lines []line) {
	for _, j := range r.Jobs[:min(len(r.Jobs), mostFindings)] {
		if len(r.Jobs) == 1 && len(j.Hosts) == 1 && !LacksRanks(j) && len(j.Outliers) == 0 {
			continue
		}
		text := watchedOf(j)
		if j.ID != "" {
			text = fmt.Sprintf("Job %s: %s", j.ID, text)
		}
		if len(j.Hosts) > 0 {
			text += " on " + hostsOf(j.Hosts)
		}
		if text += "."; len(j.Missing) > 0 {
			text += fmt.Sprintf(" Missing: %s.", ranksOf(j.Missing))
		}
		var outliers []string
		for _, o := range j.Outliers {
			outliers = append(outliers, fmt.Sprintf("rank %d with %s of %s (median %s)", o.Rank, units.Bytes(o.Bytes), kindOf(o.Kind).title, units.Bytes(o.MedianBytes)))
		}
		if len(outliers) > 0 {
			text += " Outliers: " + listed(outliers) + "."
		}
		lines = append(lines, line{"ranks", text})
	}
	if more := len(r.Jobs) - mostFindings; more > 0 {
		lines = append(lines, line{"ranks", fmt.Sprintf("... and %s.", units.Count(more, "more job"))})
	}
	ended := abnormalEnds(r)
	for _, p := range ended[:min(len(ended), mostListed)] {
		lines = append(lines, line{"end", describeEnd(p)})
	}
	if more := len(ended) - mostListed; more > 0 {
		lines = append(lines, line{"end", fmt.Sprintf("... and %s killed.", units.Count(more, "more process"))})
	}
	return lines
}

// spreadOf says where a finding is, and how it differs between ranks.
func spreadOf(f analyzer.Finding, r *analyzer.Report) string {
	var hosts, parts []string
	for _, id := range f.Processes {
		if host := r.Processes[id].Host; !slices.Contains(hosts, host) {
			hosts = append(hosts, host)
		}
	}
	if slices.ContainsFunc(r.Processes, func(p analyzer.Process) bool { return p.Host != hosts[0] }) {
		parts = append(parts, "On "+listed(hosts)+".")
	}
	if s := f.Spread; len(f.Ranks) > 1 && 10*(s.Most-s.Least) > s.Most {
		parts = append(parts, fmt.Sprintf("In each rank from %s to %s, with a median of %s.", units.Bytes(s.Least), units.Bytes(s.Most), units.Bytes(s.Median)))
	}
	if len(f.Outliers) > 0 {
		parts = append(parts, fmt.Sprintf("Outliers: %s.", ranksOf(f.Outliers)))
	}
	return strings.Join(parts, " ")
}
