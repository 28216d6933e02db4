package merge

import (
	"cmp"
	"maps"
	"slices"

	"github.com/mrtrace/mrtrace/internal/analysis/growth"
	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/catalog/jobenv"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// jobs gathers what the traces say of each job's ranks.
type jobs struct {
	sizes      map[string]int    // by ID; 0 if not known
	byLaunch   map[string]string // IDs
	isLaunched map[string]bool   // the values of byLaunch
	// expectsAll says that a rank that is missing was meant to be there.
	expectsAll bool
	// launcherFailed says that one ended in an error, with none of its ranks in its trace.
	launcherFailed bool
}

func newJobs() jobs {
	return jobs{sizes: map[string]int{}, byLaunch: map[string]string{}, isLaunched: map[string]bool{}}
}

// idOf returns the job of a process. It gives the ranks of one launch one job, whichever steps they ran in.
func (js *jobs) idOf(environment []string) string {
	id := jobenv.Job(environment)
	launch := jobenv.Launch(environment)
	if launch == "" {
		return id
	}
	if js.byLaunch[launch] == "" {
		// One batch script can launch several times.
		if js.isLaunched[id] {
			id += "/" + jobenv.Lookup(environment, "PMIX_NAMESPACE")
		}
		js.byLaunch[launch] = id
		js.isLaunched[id] = true
	}
	return js.byLaunch[launch]
}

// add notes the jobs of a trace, and their sizes.
func (js *jobs) add(t *sites.Trace, isFirst bool) {
	launch := t.Header.Launch
	isWholeLaunch := !t.Header.Attached && !launch.IsPart
	js.expectsAll = js.expectsAll || isWholeLaunch || !isFirst

	askedFor := int(min(launch.Ranks, jobenv.MaxRanks))
	for _, p := range t.Processes {
		if jobenv.Rank(p.Environment) == nil {
			continue
		}
		id := js.idOf(p.Environment)
		js.sizes[id] = max(js.sizes[id], cmp.Or(jobenv.Size(p.Environment), askedFor))
	}
	if launchedNoRank(t) {
		js.sizes[""] = max(js.sizes[""], askedFor)
		js.launcherFailed = js.launcherFailed || hasFailed(t.Processes)
	}
}

// launchedNoRank reports whether a trace is of a launcher, and has none of its ranks.
func launchedNoRank(t *sites.Trace) bool {
	isRank := func(p *sites.Process) bool { return jobenv.Rank(p.Environment) != nil }
	return t.Header.Launch.Launcher != "" && !slices.ContainsFunc(t.Processes, isRank)
}

// hasFailed reports whether the first of some processes has exited with an error, as whichever program it ran last.
func hasFailed(processes []*sites.Process) bool {
	return slices.ContainsFunc(processes, func(p *sites.Process) bool {
		hasExited := p.Exit != nil && p.Exit.Cause == trace.ExitNormal && sites.Signal(p.Exit) == 0
		return p.PID == processes[0].PID && hasExited && p.Exit.WaitStatus != 0
	})
}

// list sets each job against its processes.
func (js *jobs) list(processes []*Process) (all []Job) {
	members := map[string][]*Process{}
	for _, p := range processes {
		if p.Rank != nil {
			members[p.Job] = append(members[p.Job], p)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(js.sizes)) {
		job := jobOf(id, js.sizes[id], members[id])
		job.LauncherFailed = js.launcherFailed && job.Watched == 0
		all = append(all, job)
	}
	return all
}

// lackRanks reports whether any rank is missing from a list of the jobs that should not be.
func (js *jobs) lackRanks(list []Job) bool {
	return js.expectsAll && slices.ContainsFunc(list, func(j Job) bool { return len(j.Missing) > 0 || j.Watched == 0 })
}

func jobOf(id string, size int, members []*Process) Job {
	isWatched := map[int]bool{}
	var hosts []string
	for _, p := range members {
		isWatched[*p.Rank] = true
		hosts = append(hosts, p.Host)
	}
	job := Job{ID: id, Size: size, Watched: len(isWatched), Hosts: sortedSet(hosts), Outliers: outliersOf(members)}
	for rank := range size {
		if !isWatched[rank] {
			job.Missing = append(job.Missing, rank)
		}
	}
	return job
}

// outliersOf returns the ranks whose peak of some kind stands out, furthest first.
func outliersOf(members []*Process) (outliers []Outlier) {
	for _, kind := range trace.Kinds() {
		byRank := map[int]int64{}
		for _, p := range members {
			byRank[*p.Rank] = max(byRank[*p.Rank], peakOf(p, kind))
		}
		spread, ranks := spreadOf(byRank, sites.NotableBytes)
		for _, rank := range ranks {
			o := Outlier{Rank: rank, Kind: kind.String(), Bytes: byRank[rank], MedianBytes: spread.Median}
			outliers = append(outliers, o)
		}
	}
	slices.SortStableFunc(outliers, func(a, b Outlier) int {
		return cmp.Compare(b.Bytes-b.MedianBytes, a.Bytes-a.MedianBytes)
	})
	return outliers
}

func peakOf(p *Process, kind trace.Kind) int64 {
	if kind.IsHost() {
		return p.Totals[growth.TotalAnonymous].Peak + p.Totals[growth.TotalShared].Peak
	}
	return p.usage(kind).Peak.Bytes
}

// spreadOf takes a size for each rank. Those that have far more than the middle one stand out.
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
