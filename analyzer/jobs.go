package analyzer

import (
	"cmp"
	"maps"
	"slices"

	"github.com/mrtrace/mrtrace/internal/catalog/jobenv"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// jobs gathers what the traces say of each job's ranks.
type jobs struct {
	byID       map[string]*Job
	byLaunch   map[string]string
	isLaunched map[string]bool // the values of byLaunch
	// expectsAll says that a rank that is missing was meant to be there.
	expectsAll bool
}

// idOf gives the ranks of one launch one job, whichever steps they ran in.
func (js *jobs) idOf(p *ledger.Process) string {
	id, launch := jobenv.Job(p.Environment), jobenv.Launch(p.Environment)
	if launch == "" {
		return id
	}
	if js.byLaunch[launch] == "" {
		// One batch script can launch several times.
		if js.isLaunched[id] {
			id += "/" + jobenv.Lookup(p.Environment, "PMIX_NAMESPACE")
		}
		js.byLaunch[launch], js.isLaunched[id] = id, true
	}
	return js.byLaunch[launch]
}

func (js *jobs) add(t *replayed, processes []*ledger.Process, isFirst bool) {
	launch, hasRank := t.Header.Launch, false
	js.expectsAll = js.expectsAll || !isFirst || !t.Header.Attached && !launch.IsPart
	note := func(id string, size int) {
		js.byID[id] = cmp.Or(js.byID[id], &Job{ID: id})
		js.byID[id].Size = max(js.byID[id].Size, size)
	}
	for _, p := range processes {
		if jobenv.Rank(p.Environment) != nil {
			hasRank = true
			note(js.idOf(p), cmp.Or(jobenv.Size(p.Environment), int(min(launch.Ranks, jobenv.MostRanks))))
		}
	}
	if launch.Launcher != "" && !hasRank {
		note("", int(min(launch.Ranks, jobenv.MostRanks)))
	}
}

// list sets each job against its processes, and reports whether any rank is missing that should not be.
func (js *jobs) list(processes []Process) (all []Job, isIncomplete bool) {
	members := map[string][]*Process{}
	for i := range processes {
		if p := &processes[i]; p.Rank != nil {
			members[p.Job] = append(members[p.Job], p)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(js.byID)) {
		job, watched := *js.byID[id], map[int]bool{}
		for _, p := range members[id] {
			watched[*p.Rank], job.Hosts = true, append(job.Hosts, p.Host)
		}
		job.Hosts, job.Watched, job.Missing, job.Outliers = set(job.Hosts), len(watched), []int{}, outliersOf(members[id])
		for rank := range job.Size {
			if !watched[rank] {
				job.Missing = append(job.Missing, rank)
			}
		}
		all, isIncomplete = append(all, job), isIncomplete || js.expectsAll && (len(job.Missing) > 0 || job.Watched == 0)
	}
	return list(all), isIncomplete
}

// spreadOf takes an amount for each rank. Those that have far more than the middle one stand out.
func spreadOf(byRank map[int]int64, leastExcess int64) (s Spread, outliers []int) {
	const factor = 3
	sorted := slices.Sorted(maps.Values(byRank))
	if len(sorted) == 0 {
		return s, nil
	}
	s = Spread{Least: sorted[0], Median: sorted[(len(sorted)-1)/2], Most: sorted[len(sorted)-1]}
	for _, rank := range slices.Sorted(maps.Keys(byRank)) {
		if bytes := byRank[rank]; bytes > factor*s.Median && bytes-s.Median >= leastExcess {
			outliers = append(outliers, rank)
		}
	}
	return s, outliers
}

func outliersOf(members []*Process) []Outlier {
	outliers := []Outlier{}
	for _, kind := range trace.Kinds() {
		byRank := map[int]int64{}
		for _, p := range members {
			peak := p.Kinds[kind.String()].PeakBytes
			if kind == trace.KindHost {
				peak = p.Totals["anonymous"].Peak + p.Totals["shared"].Peak
			}
			byRank[*p.Rank] = max(byRank[*p.Rank], peak)
		}
		spread, ranks := spreadOf(byRank, smallestJump)
		for _, rank := range ranks {
			outliers = append(outliers, Outlier{rank, kind.String(), byRank[rank], spread.Median})
		}
	}
	slices.SortStableFunc(outliers, func(a, b Outlier) int { return cmp.Compare(b.Bytes-b.MedianBytes, a.Bytes-a.MedianBytes) })
	return outliers
}

// describeEnd says how a process ended.
func describeEnd(exit *trace.Exit, p *Process) {
	const signalBits, codeShift = 0x7f, 8
	switch {
	case exit == nil:
		p.End = "running"
	case exit.Cause == trace.ExitByExec:
		p.End = "exec"
	case exit.OutOfMemory:
		p.End, p.Signal = "oom-killed", 9
	case exit.Cause == trace.ExitUnnoticed:
		p.End = "unknown"
	case exit.WaitStatus&signalBits != 0:
		p.End, p.Signal = "killed", int(exit.WaitStatus&signalBits)
	default:
		p.End, p.ExitCode = "exited", int(exit.WaitStatus>>codeShift&0xff)
	}
}
