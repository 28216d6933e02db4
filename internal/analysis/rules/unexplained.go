package rules

import (
	"fmt"
	"slices"

	"github.com/mrtrace/mrtrace/internal/analysis/growth"
	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// Unexplained is one row of the table of what the kernel counts and no probed call
// accounts for. That has no stack to show. If it grows, there is no all-clear either.
type Unexplained struct {
	// Name is its name in reports. It never changes once released.
	Name string
	// Headline says what grows.
	Headline string
	// Drawn is the metric that a chart of it shows, or 0 for the curve of its
	// kind. IsOfCgroup says that this is the cgroup's, and not the process's, and
	// IsOfJob that it is the sum over the trace's processes.
	Drawn      trace.Metric
	IsOfCgroup bool
	IsOfJob    bool
	// Noun is what it counts, and Uses are the limits on that number. Only the rows of counts.go have them.
	Noun string
	Uses []Use

	kind   trace.Kind
	advice string
	// find adds an observation if it grows in a process. It is nil for host
	// memory, which resident.go and cgroups.go judge once all kinds are done.
	find func(row *Unexplained, p *sites.Process, found []Observation) []Observation
	// count is in place of find for what piles.go judges, last of all.
	count *counting
}

// The names that other files look up.
const (
	firstTouch   = "first-touch"
	copyOnWrite  = "copy-on-write"
	sharedMemory = "shared-memory"
	kernelMemory = "kernel-memory"
)

const (
	adviceOnQueues = "Look for connections, endpoints or communicators that are made and never destroyed. " +
		"If they are made on first use, they stop at the number of peers."
	adviceOnPins = "Look for io_uring buffers, a driver's own queues, " +
		"or a copy of libibverbs that is linked in and stripped."
)

// unexplainedTable has the rows in the order in which they are looked for.
var unexplainedTable = slices.Concat(memoryRows, countRows)

var memoryRows = []Unexplained{
	{
		Name:     firstTouch,
		Headline: "host memory grows by first touch, with no call to explain it",
		kind:     trace.KindHost,
		advice:   "Check that the job can afford the mapping's whole size, and that threads are joined or detached.",
	},
	{
		Name:     copyOnWrite,
		Headline: "host memory grows by copy-on-write, with no call to explain it",
		Drawn:    trace.MetricPrivate,
		kind:     trace.KindHost,
		advice: "It stops when all are copied. Keep large data out of what is written after a fork; " +
			"Python's reference counts are such writes.",
	},
	{
		Name:       sharedMemory,
		Headline:   "shared memory grows, with no call to explain it",
		Drawn:      trace.MetricShared,
		IsOfCgroup: true,
		kind:       trace.KindHost,
		advice: "Look for files that pile up (`du /dev/shm`, `df -t tmpfs`) " +
			"and for segments that are never removed (`ipcs -m`).",
	},
	{
		Name:       kernelMemory,
		Headline:   "kernel memory grows, with no call to explain it",
		Drawn:      trace.MetricKernel,
		IsOfCgroup: true,
		kind:       trace.KindHost,
		advice:     "Look for sockets, pipes, threads or mappings that pile up; the cgroup's memory.stat says which.",
	},
	{
		Name:     "gpu-memory",
		Headline: "GPU memory grows, with no call to explain it",
		Drawn:    trace.MetricUnexplainedGPUMemory,
		kind:     trace.KindCUDADevice,
		advice: "Look for arrays, graphs, modules, streams or contexts that pile up, " +
			"or a memory pool that keeps what is freed.",
		find: findGPUMemory,
	},
	{
		Name:     "queue-pairs",
		Headline: "queue pairs pile up",
		kind:     trace.KindMR,
		advice:   adviceOnQueues,
		find:     findQueues(trace.MetricQueuePairs, trace.KindQueuePair),
	},
	{
		Name:     "completion-queues",
		Headline: "completion queues pile up",
		kind:     trace.KindMR,
		advice:   adviceOnQueues,
		find:     findQueues(trace.MetricCompletionQueues, trace.KindCompletionQueue),
	},
	{
		Name:     "domains",
		Headline: "protection domains pile up",
		kind:     trace.KindMR,
		advice:   adviceOnQueues,
		find:     findQueues(trace.MetricDomains, trace.KindDomain),
	},
	{
		Name:     "regions",
		Headline: "RDMA registrations grow, with no call to explain it",
		Drawn:    trace.MetricUnexplainedBytes,
		kind:     trace.KindMR,
		advice:   adviceOnPins,
		find:     findRegions,
	},
	{
		Name:     "pinned",
		Headline: "pinned memory grows, with no call to explain it",
		Drawn:    trace.MetricUnexplainedPinned,
		kind:     trace.KindMR,
		advice:   adviceOnPins,
		find:     findPinned,
	},
}

// AllUnexplained returns the rows of the table of unexplained growth.
func AllUnexplained() []Unexplained { return slices.Clone(unexplainedTable) }

// CountedNoun returns what a finding counts, if it is about one of the rows of counts.go. Otherwise it returns "".
func CountedNoun(unexplained string) string {
	if row := unexplainedNamed(unexplained); row != nil {
		return row.Noun
	}
	return ""
}

func unexplainedNamed(name string) *Unexplained {
	for i := range unexplainedTable {
		if unexplainedTable[i].Name == name {
			return &unexplainedTable[i]
		}
	}
	return nil
}

// observe returns the observation that it has grown by some amount in a trend.
func (u *Unexplained) observe(t *growth.Trend, amount trace.Amount, evidence string) Observation {
	return Observation{
		Rule:         Growth,
		Verdict:      verdict.Undecided,
		Evidence:     evidence,
		Advice:       u.advice,
		Unattributed: amount,
		Unexplained:  u,
		Trend:        t,
		Rate:         growth.RateOf(amount, t.Span()),
		Touched:      1,
	}
}

// anyRise returns the trend in one of a process's metrics, however small, or nil.
func anyRise(p *sites.Process, metric trace.Metric) *growth.Trend {
	return growth.TotalTrend(p.Samples[metric], 1, p.End)
}

func isUnexplained(o Observation) bool { return o.Unexplained != nil }

func findGPUMemory(row *Unexplained, p *sites.Process, found []Observation) []Observation {
	t := anyRise(p, trace.MetricUnexplainedGPUMemory)
	if t == nil {
		return found
	}
	evidence := fmt.Sprintf("nvidia-smi's figure for the process rose by %s in %s, "+
		"beyond what the probed calls allocated.", units.Bytes(t.Rise), units.Duration(t.Span()))
	return append(found, row.observe(t, trace.Amount{Bytes: t.Rise}, evidence))
}

// findQueues returns the finder of one of the things that a connection is
// made of. A connection has one of each, so the first that grows speaks for all.
func findQueues(metric trace.Metric, kind trace.Kind) func(*Unexplained, *sites.Process, []Observation) []Observation {
	return func(row *Unexplained, p *sites.Process, found []Observation) []Observation {
		t := anyRise(p, metric)
		if t == nil || callsExplain(p, kind, t) {
			return found
		}
		evidence := fmt.Sprintf("The kernel listed %s more in %s.",
			units.Count(t.Rise, kind.Noun()), units.Duration(t.Span()))
		if first := slices.IndexFunc(found, isUnexplained); first >= 0 {
			found[first].Evidence += " " + evidence
			return found
		}
		amount := trace.Amount{Count: t.Rise}
		if pinned := anyRise(p, trace.MetricUnexplainedPinned); pinned != nil {
			amount.Bytes = pinned.Rise
		}
		return append(found, row.observe(t, amount, evidence))
	}
}

func findRegions(row *Unexplained, p *sites.Process, found []Observation) []Observation {
	t := anyRise(p, trace.MetricUnexplainedRegions)
	if t == nil {
		return found
	}
	evidence := fmt.Sprintf("The kernel listed %s more in %s that no probed call made.",
		units.Count(t.Rise, "region"), units.Duration(t.Span()))
	return append(found, row.observe(t, UnexplainedRegions(p), evidence))
}

// UnexplainedRegions returns those that the kernel last listed for a process, and no call accounts for.
func UnexplainedRegions(p *sites.Process) trace.Amount {
	return trace.Amount{
		Count: p.Samples[trace.MetricUnexplainedRegions].Last().Bytes,
		Bytes: p.Samples[trace.MetricUnexplainedBytes].Last().Bytes,
	}
}

func findPinned(row *Unexplained, p *sites.Process, found []Observation) []Observation {
	t := anyRise(p, trace.MetricUnexplainedPinned)
	// Queues and regions are pinned too.
	hasMoreQueues := anyRise(p, trace.MetricQueuePairs) != nil || anyRise(p, trace.MetricCompletionQueues) != nil
	if t == nil || hasMoreQueues || slices.ContainsFunc(found, isUnexplained) {
		return found
	}
	evidence := fmt.Sprintf("VmPin rose by %s in %s, beyond what the probed calls pinned.",
		units.Bytes(t.Rise), units.Duration(t.Span()))
	return append(found, row.observe(t, trace.Amount{Bytes: t.Rise}, evidence))
}
