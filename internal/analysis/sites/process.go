package sites

import (
	"maps"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/stacks"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// NotableBytes is the least host memory that is worth a word by its size alone.
const NotableBytes = 32 << 20

// Process is one program that was traced.
type Process struct {
	PID         int
	Command     string
	Environment []string
	// Parent is the nearest that is worth reporting of those that forked it, or that it replaced. It can be nil.
	Parent *Process
	// Period is the time in which it was traced.
	Period
	// Exit is nil if it outlived the trace.
	Exit      *trace.Exit
	Recording Recording
	// InheritsLibrary says that it is a copy of a process that had the preloaded library.
	InheritsLibrary bool
	// IsWrapped says that the preloaded library recorded its calls, in place of probes.
	IsWrapped bool
	// Gaps say when calls of any kind may have gone unseen.
	Gaps []trace.Gap
	// Unwatched is the hardware that it can have used unseen.
	Unwatched []trace.Unwatched

	// Samples are the kernel's figures for it, and Resident is the sum of its anonymous and shared memory.
	Samples  ledger.Samples
	Resident ledger.History
	// Cgroup is the one that limited it last.
	Cgroup *Cgroup
	// Heap is nil if its allocator was never sampled.
	Heap *SampledHeap
	// Faults is nil if its page faults were never sampled.
	Faults *Faults
	// Accounts are in the order of their kinds. Every kind of trace.Kinds has one, if only an empty one.
	Accounts []*Account
}

// Recording says how the processes of a trace were watched.
type Recording struct {
	PageSize int64
	// Attached says that they were running already, or that the analysis leaves out the trace's start.
	Attached bool
	// Sampled says that there were no probes.
	Sampled bool
	// Preload says that the preloaded library was asked for.
	Preload bool
	// LongestLife is the longest time for which any of them was traced.
	LongestLife time.Duration
}

// Account returns the process's account of a kind. It is nil only for a kind that is not among trace.Kinds.
func (p *Process) Account(kind trace.Kind) *Account {
	for _, a := range p.Accounts {
		if a.Kind == kind {
			return a
		}
	}
	return nil
}

// HasOnlyTotals reports whether none of the process's calls were seen, other than those of its allocator.
func (p *Process) HasOnlyTotals() bool { return p.Recording.Sampled && !p.IsWrapped }

// signalBits is the part of a wait status that holds the signal that ended a process.
const signalBits = 0x7f

// Signal returns the signal in an exit's wait status, or 0.
func Signal(exit *trace.Exit) int { return int(exit.WaitStatus & signalBits) }

// WasKilled reports whether a signal or a lack of memory ended the process.
func (p *Process) WasKilled() bool {
	if p.Exit == nil {
		return false
	}
	return p.Exit.OutOfMemory || p.Exit.Cause == trace.ExitNormal && Signal(p.Exit) != 0
}

func recordingOf(l *ledger.Ledger) Recording {
	r := Recording{Attached: l.Header.Attached || l.Start > 0, Sampled: l.Header.Sampled, Preload: l.Header.Preload}
	r.PageSize = int64(l.Header.PageSize)
	for _, p := range l.Processes[1:] {
		r.LongestLife = max(r.LongestLife, periodOf(p, l).Length())
	}
	return r
}

func periodOf(p *ledger.Process, l *ledger.Ledger) Period {
	return Period{Start: max(p.Time, l.Start), End: l.End(p)}
}

func processOf(p *ledger.Process, l *ledger.Ledger) *Process {
	return &Process{
		PID:         int(p.PID),
		Command:     p.Command,
		Environment: p.Environment,
		Period:      periodOf(p, l),
		Exit:        p.Exit,
		Gaps:        p.Gaps,
		Unwatched:   p.Unwatched,
		Samples:     p.Samples,
		Resident:    ledger.Sum(p.Samples[trace.MetricAnonymous], p.Samples[trace.MetricShared]),

		InheritsLibrary: inheritsLibrary(p, l),
		IsWrapped:       p.IsWrapped,
	}
}

func inheritsLibrary(p *ledger.Process, l *ledger.Ledger) bool {
	for p.Forked && p.Parent != 0 {
		p = l.Processes[p.Parent]
		if p.Preloaded != nil {
			return true
		}
	}
	return false
}

// isWorthReporting leaves out a program that ended before the start, or did next to nothing before it exec'd another.
func isWorthReporting(p *ledger.Process, start time.Duration) bool {
	if p.Exit == nil || slices.ContainsFunc(p.Gaps, func(gap trace.Gap) bool { return gap.IsOfOther }) {
		return true
	}
	if p.Exit.Time < start {
		return false
	}
	for kind, account := range p.Accounts {
		if !kind.IsHost() || account.Peak.Bytes >= NotableBytes {
			return true
		}
	}
	return p.Exit.Cause != trace.ExitByExec || p.Lost.Total() != 0 || len(p.Unwatched) > 0
}

// kindsOf returns the kinds that every report has, and any other that a process has used.
func kindsOf(p *ledger.Process) []trace.Kind {
	kinds := slices.AppendSeq(trace.Kinds(), maps.Keys(p.Accounts))
	slices.Sort(kinds)
	return slices.Compact(kinds)
}

// Faults is a trace.PageFaults, with its stacks resolved.
type Faults struct {
	Period
	Stayed  []StackAmount
	Samples int64
}

func faultsOf(r *trace.PageFaults, table *stacks.Table) *Faults {
	if r == nil {
		return nil
	}
	return &Faults{Period{r.From, r.To}, resolveAmounts(r.Stayed, trace.KindHost, table), r.Samples}
}

// StackAmount is one stack's part of something.
type StackAmount struct {
	Stack  *stacks.Stack
	Amount trace.Amount
}

func resolveAmounts(amounts []trace.StackAmount, kind trace.Kind, table *stacks.Table) []StackAmount {
	resolved := make([]StackAmount, len(amounts))
	for i, a := range amounts {
		resolved[i] = StackAmount{Stack: table.Resolve(kind, a.Stack), Amount: a.Amount}
	}
	return resolved
}
