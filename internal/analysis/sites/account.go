package sites

import (
	"fmt"
	"slices"

	"github.com/mrtrace/mrtrace/internal/analysis/replay"
	"github.com/mrtrace/mrtrace/internal/analysis/stacks"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// Account is what one process did with one kind of memory.
type Account struct {
	// Totals has the kind and the counts.
	*trace.Totals
	// Period is the time in which the kind was traced.
	Period
	Coverage Coverage
	// Preloaded says that its objects are the preloaded library's samples, with weights.
	Preloaded bool

	// Sites have every object once.
	Sites Group
	// Exact are those whose calls were all seen. That leaves out what is older than the trace, and the heap's steps.
	Exact Group
	// Borrowed are no part of Sites. They map shared memory that another process has made.
	Borrowed Group
	// Troubled are second accounts, of the objects that are or were in some trace.Condition.
	Troubled Group
	// Failures are the calls that failed.
	Failures []Failure

	// ImportedBytes is the part of what is live that another process has allocated.
	ImportedBytes int64
	// OnGPU is the GPU memory that is registered now, by adapter. At 0 is that of all together.
	OnGPU map[trace.ID]int64

	droppedKeys map[trace.ID]string // see KeyOf
}

// Coverage says how much of an account's calls the trace has.
type Coverage struct {
	// Watched says that anything is known of the kind.
	Watched bool
	// Libraries names the modules that had probes for it.
	Libraries []string
	// Lost counts the calls that were lost, and may have been of this kind.
	Lost int64
	// HasGaps says that calls may have gone unseen, in a number that is not known.
	HasGaps bool
	// ReleasesHidden says that a function that releases was not watched, so that growth proves nothing.
	ReleasesHidden bool
}

// SawEveryRelease reports whether what seems to be live is live.
func (c Coverage) SawEveryRelease() bool { return c.Lost == 0 && !c.ReleasesHidden }

// Failure is the calls from one stack that failed with one error. Its
// own fields are the resolved forms of the trace's fields of the same names.
type Failure struct {
	*trace.Failure
	Stack, Other *stacks.Stack
	Blockers     []StackAmount
}

// Describe puts some objects of a kind into words, such as "3 regions (12 KiB)".
func Describe(kind trace.Kind, a trace.Amount) string {
	if a.Count == 0 {
		return "nothing"
	}
	count := units.Count(a.Count, kind.Noun())
	if kind.Info().Unit == trace.InObjects {
		return count
	}
	return fmt.Sprintf("%s (%s)", count, units.Bytes(a.Bytes))
}

// KeyOf is equal for the stacks of one place in the user's code, with its callers. A stack that was
// dropped under load goes with the whole ones that it is the start of, if those are all of one place.
func (a *Account) KeyOf(stack *stacks.Stack) string {
	if key, isDropped := a.droppedKeys[stack.ID]; isDropped {
		return key
	}
	return stack.Key
}

// PlacesOf groups some of the exact sites by KeyOf.
func (a *Account) PlacesOf(group Group) []Group {
	return group.By(func(site *Site) string { return a.KeyOf(site.Stack) })
}

func accountOf(t *replay.Trace, p *ledger.Process, kind trace.Kind, unplaced trace.Loss) *Account {
	a := &Account{Period: periodOf(p, t.Ledger), Coverage: coverageOf(t.Ledger, p, kind, unplaced)}
	if window := p.HeapWindow; kind == trace.KindHeap && window != nil {
		a.Period = Period{Start: max(a.Start, window.From), End: min(a.End, window.To)}
	}
	source := p.Accounts[kind]
	if source == nil {
		a.Totals = &trace.Totals{Kind: kind}
		return a
	}
	a.Totals = &source.Totals
	living := source.LivingCohorts()
	a.Sites = resolveSites(t, source.Sites(), living)
	if source.IsSampled() {
		a.takeSamples(p, unplaced)
		return a
	}
	a.Borrowed = a.Sites.Where((*Site).IsBorrowed)
	a.Sites = slices.DeleteFunc(a.Sites, (*Site).IsBorrowed)
	a.Troubled = resolveSites(t, source.ConditionSites(), living)
	a.Exact = a.Sites.Where(func(site *Site) bool {
		// With only totals no site has a stack.
		isOlder := site.Stack.ID == 0 && (!t.Header.Sampled || p.IsWrapped)
		return !isOlder && !site.IsHeap()
	})
	a.droppedKeys = keysOfDropped(a.Exact)
	a.Failures = resolveFailures(source.Failures, kind, t.StackTable)
	a.ImportedBytes = importedBytes(source)
	a.OnGPU = map[trace.ID]int64{0: source.OnGPU(0)}
	for _, peak := range source.GPUPeaks {
		a.OnGPU[peak.Device] = source.OnGPU(peak.Device)
	}
	return a
}

// takeSamples completes an account of the preloaded library's blocks. Those don't depend on the probes.
func (a *Account) takeSamples(p *ledger.Process, unplaced trace.Loss) {
	a.Preloaded = true
	a.Start = min(max(a.Start, p.Preloaded.Time), a.End)
	a.Exact = a.Sites.Where(func(site *Site) bool { return site.Stack.ID != 0 })
	a.Coverage = Coverage{Watched: true, Lost: p.Lost.Samples + unplaced.Samples}
	for _, gap := range p.Gaps {
		if gap.Kind == trace.KindHeap {
			a.Coverage.HasGaps = true
			a.Coverage.ReleasesHidden = a.Coverage.ReleasesHidden || gap.HidesReleases
		}
	}
}

func coverageOf(l *ledger.Ledger, p *ledger.Process, kind trace.Kind, unplaced trace.Loss) Coverage {
	hasGPUTotal := kind == trace.KindCUDADevice && len(p.Samples[trace.MetricGPUMemory]) > 0
	c := Coverage{
		// There is an account of the heap's blocks only if they were watched.
		Watched: p.Watches(kind) || kind == trace.KindHeap || hasGPUTotal,
		Lost:    p.Lost.Calls + unplaced.Calls,
	}
	bySyscalls := kind == trace.KindHost
	if bySyscalls {
		c.Lost = p.Lost.Syscalls + unplaced.Syscalls
	}
	for _, gap := range p.Gaps {
		// A gap of no kind is one in all probes. System calls are seen whatever becomes of those.
		if gap.Kind == kind || gap.Kind == 0 && !bySyscalls {
			c.HasGaps = true
			c.ReleasesHidden = c.ReleasesHidden || gap.HidesReleases
		}
	}
	for _, library := range p.Libraries {
		name := l.Modules[library.Module].Name
		if library.Kind == kind && !slices.Contains(c.Libraries, name) {
			c.Libraries = append(c.Libraries, name)
		}
	}
	return c
}

func resolveSites(t *replay.Trace, sources []*ledger.Site, living map[*ledger.Site][]trace.Cohort) Group {
	sites := make([]Site, len(sources))
	group := make(Group, len(sources))
	for i, source := range sources {
		sites[i] = Site{
			Site:    source,
			Stack:   t.StackTable.Resolve(source.Kind, source.Stack),
			Other:   t.StackTable.Resolve(source.Kind, source.Other),
			History: source.History,
			InUse:   t.InUse(source),
		}
		sites[i].Living = living[source]
		sites[i].Released = source.Released
		if t.LacksLifetimes {
			sites[i].Living, sites[i].Released = sites[i].History.AsCohorts()
		}
		group[i] = &sites[i]
	}
	return group
}

func resolveFailures(sources []trace.Failure, kind trace.Kind, table *stacks.Table) []Failure {
	failures := make([]Failure, len(sources))
	for i := range sources {
		f := &sources[i]
		failures[i] = Failure{
			Failure:  f,
			Stack:    table.Resolve(kind, f.Stack),
			Other:    table.Resolve(kind, f.Other),
			Blockers: resolveAmounts(f.Blockers, kind, table),
		}
	}
	return failures
}

func importedBytes(source *ledger.Account) (bytes int64) {
	if !source.Kind.Has(trace.SharedByHandle) {
		return 0
	}
	for object := range source.Objects() {
		if object.Has(trace.FlagImported) {
			bytes += object.Bytes()
		}
	}
	return bytes
}

// keysOfDropped returns the keys of the stacks that were dropped under load.
func keysOfDropped(all Group) (keys map[trace.ID]string) {
	for _, site := range all {
		if site.Stack.End != trace.StackDropped {
			continue
		}
		if keys == nil {
			keys = map[trace.ID]string{}
		}
		keys[site.Stack.ID] = keyOfDropped(site.Stack.Frames, all)
	}
	return keys
}

func keyOfDropped(start []stacks.Frame, all Group) string {
	var keys []string
	for _, site := range all {
		whole := site.Stack
		if whole.End == trace.StackDropped || len(whole.Frames) < len(start) {
			continue
		}
		if slices.Equal(whole.Frames[:len(start)], start) && !slices.Contains(keys, whole.Key) {
			keys = append(keys, whole.Key)
		}
	}
	if len(keys) == 1 {
		return keys[0]
	}
	return stacks.SourceKey(start)
}
